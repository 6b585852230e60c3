//! The order of the blocks. Slurm joins blocks in aligned runs of 2, 4, 8 and so on, in file order,
//! so each pod gets such a run to itself. The order follows from the tree alone until the cluster
//! grows; from then on a block keeps its slot.

use std::{
    cell::LazyCell,
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

use foldhash::HashMap;
use topofleet_common::natural_order;

use super::Blocks;
use crate::{
    collections::{count_of, grouped, tally},
    model::{
        Layout, NodeRecord,
        ledger::{BlockId, BlockOf, GroupId},
    },
};

/// As [`Layout::packed_for`] until a switch above the leaves is seen: no order is worth keeping yet.
const ANY_SIZE: usize = usize::MAX;

/// The blocks of domains come first, and then those of leaf groups. Each has its own slots.
struct Section<'a> {
    layout: &'a Layout,
    /// Each block that has nodes, with the leaf group of most of its nodes.
    leaves: BTreeMap<BlockId, Option<GroupId>>,
    /// The leaf groups that have a node in one of its blocks.
    reached: BTreeSet<GroupId>,
    slots: BTreeMap<usize, BlockId>,
}

fn sections<'a>(
    layout: &'a Layout,
    records: &[NodeRecord],
    places: &[Option<GroupId>],
) -> [Section<'a>; 2] {
    // Only the blocks of domains need it.
    let placed = LazyCell::new(|| {
        grouped(records.iter().zip(places).filter_map(|(r, place)| r.block.zip(*place)))
    });
    [true, false].map(|of_domains| {
        let blocks =
            layout.blocks.iter().filter(|(_, block)| block.domain().is_some() == of_domains);
        let leaf = |id, of: &BlockOf| match of {
            BlockOf::Leaf(leaf) => Some(*leaf).filter(|leaf| layout.groups.contains_key(leaf)),
            BlockOf::Domain(_) => {
                // A tie goes by the nodes' names, since a group's number depends on its history.
                let leaves = placed.get(id)?;
                let counts = tally(leaves.iter().copied());
                let most = counts.iter().map(|count| count.1).max()?;
                leaves.iter().copied().find(|leaf| count_of(&counts, leaf) == most)
            }
        };
        let mut reached = BTreeSet::new();
        for (id, block) in blocks.clone() {
            match block.of {
                BlockOf::Leaf(leaf) => drop(reached.insert(leaf)),
                BlockOf::Domain(_) => {
                    let runs =
                        placed.get(id).into_iter().flat_map(|all| all.chunk_by(PartialEq::eq));
                    reached.extend(runs.map(|run| run[0]));
                }
            }
        }
        Section {
            layout,
            reached,
            leaves: blocks
                .clone()
                .filter(|(_, block)| block.peak > 0)
                .map(|(id, block)| (*id, leaf(id, &block.of)))
                .collect(),
            slots: blocks.filter_map(|(id, block)| Some((block.slot?, *id))).collect(),
        }
    })
}

