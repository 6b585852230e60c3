//! The sweep as a state machine: it says what to ask next, and is told the answers.
//!
//! Each cable costs two queries: PortInfo at one end, and NodeInfo through it. That tells which port
//! it arrives at, so the far end is never asked. Skipped ports cost nothing.

mod outcome;

use std::collections::{HashMap, VecDeque};

use topofleet_common::{
    Guid, Rate, Speed,
    cabling::{Cabling, Endpoint, EndpointKind, Port, Switch, SwitchPort, Trunk},
    ibnetdiscover::adapter_kind,
};

use super::{
    pump::Dialogue,
    smp::{self, Attribute, Data, Failure, Get, NodeInfo, NodeKind, PortInfo, Route},
};

/// A subnet has no more unicast LIDs, so a larger one is a device that answers nonsense.
const MOST_NODES: usize = 49_152;
/// Queries take turns among this many switches, so that no one switch gets a whole window.
const ROTATION: usize = 16;

/// One packet's worth of work.
#[derive(Debug, Clone, Copy)]
pub struct Query {
    step: Step,
    /// Retries alternate between a switch's two routes.
    attempt: u8,
    route: Route,
}

#[derive(Debug, Clone, Copy)]
enum Step {
    /// NodeInfo of whatever is behind the local port.
    Enter,
    /// Is this switch port up, and at what rate?
    Link(End),
    /// Is its QDR really FDR10?
    Speed(End, Rate),
    /// NodeInfo of whatever is behind it.
    Peer(End, Rate),
    SwitchName(usize),
    SwitchLid(usize),
    EndpointName(End, usize),
    EndpointLid(End, usize),
}

/// A switch, by its index, and a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct End(usize, u8);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum PortState {
    Unasked,
    /// Skipped, down, or being asked.
    Passed,
    /// An [`End`] in four bytes, as there is one of these for every port of the subnet.
    Trunk(u16, u8),
}

const _: () = assert!(MOST_NODES <= u16::MAX as usize);

impl PortState {
    fn trunk_to(End(switch, port): End) -> Self {
        Self::Trunk(switch as u16, port)
    }
}

/// How to reach a switch, and how far its ports have got.
struct Progress {
    route: Route,
    /// A way in by another cable.
    other_route: Option<Route>,
    ports: Vec<PortState>,
    next_port: usize,
}

pub struct Walk {
    local_port: u8,
    /// False to stop at the first switch.
    whole: bool,
    skip: HashMap<Guid, Vec<u8>>,
    cabling: Cabling,
    /// Parallel to the cabling's switches.
    progress: Vec<Progress>,
    by_guid: HashMap<Guid, usize>,
    /// Goes before any new port, so it is never much longer than the window.
    urgent: VecDeque<(Step, u8)>,
    /// Switches that have ports left, nearest first.
    open: VecDeque<usize>,
    entry_port: u8,
    failures: Vec<(Step, Failure)>,
    problems: Vec<String>,
    stopped: Option<String>,
}

impl Walk {
    /// Maps the subnet behind a local port, but for the switch ports in `skip`.
    pub fn new(local_port: u8, skip: Vec<(Guid, Vec<u8>)>) -> Self {
        Self {
            local_port,
            whole: true,
            skip: skip.into_iter().collect(),
            cabling: Cabling::default(),
            progress: Vec::new(),
            by_guid: HashMap::new(),
            urgent: [(Step::Enter, 0)].into(),
            open: VecDeque::new(),
            entry_port: 0,
            failures: Vec::new(),
            problems: Vec::new(),
            stopped: None,
        }
    }

    /// Finds only [`Self::attachment`].
    pub fn one_hop(local_port: u8) -> Self {
        Self { whole: false, ..Self::new(local_port, Vec::new()) }
    }

    fn next_link(&mut self) -> Option<(Step, u8)> {
        loop {
            let switch = self.open.pop_front()?;
            let Progress { ports, next_port, .. } = &mut self.progress[switch];
            if let Some(port) =
                (*next_port..ports.len()).find(|&at| ports[at] == PortState::Unasked)
            {
                (ports[port], *next_port) = (PortState::Passed, port + 1);
                // Switches of one tier are seldom cabled together, so few cables are asked twice.
                let hops = |switch: usize| self.progress[switch].route.ports().len();
                let peers = self.open.iter().take(ROTATION - 1);
                let turn = peers.take_while(|&&other| hops(other) <= hops(switch)).count();
                self.open.insert(turn, switch);
                return Some((Step::Link(End(switch, port as u8)), 0));
            }
        }
    }

