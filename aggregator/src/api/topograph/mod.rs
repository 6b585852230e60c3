//! Topograph's HTTP API, answered from the published topology.
//!
//! A request either gets text back or wakes an engine of the configuration. Nothing here writes a
//! file or runs a command, and the answers are plain text, as Topograph's are.

mod answer;
mod fields;
mod job;
mod outputs;
mod provider;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use axum::{
    body::Bytes,
    extract::{Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::Value;

use self::{job::Job, outputs::Outputs};
use super::{
    App, Shared,
    error::{Error, Reply},
    fingerprint,
    view::View,
};

/// As many as Topograph keeps.
const KEPT: usize = 100;
/// Eight requests of the largest size that is accepted.
const KEPT_BYTES: usize = 16 << 20;

/// The latest requests by uid, the newest last. They are kept as text, whose size is known, and
/// rendered when asked for, so an answer is never stale.
#[derive(Default)]
pub struct Requests(VecDeque<(String, Arc<[u8]>)>);

impl Requests {
    fn keep(&mut self, uid: &str, body: &[u8]) {
        self.0.retain(|(known, _)| known != uid);
        self.0.push_back((uid.into(), body.into()));
        while self.0.len() > KEPT || self.0.iter().map(|r| r.1.len()).sum::<usize>() > KEPT_BYTES {
            self.0.pop_front();
        }
    }

    fn find(&self, uid: &str) -> Reply<Arc<[u8]>> {
        let found = self.0.iter().find(|(known, _)| known == uid).map(|(_, body)| body.clone());
        found.ok_or_else(|| Error::not_found(format!("request ID {uid} not found")))
    }
}

/// The request, and a uid that its spacing, the order of its keys and its credentials do not change.
fn parse(body: &[u8]) -> Reply<(String, Value)> {
    let text = if body.trim_ascii().is_empty() { b"{}" } else { body };
    let mut request: Value = serde_json::from_slice(text).map_err(fields::unparsable)?;
    let creds = request.pointer_mut("/provider/creds").and_then(Value::as_object_mut);
    creds.into_iter().flatten().for_each(|(_, secret)| *secret = Value::Null);
    request.sort_all_objects();
    Ok((fingerprint(request.to_string().as_bytes(), 8), request))
}

fn outputs<'a>(view: &'a View<'_>) -> Outputs<'a> {
    Outputs { setup: &view.config, plan: &view.snapshot.plan }
}

fn plain(reply: Reply<(StatusCode, String)>) -> Response {
    reply.unwrap_or_else(|error| (error.status, format!("{}\n", error.message))).into_response()
}

pub async fn generate(State(app): Shared, body: Bytes) -> Response {
    plain(accept(app, body).await)
}

async fn accept(app: Arc<App>, body: Bytes) -> Reply<(StatusCode, String)> {
    let checked = app.clone().read_large(move |view| {
        let (uid, request) = parse(&body)?;
        let kept = request.to_string();
        let job = Job::new(request, &outputs(view))?;
        view.app.requests.lock().keep(&uid, kept.as_bytes());
        Ok((uid, matches!(job, Job::Wake(_))))
    });
    let (uid, wakes) = checked.await?;
    if wakes {
        app.handle.command(crate::core::Command::WakeEngines).await?;
    }
    Ok((StatusCode::ACCEPTED, uid))
}

pub async fn result(
    State(app): Shared,
    Query(mut query): Query<HashMap<String, String>>,
) -> Response {
    let uid = query.remove("uid").filter(|uid| !uid.is_empty());
    let uid = uid.ok_or_else(|| Error::bad("must specify request uid"));
    plain(app.read_large(move |view| answer(view, &uid?)).await)
}

pub async fn lookup(State(app): Shared, body: Bytes) -> Response {
    let answered = app.read_large(move |view| {
        let (uid, request) = parse(&body)?;
        Job::new(request, &outputs(view))?;
        answer(view, &uid)
    });
    plain(answered.await)
}

fn answer(view: &View<'_>, uid: &str) -> Reply<(StatusCode, String)> {
    let body = view.app.requests.lock().find(uid)?;
    let job = Job::new(parse(&body)?.1, &outputs(view))?;
    Ok(match job.result(&view.snapshot)? {
        Some(text) => (StatusCode::OK, text),
        None => (StatusCode::ACCEPTED, format!("request ID {uid} has been created\n")),
    })
}

pub async fn wrong_method() -> Response {
    plain(Err(Error::new(StatusCode::METHOD_NOT_ALLOWED, "Invalid request method")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_requests_make_room_by_count_and_by_size() {
        let mut requests = Requests::default();
        (0..=KEPT).for_each(|uid| requests.keep(&uid.to_string(), b"{}"));
        assert!(requests.find("0").is_err() && requests.find("1").is_ok());
        requests.keep("large", &vec![b' '; KEPT_BYTES]);
        assert_eq!(requests.0.len(), 1);
    }
}
