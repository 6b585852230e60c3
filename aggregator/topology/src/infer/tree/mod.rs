//! Grows the remembered tree to fit today's cabling, tier by tier from the nodes.
//!
//! Faults only take cables away, so an item leaves its remembered group only when over half of the
//! cables that it was built with lead into another.

pub mod clouds;
pub mod majority;
mod matching;
mod memory;
mod names;
mod roots;
mod shortcuts;
mod spines;
mod tiers;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashSet;
pub use memory::uplink_counts;
pub use shortcuts::UpperTiers;
use topofleet_common::Timestamp;

use crate::{
    infer::{clock::Clock, reuse::Shortcuts, survey::Survey},
    model::{
        Layout, NodeRecord,
        ledger::{GroupId, GroupKind, GroupRecord},
    },
};

/// Kueue and KAI take 16 levels. A chain of switches that is longer still ends in a common root.
const MOST_TIERS: usize = 12;

/// Real fabrics settle in two rounds.
const MOST_ROUNDS: usize = 8;

pub struct Tree<'a> {
    survey: &'a Survey,
    /// The hosts that a cloud places, whatever cables they have.
    clouds: &'a BTreeMap<usize, clouds::Key>,
    clock: &'a Clock,
    /// While moves wait for approval, whatever has a place keeps it.
    frozen: bool,
    pub layout: Layout,
    /// Each host's leaf group.
    pub places: Vec<Option<GroupId>>,
    /// Each switch's group, [`GroupKind::OnSpines`] aside.
    homes: Vec<Option<GroupId>>,
    /// Whether every cable of every item led to its own group.
    unanimous: bool,
    /// The earliest time since which a group has been found to work without a switch.
    idle_since: Option<Timestamp>,
    takes_shortcuts: bool,
    pub upper: Option<Arc<UpperTiers>>,
    pub shortcuts: Shortcuts,
}

impl<'a> Tree<'a> {
    pub fn new(
        survey: &'a Survey,
        layout: &Layout,
        records: &[NodeRecord],
        clouds: &'a BTreeMap<usize, clouds::Key>,
        clock: &'a Clock,
        frozen: bool,
    ) -> Self {
        // The rounds know only cabled groups, and prune the clouds' until they are added again.
        let is_leaf = |id: &GroupId| {
            layout.groups.get(id).is_some_and(|it| it.tier == 0 && it.kind != GroupKind::Cloud)
        };
        let leaves: HashSet<_> = layout.groups.keys().copied().filter(is_leaf).collect();
        let mut places: Vec<_> =
            records.iter().map(|record| record.group.filter(|id| leaves.contains(id))).collect();
        clouds.keys().for_each(|&host| places[host] = None);
        Self {
            survey,
            clouds,
            clock,
            frozen,
            layout: layout.clone(),
            places,
            homes: vec![],
            unanimous: true,
            idle_since: None,
            takes_shortcuts: false,
            upper: None,
            shortcuts: Shortcuts::default(),
        }
    }

    /// `layout` and `records` are those that it was made with.
    pub fn grow(mut self, layout: &Layout, records: &[NodeRecord]) -> Self {
        self.revise_switches();
        // Memory breaks ties, so on odd cabling a result can change once it is remembered. That
        // must happen now, and not when some unrelated fault next causes a plan.
        for _ in 0..MOST_ROUNDS {
            let before = (self.layout.groups.clone(), self.places.clone());
            self.round(records);
            if self.unanimous || (&self.layout.groups, &self.places) == (&before.0, &before.1) {
                break;
            }
        }
        self.add_clouds(layout);
        self.name_groups();
        self
    }

    fn round(&mut self, records: &[NodeRecord]) {
        self.prune();
        self.place_nodes(records);
        self.prune();
        self.place_or_keep_upper_tiers();
        self.close_roots();
        self.prune();
        self.remember_switches();
    }

    fn place_upper_tiers(&mut self) {
        for tier in 0..MOST_TIERS {
            if tier > 0 {
                self.prune();
            }
            if !self.place_groups(tier) {
                break;
            }
        }
    }

    /// The hosts whose place in `before` is no longer theirs. Learning a place is no move, and
    /// nor is a cloud's word, since instances start in new places all the time.
    pub fn moved_hosts(&self, before: &Layout, records: &[NodeRecord]) -> Vec<usize> {
        let rehung = |id: GroupId| {
            before.groups.get(&id).is_some_and(|old| {
                old.parent.is_some() && !old.parent_assumed && old.parent != self.group(id).parent
            })
        };
        let carried: BTreeSet<_> =
            self.layout.groups.keys().filter(|&&id| self.layout.path(id).any(rehung)).collect();
        let moved = |&host: &usize| {
            let both = records[host].group.zip(self.places[host]);
            both.is_some_and(|(old, new)| old != new || carried.contains(&new))
                && !(self.clouds.contains_key(&host) || before.is_rented(&records[host]))
        };
        (0..records.len()).filter(|&host| self.survey.hosts[host].scheduled).filter(moved).collect()
    }

    fn group(&self, id: GroupId) -> &GroupRecord {
        &self.layout.groups[&id]
    }

    fn add_group(&mut self, id: GroupId, tier: usize, kind: GroupKind) {
        self.layout.groups.entry(id).or_insert(GroupRecord {
            tier,
            kind,
            ..GroupRecord::default()
        });
    }

    fn set_parent(&mut self, child: GroupId, parent: Option<GroupId>, assumed: bool) {
        if let Some(group) = self.layout.groups.get_mut(&child) {
            (group.parent, group.parent_assumed) = (parent, assumed);
        }
    }

    /// Those of a group's switches that can be seen today.
    fn present(&self, id: GroupId) -> impl Iterator<Item = usize> + Clone {
        self.group(id).switches.iter().filter_map(|switch| self.survey.switch(switch.guid))
    }

    /// Drops the groups with no node beneath them, which frees their switches.
    fn prune(&mut self) {
        let leaves = self.places.chunk_by(PartialEq::eq).filter_map(|run| run[0]);
        let mut used = HashSet::default();
        for leaf in leaves {
            // What is above a group that is in use has been added with it.
            self.layout.path(leaf).all(|id| used.insert(id));
        }
        self.layout.groups.retain(|id, _| used.contains(id));
        self.homes = homes(&self.layout, self.survey, |group| group.kind == GroupKind::Cabled);
    }
}

/// Each switch's group, among the chosen groups.
pub fn homes(
    layout: &Layout,
    survey: &Survey,
    chosen: impl Fn(&GroupRecord) -> bool,
) -> Vec<Option<GroupId>> {
    let mut homes = vec![None; survey.switches.len()];
    for (&id, group) in layout.groups.iter().filter(|(_, group)| chosen(group)) {
        for switch in group.switches.iter().filter_map(|switch| survey.switch(switch.guid)) {
            homes[switch] = Some(id);
        }
    }
    homes
}
