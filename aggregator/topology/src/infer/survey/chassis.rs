//! Makes one switch of the chips of a chassis, and one cable of the planes of a port.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use topofleet_common::{
    Guid, Rate, SmolStr,
    cabling::{Cabling, Endpoint, Port, Switch, SwitchPort, Trunk},
};

use super::{Survey, description};
use crate::{collections::grouped, model::SourceData};

/// One chip of a switch that has several.
#[derive(Debug, Clone)]
pub(super) struct Chip {
    /// The chassis goes by its system GUID, which outlasts any one chip.
    pub chassis: Guid,
    /// In a director, where each chip has ports of its own, what tells them apart: `L03`.
    slot: Option<SmolStr>,
}

pub(super) type Chips = HashMap<Guid, Chip>;

impl Chip {
    /// What the chassis calls a port of this chip, unless that is its number.
    pub fn port_name(&self, port: Port) -> Option<SmolStr> {
        Some(format!("{}/{}", self.slot.as_ref()?, port.number()?).into())
    }
}

/// The sets of chips that are one chassis. Unrelated switches can share a system GUID, so they must
/// also share a name, or be joined by management links, or have no names and that GUID as a chip's.
fn chassis_of(cabling: &Cabling) -> Vec<Vec<&Switch>> {
    let known = cabling.switches.iter().filter(|switch| switch.system_guid != Guid(0));
    let mut known: Vec<_> = known.collect();
    known.sort_unstable_by_key(|switch| (switch.system_guid, switch.guid));
    let systems = known.chunk_by(|a, b| a.system_guid == b.system_guid);
    let systems: Vec<_> = systems.filter(|chips| chips.len() > 1).collect();
    if systems.is_empty() {
        return Vec::new();
    }
    let system_of: HashMap<_, _> = known.iter().map(|it| (it.guid, it.system_guid)).collect();
    let mut managed = HashMap::default();
    for Trunk { ends, rate } in &cabling.trunks {
        if let [Some(one), Some(other)] = ends.map(|end| system_of.get(&end.switch))
            && one == other
        {
            *managed.entry(*one).or_insert(true) &= rate.lanes == 1;
        }
    }
    let mut found = Vec::new();
    for chips in systems {
        if managed.get(&chips[0].system_guid) == Some(&true) {
            found.push(chips.to_vec());
            continue;
        }
        let named =
            grouped(chips.iter().map(|it| (description::chassis_name(&it.description), *it)));
        let real = named.into_iter().filter(|(name, chips)| {
            chips.len() > 1
                && (!name.is_empty() || chips.iter().any(|it| it.guid == it.system_guid))
        });
        // Two chassis cannot both go by one GUID, and which is meant cannot be told.
        if let [(_, only)] = &real.collect::<Vec<_>>()[..] {
            found.push(only.clone());
        }
    }
    found
}

fn find_chips(cabling: &Cabling, chips: &mut Chips) {
    let all = chassis_of(cabling);
    if all.is_empty() {
        return;
    }
    let chassis: HashMap<_, _> = all.iter().flatten().map(|it| (it.guid, it.system_guid)).collect();
    let whole = |guid| chassis.get(&guid).copied().unwrap_or(guid);
    let to_hosts = cabling.endpoints.iter().filter(|it| it.kind == Default::default());
    let to_switches =
        cabling.trunks.iter().flat_map(|&Trunk { ends: [a, b], .. }| [(a, b), (b, a)]);
    let cables = (to_hosts.map(|endpoint| (endpoint.attached, endpoint.guid)))
        .chain(to_switches.map(|(near, far)| (near, whole(far.switch))));
    // The planes of a port lead to one device. A director's chips each use the number for another.
    let (mut far_ends, mut directors) = (HashMap::default(), HashSet::default());
    for (near, far) in cables {
        if let Some(&own) = chassis.get(&near.switch).filter(|&&own| own != far)
            && *far_ends.entry((own, near.port)).or_insert(far) != far
        {
            directors.insert(own);
        }
    }
    for members in all {
        let slots: Vec<_> = members.iter().map(|it| description::slot(&it.description)).collect();
        let director = directors.contains(&members[0].system_guid)
            || slots.iter().any(|slot| slot.starts_with(['L', 'S']));
        for (chip, slot) in members.iter().zip(&slots) {
            let distinct = slots.iter().filter(|other| *other == slot).count() == 1;
            let slot = if distinct && !slot.is_empty() {
                slot.clone()
            } else {
                chip.guid.to_string().into()
            };
            let found = Chip { chassis: chip.system_guid, slot: director.then_some(slot) };
            chips.entry(chip.guid).or_insert(found);
        }
    }
}

