//! The parts of a round whose outcome is known beforehand. A first plan takes none of these
//! shortcuts, so that there is always one to compare with.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;
use topofleet_common::Timestamp;

use super::{Tree, majority::Cluster};
use crate::{
    collections::Lists,
    model::ledger::{GroupId, GroupRecord},
};

/// Groups that placing the tiers above the leaves left as they were. That step reads no host's
/// cable, so it does so again for as long as the groups and the trunks are the same.
#[derive(Debug)]
pub struct UpperTiers {
    /// Surveys share these only if they have the same switches and trunks.
    neighbours: Arc<Lists>,
    groups: BTreeMap<GroupId, GroupRecord>,
    frozen: bool,
    unanimous: bool,
    idle_since: Option<Timestamp>,
}

/// The leaf groups that are cabled just as they are remembered. Each would win its own switches and
/// nodes again, and has no say in another's.
#[derive(Default)]
pub(super) struct SoundLeaves {
    /// Whether each host is in one, and has cables.
    hosts: Vec<bool>,
    /// Without their items.
    pub clusters: Vec<Cluster>,
}

impl SoundLeaves {
    pub fn hold(&self, host: usize) -> bool {
        self.hosts.get(host) == Some(&true)
    }
}

impl Tree<'_> {
    /// `upper` is that of the plan before.
    pub fn take_shortcuts(&mut self, upper: Option<Arc<UpperTiers>>) {
        (self.takes_shortcuts, self.upper) = (true, upper);
    }

    pub(super) fn place_or_keep_upper_tiers(&mut self) {
        let holds = |known: &&UpperTiers| {
            self.takes_shortcuts
                && Arc::ptr_eq(&known.neighbours, &self.survey.neighbours)
                && (known.frozen, &known.groups) == (self.frozen, &self.layout.groups)
                // Last, because it also sets this plan's timer.
                && known.idle_since.is_none_or(|since| !self.clock.retention_over(since))
        };
        if let Some(unanimous) = self.upper.as_deref().filter(holds).map(|known| known.unanimous) {
            self.unanimous &= unanimous;
            self.shortcuts.tiers = true;
            return;
        }
        let (groups, homes) = (self.layout.groups.clone(), self.homes.clone());
        let (last_id, so_far) = (self.layout.last_id, self.unanimous);
        (self.unanimous, self.idle_since) = (true, None);
        self.place_upper_tiers();
        let Self { frozen, unanimous, idle_since, .. } = *self;
        let same =
            (&groups, &homes, last_id) == (&self.layout.groups, &self.homes, self.layout.last_id);
        let neighbours = self.survey.neighbours.clone();
        self.upper =
            same.then(|| UpperTiers { neighbours, groups, frozen, unanimous, idle_since }.into());
        self.unanimous &= so_far;
    }

    /// A group is sound if each of its nodes has no cable, or equally many to each of its switches
    /// and no other; if no other node is cabled to those; and if it has worked with all of them.
    pub(super) fn sound_leaves(&mut self, leaf_homes: &[Option<GroupId>]) -> SoundLeaves {
        if !self.takes_shortcuts {
            return SoundLeaves::default();
        }
        // By switch, how many its group has. Zero where the group cannot be sound.
        let mut width = vec![0; leaf_homes.len()];
        for (&id, group) in self.layout.groups.iter().filter(|(_, group)| group.tier == 0) {
            if group.switches.iter().all(|switch| switch.idle_since.is_none()) {
                let own = self
                    .present(id)
                    .filter(|&at| [self.homes[at], leaf_homes[at]] == [Some(id); 2]);
                own.for_each(|switch| width[switch] = group.switches.len());
            }
        }
        let (mut unsound, mut switches) = (HashSet::default(), Vec::new());
        let mut hosts = vec![false; self.places.len()];
        for (host, &place) in self.places.iter().enumerate() {
            switches.clear();
            switches.extend(self.survey.compute_links(host).map(|link| link.switch));
            if switches.is_empty() || self.clouds.contains_key(&host) {
                continue;
            }
            switches.sort_unstable();
            hosts[host] = switches.chunk_by(PartialEq::eq).all(|cables| {
                leaf_homes[cables[0]] == place && cables.len() * width[cables[0]] == switches.len()
            });
            if !hosts[host] {
                unsound.extend(switches.iter().map(|&switch| leaf_homes[switch]).chain([place]));
            }
        }
        let mut sound = Vec::new();
        for (in_sound, place) in hosts.iter_mut().zip(&self.places) {
            *in_sound &= !unsound.contains(place);
            sound.extend(place.filter(|id| *in_sound && sound.last() != Some(id)));
        }
        sound.sort_unstable();
        sound.dedup();
        self.shortcuts.leaves |= !sound.is_empty();
        let cluster = |id| Cluster { switches: self.present(id).collect(), items: Vec::new() };
        SoundLeaves { hosts, clusters: sound.into_iter().map(cluster).collect() }
    }
}
