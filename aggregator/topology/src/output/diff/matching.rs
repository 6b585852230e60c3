//! Pairs each old set with the new one that is most like it. What is left over has moved.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use topofleet_common::{NodeName, natural_order, parallel};

use super::{
    Diff, Grouping, Level, Move,
    grouping::{Forest, Home},
};
use crate::{collections::grouped, model::UNPLACED};

/// A node of both sides, as the new one spells it, with its old and its new home.
type Common<'a> = (&'a NodeName, [Home; 2]);

pub(super) fn compare(old: &Grouping, new: &Grouping) -> Diff {
    let mut diff = Diff::default();
    let common = pair_nodes(old, new, &mut diff);

    let (tree, blocks) = parallel::both(
        common.len(),
        || Matching::new([&old.tree, &new.tree], &common, |home| home.leaf),
        || Matching::new([&old.blocks, &new.blocks], &common, |home| home.block),
    );
    diff.moves.extend(tree.node_moves(Level::Leaf));
    diff.moves.extend(tree.parent_moves());
    diff.moves.extend(blocks.node_moves(Level::Block));
    diff.moves.iter_mut().for_each(|change| sort(&mut change.nodes));

    for matching in [&tree, &blocks] {
        let names = |(&a, &b): (&usize, &usize)| {
            (matching.old.names[a].clone(), matching.new.names[b].clone())
        };
        diff.renamed.extend(matching.partner.iter().map(names).filter(|(a, b)| a != b));
    }
    diff.renamed.sort_by(|a, b| natural_order(&a.0, &b.0).then_with(|| a.1.cmp(&b.1)));
    diff.renamed.dedup();
    diff.blocks_reordered = !blocks.partner.values().is_sorted();
    diff.block_size = Some((old.block_size, new.block_size))
        .filter(|&(old, new)| old != new && old > 0 && new > 0);
    if old.has_block_sizes() && new.has_block_sizes() && old.block_sizes != new.block_sizes {
        diff.block_sizes = Some((old.block_sizes.clone(), new.block_sizes.clone()));
    }
    diff
}

fn sort(nodes: &mut [NodeName]) {
    nodes.sort_unstable_by(|a, b| natural_order(a.as_str(), b.as_str()));
}

/// Returns the nodes of both sides, and records the others. A name may change its case, or gain or
/// lose its domain suffix. One with another suffix is another machine.
fn pair_nodes<'a>(old: &Grouping, new: &'a Grouping, diff: &mut Diff) -> Vec<Common<'a>> {
    let (mut common, mut leftovers) = (Vec::new(), HashMap::<_, (Vec<_>, Vec<_>)>::default());
    let mut before = old.nodes.iter().peekable();
    for node @ (name, is) in &new.nodes {
        while let Some(gone) = before.next_if(|other| other.0 < *name) {
            leftovers.entry(gone.0.key()).or_default().0.push(gone);
        }
        match before.next_if(|other| other.0 == *name) {
            Some((_, was)) => common.push((name, [*was, *is])),
            None => leftovers.entry(name.key()).or_default().1.push(node),
        }
    }
    before.for_each(|gone| leftovers.entry(gone.0.key()).or_default().0.push(gone));
    for (gone, come) in leftovers.into_values() {
        if let (&[(old_name, was)], &[(name, is)]) = (&gone[..], &come[..])
            && old_name.fits(name)
        {
            common.push((name, [*was, *is]));
        } else {
            diff.removed.extend(gone.iter().map(|node| node.0.clone()));
            diff.added.extend(come.iter().map(|node| node.0.clone()));
        }
    }
    sort(&mut diff.added);
    sort(&mut diff.removed);
    common
}

struct Matching<'a> {
    old: &'a Forest,
    new: &'a Forest,
    /// The nodes of each pair of an old and a new leaf.
    cells: BTreeMap<(usize, usize), Vec<&'a NodeName>>,
    /// How many of the common nodes are under each old, and each new, set.
    sizes: [Vec<usize>; 2],
    /// From old to new, one to one.
    partner: BTreeMap<usize, usize>,
}

