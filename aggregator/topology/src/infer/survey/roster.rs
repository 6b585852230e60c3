//! The list of hosts, and which of them each name and each cable means.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use topofleet_common::{NodeName, SmolStr, natural_order, report::device_name};

use super::{Host, Link, Survey, description};
use crate::{
    collections::grouped,
    model::{Evidence, Ledger, NodeRecord},
};

/// A name that fits several nodes, or several agents that fit one node. None of them is guessed.
#[derive(Debug, Clone)]
pub struct Ambiguity {
    pub name: NodeName,
    pub candidates: Vec<NodeName>,
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// Each spelling of each host, under [`NodeName::key`].
    spellings: HashMap<SmolStr, Vec<(NodeName, usize)>>,
    /// Each host's position when the names are in natural order.
    ranks: OnceLock<Vec<u32>>,
}

/// The host that each of the evidence's names was found to mean.
#[derive(Debug, Default)]
pub(super) struct Seats {
    /// The names in the descriptions of adapters that no agent reports.
    described: Vec<NodeName>,
    of_described: Vec<Option<usize>>,
    of_agent: Vec<Option<usize>>,
    /// Hosts that a fabric has and the list of nodes does not.
    outsiders: Vec<NodeName>,
    /// By host, before any was found to be gone.
    scheduled: Vec<bool>,
    /// By host, whether the ledger has a record under its very name.
    remembered: Vec<bool>,
}

impl Roster {
    fn add(&mut self, name: &NodeName, host: usize) {
        // Nearly every key has one spelling.
        let spellings = self.spellings.entry(name.key()).or_insert_with(|| Vec::with_capacity(1));
        spellings.push((name.clone(), host));
    }

    /// The one host that a name fits, or else all that it does. The closest spelling wins.
    pub fn find(&self, name: &NodeName) -> Result<usize, Vec<usize>> {
        let spellings = self.spellings.get(&name.key()).map_or(&[][..], Vec::as_slice);
        if let [(only, host)] = spellings {
            return if only.fits(name) { Ok(*host) } else { Err(Vec::new()) };
        }
        // A host that is `n1` and also `n1.prod` is not `n1.lab`.
        let all_fit = |host| spellings.iter().all(|it| it.1 != host || it.0.fits(name));
        type Test<'a> = &'a dyn Fn(&NodeName, usize) -> bool;
        let tests: [Test; 3] = [
            &|other, _| other == name,
            &|other, _| other.as_str().eq_ignore_ascii_case(name.as_str()),
            &|_, host| all_fit(host),
        ];
        let mut hosts = Vec::new();
        for fits in tests {
            let fitting = spellings.iter().filter(|(other, host)| fits(other, *host));
            hosts = fitting.map(|spelling| spelling.1).collect();
            hosts.dedup();
            if let [host] = hosts[..] {
                return Ok(host);
            }
        }
        Err(hosts)
    }

    /// Whether a name is a new host's.
    fn lacks(&self, name: &NodeName) -> bool {
        self.find(name).is_err_and(|hosts| hosts.is_empty())
    }
}

impl Survey {
    /// Whether any machine has this name, scheduled or not.
    pub fn knows(&self, name: &NodeName) -> bool {
        let is_outsider = || {
            let (outsiders, key) = (&self.seats.outsiders, name.key());
            let from = &outsiders[outsiders.partition_point(|it| it.key() < key)..];
            from.iter().take_while(|it| it.key() == key).any(|it| it.fits(name))
        };
        self.host(name).is_some() || is_outsider()
    }

    /// Whether some spelling of a host's name is this one, whatever its case and domain.
    pub fn may_name_a_host(&self, short_name: &str) -> bool {
        self.roster.spellings.contains_key(short_name.to_ascii_lowercase().as_str())
    }

    /// Sorts hosts by name, in natural order.
    pub fn sort_naturally(&self, hosts: &mut [usize]) {
        let ranks = self.roster.ranks.get_or_init(|| {
            let name = |host: usize| self.hosts[host].name.as_str();
            let mut order: Vec<_> = (0..self.hosts.len()).collect();
            order.sort_by(|&a, &b| natural_order(name(a), name(b)));
            let mut ranks = vec![0; order.len()];
            (0..).zip(order).for_each(|(rank, host)| ranks[host] = rank);
            ranks
        });
        hosts.sort_unstable_by_key(|&host| ranks[host]);
    }

