//! Every route, by who may use it, and the OpenAPI document that describes them.

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{Method, StatusCode, Uri},
    middleware::{from_fn_with_state, map_response},
    routing::{get, post},
};
use utoipa::{
    OpenApi,
    openapi::{
        ContentBuilder, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    App, Shared, access, commands, error::Error, findings, history, jobs, links, metrics, model,
    node, nodes, offenders, page, quarantine, queries, signoff, standby, switches, topograph,
};

/// What is added with `routes!` is also in the OpenAPI document.
pub fn router(app: &Arc<App>) -> Router {
    let open = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(healthz))
        .routes(routes!(readyz))
        .route("/", get(page::index))
        .route("/page/{file}", get(page::file));
    let reading = OpenApiRouter::default()
        .routes(routes!(metrics::metrics))
        .routes(routes!(queries::status))
        .routes(routes!(nodes::nodes))
        .routes(routes!(node::node))
        .routes(routes!(findings::findings))
        .routes(routes!(queries::topology))
        .routes(routes!(history::history))
        .routes(routes!(offenders::offenders))
        .routes(routes!(jobs::allocation))
        .routes(routes!(switches::switch))
        .routes(routes!(links::links))
        .routes(routes!(queries::capacity))
        .routes(routes!(queries::silences))
        .routes(routes!(quarantine::quarantine))
        .routes(routes!(signoff::signoff))
        .merge(page::replies().into())
        .route("/v1/generate", post(topograph::generate).fallback(topograph::wrong_method))
        .route("/v1/lookup", post(topograph::lookup).fallback(topograph::wrong_method))
        .route("/v1/topology", get(topograph::result).fallback(topograph::wrong_method))
        .route_layer(from_fn_with_state(app.clone(), access::readers));
    // The evidence has identifiers that only root can read on a node, and Slurm may keep jobs private.
    let private = OpenApiRouter::default()
        .routes(routes!(queries::evidence))
        .routes(routes!(jobs::job))
        .route_layer(from_fn_with_state(app.clone(), access::token_holders));
    let changing = OpenApiRouter::default()
        .routes(routes!(commands::rescan))
        .routes(routes!(commands::approve))
        .routes(routes!(commands::forget))
        .routes(routes!(commands::repack))
        .routes(routes!(commands::freeze))
        .routes(routes!(commands::resume))
        .routes(routes!(commands::rollback))
        .routes(routes!(commands::silence))
        .routes(routes!(commands::unsilence))
        .routes(routes!(standby::handover))
        .routes(routes!(standby::keep_state))
        .routes(routes!(standby::trust))
        .route_layer(from_fn_with_state(app.clone(), access::administrators));
    let (router, paths) = open.merge(reading).merge(private).merge(changing).split_for_parts();
    let document = Arc::new(document(paths));
    router
        .route("/api/v1/openapi.json", get(async move || Json(document.clone())))
        .fallback(async |uri: Uri| {
            Error::not_found(format!("no route {}; see /api/v1/openapi.json", uri.path()))
        })
        .method_not_allowed_fallback(async |method: Method| {
            Error::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {method}"))
        })
        .layer(map_response(access::confine_browsers))
        .with_state(app.clone())
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", security(()),
    responses((status = 200, description = "Alive", body = String)))]
async fn healthz() -> &'static str {
    "OK\n"
}

/// Whether a topology is published, and the next one can be stored
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = 200, description = "Ready", body = String),
    (status = 503, description = "Not ready", body = String),
))]
async fn readyz(app: Shared) -> (StatusCode, &'static str) {
    if app.is_ready() {
        (StatusCode::OK, "OK\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready; `topofleet status` says why\n")
    }
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "topofleet",
        description = "Version 1 only gains routes and fields. Text that comes from the fabric or \
                       from peers is passed on as it is, so escape it where you show it."
    ),
    security((), ("token" = [])),
    components(schemas(model::Error, model::Health, model::AgentState, model::Stage, model::Moment))
)]
struct Document;

/// Adds what all routes have in common.
fn document(mut document: utoipa::openapi::OpenApi) -> utoipa::openapi::OpenApi {
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    let body = ContentBuilder::new().schema(Some(Ref::from_schema_name("Error"))).build();
    let refusal = ResponseBuilder::new()
        .description("400 unusable, 401 or 403 not allowed, 404 unknown, 409 not possible now")
        .content("application/json", body)
        .build();
    for item in document.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.post, &mut item.delete].into_iter().flatten() {
            operation.tags = None;
            operation.responses.responses.insert("default".into(), refusal.clone().into());
        }
    }
    document
}
