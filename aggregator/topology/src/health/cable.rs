//! From a port that counts to its cable, under the names that other findings give it.

use serde::{Deserialize, Serialize};
use topofleet_common::{
    Guid, NodeName, SmolStr,
    cabling::{Port, SwitchPort},
    counters::{LocalPort, MOST_NVLINKS},
    report::NvmlOutcome,
};

use crate::{
    infer::{
        TopologyPlan,
        survey::{Link, Trunk},
    },
    model::End,
};

/// The same from both ends, and while the link is down.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CableId {
    Host(NodeName, LocalPort),
    /// By its lower end.
    Trunk(SwitchPort),
    /// To an adapter that belongs to no known node, or has no name there.
    Stranger(SwitchPort),
}

/// Its JSON is part of the database's format. Lists are indexed by side, and a host's side is 0.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cable {
    pub id: CableId,
    /// Nothing sees the far end of an NVLink, or of a cable that no source shows.
    pub ends: Vec<End>,
    /// The node that it is plugged into.
    pub node: Option<NodeName>,
    /// `None` at a host.
    pub(super) sockets: [Option<SwitchPort>; 2],
    /// Whether that side's port is up, and within reach of whoever reads it.
    pub(super) live: [bool; 2],
    /// A node's counters start from zero with each boot.
    pub(super) boot: Option<SmolStr>,
}

impl Cable {
    pub(super) fn of_agent(plan: &TopologyPlan, agent: &NodeName, port: LocalPort) -> Option<Self> {
        let survey = &plan.working.survey;
        let is_its = |&host: &usize| survey.agent(host).is_some_and(|it| it.node == *agent);
        let host = survey.host(agent).filter(is_its)?;
        let report = &plan.evidence().agents.get(agent)?.report;
        let port = match port {
            LocalPort::Nvlink { gpu, link } => {
                let mut gpus = report.nvlink.as_ref()?.gpus.iter();
                (link < MOST_NVLINKS && gpus.any(|it| it.index == u32::from(gpu)))
                    .then_some(port)?
            }
            LocalPort::Rdma { name, interface } => {
                let ports = survey.ports_of(survey.hosts[host].agent?);
                let own = ports.iter().find(|port| port.device == name)?;
                // Only the members of a bond need their interface to tell them apart.
                let is_member = |interface: &SmolStr| {
                    let guid = Guid::of_interface(agent.as_str(), interface);
                    let mut known = survey.links_of(host).map(|link| link.guid);
                    own.guid != Some(guid)
                        && (known.any(|it| it == guid)
                            || plan.working.records[host].cables.iter().any(|it| it.guid == guid))
                };
                LocalPort::Rdma { name, interface: interface.filter(is_member) }
            }
        };
        Some(Self::of_host(plan, host, port))
    }

    fn of_host(plan: &TopologyPlan, host: usize, port: LocalPort) -> Self {
        let survey = &plan.working.survey;
        let (node, agent) = (&survey.hosts[host].name, survey.agent(host));
        let report = agent.and_then(|agent| plan.evidence().agents.get(&agent.node));
        let mut cable = Self {
            id: CableId::Host(node.clone(), port.clone()),
            ends: Vec::new(),
            node: Some(node.clone()),
            sockets: [None; 2],
            live: [false; 2],
            boot: report.and_then(|it| it.report.host.as_ref()?.boot_id.clone()),
        };
        match port {
            LocalPort::Nvlink { gpu, link } => {
                let nvlink = plan.working.live_nvlink(host);
                cable.ends.push(End::new(node, format!("GPU {gpu} NVLink {link}")));
                cable.live[0] = nvlink.is_some_and(|it| it.outcome == NvmlOutcome::Read);
            }
            LocalPort::Rdma { name, interface } => {
                let ports = survey.hosts[host].agent.map_or(&[][..], |at| survey.ports_of(at));
                let own = ports.iter().find(|port| port.device == name);
                cable.live[0] = survey.live_agent(host).is_some() && own.is_some_and(|it| !it.down);
                let member = interface.zip(agent);
                let member = member.map(|(it, agent)| Guid::of_interface(agent.node.as_str(), &it));
                cable.ends.push(End::new(node, name.clone()));
                cable.find_far_end(plan, host, |guid, device| match member {
                    Some(member) => guid == member,
                    None => own.is_some_and(|it| it.guid == Some(guid)) || device == name,
                });
            }
        }
        cable
    }

