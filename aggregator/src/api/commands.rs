//! The routes of `/api/v1` that change state.

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::{
        Path, State,
        rejection::{BytesRejection, PathRejection},
    },
};
use serde::de::DeserializeOwned;
use topofleet_common::NodeName;
use topofleet_topology::wording::counted;

use super::{
    App, Shared,
    asked::expand,
    error::{Error, Reply, json},
    model::{self, Done},
    view::View,
};
use crate::core::{Command, Edit, Silence};

/// A fault that is known for longer than this should be looked at again.
const LONGEST_SILENCE: Duration = Duration::from_secs(366 * 86_400);
/// Reasons are stored, and shown on one line.
const LONGEST_REASON: usize = 500;

pub type Body = Result<Bytes, BytesRejection>;

pub fn parse<T: DeserializeOwned>(body: Body) -> Reply<T> {
    let body = body?;
    let text = if body.trim_ascii().is_empty() { b"{}" } else { &body[..] };
    serde_json::from_slice(text)
        .map_err(|error| Error::bad(format!("reading the request: {error}")))
}

fn checked(reason: String) -> Reply<String> {
    if reason.trim().is_empty() || reason.chars().count() > LONGEST_REASON {
        return Err(Error::bad(format!("a reason needs 1 to {LONGEST_REASON} characters")));
    }
    Ok(reason)
}

/// A script's list can come out empty, and a silence with no nodes would cover them all.
fn some_nodes(hostlist: &str) -> Reply<Vec<NodeName>> {
    let nodes = expand(hostlist)?;
    if nodes.is_empty() { Err(Error::bad("the hostlist names no node")) } else { Ok(nodes) }
}

fn published(app: &App) -> Option<u64> {
    app.handle.snapshot().published.as_ref().map(|revision| revision.number)
}

fn done(app: &App, message: impl Into<String>) -> Reply {
    json(&Done { message: message.into(), revision: published(app) })
}

/// Runs a command that may lead to a revision, and says whether it did.
async fn publishing(app: &App, what: &str, command: Command) -> Reply {
    let before = published(app);
    app.handle.command(command).await?;
    let snapshot = app.handle.snapshot();
    let effect = match (published(app), &snapshot.withheld) {
        (Some(number), _) if Some(number) != before => format!("Revision {number} is published."),
        _ if snapshot.frozen.is_some() => "Nothing is published until `topofleet resume`.".into(),
        (_, Some(why)) => format!("Nothing is published: {why}."),
        _ => "The topology is as it was.".into(),
    };
    done(app, format!("{what}. {effect}"))
}

/// Ask every source and agent to look again, without waiting for them
#[utoipa::path(post, path = "/api/v1/rescan", security(("token" = [])),
    responses((status = 200, description = "Asked", body = Done)))]
pub async fn rescan(app: Shared) -> Reply {
    app.handle.command(Command::Rescan).await?;
    let sources = counted(app.handle.snapshot().sources.len(), "source");
    let agents = counted(app.handle.snapshot().connected.len(), "agent");
    done(&app, format!("Asked {sources} and {agents} to look again."))
}

/// Publish what awaits approval
#[utoipa::path(post, path = "/api/v1/approve", security(("token" = [])),
    responses((status = 200, description = "Approved", body = Done)))]
pub async fn approve(app: Shared) -> Reply {
    publishing(&app, "Approved", Command::Edit(Edit::Approve)).await
}

/// Drop what is remembered of nodes
#[utoipa::path(post, path = "/api/v1/forget", security(("token" = [])),
    request_body = model::ForgetRequest,
    responses((status = 200, description = "All are forgotten", body = Done)))]
pub async fn forget(app: Shared, body: Body) -> Reply {
    let nodes = some_nodes(&parse::<model::ForgetRequest>(body)?.nodes)?;
    let what = format!("Forgot {}", counted(nodes.len(), "node"));
    publishing(&app, &what, Command::Edit(Edit::Forget(nodes))).await
}

/// Order the blocks afresh
#[utoipa::path(post, path = "/api/v1/repack", security(("token" = [])),
    responses((status = 200, description = "Repacked", body = Done)))]
pub async fn repack(app: Shared) -> Reply {
    publishing(&app, "Repacked", Command::Edit(Edit::Repack)).await
}

