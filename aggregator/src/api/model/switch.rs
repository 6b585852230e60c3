//! One switch, and what a fault between switches leaves.

use serde::{Deserialize, Serialize};
use topofleet_topology::Pull;
use utoipa::ToSchema;

use super::{CableEnd, Finding};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Switch {
    pub name: String,
    /// Null on Ethernet.
    pub guid: Option<String>,
    /// False for one that is remembered, and no longer on the fabric.
    pub up: bool,
    /// Null for one that is not in the tree, as on a storage fabric.
    pub group: Option<String>,
    /// 0 for a leaf.
    pub tier: Option<usize>,
    /// The nodes that depend on it.
    pub hostlist: String,
    pub nodes: Vec<String>,
    /// What they would lose if it went off, or have lost if it has. The worst first.
    pub losses: Vec<Loss>,
    pub cables: Vec<SwitchCable>,
    /// How many cables to other switches it had and has no more. `cables` has them only if
    /// they went with the switch, or a finding knows their ports.
    pub lost_switch_cables: usize,
    /// Those that name it, silenced ones too.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Loss {
    pub hostlist: String,
    pub nodes: usize,
    /// Of their own compute cables, or else of their group's uplink bandwidth. 0 if it is neither.
    pub percent: u8,
    /// Whether they, or one of their rails, can then not reach the other groups.
    pub cut_off: bool,
    /// In words, such as `1 of 4 compute cables`.
    pub what: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SwitchCable {
    pub port: String,
    pub far: CableEnd,
    /// `host`, or to a switch: `down`, `up` or `across`.
    pub leads: String,
    pub up: bool,
    /// Such as `4xNDR`.
    pub rate: Option<String>,
    /// The ids of the findings that blame this cable.
    pub findings: Vec<String>,
}

/// The uplinks of the group that is worst off under a finding.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Uplinks {
    pub group: String,
    /// Of the bandwidth that they were built with.
    pub percent_left: u8,
    pub cables_left: usize,
    pub cables_built: usize,
    /// Null if the finding is not about cables, or nothing shows whether they are up.
    pub safe_to_pull: Option<bool>,
}

impl From<&topofleet_topology::Uplinks> for Uplinks {
    fn from(uplinks: &topofleet_topology::Uplinks) -> Self {
        Self {
            group: uplinks.group.clone(),
            percent_left: uplinks.percent_left,
            cables_left: uplinks.cables_left,
            cables_built: uplinks.cables_built,
            safe_to_pull: uplinks.pull.as_ref().map(Pull::is_safe),
        }
    }
}
