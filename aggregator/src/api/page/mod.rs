//! The web page's files, and the replies that only it reads. Unlike `/api/v1`, they can change.

mod cable;
mod history;
mod map;
mod pairs;
mod part;
mod search;
mod tree;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, Query, rejection::QueryRejection},
    http::header,
    response::{Html, IntoResponse},
    routing::{MethodRouter, get},
};
use serde::Serialize;

use self::part::Asked;
use super::{
    App, Shared,
    error::{Error, Reply, json},
    view::View,
};

macro_rules! files {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files!(
    "address.js" "api.js" "app.js" "cables.js" "clock.js" "cursor.js" "dom.js" "findings.js"
    "groups.js" "header.js" "history.js" "login.js" "map.js" "morph.js" "node.js" "overview.js"
    "panel.js" "plot.js" "quarantine.js" "search.js" "signoff.js" "switch.js" "views.js" "widgets.js"
    "icon.svg" "map.css" "panel.css" "style.css"
);

pub async fn index() -> Html<&'static str> {
    Html(include_str!("web/index.html"))
}

pub async fn file(Path(name): Path<String>) -> Reply {
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, content) = found.ok_or_else(|| Error::not_found("the page has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    Ok(([(header::CONTENT_TYPE, kind)], *content).into_response())
}

pub fn replies() -> Router<Arc<App>> {
    Router::new()
        .route("/page/layout", get(map::layout))
        .route("/page/marks", get(map::marks))
        .route("/page/group", answer(tree::group))
        .route("/page/domain", answer(tree::domain))
        .route("/page/cable", answer(cable::cable))
        .route("/page/pairs", answer(pairs::pairs))
        .route("/page/finding", answer(part::finding))
        .route("/page/search", answer(search::search))
        .route("/page/history/{kind}", get(history::history))
}

fn answer<T: Serialize + 'static>(
    look_up: fn(&View<'_>, &Asked) -> Reply<T>,
) -> MethodRouter<Arc<App>> {
    get(move |app: Shared, asked: Result<Query<Asked>, QueryRejection>| async move {
        let Query(asked) = asked?;
        app.0.read_large(move |view| json(&look_up(view, &asked)?)).await
    })
}
