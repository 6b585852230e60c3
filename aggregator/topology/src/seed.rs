//! Names carried over from a site's present topology file. Only names are taken: the file's
//! grouping may be wrong, and the cabling decides that.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use topofleet_common::{NodeName, SmolStr};

use crate::collections::tally;

/// A switch of a site's present topology file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SeedSwitch {
    pub name: String,
    pub children: Vec<String>,
    pub nodes: Vec<NodeName>,
}

/// A block of a site's present topology file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SeedBlock {
    pub name: String,
    pub nodes: Vec<NodeName>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Seed {
    pub groups: Vec<SeedName>,
    pub blocks: Vec<SeedName>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SeedName {
    name: SmolStr,
    tier: usize,
    /// The [`NodeName::key`] of every node beneath it.
    nodes: BTreeSet<SmolStr>,
}

impl Seed {
    pub fn new(switches: &[SeedSwitch], blocks: &[SeedBlock]) -> Self {
        let flat = |name: &str, nodes: &[NodeName]| SeedName {
            name: name.into(),
            tier: 0,
            nodes: nodes.iter().map(NodeName::key).collect(),
        };
        let by_name: BTreeMap<_, _> =
            switches.iter().map(|switch| (&switch.name, switch)).collect();
        let whole = |switch: &SeedSwitch| {
            let mut seed = flat(&switch.name, &switch.nodes);
            // A switch is visited once, so a file with a cycle ends too.
            let mut visited = BTreeSet::new();
            let mut pending: Vec<_> = switch.children.iter().map(|name| (name, 1)).collect();
            while let Some((name, depth)) = pending.pop() {
                if let Some(child) = by_name.get(name).filter(|_| visited.insert(name)) {
                    seed.tier = seed.tier.max(depth);
                    seed.nodes.extend(child.nodes.iter().map(NodeName::key));
                    pending.extend(child.children.iter().map(|name| (name, depth + 1)));
                }
            }
            seed
        };
        Self {
            groups: switches.iter().map(whole).collect(),
            blocks: blocks.iter().map(|block| flat(&block.name, &block.nodes)).collect(),
        }
    }
}

/// Finds the seed that a new group or block continues.
pub(crate) struct SeedIndex<'a> {
    seeds: &'a [SeedName],
    of_node: HashMap<&'a str, Vec<usize>>,
}

impl<'a> SeedIndex<'a> {
    pub fn new(seeds: &'a [SeedName]) -> Self {
        let mut of_node = HashMap::<_, Vec<_>>::default();
        for (index, seed) in seeds.iter().enumerate() {
            seed.nodes
                .iter()
                .for_each(|node| of_node.entry(node.as_str()).or_default().push(index));
        }
        Self { seeds, of_node }
    }

    /// The name of the seed that shares most of both's nodes, leaves with leaves only.
    pub fn name_for(&self, tier: usize, nodes: &[&NodeName]) -> Option<SmolStr> {
        if self.seeds.is_empty() {
            return None;
        }
        let known: Vec<_> =
            nodes.iter().filter_map(|node| self.of_node.get(&*node.key())).collect();
        tally(known.iter().copied().flatten())
            .into_iter()
            .map(|(&index, shared)| (&self.seeds[index], shared))
            .filter(|(seed, shared)| shared * 2 > seed.nodes.len().max(known.len()))
            .filter(|(seed, _)| (seed.tier == 0) == (tier == 0))
            .min_by_key(|(seed, shared)| {
                (seed.nodes.len() + known.len() - 2 * shared, seed.tier.abs_diff(tier))
            })
            .map(|(seed, _)| seed.name.clone())
    }
}
