//! `/api/v1/standby`, and what `status` says of the heads.

use std::time::Instant;

use axum::http::StatusCode;

use super::{
    App, Shared,
    commands::{Body, parse},
    error::{Error, Reply, json},
    front::{Front, PAUSE, TAKEOVER},
    model::{self, Done, HeadRole, KeptState},
    view::View,
};
use crate::standby::{Order, Role};

impl App {
    fn front(&self) -> Reply<&Front> {
        let single = || Error::new(StatusCode::CONFLICT, "this aggregator has no [standby] table");
        self.front.as_deref().ok_or_else(single)
    }

    /// Whether its handle is that of a running core, and not of a stored copy.
    pub(super) fn leads(&self) -> bool {
        self.handle.fleet.is_some()
    }

    /// A head that stands by is ready if it has a leader to pass requests on to.
    pub(super) fn is_ready(&self) -> bool {
        let Some(front) = &self.front else { return self.handle.snapshot().ready };
        let view = front.link.view.borrow();
        let follows = view.leader.as_ref().is_some_and(|leader| leader.name != front.link.name);
        front.leading().map_or(follows && view.problem.is_none(), |it| it.handle.snapshot().ready)
    }
}

impl View<'_> {
    pub fn standby(&self) -> Option<model::Standby> {
        let link = &self.app.front.as_ref()?.link;
        let view = link.view.borrow().clone();
        let leader = view.leader.filter(|_| self.app.leads());
        let heads = view.heads.into_iter().map(|head| model::Head {
            name: head.name,
            role: match head.role {
                Role::Leader => HeadRole::Leader,
                Role::Standby => HeadRole::Standby,
                Role::Blocked => HeadRole::Blocked,
                Role::Absent => HeadRole::Absent,
            },
            version: head.version,
            revision: head.revision,
            problem: head.problem,
        });
        Some(model::Standby {
            asked: link.name.clone(),
            leader_since: leader.as_ref().map(|leader| leader.since.into()),
            problem: if leader.is_some() { view.problem } else { self.snapshot.withheld.clone() },
            leader: leader.map(|leader| leader.name),
            heads: heads.collect(),
            notes: view.notes,
        })
    }
}

/// Make the leader stop, so that a standby takes over at once
#[utoipa::path(post, path = "/api/v1/standby/handover", security(("token" = [])),
    request_body = model::HandoverRequest,
    responses((status = 200, description = "It has begun; `status` shows its end", body = model::Handover)))]
pub async fn handover(app: Shared, body: Body) -> Reply {
    let (link, to) = (&app.front()?.link, parse::<model::HandoverRequest>(body)?.to);
    json(&model::Handover { from: link.name.clone(), to: link.order(Order::HandOver(to)).await? })
}

/// Choose between this head's state and etcd's, where topofleet cannot
#[utoipa::path(post, path = "/api/v1/standby/keep-state", security(("token" = [])),
    request_body = model::KeepStateRequest,
    responses((status = 200, description = "It has begun; `status` shows its end", body = Done)))]
pub async fn keep_state(app: Shared, body: Body) -> Reply {
    let (order, message) = match parse::<model::KeepStateRequest>(body)?.state {
        KeptState::Local => {
            (Order::KeepLocal, "This head is taking over, and puts its state in etcd.")
        }
        KeptState::Etcd => {
            (Order::KeepEtcd, "This head is taking etcd's state, and keeps a copy of its own.")
        }
    };
    app.front()?.link.order(order).await?;
    json(&Done { message: message.into(), revision: None })
}

/// Commit the tokens and revocations in this head's state folder to etcd
#[utoipa::path(post, path = "/api/v1/standby/trust", security(("token" = [])),
    responses((status = 200, description = "Committed", body = Done)))]
pub async fn trust(app: Shared) -> Reply {
    let (link, started) = (&app.front()?.link, Instant::now());
    while let Err(error) = link.order(Order::ShareTrust(None)).await {
        if link.view.borrow().is_stuck || started.elapsed() > TAKEOVER {
            return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, error));
        }
        tokio::time::sleep(PAUSE).await;
    }
    json(&Done { message: "Committed.".into(), revision: None })
}
