//! Lays the sources over each other. The newest word on a port or an adapter wins; a newer complete
//! source replaces its whole fabric, and a partial one removes nothing.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use topofleet_common::{
    Guid, SmolStr, Timestamp,
    cabling::{Cabling, EndpointKind, Port, SwitchPort},
    parallel,
};

use super::{Link, Survey, Switch, Trunk, claims::Claims, description};
use crate::{collections::Sets, model::Source};

/// The switches and the names of ports that the sources give.
#[derive(Debug, Default)]
pub(super) struct Listed {
    /// By GUID.
    switches: Vec<Switch>,
    port_names: BTreeMap<Port, SmolStr>,
}

/// The switches of `source` that are on a fabric which a newer complete source describes.
fn superseded(source: &Source, surveyed_at: &HashMap<Guid, Timestamp>) -> HashSet<Guid> {
    let Cabling { switches, trunks, .. } = &source.data.cabling;
    let renewed = |guid| surveyed_at.get(&guid).is_some_and(|&at| at > source.observed_at);
    if !switches.iter().any(|switch| renewed(switch.guid)) {
        return HashSet::default();
    }
    let index: HashMap<_, _> = switches.iter().map(|switch| switch.guid).zip(0..).collect();
    let mut fabrics = Sets::new(switches.len());
    for trunk in trunks {
        if let [Some(&a), Some(&b)] = trunk.ends.map(|end| index.get(&end.switch)) {
            fabrics.join(a, b);
        }
    }
    let stale: HashSet<_> =
        index.iter().filter(|(guid, _)| renewed(**guid)).map(|(_, &at)| fabrics.find(at)).collect();
    index.into_iter().filter(|&(_, at)| stale.contains(&fabrics.find(at))).map(|e| e.0).collect()
}

/// Each source with its switches that still count, newest first.
fn current_switches(sources: &[(String, Source)]) -> Vec<HashSet<Guid>> {
    let mut surveyed_at = HashMap::default();
    let current = sources.iter().map(|(_, source)| {
        let stale = superseded(source, &surveyed_at);
        let guids = source.data.cabling.switches.iter().map(|switch| switch.guid);
        let current: HashSet<_> = guids.filter(|guid| !stale.contains(guid)).collect();
        for &guid in current.iter().filter(|_| !source.data.cabling.partial) {
            surveyed_at.entry(guid).or_insert(source.observed_at);
        }
        current
    });
    current.collect()
}

impl Survey {
    fn switch_name(&self, guid: Guid, text: &SmolStr) -> SmolStr {
        description::switch_name(self.name_map.get(&guid).unwrap_or(text))
    }

    /// Notes the sources' switches, and returns those of each source that still count.
    pub(super) fn list_switches(&mut self) -> Vec<HashSet<Guid>> {
        let current = current_switches(&self.sources);
        let (mut switches, mut port_names) = (HashMap::<Guid, Switch>::default(), BTreeMap::new());
        let mut mapped = HashMap::default();
        for (chip, text) in self.name_map.iter().filter(|(guid, _)| self.chips.contains_key(guid)) {
            mapped.entry(self.chassis(*chip)).or_insert_with(|| description::chassis_name(text));
        }
        let new = |&guid: &Guid| Switch { guid, ..Switch::default() };
        for ((_, source), current) in self.sources.iter().zip(&current) {
            let cabling = &source.data.cabling;
            for listed in cabling.switches.iter().filter(|switch| current.contains(&switch.guid)) {
                let switch = switches.entry(listed.guid).or_insert_with_key(new);
                if switch.name.is_empty() {
                    let chassis = mapped.get(&listed.guid).cloned();
                    switch.name = chassis
                        .unwrap_or_else(|| self.switch_name(listed.guid, &listed.description));
                }
                switch.surveyed |= !cabling.partial;
            }
            port_names.extend(cabling.port_names.clone());
        }
        let mut switches: Vec<_> = switches.into_values().collect();
        switches.sort_unstable_by_key(|switch| switch.guid);
        self.listed = Arc::new(Listed { switches, port_names });
        current
    }