    /// Fills in the hosts and the owner of each link, and returns each host's record.
    pub(super) fn identify_hosts(
        &mut self,
        evidence: &Evidence,
        ledger: &Ledger,
    ) -> Vec<NodeRecord> {
        let (described, name_of_link) = self.described_names();
        self.list_hosts(evidence, ledger, &described);

        let mut records = vec![NodeRecord::default(); self.hosts.len()];
        let mut remembered = vec![false; self.hosts.len()];
        for (name, record) in &ledger.nodes {
            // A host's own name can also be another's alias.
            let exact = || self.hosts.binary_search_by(|host| host.name.cmp(name)).ok();
            let host = self.host(name).or_else(exact);
            let own = host.filter(|&host| self.hosts[host].name == *name);
            let is_free = |host: &usize| !ledger.nodes.contains_key(&self.hosts[*host].name);
            if let Some(host) = own.or_else(|| host.filter(is_free)) {
                records[host] = record.clone();
            }
            match own {
                Some(host) => remembered[host] = true,
                None => self.is_entangled = true,
            }
        }
        let of_agent = self.seat_agents();
        let of_described = self.resolve_described(&described);
        let outsiders = described.iter().zip(&of_described).filter(|(_, host)| host.is_none());
        let mut outsiders: Vec<_> = outsiders.map(|(name, _)| name.clone()).collect();
        outsiders.sort_by_cached_key(NodeName::key);
        let scheduled = self.hosts.iter().map(|host| host.scheduled).collect();
        self.seats =
            Arc::new(Seats { described, of_described, of_agent, outsiders, scheduled, remembered });
        self.find_owners(name_of_link, &records);
        records
    }

    /// As [`Self::identify_hosts`], for the scheduled nodes and the agents that `old` had. `None`
    /// if the ledger or the descriptions name others than they did then.
    pub(super) fn identify_hosts_as(
        &mut self,
        old: &Self,
        ledger: &Ledger,
    ) -> Option<Vec<NodeRecord>> {
        let (described, name_of_link) = self.described_names();
        let (mut entries, blank) = (ledger.nodes.iter(), NodeRecord::default());
        let mut records = Vec::with_capacity(old.hosts.len());
        for (host, &remembered) in old.hosts.iter().zip(&old.seats.remembered) {
            records.push(match remembered {
                true => entries.next().filter(|(name, _)| **name == host.name)?.1.clone(),
                false => blank.clone(),
            });
        }
        if entries.next().is_some() || described != old.seats.described {
            return None;
        }
        (self.roster, self.seats) = (old.roster.clone(), old.seats.clone());
        self.ambiguities.clone_from(&old.ambiguities);
        let hosts = old.hosts.iter().zip(&old.seats.scheduled);
        self.hosts = hosts.map(|(host, &scheduled)| Host { scheduled, ..host.clone() }).collect();
        self.find_owners(name_of_link, &records);
        Some(records)
    }

    fn find_owners(&mut self, name_of_link: Vec<Option<usize>>, records: &[NodeRecord]) {
        let mut links = std::mem::take(&mut self.links);
        let Seats { of_agent, of_described, .. } = &*self.seats;
        for (link, name) in links.iter_mut().zip(name_of_link) {
            link.rail = self.data_port(link).and_then(|port| port.rail);
            link.unnamed = link.claim.is_none() && name.is_none();
            link.host = match link.claim {
                Some(claim) => of_agent[claim.agent as usize],
                None => name.and_then(|name| of_described[name]),
            };
            // The description is stale: that host's agent does not have this adapter.
            if link.claim.is_none()
                && !link.guid.is_derived()
                && link.host.is_some_and(|host| self.lists_its_ports(host))
            {
                (link.host, link.unnamed) = (None, true);
            }
        }
        for link in &mut self.cut_links {
            link.host = link.claim.and_then(|claim| of_agent[claim.agent as usize]);
        }
        self.cut_links.sort_by_key(|link| (link.host, link.guid));
        self.links = links;
        self.recall_owners(records);
    }

