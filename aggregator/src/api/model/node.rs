//! Nodes, in a list and one at a time.

use serde::{Deserialize, Serialize};
use topofleet_topology::End;
use utoipa::{IntoParams, ToSchema};

use super::{CableEnd, Finding, Health, QuarantineCase, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum AgentState {
    Connected,
    Silent,
    NeverSeen,
    /// Its report was read with --reports
    FromFile,
}

impl AgentState {
    pub fn name(self) -> &'static str {
        ["connected", "silent", "never-seen", "from-file"][self as usize]
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Agent {
    pub state: AgentState,
    pub version: Option<String>,
    pub address: Option<String>,
    pub silent_since: Option<Time>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub name: String,
    /// The worst finding that names it, or `critical` under a leaf with no uplink left. A silenced
    /// finding counts only if it makes the node sick.
    pub health: Health,
    /// Its leaf group and the groups above it, closest first.
    pub path: Vec<String>,
    pub block: String,
    /// Its NVLink domain, as `UUID.CLIQUE`.
    pub domain: Option<String>,
    pub agent: Agent,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Nodes {
    /// All that match, as `scontrol` and `pdsh` take them.
    pub hostlist: String,
    pub nodes: Vec<Node>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NodeFilter {
    /// Only these nodes, as a hostlist
    #[arg(value_name = "HOSTLIST")]
    pub nodes: Option<String>,
    /// Only those under this group of the tree, such as a pod or unplaced
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// Only those in this block
    #[arg(long, value_name = "NAME")]
    pub block: Option<String>,
    /// Only those whose NVLink domain starts like this, or none for those that have no domain
    #[arg(long, value_name = "UUID")]
    pub domain: Option<String>,
    /// Only those with a live cable to this switch, or that had one if the switch is dead
    #[arg(long, value_name = "NAME")]
    pub switch: Option<String>,
    /// Only those this badly off or worse, or ok for those with no warning
    #[arg(long)]
    pub health: Option<Health>,
    /// Only those whose agent is in this state
    #[arg(long, value_name = "STATE")]
    pub agent: Option<AgentState>,
    /// Only those whose agent has this version
    #[arg(long, value_name = "VERSION")]
    pub agent_version: Option<String>,
    /// Only those that a finding of this kind or id names, or that are under its switches or in its domain if it names none
    #[arg(long, value_name = "KIND|ID")]
    pub finding: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeDetail {
    #[serde(flatten)]
    pub node: Node,
    /// Why it has this place in the tree.
    pub reason: String,
    /// Since when nothing has seen it.
    pub absent_since: Option<Time>,
    /// The latest word on its NVLink domain, and who gave it.
    pub domain_evidence: Option<String>,
    /// Null unless it is in quarantine, or has a fault that leads there.
    pub quarantine: Option<QuarantineCase>,
    pub kernel: Option<String>,
    pub driver: Option<String>,
    pub gpus: Vec<Gpu>,
    /// For each GPU on the PCI bus, in order.
    pub affinity: Vec<Affinity>,
    pub ports: Vec<Port>,
    /// Its own and then those above it, silenced ones too.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Gpu {
    pub index: u32,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub domain: Option<String>,
    /// In words, such as `in clique 7` or `registering`.
    pub summary: String,
    pub location: Option<Location>,
}

/// A GPU's place in its node, and the adapters that a job on it should use.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Affinity {
    pub pci_address: String,
    pub numa_node: Option<u16>,
    /// Such as `Gen5 x16`.
    pub pcie_link: Option<String>,
    /// `DIRECT` through Data Direct, or as nvidia-smi says it: `PIX`, `PXB`, `PHB`, `NODE` or `SYS`.
    pub distance: Option<String>,
    pub devices: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Location {
    pub chassis_serial: String,
    pub slot: u8,
    pub tray: u8,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Port {
    pub device: String,
    pub guid: Option<String>,
    pub lid: Option<u16>,
    /// Such as `4xNDR`.
    pub rate: Option<String>,
    /// Whether it has a link.
    pub up: bool,
    /// Null if it is down, or if no source shows the far end.
    pub switch: Option<String>,
    pub switch_port: Option<String>,
    /// With no cable in sight: where it last led, or else where a finding says that it belongs.
    pub expected: Option<CableEnd>,
    /// Whether this cable counts towards the tree.
    pub compute: bool,
    /// The source that shows the cable, or `agent`, or `expected` where nothing shows even the port.
    pub source: String,
    pub observed_at: Time,
    /// The ids of the findings that blame this cable.
    pub findings: Vec<String>,
}

impl Port {
    /// Where its cable leads, or should.
    pub fn far(&self) -> Option<End> {
        let live = self.switch.as_ref().zip(self.switch_port.as_ref());
        let far = live.or(self.expected.as_ref().map(|end| (&end.device, &end.port)));
        far.map(|(switch, port)| End::new(switch, port))
    }

    pub fn ends(&self, node: impl AsRef<str>) -> Vec<End> {
        [End::new(node, &self.device)].into_iter().chain(self.far()).collect()
    }
}

/// How many nodes jobs can use, by the size of their segments.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Capacity {
    pub domains: Vec<DomainCapacity>,
    pub segments: Vec<Segment>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DomainCapacity {
    pub block: String,
    pub domain: String,
    pub trays: usize,
    /// Present, in the domain, and with no fault of a GPU, an adapter or a cable, silenced or not.
    pub healthy: usize,
    /// The others.
    pub unhealthy_hostlist: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Segment {
    /// Slurm's `--segment`.
    pub size: usize,
    /// How many such segments fit.
    pub count: usize,
    pub nodes: usize,
    /// Healthy trays that are left over.
    pub stranded: usize,
}
