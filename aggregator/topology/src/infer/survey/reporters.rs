//! What agents say of their cables.
//!
//! Reports lie all over the heap, and following their pointers would be most of a survey's time.
//! So each is read once, and the next survey shares the result.

use std::sync::Arc;

use topofleet_common::{
    Guid, NodeName, Rate, SmolStr, Timestamp,
    cabling::Port,
    report::{
        Attachment, Cloud, Fault, Instance, LinkLayer, Neighbour, NodeReport, Pci, PortRole,
        PortState, Rails, Rdma, RdmaPort, device_name,
    },
};

use super::{Claim, Link, Survey};
use crate::{
    infer::reuse::Reusable,
    model::{Agent, Evidence},
};

#[derive(Debug)]
pub struct Reporter {
    pub node: NodeName,
    pub silent_since: Option<Timestamp>,
    pub ports_changed_at: Timestamp,
    /// It is connected, and could read all its ports.
    pub read_its_ports: bool,
    /// It is there to give a whole list of its InfiniBand GUIDs.
    pub(super) lists_its_ports: bool,
    /// `None` unless it reports its PCI tree.
    pub(super) rails: Option<RailFacts>,
    /// The lowest and the highest of its adapters' own GUIDs, which tell the machine.
    pub(super) adapters: Option<(Guid, Guid)>,
    pub faults: Vec<Fault>,
    /// Saves a look at the reports of nodes on premises.
    in_cloud: bool,
    ports: Box<[DataPort]>,
    pub(super) heard: Box<[Heard]>,
    /// Private, because a survey can outlive the sections that are not about cables.
    agent: Arc<Agent>,
}

/// What a node's PCI tree says of the adapters that its GPUs use.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct RailFacts {
    /// `None` without a GPU, and then the rest says nothing.
    pub gpu_model: Option<u16>,
    /// As [`Rails::paired`].
    pub paired: bool,
    /// Each GPU has the same number of them.
    pub even: bool,
    pub ports: usize,
    /// Whether any of those has a link.
    pub up: bool,
}

impl RailFacts {
    fn new(pci: &Pci, rails: &Rails, rdma: &Rdma) -> Self {
        let Some(gpu) = pci.gpus.first() else { return Self::default() };
        let mut ports = rdma.ports.iter().filter(|port| rails.holds(port));
        Self {
            gpu_model: Some(gpu.device_id),
            paired: rails.paired,
            even: !rails.adapters.is_empty() && rails.adapters.len().is_multiple_of(pci.gpus.len()),
            ports: ports.clone().count(),
            up: ports.any(RdmaPort::is_up),
        }
    }
}

/// A port that can shape the topology.
#[derive(Debug, Clone)]
pub struct DataPort {
    /// In the report.
    position: u32,
    /// The GUID by which sources know it.
    pub guid: Option<Guid>,
    /// This and `pci_address` are spelt as by [`device_name`].
    pub device: SmolStr,
    pub pci_address: Option<SmolStr>,
    pub down: bool,
    pub rate: Rate,
    /// Whether the GPUs use it, if the node's PCI tree tells.
    pub rail: Option<bool>,
}

/// The far end of a data port that is not down. A silent agent has none: its cables may have been
/// pulled since, and are left to the ledger.
#[derive(Debug, Clone, Copy)]
pub(super) struct Heard {
    /// One of the agent's data ports.
    pub port: u32,
    /// In the report.
    neighbour: u32,
    /// The survey's [`Survey::socket`] differs for one chip of a chassis, and for a switch with a
    /// namesake.
    pub reported: (Guid, Port),
    /// On Ethernet.
    pub voice: Option<Voice>,
}

/// What an Ethernet switch says of itself, each by [`Guid::of_name`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Voice {
    pub short_name: Guid,
    pub full_name: Guid,
    pub chassis: Option<Guid>,
}

fn chassis_id<'a>(report: &'a NodeReport, far: &Neighbour) -> Option<&'a SmolStr> {
    let wanted = (far.interface.as_ref()?, far.attachment.as_ref().ok()?.switch);
    let mut all = report.lldp.as_ref()?.chassis.iter();
    Some(&all.find(|chassis| (&chassis.interface, chassis.switch) == wanted)?.id)
}

