//! A fabric to cable by hand, and a ledger that follows it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use topofleet_common::{
    DomainAnswer, DomainId, Guid, NodeName, Rate, Speed, Timestamp,
    cabling::{Cabling, Endpoint, Port, Switch, SwitchPort, Trunk},
};
use topofleet_topology::{
    Agent, Evidence, Finding, Ledger, ListedInstance, Settings, Severity, Source, SourceData,
    Topology, TopologyPlan, Tray, hostlist,
};

pub const NDR: Rate = Rate { lanes: 4, speed: Speed::Ndr };
pub const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Default)]
pub struct Site {
    pub cabling: Cabling,
    pub answers: BTreeMap<NodeName, DomainAnswer>,
    pub instances: Vec<ListedInstance>,
    pub agents: BTreeMap<NodeName, Arc<Agent>>,
    pub scheduled: Option<Vec<NodeName>>,
    pub settings: Settings,
    pub ledger: Ledger,
    pub now: Timestamp,
    ports_used: BTreeMap<Guid, u32>,
}

/// A GUID in no order that the names would suggest.
pub fn guid(name: &str) -> Guid {
    Guid(Guid::of_name(name).0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 8)
}

pub fn nodes(hostlist: &str) -> Vec<NodeName> {
    hostlist::expand(hostlist).unwrap()
}

impl Site {
    /// Nodes `pPuUnN`, leaves `leaf-pPuU-rR`, spines `spine-pP-sS`, and with several pods `core-C`.
    pub fn fat_tree(pods: usize, units: usize, size: usize, rails: usize, spines: usize) -> Self {
        let mut site = Self::default();
        for pod in 1..=pods {
            (1..=units).for_each(|unit| site.add_unit(pod, unit, size, rails, spines));
            if pods > 1 {
                site.mesh(&format!("spine-p{pod}-s[1-{spines}]"), "core-[1-2]", 1);
            }
        }
        site
    }

    pub fn add_unit(&mut self, pod: usize, unit: usize, size: usize, rails: usize, spines: usize) {
        let leaves = format!("leaf-p{pod}u{unit}-r[0-{}]", rails - 1);
        self.hosts(&format!("p{pod}u{unit}n[1-{size}]"), &leaves);
        self.mesh(&leaves, &format!("spine-p{pod}-s[1-{spines}]"), 1);
    }

    fn socket(&mut self, switch: &str) -> SwitchPort {
        let id = guid(switch);
        if self.cabling.switches.iter().all(|switch| switch.guid != id) {
            self.cabling.switches.push(Switch {
                guid: id,
                description: switch.into(),
                ..Switch::default()
            });
        }
        let used = self.ports_used.entry(id).or_default();
        *used += 1;
        SwitchPort { switch: id, port: Port(*used) }
    }

    pub fn plug(&mut self, node: &str, device: &str, switch: &str) {
        let description = format!("{node} {device}");
        let (guid, attached) = (guid(&description), self.socket(switch));
        let description = description.into();
        self.cabling.endpoints.push(Endpoint {
            guid,
            description,
            port: 1,
            attached,
            rate: NDR,
            ..Endpoint::default()
        });
    }

    /// Cables each node's `mlx5_N` to the Nth switch.
    pub fn hosts(&mut self, hostlist: &str, switches: &str) {
        for node in nodes(hostlist) {
            for (rail, switch) in nodes(switches).iter().enumerate() {
                self.plug(node.as_str(), &format!("mlx5_{rail}"), switch.as_str());
            }
        }
    }

    /// Cables every switch of one list to every switch of the other.
    pub fn mesh(&mut self, lower: &str, upper: &str, cables: usize) {
        for (a, b) in
            nodes(lower).iter().flat_map(|a| nodes(upper).into_iter().map(move |b| (a, b)))
        {
            for _ in 0..cables {
                let ends = [self.socket(a.as_str()), self.socket(b.as_str())];
                self.cabling.trunks.push(Trunk { ends, rate: NDR });
            }
        }
    }

    pub fn adapter(&mut self, description: &str) -> &mut Endpoint {
        self.cabling
            .endpoints
            .iter_mut()
            .find(|endpoint| endpoint.guid == guid(description))
            .unwrap()
    }

    pub fn trunk(&self, a: &str, b: &str) -> usize {
        let joins = |trunk: &Trunk| trunk.ends.map(|end| end.switch) == [guid(a), guid(b)];
        self.cabling.trunks.iter().position(joins).unwrap()
    }

    pub fn cut(&mut self, description: &str) {
        self.cabling.endpoints.retain(|endpoint| endpoint.guid != guid(description));
    }

    pub fn cut_trunk(&mut self, a: &str, b: &str) {
        self.cabling.trunks.remove(self.trunk(a, b));
    }

    pub fn cross(&mut self, a: &str, b: &str) {
        let (at_a, at_b) = (self.adapter(a).attached, self.adapter(b).attached);
        (self.adapter(a).attached, self.adapter(b).attached) = (at_b, at_a);
    }

    pub fn power_off(&mut self, hostlist: &str) {
        let off = nodes(hostlist);
        let host = |endpoint: &Endpoint| endpoint.description.split(' ').next().unwrap().to_owned();
        self.cabling
            .endpoints
            .retain(|endpoint| off.iter().all(|node| node.as_str() != host(endpoint)));
    }

    pub fn recable(&mut self, hostlist: &str, switches: &str) {
        self.power_off(hostlist);
        self.hosts(hostlist, switches);
    }

    pub fn kill(&mut self, switch: Guid) {
        self.cabling.switches.retain(|other| other.guid != switch);
        self.cabling.endpoints.retain(|endpoint| endpoint.attached.switch != switch);
        self.cabling.trunks.retain(|trunk| trunk.ends.iter().all(|end| end.switch != switch));
    }

