//! Lays the sources over each other. The newest word on a port or an adapter wins; a newer complete
//! source replaces its whole fabric, and a partial one removes nothing.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use topofleet_common::{
    Guid, SmolStr, Timestamp,
    cabling::{Cabling, EndpointKind, Port, SwitchPort},
    parallel,
};

use super::{Link, Survey, Switch, Trunk, claims::Claims, description};
use crate::{collections::Sets, model::Source};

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
    /// Fills in the switches, and returns those of each source that still count.
    pub(super) fn list_switches(&mut self, names: &BTreeMap<Guid, SmolStr>) -> Vec<HashSet<Guid>> {
        let current = current_switches(&self.sources);
        let mut switches = HashMap::<Guid, Switch>::default();
        let name = |guid, text| description::switch_name(names.get(&guid).unwrap_or(text));
        let mut mapped = HashMap::default();
        for (chip, text) in names.iter().filter(|(guid, _)| self.chips.contains_key(guid)) {
            mapped.entry(self.chassis(*chip)).or_insert_with(|| description::chassis_name(text));
        }
        let new = |&guid: &Guid| Switch { guid, ..Switch::default() };
        for ((_, source), current) in self.sources.iter().zip(&current) {
            let cabling = &source.data.cabling;
            for listed in cabling.switches.iter().filter(|switch| current.contains(&switch.guid)) {
                let switch = switches.entry(listed.guid).or_insert_with_key(new);
                if switch.name.is_empty() {
                    let chassis = mapped.get(&listed.guid).cloned();
                    switch.name = chassis.unwrap_or_else(|| name(listed.guid, &listed.description));
                }
                switch.surveyed |= !cabling.partial;
            }
            self.port_names.extend(cabling.port_names.clone());
        }
        for (at, agent) in self.agents.iter().enumerate() {
            for heard in self.heard_by(at) {
                let switch = switches.entry(heard.switch).or_insert_with_key(new);
                if switch.name.is_empty()
                    && let Some((_, attachment)) = agent.details(heard)
                {
                    switch.name = name(heard.switch, &attachment.description);
                }
                if switch.chassis_id.is_none() && heard.voice.is_some_and(|it| it.chassis.is_some())
                {
                    switch.chassis_id = agent.chassis_id(heard).cloned();
                }
            }
        }
        self.switches = switches.into_values().collect();
        self.switches.sort_unstable_by_key(|switch| switch.guid);
        self.switch_index = self.switches.iter().map(|switch| switch.guid).zip(0..).collect();
        current
    }

    pub(super) fn merge_sources(&mut self, current: &[HashSet<Guid>], claims: &Claims) {
        // Only a switch that several sources list needs its ports tracked.
        let mut listings = vec![0; self.switches.len()];
        current.iter().flatten().for_each(|guid| listings[self.switch_index[guid]] += 1);
        // The ports and adapters of newer sources only: one source's repeated GUID is a finding.
        let mut taken = HashSet::<(usize, Port)>::default();
        let mut cabled = HashSet::<Guid>::default();
        let (mut trunks_noted, mut links_noted) = (0, 0);

        for ((number, (_, source)), current) in (0..).zip(&self.sources).zip(current) {
            if current.is_empty() {
                continue;
            }
            let (trunks, links) = (&self.trunks[trunks_noted..], &self.links[links_noted..]);
            let ends = trunks.iter().flat_map(|trunk| trunk.switches.into_iter().zip(trunk.ports));
            let ends = ends.chain(links.iter().map(|link| (link.switch, link.port)));
            taken.extend(ends.filter(|end| listings[end.0] > 1));
            cabled.extend(links.iter().map(|link| link.guid));
            (trunks_noted, links_noted) = (self.trunks.len(), self.links.len());

            let cabling = &source.data.cabling;
            let index: HashMap<_, _> = current.iter().map(|g| (*g, self.switch_index[g])).collect();
            let free = |end: SwitchPort| {
                let switch = *index.get(&end.switch)?;
                (listings[switch] == 1 || !taken.contains(&(switch, end.port))).then_some(switch)
            };
            let add_trunks = || {
                self.trunks.reserve(cabling.trunks.len());
                for trunk in &cabling.trunks {
                    let [near, far] = trunk.ends;
                    if let (Some(a), Some(b)) = (free(near), free(far)) {
                        let ports = [near.port, far.port];
                        let list = if a == b { &mut self.loops } else { &mut self.trunks };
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
    }
}
