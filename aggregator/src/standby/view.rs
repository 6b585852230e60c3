//! What the rest of the daemon sees of the heads, and can ask of this one.

use std::collections::BTreeSet;

use tokio::sync::{mpsc, oneshot, watch};

use super::{
    board::{Leader, Look, Member},
    position::Relation,
};
use crate::core::CommandError;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct View {
    /// `None` too if this head cannot follow it.
    pub leader: Option<Leader>,
    /// Why there is none, or why this head could not take over.
    pub problem: Option<String>,
    /// Only an operator, or etcd's return, can bring a leader.
    pub is_stuck: bool,
    pub heads: Vec<Head>,
    /// What the history lacks because of the last takeover, and what was done to etcd then.
    pub notes: Vec<String>,
    /// Of this head's own copy.
    pub serial: u64,
    pub revision: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Head {
    pub name: String,
    pub role: Role,
    pub version: Option<String>,
    pub revision: Option<u64>,
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Leader,
    Standby,
    /// It runs, and could not take over.
    Blocked,
    Absent,
}

impl Head {
    pub(super) fn all(look: &Look) -> Vec<Self> {
        let known = look.position().into_iter().flat_map(|latest| &latest.heads);
        let names: BTreeSet<_> = look.members.iter().map(|it| &it.name).chain(known).collect();
        let head = |name: &String| {
            let member = look.members.iter().find(|member| member.name == *name);
            let follows = |Member { holding, problem, .. }: &Member| {
                let relation = look.position().map(|latest| holding.relation(latest));
                problem.is_none() && matches!(relation, Some(Relation::Same | Relation::Behind))
            };
            let (role, revision) = match member {
                _ if look.leader.as_ref().is_some_and(|leader| leader.value.name == *name) => {
                    (Role::Leader, look.position().and_then(|latest| latest.revision))
                }
                Some(it) if follows(it) => (Role::Standby, it.holding.revision),
                Some(it) => (Role::Blocked, it.holding.revision),
                None => (Role::Absent, None),
            };
            let version = member.map(|member| member.version.clone());
            let problem = member.and_then(|member| member.problem.clone());
            Self { name: name.clone(), role, version, revision, problem }
        };
        names.into_iter().map(head).collect()
    }
}

#[derive(Debug)]
pub enum Order {
    /// To this head, or else to any standby.
    HandOver(Option<String>),
    KeepLocal,
    KeepEtcd,
    /// Commit this head's tokens and verdicts, and with them another head's.
    ShareTrust(Option<String>),
}

/// A head's name for a handover, and otherwise nothing.
pub type Outcome = Result<String, CommandError>;
pub(super) type Orders = mpsc::Receiver<(Order, oneshot::Sender<Outcome>)>;

#[derive(Debug, Clone)]
pub struct Link {
    pub name: String,
    pub view: watch::Receiver<View>,
    pub(super) orders: mpsc::Sender<(Order, oneshot::Sender<Outcome>)>,
}

impl Link {
    pub async fn order(&self, order: Order) -> Outcome {
        let (reply, answer) = oneshot::channel();
        // A failed send drops `reply`, which the wait below reports.
        let _ = self.orders.send((order, reply)).await;
        let dropped =
            |_| CommandError::Failed("the head is stopping, or has stopped leading".into());
        answer.await.map_err(dropped)?
    }
}
