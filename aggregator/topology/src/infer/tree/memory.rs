//! Keeps each group's list of switches, and what each switch was built with.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::Tree;
use crate::{
    infer::survey::Survey,
    model::{
        Layout,
        ledger::{GroupId, GroupKind, SwitchRecord},
    },
};

impl Tree<'_> {
    /// Corrects groups that were made of a front-end network's switches, or of one chassis's chips.
    pub(super) fn revise_switches(&mut self) {
        let survey = self.survey;
        let set_aside =
            |guid| survey.switch(guid).is_some_and(|at| survey.is_set_aside(&survey.switches[at]));
        let (mut seen, mut emptied, mut folded) = (HashSet::default(), HashSet::default(), false);
        let mut groups: Vec<_> = self.layout.groups.iter_mut().collect();
        groups.sort_by_key(|(_, group)| group.tier);
        for (&id, group) in groups.into_iter().filter(|(_, group)| !group.switches.is_empty()) {
            // A group on spines shares its switches with the one above.
            let owner = (group.kind == GroupKind::OnSpines).then_some(id);
            group.switches.retain_mut(|record| {
                let guid = survey.chassis(record.guid);
                folded |= std::mem::replace(&mut record.guid, guid) != guid;
                !set_aside(guid) && seen.insert((owner, guid))
            });
            group.switches.sort_by_key(|record| record.guid);
            emptied.extend(group.switches.is_empty().then_some(id));
        }
        let has_rails = survey.links.iter().any(|link| link.compute);
        for (id, group) in &mut self.layout.groups {
            let stale =
                emptied.contains(id) || group.parent.is_some_and(|up| emptied.contains(&up));
            if stale && has_rails && !self.frozen {
                (group.parent, group.parent_assumed) = (None, false);
            }
            // Planes and inner links were counted as cables.
            for record in group.switches.iter_mut().filter(|_| folded) {
                (record.trunks, record.uplinks, record.short_since) = (0, 0, None);
            }
        }
    }

    /// Records the switches that a group works with today. The others stay for the retention time,
    /// unless a new one has replaced them.
    pub(super) fn rehome(&mut self, id: GroupId, switches: &[usize]) {
        let (survey, clock) = (self.survey, self.clock);
        let on_spines = self.group(id).kind == GroupKind::OnSpines;
        let mut records: BTreeMap<_, _> =
            self.group(id).switches.iter().map(|record| (record.guid, record.clone())).collect();
        let mut idle = records.clone();
        let mut added = 0;
        for &switch in switches {
            let guid = survey.switches[switch].guid;
            added += usize::from(idle.remove(&guid).is_none());
            records.entry(guid).or_insert(SwitchRecord { guid, ..Default::default() }).idle_since =
                None;
            if !on_spines
                && let Some(old) = self.homes[switch].replace(id).filter(|&old| old != id)
                && let Some(old) = self.layout.groups.get_mut(&old)
            {
                old.switches.retain(|record| record.guid != guid);
            }
        }
        // Agents see a new leaf while a source still lists the old one, without its hosts.
        let is_leaf = self.group(id).tier == 0;
        let deserted = |switch| is_leaf && survey.links_on(switch).next().is_none();
        let mut idle: Vec<_> = idle.into_iter().collect();
        idle.sort_by_key(|(guid, _)| survey.switch(*guid).is_some());
        for (guid, mut record) in idle {
            let replaced = added > 0 && survey.switch(guid).is_none_or(deserted);
            added -= usize::from(replaced);
            if replaced || clock.retention_over(*record.idle_since.get_or_insert(clock.now)) {
                records.remove(&guid);
            } else {
                self.idle_since = self.idle_since.into_iter().chain(record.idle_since).min();
                records.insert(guid, record);
            }
        }
        if let Some(group) = self.layout.groups.get_mut(&id) {
            group.switches = records.into_values().collect();
        }
    }

    /// Records the name and the cable counts of each switch in sight.
    pub(super) fn remember_switches(&mut self) {
        let (survey, clock) = (self.survey, self.clock);
        let uplinks = uplink_counts(&self.layout, survey, &self.homes);
        for group in self.layout.groups.values_mut() {
            for record in &mut group.switches {
                let Some(switch) = survey.switch(record.guid) else { continue };
                record.name.clone_from(&survey.switches[switch].name);
                record.chassis_id =
                    survey.switches[switch].chassis_id.clone().or(record.chassis_id.take());
                let trunks = survey.neighbours[switch].len();
                let short = uplinks[switch] < record.uplinks && trunks < record.trunks;
                if !short || clock.retention_over(*record.short_since.get_or_insert(clock.now)) {
                    (record.trunks, record.uplinks) = (trunks, uplinks[switch]);
                    record.short_since = None;
                }
            }
        }
    }
}

/// For each switch, its cables to groups above or beside its own.
pub fn uplink_counts(layout: &Layout, survey: &Survey, homes: &[Option<GroupId>]) -> Vec<usize> {
    let paths: BTreeMap<_, Vec<_>> =
        layout.groups.keys().map(|&id| (id, layout.path(id).collect())).collect();
    let path_of: Vec<_> = homes.iter().map(|home| paths.get(home.as_ref()?)).collect();
    let count = |(switch, home): (usize, &Option<GroupId>)| {
        let Some(home) = home else { return 0 };
        let runs = survey.neighbours[switch].chunk_by(|&a, &b| homes[a] == homes[b]);
        let leads_out = |run: &&[usize]| path_of[run[0]].is_some_and(|path| !path.contains(home));
        runs.filter(leads_out).map(<[_]>::len).sum()
    };
    homes.iter().enumerate().map(count).collect()
}
