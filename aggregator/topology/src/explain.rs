//! The evidence behind a node's place, for operators.

use serde::{Deserialize, Serialize};
use topofleet_common::{DomainAnswer, Guid, NodeName, Rate, Timestamp};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeDetail {
    pub name: NodeName,
    /// The key of its report in [`crate::Evidence::agents`].
    pub agent: Option<NodeName>,
    /// Why it is where it is.
    pub reason: String,
    /// Since when nothing has seen it.
    pub absent_since: Option<Timestamp>,
    /// The latest word on its NVLink domain, and who gave it.
    pub domain_answer: Option<(DomainAnswer, String)>,
    /// Whether it is present, answers with its block's domain and has no GPU fault.
    pub healthy_tray: bool,
    pub ports: Vec<PortDetail>,
}

/// A port that has a live cable, or that an agent reports.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PortDetail {
    pub device: String,
    pub guid: Option<Guid>,
    pub lid: Option<u16>,
    pub rate: Rate,
    /// The switch's name and its port. `None` without a live cable.
    pub attached: Option<(String, String)>,
    /// Whether this cable counts towards the tree.
    pub compute: bool,
    /// The source that shows the cable, or `agent`, and when.
    pub source: String,
    pub observed_at: Timestamp,
}

/// A connected set of switches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FabricSummary {
    /// The name of one of its switches.
    pub name: String,
    pub switches: usize,
    pub nodes: usize,
    /// False for storage and management fabrics, which are shown but not scheduled on.
    pub compute: bool,
}