impl Reporter {
    fn new(node: &NodeName, agent: &Arc<Agent>) -> Self {
        let Agent { ref report, silent_since, ports_changed_at } = **agent;
        let (no_pci, no_rdma) = (Pci::default(), Rdma::default());
        let pci = report.pci.as_deref().unwrap_or(&no_pci);
        let rdma = report.rdma.as_deref().unwrap_or(&no_rdma);
        let rails = pci.rails(rdma);
        let tells = !pci.gpus.is_empty() && !rails.adapters.is_empty();
        let listed = (0..).zip(&rdma.ports);
        let data = listed.filter(|(_, port)| port.role == PortRole::Data);
        let ports = data.clone().map(|(position, port)| DataPort {
            position,
            guid: guid_of(node, port),
            device: port.name(),
            pci_address: port.pci_address.as_ref().map(|address| device_name(address, port.port)),
            down: port.state == PortState::Down,
            rate: port.rate,
            rail: tells.then(|| rails.holds(port)),
        });
        let ports: Box<[_]> = ports.collect();

        let section = report.neighbours.iter().filter(|_| silent_since.is_none());
        let heard =
            (0..).zip(section.flat_map(|section| &section.ports)).filter_map(|(at, far)| {
                let (index, (_, port)) = (0..)
                    .zip(data.clone())
                    .find(|(_, (_, port))| port.port == far.port && port.device == far.device)?;
                let attachment =
                    far.attachment.as_ref().ok().filter(|_| port.state != PortState::Down)?;
                let switch = attachment.switch;
                let voice = switch.is_derived().then(|| Voice {
                    short_name: switch,
                    full_name: Guid::of_name(&attachment.description),
                    chassis: chassis_id(report, far)
                        .map(|id| Guid::of_name(&format!("chassis {id}"))),
                });
                let reported = (switch, Port::of_name(&attachment.port));
                Some(Heard { port: index, neighbour: at, reported, voice })
            });
        let mut guids = ports.iter().filter_map(|port| port.guid);
        let own = data.clone().filter_map(|(_, port)| port.port_guid.or(port.node_guid));
        let own = own.filter(|guid| guid.0 != 0);
        let read_its_ports =
            silent_since.is_none() && report.rdma.is_some() && rdma.errors.is_empty();
        Self {
            node: node.clone(),
            silent_since,
            ports_changed_at,
            read_its_ports,
            lists_its_ports: read_its_ports && guids.any(|guid| !guid.is_derived()),
            rails: report.pci.as_ref().map(|pci| RailFacts::new(pci, &rails, rdma)),
            adapters: own.clone().min().zip(own.max()),
            faults: if report.rdma.is_some() { rails.faults(pci, rdma) } else { Vec::new() },
            in_cloud: report.cloud.as_deref().is_some_and(|cloud| *cloud != Cloud::default()),
            ports,
            heard: heard.collect(),
            agent: agent.clone(),
        }
    }

    /// Whether the two claim the same GUIDs and the same instance.
    pub(super) fn is_same_machine(&self, other: &Self) -> bool {
        let guid = |port: &DataPort| port.guid;
        self.ports.iter().map(guid).eq(other.ports.iter().map(guid))
            && self.cloud() == other.cloud()
    }

    pub fn rdma(&self) -> Option<&Rdma> {
        self.agent.report.rdma.as_deref()
    }

    pub fn cloud(&self) -> Option<&Cloud> {
        self.in_cloud.then(|| self.agent.report.cloud.as_deref())?
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.cloud()?.instance.as_ref()
    }

    pub(super) fn details(&self, heard: &Heard) -> Option<(&Neighbour, &Attachment)> {
        let neighbour = &self.agent.report.neighbours.as_ref()?.ports[heard.neighbour as usize];
        Some((neighbour, neighbour.attachment.as_ref().ok()?))
    }

    pub(super) fn chassis_id(&self, heard: &Heard) -> Option<&SmolStr> {
        chassis_id(&self.agent.report, self.details(heard)?.0)
    }
}

/// Whether a survey would read the same in both.
pub fn same_cables(old: &Agent, new: &Agent) -> bool {
    (old.silent_since, old.ports_changed_at) == (new.silent_since, new.ports_changed_at)
        && (&old.report.rdma, &old.report.neighbours) == (&new.report.rdma, &new.report.neighbours)
        && (&old.report.pci, &old.report.lldp) == (&new.report.pci, &new.report.lldp)
        && old.report.cloud == new.report.cloud
}

fn guid_of(node: &NodeName, port: &RdmaPort) -> Option<Guid> {
    match port.link_layer {
        LinkLayer::Ethernet => Some(Guid::of_interface(node.as_str(), port.interface.as_ref()?)),
        // No adapter has a derived GUID, so this cannot pose as another node's Ethernet port.
        _ => port.port_guid.or(port.node_guid).filter(|guid| guid.0 != 0 && !guid.is_derived()),
    }
}

/// In the order of [`Evidence::agents`].
pub(super) fn read(evidence: &Evidence, earlier: &Reusable<Survey>) -> Vec<Arc<Reporter>> {
    let reporters = evidence.agents.iter().enumerate().map(|(at, (node, agent))| {
        // A survey that was taken over has older reports than its plan's evidence.
        let known = earlier.of_agent(at).map(|(old, was)| &old.agents[was]);
        let known = known.filter(|known| Arc::ptr_eq(&known.agent, agent));
        known.cloned().unwrap_or_else(|| Reporter::new(node, agent).into())
    });
    reporters.collect()
}

impl Survey {
    pub fn ports_of(&self, agent: usize) -> &[DataPort] {
        &self.agents[agent].ports
    }

    /// The agent that reports this link's port.
    pub fn reporter(&self, link: &Link) -> Option<&Reporter> {
        link.claim.map(|claim| &*self.agents[claim.agent as usize])
    }

    pub fn data_port(&self, link: &Link) -> Option<&DataPort> {
        link.claim.map(|Claim { agent, port }| &self.ports_of(agent as usize)[port as usize])
    }

    /// All that the report says of it, which is slower to reach.
    pub fn rdma_port(&self, link: &Link) -> Option<&RdmaPort> {
        self.reporter(link)?.rdma()?.ports.get(self.data_port(link)?.position as usize)
    }
}
