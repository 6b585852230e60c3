//! Tells apart the Ethernet switches that agents hear under one name.
//!
//! A switch is its chassis ID. Other sources and the ledger know only its name, so it goes by that
//! name's GUID for as long as no other chassis has the name.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use topofleet_common::{Guid, cabling::Port};

use super::{
    Survey,
    reporters::{Heard, Voice},
};
use crate::collections::grouped;

/// The switch that each voice is, where that is not the one of its short name.
fn identify(voices: &BTreeSet<Voice>, listed: &HashSet<Guid>) -> HashMap<Voice, Guid> {
    let by_full_name = grouped(voices.iter().filter_map(|it| Some((it.full_name, it.chassis?))));
    // An older agent gives no chassis ID, but the whole name may settle it.
    let chassis = |voice: &Voice| match (voice.chassis, by_full_name.get(&voice.full_name)) {
        (Some(chassis), _) => Some(chassis),
        (None, Some(all)) => all.first().copied().filter(|_| all.len() == 1),
        (None, None) => Some(voice.full_name).filter(|name| *name != voice.short_name),
    };
    let known = voices.iter().filter_map(|voice| Some((voice, chassis(voice)?)));
    let mut identities = BTreeMap::new();
    for (name, bearers) in grouped(known.clone().map(|entry| (entry.0.short_name, entry))) {
        let only = |bearers: Vec<Guid>| {
            bearers.first().copied().filter(|first| bearers.iter().all(|other| other == first))
        };
        let as_listed = bearers.iter().filter(|(voice, _)| listed.contains(&voice.full_name));
        let owner = only(bearers.iter().map(|bearer| bearer.1).collect())
            .or_else(|| only(as_listed.map(|bearer| bearer.1).collect()));
        if let Some(owner) = owner {
            identities.entry(owner).or_insert(name);
        }
    }
    let identity = |(voice, chassis): (&Voice, Guid)| {
        let switch = identities.get(&chassis).copied().unwrap_or(chassis);
        (switch != voice.short_name).then_some((*voice, switch))
    };
    known.filter_map(identity).collect()
}

impl Survey {
    pub(super) fn identify_switches(&mut self, agents: &[usize]) {
        let heard = agents.iter().flat_map(|&agent| &self.agents[agent].heard);
        let voices: HashSet<_> = heard.filter_map(|heard| heard.voice).collect();
        let sources = self.sources.iter().filter(|_| !voices.is_empty());
        let listed = sources.flat_map(|(_, source)| &source.data.cabling.switches);
        let listed = listed.map(|switch| Guid::of_name(&switch.description)).collect();
        self.identities = identify(&voices.into_iter().collect(), &listed);
    }

    /// The switch of this survey that an agent hears, and its port.
    pub(super) fn socket(&self, heard: &Heard) -> (Guid, Port) {
        let (switch, port) = heard.reported;
        if let Some(chip) = self.chips.get(&switch) {
            return (chip.chassis, chip.port_name(port).map_or(port, |name| Port::of_name(&name)));
        }
        let identity = heard.voice.and_then(|voice| self.identities.get(&voice));
        (identity.copied().unwrap_or(switch), port)
    }
}