/// Publish no changes until `resume`
#[utoipa::path(post, path = "/api/v1/freeze", security(("token" = [])),
    request_body = model::FreezeRequest,
    responses((status = 200, description = "Frozen", body = Done)))]
pub async fn freeze(app: Shared, body: Body) -> Reply {
    let reason = parse::<model::FreezeRequest>(body)?.reason;
    let reason = checked(reason.unwrap_or_else(|| "maintenance".into()))?;
    app.handle.command(Command::Freeze { reason }).await?;
    done(&app, "Frozen. Schedulers get no changes until `topofleet resume`.")
}

/// End a freeze
#[utoipa::path(post, path = "/api/v1/resume", security(("token" = [])),
    responses((status = 200, description = "Resumed", body = Done)))]
pub async fn resume(app: Shared) -> Reply {
    publishing(&app, "Resumed", Command::Resume).await
}

/// Publish an earlier topology as a new revision, and freeze
#[utoipa::path(post, path = "/api/v1/rollback", security(("token" = [])),
    request_body = model::RollbackRequest,
    responses((status = 200, description = "Rolled back", body = Done)))]
pub async fn rollback(app: Shared, body: Body) -> Reply {
    let revision = parse::<model::RollbackRequest>(body)?.revision;
    let what = "Rolled back, and frozen until `topofleet resume`";
    publishing(&app, what, Command::Rollback(revision)).await
}

/// Keep known findings out of the health, the metrics and the lists for a while
#[utoipa::path(post, path = "/api/v1/silences", security(("token" = [])),
    request_body = model::SilenceRequest,
    responses((status = 200, description = "The new silence", body = model::Silenced)))]
pub async fn silence(State(app): Shared, body: Body) -> Reply {
    let request: model::SilenceRequest = parse(body)?;
    let duration = humantime::parse_duration(&request.duration).ok();
    let duration = duration
        .filter(|duration| (Duration::from_secs(1)..=LONGEST_SILENCE).contains(duration))
        .ok_or_else(|| Error::bad("a silence lasts from 1s to 1year, such as 8h or 3days"))?;
    let silence = app.clone().read(move |view| scope(view, request)).await?;
    let id = app.handle.command(Command::Silence(silence, duration)).await?;
    app.read(move |view| {
        let silence = view.snapshot.silences.iter().find(|silence| silence.id == id);
        let silence = silence.ok_or_else(|| Error::not_found("the silence has already ended"))?;
        let covers = view.snapshot.findings.iter().filter(|found| silence.matches(found)).count();
        json(&model::Silenced { silence: view.silence(silence), covers })
    })
    .await
}

fn scope(view: &View<'_>, request: model::SilenceRequest) -> Reply<Silence> {
    let model::SilenceRequest { finding, kind, nodes, switches, reason, .. } = request;
    let nodes = nodes.as_deref().map(some_nodes).transpose()?.unwrap_or_default();
    let described = kind.is_some() || !nodes.is_empty() || !switches.is_empty();
    let (kind, nodes, switches, subjects) = match (finding, described) {
        (None, true) => (kind, nodes, switches, None),
        (Some(id), false) => {
            let mut findings = view.snapshot.findings.iter();
            let found = findings.find(|found| found.id() == id).ok_or_else(|| {
                Error::not_found(format!("no finding has the id {id}; see `topofleet findings`"))
            })?;
            let found = found.clone();
            (Some(found.kind.to_string()), found.nodes, found.switches, Some(found.subjects))
        }
        _ => return Err(Error::bad("give a finding's id, or else a kind, nodes or switches")),
    };
    Ok(Silence { kind, nodes, switches, subjects, reason: checked(reason)?, ..Silence::default() })
}

/// End a silence early
#[utoipa::path(delete, path = "/api/v1/silences/{id}", security(("token" = [])),
    params(("id" = u64, Path, description = "The silence's")),
    responses((status = 200, description = "Ended", body = Done)))]
pub async fn unsilence(app: Shared, id: Result<Path<u64>, PathRejection>) -> Reply {
    let Path(id) = id?;
    app.handle.command(Command::Unsilence(id)).await?;
    done(&app, format!("Silence {id} has ended."))
}
