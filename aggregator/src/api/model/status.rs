//! The cluster on one screen.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Health, QuarantineSummary, Standby, Time};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The worst finding that is not silenced. At least `warning` while it is not ready, or while
    /// something awaits approval.
    pub health: Health,
    pub ready: bool,
    pub version: String,
    pub now: Time,
    pub started_at: Time,
    /// Grows whenever anything that the API shows may have changed, until the next start.
    pub generation: u64,
    /// The topology that engines publish.
    pub revision: Option<Published>,
    /// Why a newer one is not published, other than a freeze.
    pub withheld: Option<String>,
    pub hold: Option<Hold>,
    pub frozen: Option<Freeze>,
    pub quarantine: QuarantineSummary,
    /// Null on a single head.
    pub standby: Option<Standby>,
    pub nodes: NodeCounts,
    pub leaf_groups: usize,
    pub domains: usize,
    pub block_size: usize,
    pub agents: Agents,
    pub findings: FindingCounts,
    pub fabrics: Vec<Fabric>,
    pub sources: Vec<Source>,
    pub engines: Vec<Engine>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Published {
    pub number: u64,
    pub published_at: Time,
}

/// What `approve` would pass.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Hold {
    pub message: String,
    /// The nodes that would move.
    pub hostlist: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Freeze {
    pub since: Time,
    pub reason: String,
}

/// Each node is in `total`, and under the worst finding that names it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct NodeCounts {
    pub total: usize,
    pub unplaced: usize,
    pub ok: usize,
    pub info: usize,
    pub warning: usize,
    pub critical: usize,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Agents {
    pub connected: usize,
    /// They have reported, and are not connected now.
    pub silent: usize,
    /// Scheduled nodes for which no agent has ever reported.
    pub never_seen: usize,
    /// The number of agents of each version. Rare ones are summed under `other`.
    pub versions: BTreeMap<String, usize>,
}

/// Silenced findings are in `silenced` only.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct FindingCounts {
    pub critical: usize,
    pub warning: usize,
    pub info: usize,
    pub silenced: usize,
    /// The worst first.
    pub kinds: Vec<KindCount>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct KindCount {
    pub kind: String,
    pub severity: Health,
    pub count: usize,
}

/// A connected set of switches.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Fabric {
    /// The name of one of its switches.
    pub name: String,
    pub switches: usize,
    pub nodes: usize,
    /// False for storage and management fabrics, which are not scheduled on.
    pub compute: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Source {
    pub name: String,
    /// When its last good data was true.
    pub observed_at: Option<Time>,
    /// Why the latest attempt failed.
    pub error: Option<String>,
    /// The end of its command's standard error, or what is wrong with the output. Null for a caller with no token.
    pub detail: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Engine {
    pub name: String,
    /// False if the latest attempt failed.
    pub ok: bool,
    /// The last revision known to have taken effect.
    pub applied: Option<u64>,
    pub summary: String,
    pub reported_at: Option<Time>,
}