    fn lists_its_ports(&self, host: usize) -> bool {
        self.agent(host).is_some_and(|agent| agent.lists_its_ports)
    }

    /// Reads the descriptions of adapters that no agent reports. Gives their host names, and each link's.
    fn described_names(&mut self) -> (Vec<NodeName>, Vec<Option<usize>>) {
        let mut links = std::mem::take(&mut self.links);
        let (mut names, mut devices) = (Vec::new(), vec![SmolStr::default()]);
        let mut known = HashMap::<&str, Option<usize>>::default();
        let mut known_devices = HashMap::default();
        let name_of = |link: &mut Link| {
            let endpoint = self.endpoint(link).filter(|_| link.claim.is_none())?;
            let (word, device) = description::host_and_device(self.description(endpoint))?;
            let name = *known.entry(word).or_insert_with(|| {
                names.push(word.parse().ok().filter(|_| !description::is_placeholder(word))?);
                Some(names.len() - 1)
            });
            link.described_device = name.map_or(0, |_| {
                *known_devices.entry((device, endpoint.port)).or_insert_with(|| {
                    devices.push(device_name(device, endpoint.port));
                    devices.len() as u32 - 1
                })
            });
            name
        };
        let name_of_link = links.iter_mut().map(name_of).collect();
        (self.links, self.described_devices) = (links, devices);
        (names, name_of_link)
    }

    fn list_hosts(&mut self, evidence: &Evidence, ledger: &Ledger, described: &[NodeName]) {
        let mut scheduled: Vec<_> = evidence.scheduled.iter().flat_map(|nodes| &**nodes).collect();
        scheduled.sort_by(|a, b| a.name.cmp(&b.name));
        let mut roster = Roster::default();
        let lists = [scheduled.len(), ledger.nodes.len(), self.agents.len(), described.len()];
        roster.spellings.reserve(lists.into_iter().fold(0, usize::max));
        let mut hosts = Vec::<Host>::new();
        for node in scheduled {
            if hosts.last().is_none_or(|last| last.name != node.name) {
                hosts.push(Host { name: node.name.clone(), scheduled: true, agent: None });
            }
            for name in [&node.name].into_iter().chain(&node.aliases) {
                roster.add(name, hosts.len() - 1);
            }
        }

        // The first spelling met is the one published, so the ledger's comes first.
        let everyone = evidence.scheduled.is_none();
        let mut described: Vec<_> = described.iter().filter(|_| everyone).collect();
        described.sort_unstable();
        let agents = self.agents.iter().map(|agent| &agent.node);
        // A remembered `n1.old` must not make `n1` ambiguous once the scheduler has `n1.new`.
        let (outdated, remembered): (Vec<_>, Vec<_>) = ledger
            .nodes
            .keys()
            .filter(|name| roster.lacks(name))
            .partition(|name| roster.spellings.contains_key(&name.key()));
        for name in remembered.into_iter().chain(agents).chain(described) {
            if roster.lacks(name) {
                roster.add(name, hosts.len());
                hosts.push(Host { name: name.clone(), scheduled: everyone, agent: None });
            }
        }
        for names in everyone.then(|| self.instance_names()).into_iter().flatten() {
            if let Some(name) = names.first().filter(|_| names.iter().all(|it| roster.lacks(it))) {
                roster.add(name, hosts.len());
                hosts.push(Host { name: name.clone(), scheduled: true, agent: None });
            }
        }
        let outdated = outdated.into_iter().filter(|name| roster.lacks(name));
        hosts.extend(outdated.map(|name| Host {
            name: name.clone(),
            scheduled: false,
            agent: None,
        }));

        let mut sorted: Vec<_> = hosts.into_iter().enumerate().collect();
        sorted.sort_by(|a, b| a.1.name.cmp(&b.1.name));
        let mut position = vec![0; sorted.len()];
        sorted.iter().enumerate().for_each(|(now, (before, _))| position[*before] = now);
        roster.spellings.values_mut().flatten().for_each(|entry| entry.1 = position[entry.1]);
        self.roster = roster.into();
        self.hosts = sorted.into_iter().map(|entry| entry.1).collect();
    }