impl Section<'_> {
    fn pod(&self, block: BlockId) -> Option<GroupId> {
        self.leaves.get(&block)?.map(|leaf| self.layout.groups[&leaf].parent.unwrap_or(leaf))
    }

    /// The slots that a pod needs. Its leaf groups that have no such block count too, since their
    /// domains may not have been heard of yet.
    fn pod_width(&self) -> usize {
        let blocks = tally(self.leaves.keys().filter_map(|&block| self.pod(block)));
        let leaves = self.layout.groups.iter().filter(|(_, group)| group.tier == 0);
        let unheard = leaves.filter(|(id, _)| !self.reached.contains(id));
        let unheard = tally(unheard.filter_map(|(_, leaf)| leaf.parent));
        let need = |&(pod, count): &(_, usize)| count + count_of(&unheard, &pod);
        blocks.iter().map(need).max().unwrap_or(1).next_power_of_two()
    }

    /// The widest runs, up to what a pod needs, of which none mixes pods.
    fn run_width(&self) -> usize {
        let placed: Vec<_> =
            self.slots.iter().filter_map(|(at, id)| Some((at, self.pod(*id)?))).collect();
        let mixes =
            |width| placed.windows(2).any(|p| p[0].0 / width == p[1].0 / width && p[0].1 != p[1].1);
        let mut width = self.pod_width();
        while mixes(width) {
            width /= 2;
        }
        width
    }

    /// Each block with its groups from the root.
    fn in_tree_order(&self) -> Vec<(BlockId, Vec<GroupId>)> {
        let place = |(&id, leaf): (&BlockId, &Option<GroupId>)| {
            let mut groups: Vec<_> = leaf.iter().flat_map(|&leaf| self.layout.path(leaf)).collect();
            groups.reverse();
            // The parts of one rack are in the order of their cliques, whichever has its name.
            let block = &self.layout.blocks[&id];
            let whole = block.split_from.and_then(|origin| self.layout.blocks.get(&origin));
            let names = groups.iter().map(|group| &self.layout.groups[group].name);
            let names: Vec<_> = names.chain([&whole.unwrap_or(block).name]).collect();
            (leaf.is_none(), names, block.domain(), (id, groups))
        };
        let mut blocks: Vec<_> = self.leaves.iter().map(place).collect();
        blocks.sort_by(|a, b| {
            let differing = a.1.iter().zip(&b.1).find(|(a, b)| a != b);
            let by_name = differing.map_or(Ordering::Equal, |(a, b)| natural_order(a, b));
            a.0.cmp(&b.0).then(by_name).then_with(|| a.2.cmp(&b.2))
        });
        blocks.into_iter().map(|block| block.3).collect()
    }

    /// Lays out `blocks`, which share their first `depth` groups from the root.
    fn pack(
        &self,
        blocks: &[(BlockId, Vec<GroupId>)],
        depth: usize,
        pod_width: usize,
    ) -> Vec<Option<BlockId>> {
        let branches = blocks.chunk_by(|a, b| a.1.get(depth) == b.1.get(depth));
        let branches = branches.map(|blocks| match blocks[0].1.get(depth) {
            Some(group) => {
                (self.layout.groups[group].tier > 0, self.pack(blocks, depth + 1, pod_width))
            }
            None => (false, blocks.iter().map(|block| Some(block.0)).collect()),
        });
        let branches: Vec<_> = branches.collect();
        // Pods get equal runs, which leaves the smaller ones room to grow.
        let widest =
            branches.iter().filter(|branch| branch.0).map(|b| b.1.len().max(pod_width)).max();
        let mut packed = Vec::new();
        let mut end = 0;
        for (is_pod, slots) in branches {
            let width = widest.filter(|_| is_pod).unwrap_or(slots.len()).next_power_of_two();
            let start = usize::next_multiple_of(end, width);
            packed.resize(start, None);
            packed.extend(slots);
            end = start + width;
        }
        packed
    }

    /// A free slot in a run of the block's pod, beside its leaf group if possible, or else a free run.
    fn free_slot(&self, block: BlockId, width: usize) -> usize {
        let (leaf, pod) = (self.leaves[&block], self.pod(block));
        let kin = self.slots.iter().filter(|(_, other)| self.pod(**other) == pod);
        let near = kin
            .clone()
            .filter(|(_, other)| self.leaves.get(other) == Some(&leaf))
            .map(|(slot, _)| slot ^ 1);
        let runs: BTreeSet<_> = kin.map(|(slot, _)| slot / width).collect();
        let in_runs = runs.iter().flat_map(|run| run * width..(run + 1) * width);
        let mut wanted = near.filter(|_| width > 1).chain(in_runs);
        wanted.find(|slot| !self.slots.contains_key(slot)).unwrap_or_else(|| {
            let mut start = 0;
            while self.slots.range(start..start + width).next().is_some() {
                start += width;
            }
            start
        })
    }

    /// Gives each block a slot, moving none unless `afresh`. True if that is a fresh start's order.
    fn fill(&mut self, afresh: bool) -> bool {
        let blocks = self.in_tree_order();
        let packed = self.pack(&blocks, 0, self.pod_width()).into_iter().enumerate();
        let packed = packed.filter_map(|(slot, block)| Some((slot, block?))).collect();
        if afresh || self.slots.is_empty() {
            self.slots = packed;
            return true;
        }
        let width = self.run_width();
        let seated: BTreeSet<_> = self.slots.values().copied().collect();
        for (block, _) in blocks.into_iter().filter(|(block, _)| !seated.contains(block)) {
            self.slots.insert(self.free_slot(block, width), block);
        }
        self.slots == packed
    }
}