fn add_plane(whole: &mut Rate, plane: Rate) {
    whole.lanes = whole.lanes.saturating_add(plane.lanes);
    whole.speed = whole.speed.min(plane.speed);
}

fn fold(cabling: &Cabling, chips: &Chips) -> Cabling {
    let (port_names, partial) = (cabling.port_names.clone(), cabling.partial);
    let mut folded = Cabling { port_names, partial, ..Cabling::default() };
    let mut listed = HashSet::default();
    for switch in &cabling.switches {
        match chips.get(&switch.guid) {
            None => folded.switches.push(switch.clone()),
            Some(chip) if listed.insert(chip.chassis) => {
                let description = description::chassis_name(&switch.description);
                folded.switches.push(Switch { guid: chip.chassis, description, ..switch.clone() });
            }
            Some(_) => {}
        }
    }
    let socket = |folded: &mut Cabling, at: SwitchPort| match chips.get(&at.switch) {
        None => at,
        Some(chip) => {
            let port = chip.port_name(at.port).map_or(at.port, |name| folded.named_port(&name));
            SwitchPort { switch: chip.chassis, port }
        }
    };
    folded.unanswered = cabling.unanswered.iter().map(|&at| socket(&mut folded, at)).collect();
    let mut trunks = BTreeMap::new();
    for trunk in &cabling.trunks {
        let mut ends = trunk.ends.map(|end| socket(&mut folded, end));
        ends.sort();
        // Links between the chips of a chassis are no cables, but a loop on one chip is.
        if ends[0].switch != ends[1].switch || trunk.ends[0].switch == trunk.ends[1].switch {
            trunks.entry(ends).and_modify(|it| add_plane(it, trunk.rate)).or_insert(trunk.rate);
        }
    }
    folded.trunks = trunks.into_iter().map(|(ends, rate)| Trunk { ends, rate }).collect();
    let mut position = HashMap::default();
    for endpoint in &cabling.endpoints {
        let attached = socket(&mut folded, endpoint.attached);
        let at = *position.entry((attached, endpoint.guid)).or_insert(folded.endpoints.len());
        match folded.endpoints.get_mut(at) {
            Some(whole) => add_plane(&mut whole.rate, endpoint.rate),
            None => folded.endpoints.push(Endpoint { attached, ..endpoint.clone() }),
        }
        // An adapter numbers its planes as ports.
        let planes = chips.get(&endpoint.attached.switch).is_some_and(|chip| chip.slot.is_none());
        if planes && endpoint.rate.lanes == 1 {
            folded.endpoints[at].port = 1;
        }
    }
    folded
}

impl Survey {
    /// What one source knows of a chassis holds for the others, and for what agents hear.
    pub(super) fn fold_chassis(&mut self) {
        for (_, source) in &self.sources {
            find_chips(&source.data.cabling, &mut self.chips);
        }
        if self.chips.is_empty() {
            return;
        }
        for (_, source) in &mut self.sources {
            let SourceData { cabling, trays, instances } = &*source.data;
            let own =
                cabling.switches.iter().filter_map(|it| Some((self.chips.get(&it.guid)?, it.guid)));
            let own = grouped(own.map(|(chip, guid)| ((chip.chassis, chip.slot.is_none()), guid)));
            if own.is_empty() {
                continue;
            }
            for ((chassis, _), chips) in
                own.iter().filter(|((_, planes), _)| *planes && !cabling.partial)
            {
                self.planes.entry(*chassis).or_insert(chips.len());
            }
            let cabling = fold(cabling, &self.chips);
            source.data = Arc::new(SourceData {
                cabling,
                trays: trays.clone(),
                instances: instances.clone(),
            });
        }
    }

    /// The switch that a chip is, or is part of.
    pub fn chassis(&self, chip: Guid) -> Guid {
        self.chips.get(&chip).map_or(chip, |chip| chip.chassis)
    }

    /// The switch and the port that a chip's port is, or is a plane of.
    pub fn chassis_port(&self, at: SwitchPort) -> Option<(usize, Port)> {
        let name = self.chips.get(&at.switch).and_then(|chip| chip.port_name(at.port));
        Some((self.switch(at.switch)?, name.map_or(at.port, |name| Port::of_name(&name))))
    }

    /// The chips that a whole source shows of a switch that has one for each plane.
    pub fn planes(&self, switch: usize) -> Option<usize> {
        self.planes.get(&self.switches[switch].guid).copied()
    }
}