    /// Gives a switch's cables to a new one of another name.
    pub fn replace(&mut self, old: &str, new: &str) {
        let Cabling { switches, endpoints, trunks, .. } = &mut self.cabling;
        let ends = trunks.iter_mut().flat_map(|trunk| &mut trunk.ends);
        for end in ends.chain(endpoints.iter_mut().map(|endpoint| &mut endpoint.attached)) {
            end.switch = if end.switch == guid(old) { guid(new) } else { end.switch };
        }
        switches.retain(|switch| switch.guid != guid(old));
        switches.push(Switch { guid: guid(new), description: new.into(), ..Switch::default() });
    }

    pub fn answer(&mut self, hostlist: &str, answer: &DomainAnswer) {
        self.answers.extend(nodes(hostlist).into_iter().map(|node| (node, answer.clone())));
    }

    pub fn domain(&mut self, hostlist: &str, cluster: &str, clique: u32) {
        self.answer(
            hostlist,
            &DomainAnswer::Member(DomainId { cluster: cluster.into(), clique: Some(clique) }),
        );
    }

    pub fn evidence(&self) -> Evidence {
        let tray = |(node, answer): (&NodeName, &DomainAnswer)| Tray {
            sub_domain: None,
            location: None,
            node: Some(node.clone()),
            answer: answer.clone(),
        };
        let data = SourceData {
            cabling: self.cabling.clone(),
            trays: self.answers.iter().map(tray).collect(),
            instances: self.instances.clone(),
        };
        Evidence {
            sources: [(
                "dump".into(),
                Source { data: data.into(), observed_at: self.now, error: None },
            )]
            .into(),
            agents: self.agents.clone(),
            scheduled: self
                .scheduled
                .as_ref()
                .map(|nodes| nodes.iter().cloned().map(Into::into).collect()),
            ..Evidence::default()
        }
    }

    pub fn plan(&mut self) -> TopologyPlan {
        self.plan_from(self.evidence())
    }

    /// Plans, keeps the ledger, and checks what must hold of every plan.
    pub fn plan_from(&mut self, evidence: Evidence) -> TopologyPlan {
        let plan = TopologyPlan::new(evidence.clone(), &self.settings, &self.ledger, self.now);
        assert_forest(&plan.topology);
        self.ledger = serde_json::from_str(&serde_json::to_string(&plan.ledger).unwrap()).unwrap();
        let again = TopologyPlan::new(evidence, &self.settings, &self.ledger, self.now);
        assert_eq!(shape(&again.topology), shape(&plan.topology), "planning again");
        assert_eq!(again.topology, plan.topology, "planning again");
        plan
    }

    pub fn wait(&mut self, span: Duration) {
        self.now = self.now + span;
    }

    /// The tree without its names: `((a[1-2]) (b[1-2]))`.
    pub fn shape(&mut self) -> String {
        shape(&self.plan().topology)
    }

    /// `kind nodes` for each finding above `info`.
    pub fn warnings(&mut self) -> Vec<String> {
        let serious =
            self.plan().findings().into_iter().filter(|finding| finding.severity > Severity::Info);
        serious
            .map(|finding| {
                format!("{} {}", finding.kind, hostlist::fold(&finding.nodes)).trim().into()
            })
            .collect()
    }

    pub fn only_warning(&mut self) -> Finding {
        let mut findings = self.plan().findings();
        findings.retain(|finding| finding.severity > Severity::Info);
        assert_eq!(findings.len(), 1, "{findings:#?}");
        findings.remove(0)
    }
}

pub fn shape(topology: &Topology) -> String {
    fn list(topology: &Topology, groups: impl Iterator<Item = usize>) -> String {
        let one = |at: usize| match &topology.groups[at] {
            group if group.children.is_empty() => hostlist::fold(&group.nodes),
            group => format!("({})", list(topology, group.children.iter().copied())),
        };
        let mut parts: Vec<_> = groups.map(one).collect();
        parts.sort();
        parts.join(" ")
    }
    list(topology, (0..topology.groups.len()).filter(|&at| topology.groups[at].parent.is_none()))
}

/// Each node is in one leaf and one block, each group has one parent above it, and no name repeats.
fn assert_forest(topology: &Topology) {
    let in_groups =
        topology.groups.iter().enumerate().flat_map(|(at, g)| g.nodes.iter().map(move |n| (n, at)));
    assert!(in_groups.clone().all(|(node, at)| topology.nodes[node].group == at));
    assert_eq!(in_groups.count(), topology.nodes.len());
    let in_blocks =
        topology.blocks.iter().enumerate().flat_map(|(at, b)| b.nodes.iter().map(move |n| (n, at)));
    assert!(in_blocks.clone().all(|(node, at)| topology.nodes[node].block == at));
    assert_eq!(in_blocks.count(), topology.nodes.len());
    for (at, group) in topology.groups.iter().enumerate() {
        assert_ne!(group.nodes.is_empty(), group.children.is_empty(), "{group:?}");
        let parents = topology
            .groups
            .iter()
            .enumerate()
            .filter(|(_, up)| up.children.contains(&at) && up.tier > group.tier);
        assert_eq!(parents.map(|(at, _)| at).collect::<Vec<_>>(), Vec::from_iter(group.parent));
        assert!(!topology.nodes.contains_key(group.name.as_str()) && !group.name.is_empty());
    }
    let distinct = |names: Vec<String>| names.iter().collect::<BTreeSet<_>>().len() == names.len();
    assert!(distinct(topology.groups.iter().map(|group| group.name.to_lowercase()).collect()));
    assert!(distinct(topology.blocks.iter().map(|block| block.name.to_lowercase()).collect()));
}