impl Blocks<'_> {
    /// Returns the blocks in file order, with `None` for padding.
    pub(super) fn give_slots(&mut self) -> Vec<Option<BlockId>> {
        let nodes = self.records.iter().filter(|record| record.block.is_some()).count();
        let Layout { blocks, groups, packed_for, .. } = &*self.layout;
        let first = *packed_for == ANY_SIZE || blocks.values().all(|block| block.slot.is_none());
        let afresh = first || nodes <= *packed_for;
        let size = if groups.values().all(|group| group.parent.is_none() || group.parent_assumed) {
            ANY_SIZE
        } else if first {
            // Nodes that are located late are no growth.
            nodes.max(self.scheduled().count())
        } else {
            nodes.max(*packed_for)
        };
        let mut sections = sections(self.layout, self.records, self.places);
        let packed = sections.each_mut().map(|section| section.fill(afresh));
        let shown = tally(self.scheduled().filter_map(|host| self.records[host].block));
        let order = file_order(&sections, |id| count_of(&shown, id) > 0);
        let slots = sections.iter().flat_map(|section| &section.slots);
        let slots: HashMap<_, _> = slots.map(|(&slot, &id)| (id, slot)).collect();
        for (id, block) in &mut self.layout.blocks {
            block.slot = slots.get(id).copied();
        }
        if packed == [true; 2] {
            self.layout.packed_for = size;
        }
        order
    }
}

/// Blocks that are not `shown` leave their slots empty.
fn file_order(sections: &[Section], shown: impl Fn(&BlockId) -> bool) -> Vec<Option<BlockId>> {
    let mut order = Vec::new();
    let mut boundary = 1;
    for section in sections {
        // With one pod there is nothing to keep apart.
        let pods = tally(section.leaves.keys().map(|&block| section.pod(block))).len();
        let width = if pods > 1 { section.run_width() } else { 1 };
        let start = order.len().next_multiple_of(width.max(boundary));
        for (slot, &id) in section.slots.iter().filter(|(_, id)| shown(id)) {
            order.resize(start + slot, None);
            order.push(Some(id));
        }
        boundary = width;
    }
    order
}

/// Whether some pod's blocks no longer fit one aligned run that is its alone.
pub fn misaligned(layout: &Layout, records: &[NodeRecord], places: &[Option<GroupId>]) -> bool {
    sections(layout, records, places).iter().any(|section| {
        let placed = section.slots.iter().filter_map(|(slot, id)| Some((section.pod(*id)?, *slot)));
        grouped(placed).into_iter().any(|(pod, slots)| {
            let (first, last) = (slots[0], slots[slots.len() - 1]);
            let width = ((first ^ last) + 1).next_power_of_two();
            let start = first / width * width;
            // A leaf on an upper tier makes that tier a pod too, which rightly holds others.
            let foreign = |other| !layout.path(other).any(|up| up == pod);
            section
                .slots
                .range(start..start + width)
                .any(|(_, id)| section.pod(*id).is_some_and(foreign))
        })
    })
}