    fn state(&self, End(switch, port): End) -> Option<PortState> {
        self.progress[switch].ports.get(usize::from(port)).copied()
    }

    /// Whether the cable has been found from its other end meanwhile.
    fn is_moot(&self, step: Step) -> bool {
        matches!(step, Step::Link(end) | Step::Peer(end, _)
            if matches!(self.state(end), Some(PortState::Trunk(..))))
    }

    fn address(&self, step: Step, attempt: u8) -> Option<Get> {
        let to = |switch: usize| {
            let Progress { route, other_route, .. } = &self.progress[switch];
            other_route.filter(|_| attempt % 2 == 1).unwrap_or(*route)
        };
        let through = |End(switch, port)| to(switch).then(port);
        let (route, attribute) = match step {
            Step::Enter => (Route::out_of(self.local_port), Attribute::NodeInfo),
            Step::Link(End(switch, port)) => (to(switch), Attribute::PortInfo(port)),
            Step::Speed(End(switch, port), _) => (to(switch), Attribute::VendorPortInfo(port)),
            Step::Peer(end, _) => (through(end)?, Attribute::NodeInfo),
            Step::SwitchName(switch) => (to(switch), Attribute::NodeDescription),
            Step::SwitchLid(switch) => (to(switch), Attribute::PortInfo(0)),
            Step::EndpointName(end, _) => (through(end)?, Attribute::NodeDescription),
            Step::EndpointLid(end, index) => {
                (through(end)?, Attribute::PortInfo(self.cabling.endpoints[index].port))
            }
        };
        Some(Get { route, attribute })
    }

    fn add_switch(&mut self, node: &NodeInfo, route: Route) -> usize {
        let index = self.progress.len();
        let mut ports = vec![PortState::Unasked; usize::from(node.port_count) + 1];
        for port in self.skip.remove(&node.node_guid).unwrap_or_default() {
            if let Some(state) = ports.get_mut(usize::from(port)) {
                *state = PortState::Passed;
            }
        }
        // Port 0 is the switch itself.
        self.progress.push(Progress { route, other_route: None, ports, next_port: 1 });
        self.by_guid.insert(node.node_guid, index);
        self.cabling.switches.push(Switch {
            guid: node.node_guid,
            system_guid: node.system_guid,
            port_count: node.port_count.into(),
            vendor_id: node.vendor_id,
            device_id: node.device_id,
            ..Switch::default()
        });
        self.urgent.push_back((Step::SwitchName(index), 0));
        if self.whole {
            self.urgent.push_back((Step::SwitchLid(index), 0));
            self.open.push_back(index);
        }
        index
    }

    fn add_trunk(&mut self, near: End, node: &NodeInfo, route: Route, rate: Rate) {
        let known = self.by_guid.get(&node.node_guid).copied();
        let far = End(known.unwrap_or_else(|| self.add_switch(node, route)), node.port);
        match [near, far].map(|end| self.state(end)) {
            // Both ends were being asked at once.
            [Some(state), _] if state == PortState::trunk_to(far) => return,
            [Some(PortState::Trunk(..)), _] | [_, None | Some(PortState::Trunk(..))] => {
                let (guid, port) = (node.node_guid, node.port);
                return self.problems.push(format!(
                    "{} leads to port {port} of {guid}, which is taken or absent; do two switches \
                     share that GUID?",
                    self.name(near)
                ));
            }
            _ => {}
        }
        for (End(switch, port), other) in [(near, far), (far, near)] {
            self.progress[switch].ports[usize::from(port)] = PortState::trunk_to(other);
        }
        self.cabling.trunks.push(Trunk { ends: [near, far].map(|end| self.place(end)), rate });
        let progress = &mut self.progress[far.0];
        if route.ports().len() < progress.route.ports().len() {
            progress.other_route = Some(std::mem::replace(&mut progress.route, route));
        } else if known.is_some() && !route.ports().starts_with(progress.route.ports()) {
            progress.other_route = Some(route);
        }
    }

