//! The cluster as it is now: every source and agent merged into one indexed graph, with each host
//! cable given to its node.

mod amend;
mod attachments;
mod chassis;
mod claims;
mod compute;
pub mod description;
mod instances;
mod merge;
mod namesakes;
mod renames;
mod reporters;
mod roster;

use std::{
    collections::BTreeMap,
    mem::take,
    sync::{Arc, OnceLock},
};

pub use claims::Contest;
use foldhash::{HashMap, HashSet};
use reporters::Voice;
pub use reporters::{DataPort, Reporter, same_cables};
pub use roster::Ambiguity;
use roster::{Roster, Seats};
use topofleet_common::{
    Guid, NodeName, Rate, SmolStr, Timestamp,
    cabling::{Endpoint, Port},
    parallel,
};

use crate::{
    collections::{Lists, Sets, tally},
    infer::reuse::Reusable,
    model::{Evidence, Ledger, NodeRecord, Settings, Source},
};

#[derive(Debug, Default)]
pub struct Survey {
    /// Newest first.
    pub sources: Vec<(String, Source)>,
    /// In the order of [`Evidence::agents`].
    pub agents: Vec<Arc<Reporter>>,
    /// For an agent whose machine has been renamed, the agent with the new name.
    pub successors: BTreeMap<usize, usize>,
    /// By agent, whether it tells of a cable or a switch otherwise than the sources do.
    dissents: Vec<bool>,
    name_map: Arc<BTreeMap<Guid, SmolStr>>,
    listed: Arc<merge::Listed>,
    /// The Ethernet switches that do not go by their short names.
    identities: HashMap<Voice, Guid>,
    /// By GUID, so that no index depends on the order of the input.
    pub switches: Vec<Switch>,
    switch_index: HashMap<Guid, usize>,
    chips: chassis::Chips,
    planes: HashMap<Guid, usize>,
    port_names: BTreeMap<Port, SmolStr>,
    /// In no order. A switch's cables to itself are left out.
    pub trunks: Arc<Vec<Trunk>>,
    /// Those cables, once for each source that shows them.
    pub loops: Vec<Trunk>,
    /// For each switch, the far end of each of its trunks.
    pub neighbours: Arc<Lists>,
    /// Those of the sources by origin, and then those that only agents report.
    pub links: Vec<Link>,
    /// The sources' links that agents have overruled.
    overruled: Vec<Link>,
    /// By host.
    cut_links: Vec<Link>,
    /// By name.
    pub hosts: Vec<Host>,
    host_links: Lists,
    roster: Arc<Roster>,
    seats: Arc<Seats>,
    described_devices: Vec<SmolStr>,
    pub contests: Vec<Contest>,
    pub ambiguities: Vec<Ambiguity>,
    /// An agent's word on a cable, and a source's different one.
    pub disputes: Vec<[Link; 2]>,
    /// The next [`crate::model::Layout::refuted`].
    pub refuted: BTreeMap<Guid, (Guid, Port)>,
    pub choice: compute::Choice,
    pub instances: instances::Instances,
    /// Some node's GUID, name or cable was another's too, so no agent's news concerns it alone.
    is_entangled: bool,
    /// It was made by [`Self::amend`].
    pub is_amended: bool,
    // Only findings need these.
    repeated_names: OnceLock<HashSet<SmolStr>>,
    switch_links: OnceLock<Lists>,
    switch_trunks: OnceLock<Lists>,
}

#[derive(Debug, Clone, Default)]
pub struct Switch {
    pub guid: Guid,
    /// Empty where the description is the factory's.
    pub name: SmolStr,
    /// As LLDP gives it.
    pub chassis_id: Option<SmolStr>,
    /// A complete source lists it, so a cable that it lacks is really absent.
    pub surveyed: bool,
    /// The lowest switch that it is connected to.
    pub fabric: usize,
    /// False on a storage or management fabric.
    pub compute: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Trunk {
    pub switches: [usize; 2],
    pub ports: [Port; 2],
    pub rate: Rate,
}

/// A live cable from an adapter to a switch.
#[derive(Debug, Clone, Copy, Default)]
pub struct Link {
    pub guid: Guid,
    pub switch: usize,
    pub port: Port,
    pub rate: Rate,
    /// The source and the endpoint that show it, unless only an agent does.
    origin: Option<(u32, u32)>,
    claim: Option<Claim>,
    /// One of [`Survey::described_devices`], where no agent reports the port. The first is empty.
    described_device: u32,
    /// As [`DataPort::rail`].
    rail: Option<bool>,
    pub host: Option<usize>,
    /// Neither an agent nor its description says whose it is.
    pub unnamed: bool,
    /// It belongs to a scheduled node and counts towards the tree.
    pub compute: bool,
}

/// One of [`Survey::agents`], and one of its data ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Claim {
    agent: u32,
    port: u32,
}

