//! What the reconcile loop knew at one moment. Times are [`crate::clock::Clock`]'s.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use topofleet_common::{NodeName, Timestamp};
use topofleet_topology::{Finding, Ledger, Plan, Settings, diff::Diff};

use crate::{
    engines::{EngineStatus, Revision},
    export::Export,
};

#[derive(Debug, Clone)]
pub struct Snapshot {
    /// Grows with each snapshot.
    pub generation: u64,
    pub started_at: Timestamp,
    /// The latest plan, which may not be published. It is empty until `plans` is above zero.
    pub plan: Arc<Plan>,
    pub planned_at: Timestamp,
    pub plan_duration: Duration,
    /// How many plans this process has made.
    pub plans: u64,
    pub published: Option<Arc<Revision>>,
    pub published_at: Option<Timestamp>,
    /// Why the plan is not published, other than a freeze.
    pub withheld: Option<String>,
    /// Whether `topofleet approve` has something to pass.
    pub awaiting_approval: bool,
    /// The plan's, the engines', the fleet's and the daemon's own, worst first. Includes silenced ones.
    pub findings: Arc<[Finding]>,
    pub silences: Vec<Silence>,
    pub connected: Arc<BTreeMap<NodeName, SocketAddr>>,
    /// Includes those that have not been read yet.
    pub sources: BTreeMap<String, SourceState>,
    /// Includes those that have not reported yet.
    pub engines: BTreeMap<String, EngineState>,
    pub frozen: Option<Freeze>,
    /// Whether this process has made a plan, has a revision and can store the next.
    pub ready: bool,
    /// What `plan` was made with.
    pub settings: Arc<Settings>,
    pub basis: Arc<Ledger>,
}

impl Snapshot {
    /// Everything that `topofleet render --evidence` needs to make the same plan.
    pub fn export(&self) -> Export {
        let evidence = self.plan.evidence().clone();
        Export::new(evidence, (*self.settings).clone(), (*self.basis).clone(), self.planned_at)
    }

    pub fn is_silenced(&self, finding: &Finding) -> bool {
        self.silences.iter().any(|silence| silence.matches(finding))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SourceState {
    /// When its last good data was true.
    pub observed_at: Option<Timestamp>,
    /// Why the latest attempt failed.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EngineState {
    pub status: EngineStatus,
    /// `None` until it has reported.
    pub at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    pub since: Timestamp,
    pub reason: String,
}

/// Marks known findings, so that they raise no alarm until it expires.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Silence {
    pub id: u64,
    pub kind: Option<String>,
    /// In the order of their keys, once it has been added.
    pub nodes: Vec<NodeName>,
    pub switches: Vec<String>,
    pub reason: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Silence {
    /// A list covers a finding only if it has all of the finding's own, so a fault that spreads
    /// is heard again. An empty list, or no kind, covers any.
    pub fn matches(&self, finding: &Finding) -> bool {
        fn covers<T>(listed: &[T], named: &[T], is_listed: impl Fn(&T) -> bool) -> bool {
            listed.is_empty() || (!named.is_empty() && named.iter().all(is_listed))
        }
        let node =
            |name: &NodeName| self.nodes.binary_search_by_key(&name.key(), NodeName::key).is_ok();
        let switch =
            |name: &String| self.switches.iter().any(|ours| ours.eq_ignore_ascii_case(name));
        self.kind.as_ref().is_none_or(|kind| kind == finding.kind.as_str())
            && covers(&self.nodes, &finding.nodes, node)
            && covers(&self.switches, &finding.switches, switch)
    }
}

/// One revision in the history.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub number: u64,
    /// Wall-clock time, as the clock was set then.
    pub at: Timestamp,
    /// What had changed in the evidence, or which command was given.
    pub cause: String,
    /// From the revision before.
    pub diff: Diff,
    /// Whether its topology is still kept, for `diff` and `rollback`.
    pub kept: bool,
}

#[cfg(test)]
mod tests {
    use topofleet_topology::{Kind, Severity};

    use super::*;

    #[test]
    fn a_silence_ends_where_a_fault_spreads() {
        let names = |names: &[&str]| names.iter().map(|name| name.parse().unwrap()).collect();
        let finding = |kind, nodes| Finding {
            nodes: names(nodes),
            ..Finding::new(Kind::new(kind), Severity::Warning, "", "")
        };
        let kind = Some("slow-link".into());
        let silence = Silence { kind, nodes: names(&["N1.example.org"]), ..Silence::default() };
        assert!(silence.matches(&finding("slow-link", &["n1"])));
        assert!(!silence.matches(&finding("slow-link", &["n1", "n2"])));
        assert!(!silence.matches(&finding("slow-link", &[])));
        assert!(!silence.matches(&finding("miscabled", &["n1"])));
    }
}