    fn add_endpoint(&mut self, end: End, node: &NodeInfo, rate: Rate) {
        let index = self.cabling.endpoints.len();
        self.cabling.endpoints.push(Endpoint {
            kind: match node.kind {
                NodeKind::Router => EndpointKind::Router,
                _ => adapter_kind(node.device_id, ""),
            },
            guid: node.port_guid,
            node_guid: node.node_guid,
            system_guid: node.system_guid,
            port: node.port,
            vendor_id: node.vendor_id,
            device_id: node.device_id,
            attached: self.place(end),
            rate,
            ..Endpoint::default()
        });
        self.urgent
            .extend([(Step::EndpointName(end, index), 0), (Step::EndpointLid(end, index), 0)]);
    }

    fn place(&self, End(switch, port): End) -> SwitchPort {
        SwitchPort { switch: self.cabling.switches[switch].guid, port: Port(port.into()) }
    }
}

impl Dialogue for Walk {
    type Query = Query;
    type Get = Get;
    type Data = Data;

    fn next(&mut self) -> Option<(Query, Get)> {
        while self.stopped.is_none() {
            let (step, attempt) = self.urgent.pop_front().or_else(|| self.next_link())?;
            if self.is_moot(step) {
                continue;
            }
            match self.address(step, attempt) {
                Some(get) => return Some((Query { step, attempt, route: get.route }, get)),
                None => self.problems.push(format!("{} is too many hops away", self.subject(step))),
            }
        }
        None
    }

    fn attempt(query: &Query) -> u8 {
        query.attempt
    }

    fn retry(&mut self, query: Query) {
        self.urgent.push_back((query.step, query.attempt + 1));
    }

    fn failed(&mut self, query: Query, failure: Failure) {
        match query.step {
            // The two speeds carry the same nominal rate, so doing without the answer loses little.
            Step::Speed(end, rate) => self.urgent.push_front((Step::Peer(end, rate), 0)),
            step => self.failures.push((step, failure)),
        }
    }

    fn stop(&mut self, why: String) {
        self.stopped.get_or_insert(why);
    }

    fn answered(&mut self, Query { step, route, .. }: Query, data: &Data) {
        match step {
            Step::Enter => {
                let node = NodeInfo::decode(data);
                if node.kind == NodeKind::Switch {
                    self.entry_port = node.port;
                    self.add_switch(&node, route);
                } else {
                    self.stop(format!("the cable leads to {}, which is no switch", node.node_guid));
                }
            }
            Step::Link(end) => {
                let progress = &mut self.progress[end.0];
                if progress.other_route == Some(route) {
                    progress.other_route = Some(std::mem::replace(&mut progress.route, route));
                }
                let port = PortInfo::decode(data);
                let Switch { vendor_id, device_id, .. } = self.cabling.switches[end.0];
                let doubt = port.rate.speed == Speed::Qdr && smp::knows_fdr10(vendor_id, device_id);
                if port.link_up {
                    let next = if doubt { Step::Speed } else { Step::Peer };
                    self.urgent.push_front((next(end, port.rate), 0));
                }
            }
            Step::Speed(end, rate) => {
                let speed = if smp::is_fdr10(data) { Speed::Fdr10 } else { rate.speed };
                self.urgent.push_front((Step::Peer(end, Rate { speed, ..rate }), 0));
            }
            Step::Peer(end, rate) => match NodeInfo::decode(data) {
                _ if self.progress.len() + self.cabling.endpoints.len() >= MOST_NODES => {
                    self.stop(format!("it found over {MOST_NODES} nodes, which no subnet holds"));
                }
                node if node.kind == NodeKind::Switch => self.add_trunk(end, &node, route, rate),
                node => self.add_endpoint(end, &node, rate),
            },
            Step::SwitchName(switch) => {
                self.cabling.switches[switch].description = smp::description(data);
            }
            Step::SwitchLid(switch) => {
                self.cabling.switches[switch].lid = PortInfo::decode(data).lid
            }
            Step::EndpointName(_, index) => {
                let endpoint = &mut self.cabling.endpoints[index];
                endpoint.description = smp::description(data);
                if endpoint.kind != EndpointKind::Router {
                    endpoint.kind = adapter_kind(endpoint.device_id, &endpoint.description);
                }
            }
            Step::EndpointLid(_, index) => {
                self.cabling.endpoints[index].lid = PortInfo::decode(data).lid;
            }
        }
    }
}
