//! What each node's agent would report now.

use std::sync::Arc;

use topofleet_common::{
    Guid, Rate, SmolStr, Speed,
    report::{
        Attachment, ChassisId, LinkLayer, Lldp, Monitoring, Neighbour, Neighbours, NodeReport,
        PhysicalState, PortRole, PortState, Rdma, RdmaPort,
    },
};

use super::{
    Ailment, Cluster, Machine, Node,
    machine::{PLANES, sibling},
};

/// What the kernel shows for a port that is down.
const NO_LINK: Rate = Rate { lanes: 4, speed: Speed::Sdr };

/// The address that a modelled Ethernet switch announces.
pub(crate) fn chassis_id(switch: Guid) -> SmolStr {
    let bytes = switch.0.to_be_bytes().map(|byte| format!("{byte:02x}"));
    format!("02:{}", bytes[3..].join(":")).into()
}

fn with_state(port: RdmaPort, up: bool) -> RdmaPort {
    match up {
        true => {
            RdmaPort { state: PortState::Active, physical_state: PhysicalState::LinkUp, ..port }
        }
        false => RdmaPort {
            state: PortState::Down,
            physical_state: PhysicalState::Polling,
            rate: NO_LINK,
            lid: None,
            sm_lid: None,
            ..port
        },
    }
}

fn neighbour(port: &RdmaPort, attachment: Attachment) -> Neighbour {
    let interface = port.interface.clone().filter(|_| port.link_layer == LinkLayer::Ethernet);
    Neighbour {
        device: port.device.clone(),
        port: port.port,
        interface,
        attachment: Ok(attachment),
    }
}

impl Cluster {
    /// Every section that the node's agent would send, were the node running.
    pub fn report(&self, index: usize) -> NodeReport {
        let node = &self.nodes[index];
        let (mut ports, mut neighbours) = (Vec::new(), Vec::new());
        for rail in (0..node.adapters.len()).filter(|&rail| !node.card_has(rail, Ailment::Lost)) {
            let (port, plugged) = (self.rail_port(node, rail), node.adapters[rail].plugged);
            let switch = &self.switches[plugged.switch];
            let attachment = Attachment {
                switch: switch.guid,
                description: self.switch_description(switch, 0),
                port: self.port_name(plugged.port),
            };
            neighbours.extend(port.is_up().then(|| neighbour(&port, attachment)));
            ports.extend(self.further_ports(node, rail, &port));
            ports.push(port);
        }
        for (port, attachment) in self.front_end(index) {
            neighbours.push(neighbour(&port, attachment));
            ports.push(port);
        }
        let order = |a: &str, b: &str| topofleet_common::natural_order(a, b);
        ports.sort_by(|a, b| order(&a.device, &b.device));
        neighbours.sort_by(|a, b| order(&a.device, &b.device));
        let chassis = neighbours.iter().filter_map(|far| {
            let (interface, switch) =
                (far.interface.clone()?, far.attachment.as_ref().ok()?.switch);
            Some(ChassisId { interface, switch, id: chassis_id(switch) })
        });
        NodeReport {
            node: node.name.clone(),
            host: Some(Arc::new(node.host())),
            nvlink: Some(Arc::new(node.nvlink())),
            rdma: Some(Arc::new(Rdma { ports, errors: Vec::new() })),
            pci: node.pci().map(Arc::new),
            lldp: Some(Arc::new(Lldp { chassis: chassis.collect() })),
            neighbours: Some(Arc::new(Neighbours { ports: neighbours })),
            cloud: None,
            monitoring: Some(Arc::new(Monitoring { counters: true })),
        }
    }

    /// The reports of the nodes that are running.
    pub fn reports(&self) -> impl Iterator<Item = NodeReport> {
        (0..self.installed).filter(|&node| self.nodes[node].powered).map(|node| self.report(node))
    }