/// A node that is scheduled, has an agent or is remembered.
#[derive(Debug, Clone)]
pub struct Host {
    pub name: NodeName,
    pub scheduled: bool,
    /// One of [`Survey::agents`].
    pub agent: Option<usize>,
}

/// Fills in each switch's fabric, and gives its neighbours.
fn connect(switches: &mut [Switch], trunks: &[Trunk]) -> Lists {
    let mut fabrics = Sets::new(switches.len());
    trunks.iter().for_each(|trunk| fabrics.join(trunk.switches[0], trunk.switches[1]));
    for (index, switch) in switches.iter_mut().enumerate() {
        switch.fabric = fabrics.find(index);
    }
    let ends = trunks.iter().flat_map(|&Trunk { switches: [a, b], .. }| [(a, b), (b, a)]);
    Lists::new(switches.len(), ends)
}

impl Survey {
    /// Also gives the ledger's record of each host.
    pub fn new(
        evidence: &Evidence,
        settings: &Settings,
        ledger: &Ledger,
        earlier: Reusable<Survey>,
    ) -> (Self, Vec<NodeRecord>) {
        let mut survey = Self { agents: reporters::read(evidence, &earlier), ..Self::default() };
        survey.find_successors();
        let amended = earlier.but_for_reports().and_then(|old| survey.amend(old, evidence, ledger));
        let mut records = amended.unwrap_or_else(|| {
            let (agents, successors) = (take(&mut survey.agents), take(&mut survey.successors));
            survey = Self { agents, successors, ..Self::default() };
            survey.merge_all(evidence, ledger)
        });
        survey.sort_links_by_host();
        survey.instances = survey.find_instances(evidence, &ledger.layout, &records);
        survey.follow_renames(&mut records, evidence.scheduled.is_some());
        survey.choose_compute(&settings.compute, &ledger.layout, &records);
        (survey, records)
    }

    /// Fills in the switches, the cables and the hosts, and returns each host's record.
    fn merge_all(&mut self, evidence: &Evidence, ledger: &Ledger) -> Vec<NodeRecord> {
        self.name_map = evidence.name_map.clone();
        self.sources = evidence.sources.clone().into_iter().collect();
        self.sources.sort_by_key(|(_, source)| std::cmp::Reverse(source.observed_at));
        self.fold_chassis();
        let agents: Vec<_> = (0..self.agents.len()).collect();
        let claims = self.claim_guids(&agents, ledger);
        let current = self.list_switches();
        self.hear_switches(&agents);
        self.merge_sources(&current, &claims);
        self.merge_attachments(&agents, &claims, &evidence.saved_reports, &ledger.layout);
        // While these are out, the survey seems to have none: `identify_hosts` does not read them.
        let (mut switches, trunks) = (take(&mut self.switches), self.trunks.clone());
        let (neighbours, records) = parallel::both(
            switches.len(),
            || connect(&mut switches, &trunks),
            || self.identify_hosts(evidence, ledger),
        );
        (self.switches, self.neighbours) = (switches, neighbours.into());
        records
    }

    fn sort_links_by_host(&mut self) {
        let links = &self.links;
        let owned = links.iter().enumerate().filter_map(|(at, link)| Some((link.host?, at)));
        self.host_links = Lists::new(self.hosts.len(), owned);
        self.host_links.sort_each_by_key(|at| (links[at].guid, links[at].switch, links[at].port));
    }

    /// By its own GUID, or by that of one of its chips.
    pub fn switch(&self, guid: Guid) -> Option<usize> {
        self.switch_index.get(&self.chassis(guid)).copied()
    }

    /// A switch's name, with its chassis ID or GUID where the name alone does not identify it.
    pub fn switch_label(&self, switch: usize) -> String {
        let repeated = self.repeated_names.get_or_init(|| {
            let counts = tally(self.switches.iter().map(|switch| &switch.name)).into_iter();
            counts.filter(|entry| entry.1 > 1).map(|entry| entry.0.clone()).collect()
        });
        let Switch { guid, name, chassis_id, .. } = &self.switches[switch];
        match name.as_str() {
            "" => guid.to_string(),
            _ if repeated.contains(name) => match chassis_id {
                Some(id) => format!("{name} ({id})"),
                None => format!("{name} ({guid})"),
            },
            _ => name.to_string(),
        }
    }

