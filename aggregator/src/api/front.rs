//! Takes each request that a head with a standby has let in to whoever can answer it: this head
//! while it leads, else the leader, and else this head's own copy of the state.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{ConnectInfo, Request},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tokio::{
    sync::{Mutex, mpsc, watch},
    task::{JoinSet, spawn_blocking},
    time::sleep,
};
use topofleet_common::Timestamp;
use topofleet_topology::{Finding, Kind, Severity};
use tower_service::Service;

use super::{
    Current, Handle, Server,
    access::{Access, Admitted, Role},
    error::{Error, Reply},
    listener::Peer,
};
use crate::{
    clock::Clock,
    core::{Snapshot, State, Stored},
    fence::Fence,
    fleet::relay::{Answer, Call, HttpRequest, Line, Question},
    standby::{Link, Order},
};

/// axum's own limit on a request.
const LONGEST_BODY: usize = 2 << 20;
/// Marks an answer that comes from a head's stored copy.
pub const NO_LEADER_HEADER: &str = "topofleet-no-leader";
/// How long a question waits for a leader, before the copy answers it.
const HANDOVER: Duration = Duration::from_secs(2);
/// How long a command waits for a takeover.
pub const TAKEOVER: Duration = Duration::from_secs(20);
pub const PAUSE: Duration = Duration::from_millis(200);
/// Silences end by themselves, so a picture of the copy does not last for ever.
const COPY_LASTS: Duration = Duration::from_secs(60);
/// They are about this head, whoever leads.
const OWN_ROUTES: [&str; 3] = ["/metrics", "/api/v1/standby/keep-state", "/api/v1/standby/trust"];

/// Makes the routes that answer from one handle.
pub(super) type Routes = Box<dyn Fn(Handle, Arc<Front>) -> Router + Send + Sync>;

#[derive(Clone)]
pub(super) struct Leading {
    router: Router,
    pub handle: Handle,
    fence: Fence,
}

pub struct Front {
    pub(super) link: Link,
    leading: watch::Sender<Option<Leading>>,
    routes: Routes,
    config: Current,
    /// The handle on this head's copy, and the other end of its snapshots.
    copy: (Handle, watch::Sender<Arc<Snapshot>>),
    /// The copy as it was last read, with its serial and the time.
    read: Mutex<Option<(Snapshot, u64, Instant)>>,
}

impl Front {
    /// Also returns the handle that answers while no leader does.
    pub fn new(
        link: Link,
        server: &Server,
        state_dir: &Path,
        config: Current,
    ) -> (Arc<Self>, Handle) {
        let clock = Clock::starting_after(Timestamp(0));
        let (sender, snapshots) = watch::channel(blank(clock));
        let handle = Handle {
            snapshots,
            requests: mpsc::channel(1).0,
            clock,
            fleet: None,
            state_dir: state_dir.into(),
        };
        let (leading, read, routes) =
            (watch::Sender::default(), Mutex::default(), server.routes(config.clone()));
        (
            Self { link, leading, routes, config, copy: (handle.clone(), sender), read }.into(),
            handle,
        )
    }

    pub fn lead(self: &Arc<Self>, handle: Handle, fence: Fence) {
        let router = (self.routes)(handle.clone(), self.clone());
        self.leading.send_replace(Some(Leading { router, handle, fence }));
        self.forget_copy();
    }

    pub fn stand_by(&self) {
        self.leading.send_replace(None);
    }

    pub(super) fn leading(&self) -> Option<Leading> {
        self.leading.borrow().clone().filter(|leading| leading.fence.holds())
    }

    /// It takes as much memory as a leader's state.
    fn forget_copy(&self) {
        if self.read.try_lock().is_ok_and(|mut read| read.take().is_some()) {
            self.copy.1.send_replace(blank(self.copy.0.clock));
        }
    }

