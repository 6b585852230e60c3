//! What an agent says about its node. Each section's struct is frozen by the wire format: a new
//! fact goes in a new section.

mod nvlink;
mod rdma;

use std::sync::Arc;

pub use nvlink::{FabricInfo, FabricState, Gpu, Nvlink, NvmlOutcome, Platform};
pub use rdma::{
    Attachment, LinkLayer, Neighbour, Neighbours, PhysicalState, PortRole, PortState, Rdma,
    RdmaPort,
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
}

impl NodeReport {
    pub fn new(node: NodeName) -> Self {
        Self { node, host: None, nvlink: None, rdma: None, neighbours: None }
    }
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
