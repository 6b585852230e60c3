//! What an agent says about its node. Each section's struct is frozen by the wire format: a new
//! fact goes in a new section.

mod cloud;
mod faults;
mod nvlink;
mod pci;
mod rails;
mod rdma;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use cloud::{Cloud, Instance};
pub use faults::{Fault, FaultKind};
pub use nvlink::{FabricInfo, FabricState, Gpu, Nvlink, NvmlOutcome, Platform};
pub use pci::{Adapter, Distance, Function, Pci, PciLink, PciRate, slot};
pub use rails::{Affinity, Rails};
pub use rdma::{
    Attachment, ChassisId, LinkLayer, Lldp, Neighbour, Neighbours, PhysicalState, PortRole,
    PortState, Rdma, RdmaPort, device_name,
};
use serde::{Deserialize, Serialize};

use crate::{NodeName, SmolStr};

/// One node's sections. An absent section has not been probed, or has not changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeReport {
    pub node: NodeName,
    pub host: Option<Arc<Host>>,
    pub nvlink: Option<Arc<Nvlink>>,
    pub rdma: Option<Arc<Rdma>>,
    pub neighbours: Option<Arc<Neighbours>>,
    pub pci: Option<Arc<Pci>>,
    pub lldp: Option<Arc<Lldp>>,
    pub cloud: Option<Arc<Cloud>>,
    pub monitoring: Option<Arc<Monitoring>>,
}

impl NodeReport {
    pub fn new(node: NodeName) -> Self {
        Self {
            node,
            host: None,
            nvlink: None,
            rdma: None,
            neighbours: None,
            pci: None,
            lldp: None,
            cloud: None,
            monitoring: None,
        }
    }

    /// The cloud instance that the node runs on.
    pub fn instance(&self) -> Option<&Instance> {
        self.cloud.as_ref()?.instance.as_ref()
    }

    /// Takes the sections that have arrived. The pattern is whole, so a new one is not missed.
    pub fn update(&mut self, arrived: Self) -> Changed {
        fn update<T: PartialEq>(held: &mut Option<T>, arrived: Option<T>) -> bool {
            arrived.filter(|new| held.as_ref() != Some(new)).map(|new| *held = Some(new)).is_some()
        }
        let Self { node: _, host, nvlink, rdma, neighbours, pci, lldp, cloud, monitoring } =
            arrived;
        // An empty one only ends an earlier one.
        let cloud = cloud.filter(|new| self.cloud.is_some() || **new != Cloud::default());
        Changed {
            host: update(&mut self.host, host) | update(&mut self.monitoring, monitoring),
            nvlink: update(&mut self.nvlink, nvlink),
            ports: update(&mut self.rdma, rdma) | update(&mut self.neighbours, neighbours),
            details: update(&mut self.pci, pci) | update(&mut self.lldp, lldp),
            cloud: update(&mut self.cloud, cloud),
        }
    }
}

/// What was new in the sections that arrived.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Changed {
    pub host: bool,
    pub nvlink: bool,
    /// Where a cable is, or whether it is up.
    pub ports: bool,
    /// What only explains the ports.
    pub details: bool,
    pub cloud: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub hostname: SmolStr,
    pub boot_id: Option<SmolStr>,
    /// Shown only: images clone it.
    pub machine_id: Option<SmolStr>,
    pub dmi_uuid: Option<SmolStr>,
    pub kernel: SmolStr,
    pub architecture: SmolStr,
    pub agent_version: SmolStr,
}

/// What the agent watches. A sound port sends no counters, so their absence would not tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Monitoring {
    pub counters: bool,
}