    /// `next` answers from the copy.
    pub(super) async fn dispatch(&self, role: Role, request: Request, next: Next) -> Reply {
        let (parts, body) = request.into_parts();
        let body = to_bytes(body, LONGEST_BODY)
            .await
            .map_err(|error| Error::new(StatusCode::PAYLOAD_TOO_LARGE, error))?;
        let ConnectInfo(Peer { address: caller, .. }) =
            *parts.extensions.get().context("no peer")?;
        let mut headers = parts.headers.clone();
        headers.remove(header::AUTHORIZATION);
        let (method, uri, headers) =
            (parts.method.to_string(), parts.uri.to_string(), pairs(&headers));
        let asked =
            HttpRequest { method, uri, headers, body: body.to_vec(), caller, role: role as u8 };
        let path = parts.uri.path();
        // A scheduler that asks for its topology must not get a stale one.
        let needs_leader = parts.method != Method::GET || path.starts_with("/v1/");
        let started = Instant::now();
        loop {
            if let Some(Leading { router, .. }) = self.leading() {
                return Ok(call(router, asked).await?);
            }
            if OWN_ROUTES.contains(&path) {
                break;
            }
            let view = self.link.view.borrow().clone();
            let problem = match view.leader.filter(|leader| leader.name != self.link.name) {
                None => view.problem.unwrap_or_else(|| {
                    format!("{} is starting to lead, or to stop", self.link.name)
                }),
                Some(leader) => {
                    let silent = |error| {
                        format!(
                            "the leader {} at {} does not answer: {error:#}",
                            leader.name, leader.address
                        )
                    };
                    match Line::open(&self.copy.0.state_dir, &leader.address).await {
                        Err(error) => silent(error),
                        Ok(line) => match line.ask(&Question::Http(asked.clone())).await {
                            Ok(answer) => return Ok(self.pass_on(answer, path)?),
                            Err(error) if needs_leader => {
                                let doubt = "it may or may not have carried this out";
                                return Err(Error::new(
                                    StatusCode::BAD_GATEWAY,
                                    format!("{}; {doubt}", silent(error)),
                                ));
                            }
                            Err(error) => silent(error),
                        },
                    }
                }
            };
            if !needs_leader && (view.is_stuck || started.elapsed() > HANDOVER) {
                self.read_copy(view.serial, problem).await?;
                break;
            }
            if view.is_stuck || started.elapsed() > TAKEOVER {
                return Err(Error::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    format!("this needs a leader, and {problem}"),
                ));
            }
            sleep(PAUSE).await;
        }
        let is_copy = !OWN_ROUTES.contains(&path);
        let mut reply = next.run(Request::from_parts(parts, body.into())).await;
        if is_copy {
            reply.headers_mut().insert(NO_LEADER_HEADER, HeaderValue::from_static("true"));
        }
        Ok(reply)
    }

    fn pass_on(
        &self,
        Answer { status, headers, mut body }: Answer,
        path: &str,
    ) -> Result<Response> {
        self.forget_copy();
        if path == "/api/v1/status" && status == StatusCode::OK {
            let mut status: serde_json::Value = serde_json::from_slice(&body)?;
            if let Some(asked) = status.pointer_mut("/standby/asked") {
                *asked = self.link.name.clone().into();
            }
            body = serde_json::to_vec(&status)?;
        }
        let headers =
            headers.into_iter().filter(|(name, _)| name != header::CONTENT_LENGTH.as_str());
        let reply = headers
            .fold(Response::builder().status(status), |it, (name, value)| it.header(name, value));
        Ok(reply.body(Body::from(body))?)
    }

    /// Makes the copy's handle show the stored state, and why that is all there is.
    async fn read_copy(&self, serial: u64, problem: String) -> Result<()> {
        let mut read = self.read.lock().await;
        let current = read.take().filter(|(_, of, at)| *of == serial && at.elapsed() < COPY_LASTS);
        let (stored, ..) = read.insert(match current {
            Some(current) => current,
            None => {
                let (handle, settings) = (self.copy.0.clone(), self.config.borrow().core.clone());
                let load = move || {
                    let stored = handle.store()?.load()?;
                    anyhow::Ok(State::preview(settings, stored, handle.clock.now()))
                };
                (spawn_blocking(load).await??, serial, Instant::now())
            }
        });
        let message = format!("no leader answers, and schedulers keep what they have: {problem}");
        let remedy =
            "Mend what the message names. All else that is shown is the last stored state.";
        let finding = Finding::new(Kind::StandbyFailed, Severity::Critical, message, remedy);
        let last = self.copy.0.snapshot();
        self.copy.1.send_replace(Arc::new(Snapshot {
            generation: last.generation + 1,
            started_at: last.started_at,
            findings: [finding].into_iter().chain(stored.findings.iter().cloned()).collect(),
            withheld: Some(problem),
            awaiting_approval: false,
            ready: false,
            ..stored.clone()
        }));
        Ok(())
    }

    /// The leader's side.
    pub async fn answer_standbys(self: Arc<Self>, mut calls: mpsc::Receiver<Call>) {
        let mut answering = JoinSet::new();
        while let Some(call) = calls.recv().await {
            while answering.try_join_next().is_some() {}
            let front = self.clone();
            answering.spawn(call.answer(move |question| async move {
                front.answer(question).await.unwrap_or_else(|error| Answer {
                    status: StatusCode::SERVICE_UNAVAILABLE.into(),
                    headers: vec![(header::CONTENT_TYPE.to_string(), "application/json".into())],
                    body: serde_json::json!({"error": format!("{error:#}")}).to_string().into(),
                })
            }));
        }
    }

    async fn answer(&self, question: Question) -> Result<Answer> {
        let leading =
            self.leading().ok_or_else(|| anyhow!("{} has just stopped leading", self.link.name))?;
        match question {
            Question::Decisions(theirs) => {
                self.link.order(Order::ShareTrust(Some(theirs))).await?;
                Ok(Answer::default())
            }
            Question::Http(request) => {
                let (parts, body) = call(leading.router, request).await?.into_parts();
                let body = to_bytes(body, usize::MAX).await?.into();
                Ok(Answer { status: parts.status.into(), headers: pairs(&parts.headers), body })
            }
        }
    }
}

fn blank(clock: Clock) -> Arc<Snapshot> {
    State::new(Arc::default(), Stored::default(), clock.now()).snapshot(clock.now()).into()
}

fn pairs(headers: &HeaderMap) -> Vec<(String, Vec<u8>)> {
    headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect()
}

async fn call(mut router: Router, asked: HttpRequest) -> Result<Response> {
    let role = Access::ROLES.get(usize::from(asked.role)).copied().context("no such role")?;
    let request = Request::builder()
        .method(&*asked.method)
        .uri(asked.uri)
        .extension(Admitted(role))
        .extension(ConnectInfo(Peer { address: asked.caller, local: false }));
    let request =
        asked.headers.into_iter().fold(request, |it, (name, value)| it.header(name, value));
    let Ok(response) = router.call(request.body(Body::from(asked.body))?).await;
    Ok(response.into_response())
}