impl<'a> Matching<'a> {
    fn new(
        [old, new]: [&'a Forest; 2],
        common: &[Common<'a>],
        set: impl Fn(Home) -> Option<usize>,
    ) -> Self {
        let cell = |&(name, [was, is]): &Common<'a>| Some((set(was).zip(set(is))?, name));
        let cells = grouped(common.iter().filter_map(cell));
        let mut sizes = [vec![0; old.names.len()], vec![0; new.names.len()]];
        for (&(a, b), nodes) in &cells {
            old.path(a).for_each(|set| sizes[0][set] += nodes.len());
            new.path(b).for_each(|set| sizes[1][set] += nodes.len());
        }
        let mut matching = Self { old, new, cells, sizes, partner: BTreeMap::new() };
        matching.partner = matching.pair_sets();
        matching
    }

    /// The ancestors that add nodes: a switch with a single child groups nothing.
    fn above(&self, side: usize, set: usize) -> impl Iterator<Item = usize> {
        let (forest, sizes) = ([self.old, self.new][side], &self.sizes[side]);
        let steps = forest.path(set).zip(forest.path(set).skip(1));
        steps.filter(|&(child, parent)| sizes[parent] > sizes[child]).map(|(_, parent)| parent)
    }

    /// Takes the most alike pairs first, by shared nodes over all the nodes of the two.
    fn pair_sets(&self) -> BTreeMap<usize, usize> {
        let mut shared = BTreeMap::<_, usize>::new();
        for (&(a, b), nodes) in &self.cells {
            *shared.entry((a, b)).or_default() += nodes.len();
            for a in self.above(0, a) {
                self.above(1, b).for_each(|b| *shared.entry((a, b)).or_default() += nodes.len());
            }
        }
        let mut candidates: Vec<_> = shared
            .into_iter()
            // Nodes that get a place, or lose theirs, have moved.
            .filter(|&((a, b), _)| {
                (self.old.names[a] == UNPLACED) == (self.new.names[b] == UNPLACED)
            })
            .map(|((a, b), both)| {
                let likeness = both as f64 / (self.sizes[0][a] + self.sizes[1][b] - both) as f64;
                (likeness, self.old.names[a] == self.new.names[b], a, b)
            })
            .collect();
        candidates.sort_by(|x, y| y.0.total_cmp(&x.0).then(y.1.cmp(&x.1)));
        let (mut partner, mut taken) = (BTreeMap::new(), HashSet::default());
        for (.., a, b) in candidates {
            if !partner.contains_key(&a) && taken.insert(b) {
                partner.insert(a, b);
            }
        }
        partner
    }

    fn change(&self, level: Level, ends: [Option<usize>; 2], nodes: &[&NodeName]) -> Move {
        let nodes = nodes.iter().copied().cloned().collect();
        let from = ends[0].map(|set| self.old.names[set].clone());
        Move { level, from, to: ends[1].map(|set| self.new.names[set].clone()), nodes }
    }

    fn node_moves(&self, level: Level) -> impl Iterator<Item = Move> {
        let moved = self.cells.iter().filter(|((a, b), _)| self.partner.get(a) != Some(b));
        moved.map(move |(&(a, b), nodes)| self.change(level, [Some(a), Some(b)], nodes))
    }

    /// Nodes that stayed on their leaf, at the lowest switch above it that has another parent.
    fn parent_moves(&self) -> impl Iterator<Item = Move> {
        let mut moves = BTreeMap::<_, Vec<_>>::new();
        for (&(a, b), nodes) in &self.cells {
            let (mut was, mut is) = (self.above(0, a), self.above(1, b));
            let mut ends = [Some(a), Some(b)];
            while let [Some(old), Some(new)] = ends
                && self.partner.get(&old) == Some(&new)
            {
                ends = [was.next(), is.next()];
            }
            if ends != [None, None] && ends != [Some(a), Some(b)] {
                moves.entry(ends).or_default().extend_from_slice(nodes);
            }
        }
        moves.into_iter().map(|(ends, nodes)| self.change(Level::Parent, ends, &nodes))
    }
}