    /// Fills in the switches: the sources', with what these agents add to them.
    pub(super) fn hear_switches(&mut self, agents: &[usize]) {
        self.identify_switches(agents);
        let Listed { switches: listed, port_names } = &*self.listed;
        let index_of = |all: &[Switch]| all.iter().map(|switch| switch.guid).zip(0..).collect();
        let (mut switches, mut port_names) = (listed.clone(), port_names.clone());
        let mut index: HashMap<Guid, usize> = index_of(&switches);
        let mut dissents = vec![false; self.agents.len()];
        for &at in agents {
            let agent = &self.agents[at];
            for heard in &agent.heard {
                let ((guid, port), (chip, chip_port)) = (self.socket(heard), heard.reported);
                if let Some(name) = self.chips.get(&chip).and_then(|it| it.port_name(chip_port)) {
                    port_names.entry(port).or_insert(name);
                }
                let position = *index.entry(guid).or_insert_with(|| {
                    switches.push(Switch { guid, ..Switch::default() });
                    switches.len() - 1
                });
                let switch = &mut switches[position];
                if switch.name.is_empty()
                    && let Some((_, attachment)) = agent.details(heard)
                {
                    switch.name = self.switch_name(guid, &attachment.description);
                }
                if switch.chassis_id.is_none() && heard.voice.is_some_and(|it| it.chassis.is_some())
                {
                    switch.chassis_id = agent.chassis_id(heard).cloned();
                }
                // A voice has a say in which switch each of its namesakes is.
                dissents[at] |= heard.voice.is_some()
                    || listed.get(position).is_none_or(|listed| listed.name != switch.name);
            }
        }
        if switches.len() > listed.len() {
            switches.sort_unstable_by_key(|switch| switch.guid);
            index = index_of(&switches);
        }
        (self.switches, self.switch_index) = (switches, index);
        (self.port_names, self.dissents) = (port_names, dissents);
    }

    pub(super) fn merge_sources(&mut self, current: &[HashSet<Guid>], claims: &Claims) {
        // Only a switch that several sources list needs its ports tracked.
        let mut listings = vec![0; self.switches.len()];
        current.iter().flatten().for_each(|guid| listings[self.switch_index[guid]] += 1);
        // The ports and adapters of newer sources only: one source's repeated GUID is a finding.
        let mut taken = HashSet::<(usize, Port)>::default();
        let mut cabled = HashSet::<Guid>::default();
        let (mut all_trunks, mut trunks_noted, mut links_noted) = (Vec::<Trunk>::new(), 0, 0);

        for ((number, (_, source)), current) in (0..).zip(&self.sources).zip(current) {
            if current.is_empty() {
                continue;
            }
            let (trunks, links) = (&all_trunks[trunks_noted..], &self.links[links_noted..]);
            let ends = trunks.iter().flat_map(|trunk| trunk.switches.into_iter().zip(trunk.ports));
            let ends = ends.chain(links.iter().map(|link| (link.switch, link.port)));
            taken.extend(ends.filter(|end| listings[end.0] > 1));
            cabled.extend(links.iter().map(|link| link.guid));
            (trunks_noted, links_noted) = (all_trunks.len(), self.links.len());

            let cabling = &source.data.cabling;
            let index: HashMap<_, _> = current.iter().map(|g| (*g, self.switch_index[g])).collect();
            let free = |end: SwitchPort| {
                let switch = *index.get(&end.switch)?;
                (listings[switch] == 1 || !taken.contains(&(switch, end.port))).then_some(switch)
            };
            let add_trunks = || {
                all_trunks.reserve(cabling.trunks.len());
                for trunk in &cabling.trunks {
                    let [near, far] = trunk.ends;
                    if let (Some(a), Some(b)) = (free(near), free(far)) {
                        let ports = [near.port, far.port];
                        let list = if a == b { &mut self.loops } else { &mut all_trunks };
                        list.push(Trunk { switches: [a, b], ports, rate: trunk.rate });
                    }
                }
            };
            let add_links = || {
                self.links.reserve(cabling.endpoints.len());
                for (position, endpoint) in (0..).zip(&cabling.endpoints) {
                    if let Some(switch) = free(endpoint.attached)
                        && endpoint.kind == EndpointKind::Adapter
                        && !cabled.contains(&endpoint.guid)
                    {
                        self.links.push(Link {
                            guid: endpoint.guid,
                            switch,
                            port: endpoint.attached.port,
                            rate: endpoint.rate,
                            origin: Some((number, position)),
                            claim: claims.get(&endpoint.guid).copied(),
                            ..Link::default()
                        });
                    }
                }
            };
            parallel::both(current.len(), add_trunks, add_links);
        }
        self.trunks = all_trunks.into();
    }
}
