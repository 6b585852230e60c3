//! The evidence behind a node's place, for operators.

use serde::{Deserialize, Serialize};
use topofleet_common::{
    DomainAnswer, Guid, NodeName, Rate, Timestamp, natural_order, report::PortRole,
};

use crate::{
    collections::{count_of, tally},
    infer::{
        plan::{TopologyPlan, Working},
        survey::Link,
    },
};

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

/// What a list of all nodes needs, without the cost of [`TopologyPlan::node`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeState {
    pub name: NodeName,
    pub agent: Option<NodeName>,
    pub healthy_tray: bool,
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

impl TopologyPlan {
    /// One node of the topology, under any spelling of its name.
    pub fn node(&self, name: &str) -> Option<NodeDetail> {
        let Working { survey, records, answers, .. } = &self.working;
        let host = survey.host(&name.parse().ok()?).filter(|&host| survey.hosts[host].scheduled)?;
        let answer = answers.of_host[host].as_ref();
        let giver = |source: Option<usize>| source.map_or("agent", |at| &survey.sources[at].0);

        Some(NodeDetail {
            name: survey.hosts[host].name.clone(),
            agent: survey.agent(host).map(|agent| agent.node.clone()),
            reason: self.working.reason(host),
            absent_since: records[host].absent_since,
            domain_answer: answer.map(|said| (said.answer.clone(), giver(said.source).into())),
            healthy_tray: self.working.healthy_tray(host),
            ports: self.working.ports(host),
        })
    }

    /// The topology's own spelling of a node's name or alias.
    pub fn spelling_of(&self, name: &NodeName) -> Option<&NodeName> {
        let survey = &self.working.survey;
        let host = &survey.hosts[survey.host(name)?];
        host.scheduled.then_some(&host.name)
    }

    pub fn node_states(&self) -> impl Iterator<Item = NodeState> {
        let survey = &self.working.survey;
        (0..survey.hosts.len()).filter(|&host| survey.hosts[host].scheduled).map(|host| NodeState {
            name: survey.hosts[host].name.clone(),
            agent: survey.agent(host).map(|agent| agent.node.clone()),
            healthy_tray: self.working.healthy_tray(host),
        })
    }

    pub fn fabrics(&self) -> Vec<FabricSummary> {
        let survey = &self.working.survey;
        let fabric = |link: &Link| Some((survey.switches[link.switch].fabric, link.host?));
        let nodes = tally(survey.links.iter().filter_map(fabric));
        let nodes = tally(nodes.into_iter().map(|((fabric, _), _)| fabric));
        let summary = |(fabric, switches)| FabricSummary {
            name: survey.switch_label(fabric),
            switches,
            nodes: count_of(&nodes, &fabric),
            compute: survey.switches[fabric].compute,
        };
        tally(survey.switches.iter().map(|switch| switch.fabric)).into_iter().map(summary).collect()
    }
}

impl Working {
    fn healthy_tray(&self, host: usize) -> bool {
        self.answers.of_host[host].as_ref().is_some_and(|said| said.domain().is_some())
            && self.records[host].absent_since.is_none()
            && !self.has_gpu_fault(host)
    }

    fn reason(&self, host: usize) -> String {
        if let Some(reason) = self.cloud_reason(host) {
            return reason;
        }
        let Some(place) = self.places[host] else {
            return "no cable of it has been seen on a compute fabric".into();
        };
        let switches = &self.layout.groups[&place].switches;
        let links = self.survey.compute_links(host);
        let guid = |link: &Link| self.survey.switches[link.switch].guid;
        let own =
            links.clone().filter(|link| switches.iter().any(|s| s.guid == guid(link))).count();
        match links.count() {
            _ if self.records[host].group != Some(place) => "pinned by the configuration".into(),
            0 => "remembered: none of its compute cables is in sight".into(),
            all if own == all => "every live compute cable leads to this group's switches".into(),
            all if own * 2 > all => format!("{own} of its {all} compute cables lead to this group"),
            all => format!("remembered: only {own} of its {all} compute cables lead to this group"),
        }
    }

    fn ports(&self, host: usize) -> Vec<PortDetail> {
        let survey = &self.survey;
        let cabled = survey.links_of(host).map(|link| {
            let (source, observed_at) = survey.witness(link);
            let listed = survey.endpoint(link).map(|endpoint| endpoint.lid).filter(|&lid| lid != 0);
            PortDetail {
                device: survey.device(link).into(),
                guid: Some(link.guid).filter(|guid| !guid.is_derived()),
                lid: survey.rdma_port(link).and_then(|port| port.lid).or(listed),
                rate: link.rate,
                attached: Some((
                    survey.switch_label(link.switch),
                    survey.port_name(link.port).into(),
                )),
                compute: link.compute,
                source: source.into(),
                observed_at,
            }
        });
        let mut ports: Vec<_> = cabled.collect();
        if let Some(agent) = survey.agent(host) {
            for port in agent.rdma().into_iter().flat_map(|rdma| &rdma.ports) {
                let device = String::from(port.name());
                if port.role == PortRole::Data && ports.iter().all(|other| other.device != device) {
                    ports.push(PortDetail {
                        device,
                        guid: port.port_guid,
                        lid: port.lid,
                        rate: port.rate,
                        attached: None,
                        compute: false,
                        source: "agent".into(),
                        observed_at: agent.ports_changed_at,
                    });
                }
            }
        }
        ports.sort_by(|a, b| natural_order(&a.device, &b.device));
        ports
    }
}