    /// Whether anything has seen what lies above a switch.
    pub fn uplinks_known(&self, switch: usize) -> bool {
        self.switches[switch].surveyed || !self.neighbours[switch].is_empty()
    }

    pub fn port_name(&self, port: Port) -> SmolStr {
        match port.number() {
            Some(number) => number.to_string().into(),
            None => self.port_names.get(&port).cloned().unwrap_or_else(|| "?".into()),
        }
    }

    /// The host that goes by this name, in any spelling.
    pub fn host(&self, name: &NodeName) -> Option<usize> {
        self.roster.find(name).ok()
    }

    /// A host's name without its digits. Machines that share one are taken to be built alike.
    pub fn model(&self, host: usize) -> SmolStr {
        self.hosts[host].name.key().chars().filter(|letter| !letter.is_ascii_digit()).collect()
    }

    pub fn agent(&self, host: usize) -> Option<&Reporter> {
        self.hosts[host].agent.map(|agent| &*self.agents[agent])
    }

    /// A host's agent, unless it is silent.
    pub fn live_agent(&self, host: usize) -> Option<&Reporter> {
        self.agent(host).filter(|agent| agent.silent_since.is_none())
    }

    /// By GUID.
    pub fn links_of(&self, host: usize) -> impl Iterator<Item = &Link> + Clone {
        self.host_links[host].iter().map(|&link| &self.links[link])
    }

    pub fn compute_links(&self, host: usize) -> impl Iterator<Item = &Link> + Clone {
        self.links_of(host).filter(|link| link.compute)
    }

    /// In no order.
    pub fn links_on(&self, switch: usize) -> impl Iterator<Item = &Link> + Clone {
        let pairs = self.links.iter().map(|link| link.switch).zip(0..);
        let lists = self.switch_links.get_or_init(|| Lists::new(self.switches.len(), pairs));
        lists[switch].iter().map(|&link| &self.links[link])
    }

    /// The port, far switch and rate of each of a switch's trunks, in no order.
    pub fn trunks_of(&self, switch: usize) -> impl Iterator<Item = (Port, usize, Rate)> {
        self.trunks_at(switch).map(move |&Trunk { switches, ports, rate }| {
            let near = usize::from(switches[1] == switch);
            (ports[near], switches[1 - near], rate)
        })
    }

    pub fn trunks_at(&self, switch: usize) -> impl Iterator<Item = &Trunk> {
        let pairs =
            self.trunks.iter().zip(0..).flat_map(|(trunk, at)| trunk.switches.map(|end| (end, at)));
        let lists = self.switch_trunks.get_or_init(|| Lists::new(self.switches.len(), pairs));
        lists[switch].iter().map(|&at| &self.trunks[at])
    }

    /// A host's cables that a source shows and whose port its agent says is down.
    pub fn cut_links_of(&self, host: usize) -> impl Iterator<Item = &Link> {
        let from = self.cut_links.partition_point(|link| link.host < Some(host));
        self.cut_links[from..].iter().take_while(move |link| link.host == Some(host))
    }

    pub fn endpoint(&self, link: &Link) -> Option<&Endpoint> {
        let (source, endpoint) = link.origin?;
        Some(&self.sources[source as usize].1.data.cabling.endpoints[endpoint as usize])
    }

    /// Who shows this link, and when.
    pub fn witness(&self, link: &Link) -> (&str, Timestamp) {
        match link.origin {
            Some((source, _)) => {
                let (name, source) = &self.sources[source as usize];
                (name, source.observed_at)
            }
            None => ("agent", self.reporter(link).map_or(Timestamp(0), |a| a.ports_changed_at)),
        }
    }

    /// What the host calls this port: `mlx5_0`, or `mlx4_0:2` for a second one. Can be empty.
    pub fn device(&self, link: &Link) -> SmolStr {
        let described = || self.described_devices.get(link.described_device as usize);
        self.data_port(link)
            .map(|port| &port.device)
            .or_else(described)
            .cloned()
            .unwrap_or_default()
    }

    /// The machine that a link belongs to, scheduled or not.
    pub fn owner_name(&self, link: &Link) -> Option<&str> {
        match link.host {
            Some(host) => Some(self.hosts[host].name.as_str()),
            None if link.unnamed => None,
            None => Some(description::host_and_device(self.description(self.endpoint(link)?))?.0),
        }
    }

    fn description<'a>(&'a self, endpoint: &'a Endpoint) -> &'a str {
        let mapped = |guid| self.name_map.get(guid);
        mapped(&endpoint.guid)
            .or_else(|| mapped(&endpoint.node_guid))
            .unwrap_or(&endpoint.description)
    }
}