    pub(super) fn rail_port(&self, node: &Node, rail: usize) -> RdmaPort {
        let (adapter, (card, plane)) = (&node.adapters[rail], node.machine.card_of(rail));
        let (up, ethernet) = (self.is_up(node, rail), self.shape.ethernet);
        let port = RdmaPort {
            device: format!("mlx5_{rail}").into(),
            port: 1,
            link_layer: if ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
            node_guid: Some(adapter.guid),
            port_guid: Some(adapter.guid),
            lid: Some(adapter.lid).filter(|_| !ethernet),
            sm_lid: Some(1).filter(|_| !ethernet),
            rate: self.host_rate(node, rail),
            pci_address: Some(sibling(&node.machine.card(card), plane)),
            interface: Some(self.interface(rail)),
            ..RdmaPort::default()
        };
        let port = with_state(port, up);
        match node.machine {
            Machine::Gb300Roce => RdmaPort {
                device: format!("rdma_rail{card}").into(),
                port: plane as u8 + 1,
                node_guid: Some(node.adapters[card * PLANES].guid),
                port_guid: None,
                physical_state: if up { port.physical_state } else { PhysicalState::Disabled },
                rate: if up { port.rate } else { Rate::default() },
                ..port
            },
            _ if up && adapter.ailment == Some(Ailment::Inactive) => {
                RdmaPort { state: PortState::Init, lid: None, sm_lid: None, ..port }
            }
            _ => port,
        }
    }

    /// The `smi` ports of an XDR port, or the virtual function of a card in switchdev mode.
    fn further_ports(&self, node: &Node, rail: usize, whole: &RdmaPort) -> Vec<RdmaPort> {
        let (card, plane) = node.machine.card_of(rail);
        if node.machine == Machine::Gb300Roce && plane == 0 {
            let (name, guid) =
                (format!("rdma_vf_rail{card}"), whole.node_guid.map(|it| Guid(it.0 + 1)));
            let function = RdmaPort {
                device: name.as_str().into(),
                role: PortRole::VirtualFunction,
                node_guid: guid,
                port_guid: guid,
                pci_address: Some(sibling(&node.machine.card(card), PLANES)),
                interface: Some(name.into()),
                ..whole.clone()
            };
            return vec![with_state(function, false)];
        }
        let plane = |plane: usize| {
            let port = RdmaPort {
                device: format!("smi{rail}").into(),
                port: plane as u8 + 1,
                role: PortRole::Plane,
                rate: Rate { lanes: 1, ..whole.rate },
                interface: whole.interface.clone().filter(|_| plane == 0),
                ..whole.clone()
            };
            match whole.is_up() && node.adapters[rail].has_plane(plane) {
                true => port,
                false => with_state(port, false),
            }
        };
        if self.is_xdr(node, rail) { (0..PLANES).map(plane).collect() } else { Vec::new() }
    }

    /// Two units share each front-end switch, so it does not group the nodes as the rails do.
    fn front_end(&self, index: usize) -> Vec<(RdmaPort, Attachment)> {
        let (node, served) = (&self.nodes[index], 2 * self.shape.nodes_per_unit);
        let (cards, rate) = node.machine.front_end();
        let functions = cards.iter().flat_map(|card| [0, 1].map(|side| sibling(card, side)));
        let port = |(at, address): (usize, SmolStr)| {
            let guid = Guid(0x58_a2e1 << 40 | (node.identity & 0xf_ffff_ffff) << 2 | at as u64);
            let port = RdmaPort {
                device: format!("mlx5_{}", node.adapters.len() + at).into(),
                port: 1,
                link_layer: LinkLayer::Ethernet,
                node_guid: Some(guid),
                port_guid: Some(guid),
                rate,
                pci_address: Some(address),
                interface: Some(format!("eth{at}").into()),
                ..RdmaPort::default()
            };
            let name = format!("front{:03}-{}", index / served + 1, ["a", "b"][at % 2]);
            let socket = format!("swp{}s{}", index % served + 1, at / 2).into();
            let switch = Guid::of_name(&name);
            (with_state(port, true), Attachment { switch, description: name.into(), port: socket })
        };
        functions.enumerate().map(port).collect()
    }
}