    /// A link that flaps is often down, and a switch that reboots is out of sight, so one that is
    /// remembered will do.
    fn find_far_end(
        &mut self,
        plan: &TopologyPlan,
        host: usize,
        is_it: impl Fn(Guid, &str) -> bool,
    ) {
        let survey = &plan.working.survey;
        let fits = |link: &&Link| is_it(link.guid, &survey.device(link));
        let live = survey.links_of(host).find(fits);
        self.live[1] = live.is_some();
        let seen = live.or_else(|| survey.cut_links_of(host).find(fits));
        let far = seen.map(|link| switch_end(plan, link.switch, link.port)).or_else(|| {
            let mut remembered = plan.working.records[host].cables.iter();
            let cable = remembered.find(|cable| is_it(cable.guid, &cable.device))?;
            let (socket, mut end) = match survey.switch(cable.switch) {
                Some(switch) => switch_end(plan, switch, cable.port),
                None => absent_end(plan, SwitchPort { switch: cable.switch, port: cable.port }),
            };
            end.port = cable.port_name.as_deref().map_or(end.port, SmolStr::new);
            Some((socket, end))
        });
        let (socket, end) = far.unzip();
        self.sockets[1] = socket;
        self.ends.extend(end);
    }

    /// The cable in a port of a switch's chip, and which side that is.
    pub(super) fn at(plan: &TopologyPlan, at: SwitchPort) -> Option<(Self, usize)> {
        let survey = &plan.working.survey;
        let (switch, port) = survey.chassis_port(at)?;
        let (socket, near) = switch_end(plan, switch, port);
        let is_here =
            |side: usize, it: &&Trunk| (it.switches[side], it.ports[side]) == (switch, port);
        if let Some(trunk) = survey.trunks_at(switch).find(|it| is_here(0, it) || is_here(1, it)) {
            let mut ends = [0, 1].map(|at| switch_end(plan, trunk.switches[at], trunk.ports[at]));
            ends.sort();
            let [(low, one), (high, other)] = ends;
            let (id, sockets) = (CableId::Trunk(low), [Some(low), Some(high)]);
            let (ends, live) = (vec![one, other], [true; 2]);
            let cable = Self { id, ends, node: None, sockets, live, boot: None };
            return Some((cable, usize::from(socket == high)));
        }
        let link = survey.links_on(switch).find(|link| link.port == port)?;
        let (node, name) = (link.host.map(|it| survey.hosts[it].name.clone()), survey.device(link));
        if let Some(host) = link.host.filter(|_| !name.is_empty()) {
            return Some((Self::of_host(plan, host, LocalPort::Rdma { name, interface: None }), 1));
        }
        let described = survey.endpoint(link).filter(|_| !link.unnamed);
        let far = match (&node, described) {
            (Some(node), _) => End::new(node, ""),
            (None, Some(endpoint)) => End::new(&endpoint.description, ""),
            (None, None) => End::new(link.guid.to_string(), ""),
        };
        let (id, sockets, live) = (CableId::Stranger(socket), [None, Some(socket)], [false, true]);
        Some((Self { id, ends: vec![far, near], node, sockets, live, boot: None }, 1))
    }

    /// As a later plan shows it. `None` once its node has been forgotten, or another cable has its port.
    pub(super) fn now(&self, plan: &TopologyPlan) -> Option<Self> {
        match &self.id {
            CableId::Host(node, port) => {
                let cable = Self::of_host(plan, plan.working.survey.host(node)?, port.clone());
                Some(Self { id: self.id.clone(), ..cable })
            }
            CableId::Trunk(_) | CableId::Stranger(_) => {
                match self.sockets.iter().flatten().find_map(|&at| Self::at(plan, at)) {
                    Some((seen, _)) => (seen.id == self.id).then_some(seen),
                    None => Some(Self { live: [false; 2], ..self.clone() }),
                }
            }
        }
    }

    pub fn is_nvlink(&self) -> bool {
        matches!(self.id, CableId::Host(_, LocalPort::Nvlink { .. }))
    }

    /// The names of the switches that it is plugged into.
    pub fn switches(&self) -> impl Iterator<Item = &SmolStr> {
        self.ends.iter().zip(self.sockets).filter_map(|(end, socket)| socket.map(|_| &end.device))
    }
}

fn switch_end(plan: &TopologyPlan, switch: usize, port: Port) -> (SwitchPort, End) {
    let survey = &plan.working.survey;
    let socket = SwitchPort { switch: survey.switches[switch].guid, port };
    (socket, End::new(survey.switch_label(switch), survey.port_name(port)))
}

fn absent_end(plan: &TopologyPlan, socket: SwitchPort) -> (SwitchPort, End) {
    let mut known = plan.working.layout.groups.values().flat_map(|group| &group.switches);
    let named = known.find(|it| it.guid == socket.switch && !it.name.is_empty());
    let name = named.map_or_else(|| socket.switch.to_string(), |it| it.name.to_string());
    (socket, End::new(name, plan.working.survey.port_name(socket.port)))
}