    fn resolve(&mut self, name: &NodeName) -> Option<usize> {
        let found = self.roster.find(name);
        if let Err(hosts) = &found
            && !hosts.is_empty()
        {
            let candidates = hosts.iter().map(|&host| self.hosts[host].name.clone()).collect();
            self.ambiguities.push(Ambiguity { name: name.clone(), candidates });
        }
        found.ok()
    }

    /// Where `n1.prod` and `n1.lab` both fit the host `n1`, only its agent's name can choose.
    fn resolve_described(&mut self, names: &[NodeName]) -> Vec<Option<usize>> {
        let mut hosts: Vec<_> = names.iter().map(|name| self.resolve(name)).collect();
        let guessed = |at: usize| {
            let host = hosts[at].filter(|_| names[at].as_str().contains('.'))?;
            let mut spellings = self.roster.spellings[&names[at].key()].iter();
            let given = spellings.any(|it| it.0.as_str().eq_ignore_ascii_case(names[at].as_str()));
            (!given).then(|| ((host, names[at].key()), at))
        };
        for ((host, _), rivals) in grouped((0..names.len()).filter_map(guessed)) {
            if rivals.iter().all(|&at| names[at].fits(&names[rivals[0]])) {
                continue;
            }
            let own = self.agent(host).map(|agent| agent.node.as_str());
            let is_own =
                |at: usize| own.is_some_and(|it| it.eq_ignore_ascii_case(names[at].as_str()));
            rivals.iter().filter(|&&at| !is_own(at)).for_each(|&at| hosts[at] = None);
            if own.is_none() {
                let mut candidates: Vec<_> = rivals.iter().map(|&at| names[at].clone()).collect();
                candidates.sort();
                self.ambiguities
                    .push(Ambiguity { name: self.hosts[host].name.clone(), candidates });
            }
        }
        hosts
    }

    /// Gives each host its agent, and returns each agent's host.
    fn seat_agents(&mut self) -> Vec<Option<usize>> {
        let names: Vec<_> = self.agents.iter().map(|agent| agent.node.clone()).collect();
        let mut host_of_agent: Vec<_> = names.iter().map(|name| self.resolve(name)).collect();
        let mut rivals = Vec::new();
        for (agent, host) in host_of_agent.iter().enumerate() {
            if let Some(host) = *host
                && let Some(earlier) = self.hosts[host].agent.replace(agent)
            {
                rivals.extend([(host, earlier), (host, agent)]);
            }
        }
        self.is_entangled |= !rivals.is_empty();
        for (host, mut agents) in grouped(rivals) {
            agents.dedup();
            // A host whose agent now spells its name differently leaves a silent one behind.
            let connected = |agent: &usize| self.agents[*agent].silent_since.is_none();
            let live: Vec<_> = agents.iter().copied().filter(connected).collect();
            let name = self.hosts[host].name.clone();
            self.hosts[host].agent = match live[..] {
                [] => agents.iter().copied().max_by_key(|&agent| self.agents[agent].silent_since),
                [only] => Some(only),
                _ => {
                    let exact = live.iter().copied().find(|&agent| names[agent] == name);
                    let candidates = live.iter().map(|&agent| names[agent].clone()).collect();
                    self.ambiguities.push(Ambiguity { name, candidates });
                    exact
                }
            };
            for agent in agents.into_iter().filter(|&agent| Some(agent) != self.hosts[host].agent) {
                host_of_agent[agent] = None;
            }
        }
        host_of_agent
    }

    /// An adapter shows its factory description while its host boots; its GUID is remembered.
    fn recall_owners(&mut self, records: &[NodeRecord]) {
        let ownerless = self.links.iter().enumerate();
        let ownerless: HashMap<_, _> = ownerless
            .filter(|(_, link)| link.host.is_none() && link.claim.is_none())
            .map(|(at, link)| (link.guid, at))
            .collect();
        if ownerless.is_empty() {
            return;
        }
        for (host, record) in records.iter().enumerate() {
            if self.lists_its_ports(host) {
                continue;
            }
            for &at in record.cables.iter().filter_map(|cable| ownerless.get(&cable.guid)) {
                self.links[at].host.get_or_insert(host);
                self.links[at].unnamed = false;
            }
        }
    }
}
