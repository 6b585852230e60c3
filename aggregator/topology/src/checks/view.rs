//! What every check reads: one plan, and the names by which findings call its parts.

use std::collections::{BTreeMap, BTreeSet};

use topofleet_common::{
    Guid, NodeName, Rate, SmolStr,
    cabling::Port,
    natural_order,
    report::{Fault, FaultKind, NodeReport},
};

use super::{
    machines::{self, Machines},
    tiers::Tiers,
};
use crate::{
    collections::{commonest, grouped},
    infer::{
        TopologyPlan,
        plan::Working,
        survey::{DataPort, Link, Survey, Trunk},
        tree::homes,
    },
    model::{
        End, Subject,
        ledger::{GroupId, GroupKind, GroupRecord, SwitchRecord},
    },
};

pub struct View<'a> {
    pub plan: &'a TopologyPlan,
    pub working: &'a Working,
    pub survey: &'a Survey,
    /// Each switch's group.
    pub homes: Vec<Option<GroupId>>,
    /// The scheduled hosts of each leaf group, by their cables and not by any pin.
    pub members: BTreeMap<GroupId, Vec<usize>>,
    pub machines: BTreeMap<GroupId, Machines>,
    pub tiers: Tiers,
    /// The compute switches' ports behind which a sweep got no answer, and nothing else shows a cable.
    pub unanswered: BTreeSet<(usize, Port)>,
    /// The cables that have both ends in one InfiniBand switch, with the lower port first.
    pub loops: BTreeSet<(usize, [Port; 2])>,
}

impl<'a> View<'a> {
    pub fn new(plan: &'a TopologyPlan) -> Self {
        let working = &plan.working;
        let survey = &working.survey;
        let scheduled = (0..survey.hosts.len()).filter(|&host| survey.hosts[host].scheduled);
        let homes = homes(&working.layout, survey, |group| group.kind == GroupKind::Cabled);
        let members =
            grouped(scheduled.filter_map(|host| Some((working.records[host].group?, host))));
        let mut view = Self {
            plan,
            working,
            survey,
            machines: machines::by_group(working, &members),
            tiers: Tiers::new(survey, &working.layout, &homes),
            homes,
            members,
            unanswered: BTreeSet::new(),
            loops: BTreeSet::new(),
        };
        let ports = survey.sources.iter().flat_map(|(_, source)| &source.data.cabling.unanswered);
        let ports = ports.filter_map(|at| Some((survey.switch(at.switch)?, at.port)));
        view.unanswered = ports
            .filter(|&(at, port)| survey.switches[at].compute && view.is_free(at, port))
            .collect();
        let loops = survey
            .loops
            .iter()
            .map(|&Trunk { switches: [at, _], ports: [a, b], .. }| (at, [a.min(b), a.max(b)]));
        // On Ethernet, two switches that share a name look like one with a loop.
        view.loops = loops.filter(|(at, _)| !survey.switches[*at].guid.is_derived()).collect();
        view
    }

