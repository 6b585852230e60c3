//! The one step from evidence to a topology.

use serde::{Deserialize, Serialize};
use topofleet_common::{NodeName, Timestamp};

use crate::{Evidence, FabricSummary, Finding, Ledger, NodeDetail, Settings, Topology};

/// Something that waits for `topofleet approve`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub enum Hold {
    /// The topology must not be published.
    FirstPublication { located: usize, scheduled: usize },
    /// The topology can be published: it shows these nodes in their old places.
    Moves { nodes: Vec<NodeName> },
}

/// A topology, and what is needed to explain it. Findings are worked out only when asked for.
#[derive(Debug)]
pub struct Plan {
    pub topology: Topology,
    /// Store this before publishing the topology.
    pub ledger: Ledger,
    pub hold: Option<Hold>,
    /// When time alone will change the plan or its findings.
    pub wake_at: Option<Timestamp>,
    /// Agents whose domain lost or gained a tray in this plan. Ask them to probe, and plan again
    /// from the old ledger once they have, so that a repartition is one update.
    pub peers_to_probe: Vec<NodeName>,
    /// Nodes that left their domain for none in this plan, for the drain hook.
    pub left_domain: Vec<NodeName>,
    /// Agents that have been silent for the retention time, whose reports can go.
    pub expired_agents: Vec<NodeName>,
    evidence: Evidence,
}

impl Plan {
    pub fn new(evidence: Evidence, _settings: &Settings, ledger: &Ledger, _now: Timestamp) -> Self {
        Self {
            topology: Topology::default(),
            ledger: ledger.clone(),
            hold: None,
            wake_at: None,
            peers_to_probe: Vec::new(),
            left_domain: Vec::new(),
            expired_agents: Vec::new(),
            evidence,
        }
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// Everything wrong with the cabling, the domains, the agents and the sources, worst first.
    pub fn findings(&self) -> Vec<Finding> {
        Vec::new()
    }

    /// One node of the topology, under any spelling of its name.
    pub fn node(&self, _name: &str) -> Option<NodeDetail> {
        None
    }

    pub fn fabrics(&self) -> Vec<FabricSummary> {
        Vec::new()
    }
}
