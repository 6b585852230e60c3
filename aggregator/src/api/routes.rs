//! Every route, by who may use it, and the OpenAPI document that describes them.

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{Method, StatusCode, Uri},
    middleware::{from_fn_with_state, map_response},
    routing::{delete, get, post},
};
use utoipa::{
    OpenApi,
    openapi::{
        ContentBuilder, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use super::{
    App, Shared, access, commands, error::Error, metrics, model, nodes, page, queries, topograph,
};

pub fn router(app: &Arc<App>) -> Router {
    let open = Router::new()
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .route("/api/v1/openapi.json", get(async || Json(document())))
        .route("/", get(page::index))
        .route("/page/{file}", get(page::file));
    let reading = Router::new()
        .route("/metrics", get(metrics::metrics))
        .route("/api/v1/status", get(queries::status))
        .route("/api/v1/nodes", get(nodes::nodes))
        .route("/api/v1/nodes/{name}", get(nodes::node))
        .route("/api/v1/findings", get(queries::findings))
        .route("/api/v1/topology", get(queries::topology))
        .route("/api/v1/history", get(queries::history))
        .route("/api/v1/capacity", get(queries::capacity))
        .route("/api/v1/evidence", get(queries::evidence))
        .route("/api/v1/silences", get(queries::silences))
        .route("/page/layout", get(page::layout))
        .route("/page/marks", get(page::marks))
        .route("/v1/generate", post(topograph::generate).fallback(topograph::wrong_method))
        .route("/v1/lookup", post(topograph::lookup).fallback(topograph::wrong_method))
        .route("/v1/topology", get(topograph::result).fallback(topograph::wrong_method))
        .route_layer(from_fn_with_state(app.clone(), access::readers));
    let changing = Router::new()
        .route("/api/v1/rescan", post(commands::rescan))
        .route("/api/v1/approve", post(commands::approve))
        .route("/api/v1/forget", post(commands::forget))
        .route("/api/v1/repack", post(commands::repack))
        .route("/api/v1/freeze", post(commands::freeze))
        .route("/api/v1/resume", post(commands::resume))
        .route("/api/v1/rollback", post(commands::rollback))
        .route("/api/v1/silences", post(commands::silence))
        .route("/api/v1/silences/{id}", delete(commands::unsilence))
        .route_layer(from_fn_with_state(app.clone(), access::administrators));
    open.merge(reading)
        .merge(changing)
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
    if app.handle.snapshot().ready {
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
    components(schemas(model::Error, model::Health, model::AgentState, model::Stage)),
    paths(
        healthz, readyz, metrics::metrics, nodes::nodes, nodes::node,
        queries::status, queries::findings, queries::topology, queries::history,
        queries::capacity, queries::evidence, queries::silences,
        commands::rescan, commands::approve, commands::forget, commands::repack, commands::freeze,
        commands::resume, commands::rollback, commands::silence, commands::unsilence,
    )
)]
struct Document;

fn document() -> utoipa::openapi::OpenApi {
    let mut document = Document::openapi();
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