    pub fn scheduled(&self) -> impl Iterator<Item = usize> + Clone + use<'a> {
        let hosts = &self.survey.hosts;
        (0..hosts.len()).filter(move |&host| hosts[host].scheduled)
    }

    pub fn group(&self, id: GroupId) -> &'a GroupRecord {
        &self.working.layout.groups[&id]
    }

    /// A group's or a block's name as it is published.
    pub fn published(&self, name: &'a SmolStr) -> &'a SmolStr {
        self.working.renamed.get(name).unwrap_or(name)
    }

    pub fn group_name(&self, id: GroupId) -> &'a SmolStr {
        self.published(&self.group(id).name)
    }

    /// Those of a group's switches that can be seen today.
    pub fn present(&self, id: GroupId) -> impl Iterator<Item = usize> + Clone + use<'a> {
        let survey = self.survey;
        self.group(id).switches.iter().filter_map(move |switch| survey.switch(switch.guid))
    }

    /// Those of a leaf group's hosts that have a live compute cable.
    pub fn cabled(&self, id: GroupId) -> Vec<usize> {
        let hosts = self.members.get(&id).into_iter().flatten().copied();
        hosts.filter(|&host| self.survey.compute_links(host).next().is_some()).collect()
    }

    pub fn name(&self, host: usize) -> &'a NodeName {
        &self.survey.hosts[host].name
    }

    pub fn names(&self, hosts: impl IntoIterator<Item = usize>) -> Vec<NodeName> {
        hosts.into_iter().map(|host| self.name(host).clone()).collect()
    }

    pub fn labels(&self, switches: impl IntoIterator<Item = usize>) -> Vec<String> {
        let mut labels: Vec<_> =
            switches.into_iter().map(|switch| self.survey.switch_label(switch)).collect();
        labels.sort_by(|a, b| natural_order(a, b));
        labels
    }

    /// The name of a switch port that one of a host's cables is in, or was.
    pub fn port_name(&self, host: usize, port: Port) -> SmolStr {
        let mut cables = self.working.records[host].cables.iter();
        let remembered =
            cables.find(|cable| cable.port == port).and_then(|c| c.port_name.as_deref());
        remembered.map_or_else(|| self.survey.port_name(port), SmolStr::new)
    }

    /// `leaf03 port 7`.
    pub fn socket(&self, link: &Link) -> String {
        format!(
            "{} port {}",
            self.survey.switch_label(link.switch),
            self.survey.port_name(link.port)
        )
    }

    /// `gpu01 mlx5_2`, or the port's GUID where its device has no name.
    pub fn adapter(&self, host: usize, link: &Link) -> String {
        match self.survey.device(link).as_str() {
            "" if link.guid.is_derived() => self.name(host).to_string(),
            "" => format!("{} {}", self.name(host), link.guid),
            device => format!("{} {}", self.name(host), self.port_label(host, device)),
        }
    }

    pub fn port_label(&self, host: usize, device: &str) -> String {
        let label = || {
            let rdma = self.survey.agent(host)?.rdma()?;
            Some(rdma.ports.iter().find(|port| port.name() == device)?.label(rdma))
        };
        label().unwrap_or_else(|| device.into())
    }

    pub fn model(&self, host: usize) -> SmolStr {
        self.survey.model(host)
    }

    /// A switch's label, whether it is in sight or only remembered.
    pub fn label_of(&self, guid: Guid) -> String {
        let remembered = || {
            let mut switches =
                self.working.layout.groups.values().flat_map(|group| &group.switches);
            switches.find(|switch| switch.guid == guid).map(remembered_label)
        };
        let label = self.survey.switch(guid).map(|switch| self.survey.switch_label(switch));
        label.or_else(remembered).unwrap_or_else(|| guid.to_string())
    }

    /// What a host's agent says, unless it is silent.
    pub fn live_report(&self, host: usize) -> Option<&'a NodeReport> {
        Some(&self.working.evidence.agents.get(&self.survey.live_agent(host)?.node)?.report)
    }

    /// The data ports of a host whose agent is there to list them.
    pub fn own_ports(&self, host: usize) -> Option<&'a [DataPort]> {
        self.survey.live_agent(host)?.rdma()?;
        Some(self.survey.ports_of(self.survey.hosts[host].agent?))
    }

    /// The InfiniBand ports that a host's agent says are up, and whose far ends nothing shows.
    pub fn unlocated_ports(&self, host: usize) -> Vec<&'a DataPort> {
        let is_unlocated = |guid: Guid| {
            !guid.is_derived() && self.survey.links_of(host).all(|link| link.guid != guid)
        };
        let ports = self.own_ports(host).unwrap_or_default().iter();
        ports.filter(|port| !port.down && port.guid.is_some_and(is_unlocated)).collect()
    }

    /// Those that may have come up since the compute fabric was last mapped, so that no source can
    /// say that they lack a cable. One that a later source still lacks is in another network.
    pub fn ports_newer_than_sources(&self, host: usize) -> Vec<&'a DataPort> {
        let (survey, ports) = (self.survey, self.unlocated_ports(host));
        let Some(agent) = survey.agent(host).filter(|_| !ports.is_empty()) else { return ports };
        let is_compute = |guid| survey.switch(guid).is_some_and(|at| survey.switches[at].compute);
        let mapped_since = survey.sources.iter().any(|(_, source)| {
            let cabling = &source.data.cabling;
            source.observed_at >= agent.ports_changed_at
                && !cabling.partial
                && cabling.switches.iter().any(|switch| is_compute(switch.guid))
        });
        if mapped_since { Vec::new() } else { ports }
    }

    pub fn own_faults(&self, host: usize) -> &'a [Fault] {
        self.survey.live_agent(host).map_or(&[], |agent| &agent.faults)
    }

    /// Whether the node's agent says that this InfiniBand port is up, and lacks a plane.
    pub fn lacks_a_plane(&self, host: usize, device: &SmolStr) -> bool {
        let ports = self.survey.hosts[host].agent.map_or(&[][..], |at| self.survey.ports_of(at));
        let is_it =
            |it: &Fault| it.kind == FaultKind::DeadPlane && it.port.as_ref() == Some(device);
        self.own_faults(host).iter().any(is_it)
            && ports.iter().any(|port| port.device == *device && !port.down)
    }

    pub fn cable(&self, host: usize, link: &Link) -> Subject {
        let own = End::new(self.name(host), self.survey.device(link));
        Subject::Cable(vec![own, self.end(link.switch, link.port)])
    }

    pub fn trunk_cable(&self, trunk: &Trunk) -> Subject {
        let mut ends = [0, 1].map(|at| self.end(trunk.switches[at], trunk.ports[at]));
        ends.sort();
        Subject::Cable(ends.into())
    }

    /// A host's cable that is not in sight, by as much as is known of it.
    pub fn lost_cable(
        &self,
        host: usize,
        device: &str,
        switch: Option<Guid>,
        port: Option<Port>,
    ) -> Subject {
        let port = port.map(|port| self.port_name(host, port)).unwrap_or_default();
        let far = switch.map(|guid| End::new(self.label_of(guid), port));
        Subject::Cable([End::new(self.name(host), device)].into_iter().chain(far).collect())
    }

    /// With no port, any free one is meant.
    pub fn end_at(&self, switch: usize, port: Option<Port>) -> End {
        let port = port.map(|port| self.survey.port_name(port));
        End::new(self.survey.switch_label(switch), port.unwrap_or_default())
    }

    pub fn is_free(&self, switch: usize, port: Port) -> bool {
        self.survey.links_on(switch).all(|link| link.port != port)
            && self.survey.trunks_of(switch).all(|end| end.0 != port)
    }

    /// The port, upper switch and rate of each of a switch's uplinks.
    pub fn uplinks(&self, switch: usize) -> impl Iterator<Item = (Port, usize, Rate)> {
        self.survey.trunks_of(switch).filter(move |end| self.tiers.leads_up(switch, end.1))
    }

    /// The first port that a switch has on most of the switches above it.
    pub fn port_above(&self, switch: usize) -> Option<Port> {
        // A leaf that the tree has given to a rack of another pod has no uplink into that pod.
        let is_astray = self.tiers.tier(switch) == Some(0) && self.tiers.total(switch) == 0;
        let ends = self.survey.trunks_at(switch).filter_map(|trunk| {
            let far = usize::from(trunk.switches[0] == switch);
            let upper = trunk.switches[far];
            (is_astray || self.tiers.leads_up(switch, upper)).then_some((upper, trunk.ports[far]))
        });
        let ports = grouped(ends).into_values().filter_map(|ports| ports.into_iter().min());
        let ports = Vec::from_iter(ports);
        commonest(&ports).filter(|it| it.1 * 2 > ports.len()).map(|it| *it.0)
    }

    /// How many ports a node has, cabled or not.
    pub fn fitted_ports(&self, host: usize) -> Option<usize> {
        self.survey.live_agent(host).filter(|agent| agent.read_its_ports)?;
        self.own_ports(host).map(<[_]>::len)
    }

    pub fn end(&self, switch: usize, port: Port) -> End {
        End::new(self.survey.switch_label(switch), self.survey.port_name(port))
    }
}

pub fn remembered_label(switch: &SwitchRecord) -> String {
    if switch.name.is_empty() { switch.guid.to_string() } else { switch.name.to_string() }
}
