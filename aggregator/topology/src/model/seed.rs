//! Names and block sizes carried over from a site's present topology file. Its grouping may be
//! wrong, and the cabling decides that.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use topofleet_common::{NodeName, SmolStr};

use crate::{
    collections::{sum_by_key, tally},
    model::{BlockSizes, UNPLACED, naming},
};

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

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Seed {
    pub groups: Vec<SeedName>,
    pub blocks: Vec<SeedName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sizes: Option<BlockSizes>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SeedName {
    name: SmolStr,
    tier: usize,
    /// The [`NodeName::key`] of each of its own nodes.
    nodes: BTreeSet<SmolStr>,
    /// The indexes of the others whose nodes are beneath it. Sites list every spine over every leaf,
    /// so a copy of those nodes for each would grow with the square of the cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    beneath: Vec<u32>,
}

impl Seed {
    pub fn new(switches: &[SeedSwitch], blocks: &[SeedBlock]) -> Self {
        let flat = |name: &str, nodes: &[NodeName]| SeedName {
            name: name.into(),
            tier: 0,
            nodes: nodes.iter().map(NodeName::key).collect(),
            beneath: Vec::new(),
        };
        // Of switches that have the same children and no nodes, the first lends its name.
        let index: HashMap<_, _> =
            switches.iter().enumerate().map(|(at, one)| (&one.name, at)).collect();
        let children = |switch: &SeedSwitch| {
            let known = switch.children.iter().filter_map(|name| index.get(name).copied());
            known.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>()
        };
        let children: Vec<_> = switches.iter().map(children).collect();
        let (mut walked, mut listed) = (BTreeSet::new(), BTreeSet::new());
        let mut visited_by = vec![usize::MAX; switches.len()];
        let whole = |(at, switch): (usize, &SeedSwitch)| {
            let mut seed = flat(&switch.name, &switch.nodes);
            let mut pending = Vec::new();
            if walked.insert(&children[at]) || !seed.nodes.is_empty() {
                pending.push((at, 1));
            }
            while let Some((parent, depth)) = pending.pop() {
                for &child in &children[parent] {
                    // A switch is visited once, so a file with a cycle ends too.
                    if std::mem::replace(&mut visited_by[child], at) != at {
                        seed.tier = seed.tier.max(depth);
                        seed.beneath
                            .extend((!switches[child].nodes.is_empty()).then_some(child as u32));
                        pending.push((child, depth + 1));
                    }
                }
            }
            seed.beneath.sort_unstable();
            if seed.nodes.is_empty() && !listed.insert((seed.tier, seed.beneath.clone())) {
                seed.beneath = Vec::new();
            }
            seed
        };
        Self {
            groups: switches.iter().enumerate().map(whole).collect(),
            blocks: blocks.iter().map(|block| flat(&block.name, &block.nodes)).collect(),
            sizes: None,
        }
    }

    /// Whether it has groups, and all their nodes are among these.
    pub fn is_among<'a>(&self, nodes: impl Iterator<Item = &'a NodeName>) -> bool {
        !self.groups.is_empty() && {
            let known: BTreeSet<_> = nodes.map(NodeName::key).collect();
            self.groups.iter().all(|group| group.nodes.is_subset(&known))
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &SmolStr> {
        self.groups.iter().chain(&self.blocks).map(|seed| &seed.name)
    }
}

/// Each of a seed's names that cannot stay as it is, with what it becomes. `None`: a node or another
/// has that name, so it is not used.
pub fn changed_names<'a>(
    units: impl Iterator<Item = (&'a str, &'a [NodeName])> + Clone,
) -> Vec<(&'a str, Option<SmolStr>)> {
    let nodes = units.clone().flat_map(|(_, nodes)| nodes).map(NodeName::key);
    let taken: BTreeSet<_> = nodes.chain([UNPLACED.into()]).collect();
    let key = |name: &str| SmolStr::from(name.to_ascii_lowercase());
    let cleaned: Vec<_> = units.map(|(name, _)| (name, naming::clean(name))).collect();
    let demand =
        BTreeMap::from_iter(tally(cleaned.iter().filter_map(|(_, new)| new.as_deref().map(key))));
    let free = |new: &SmolStr| demand[&key(new)] == 1 && !taken.contains(&key(new));
    let given = cleaned.into_iter().map(|(old, new)| (old, new.filter(free)));
    given.filter(|(old, new)| *old != UNPLACED && new.as_deref() != Some(old)).collect()
}

/// Finds the seed that a new group or block continues.
pub(crate) struct SeedIndex<'a> {
    seeds: &'a [SeedName],
    /// Nodes that the same seeds list are of one class.
    class_of: HashMap<&'a str, usize>,
    /// The seeds that each class is in or beneath.
    above: Vec<Vec<u32>>,
    /// How many nodes each seed has in or beneath it.
    sizes: Vec<usize>,
}

impl<'a> SeedIndex<'a> {
    pub fn new(seeds: &'a [SeedName]) -> Self {
        let mut listed_by = HashMap::<_, Vec<_>>::default();
        let mut over = vec![Vec::new(); seeds.len()];
        for (index, seed) in (0..).zip(seeds) {
            seed.nodes
                .iter()
                .for_each(|node| listed_by.entry(node.as_str()).or_default().push(index));
            for &lower in seed.beneath.iter().chain([&index]) {
                over.get_mut(lower as usize).into_iter().for_each(|list| list.push(index));
            }
        }
        let mut index = Self {
            seeds,
            class_of: HashMap::default(),
            above: Vec::new(),
            sizes: vec![0; seeds.len()],
        };
        let mut classes = HashMap::default();
        for (node, listing) in listed_by {
            let class = *classes.entry(listing).or_insert_with_key(|listing| {
                let all = listing.iter().flat_map(|&seed| &over[seed as usize]).copied();
                index.above.push(all.collect::<BTreeSet<_>>().into_iter().collect());
                index.above.len() - 1
            });
            index.class_of.insert(node, class);
            index.above[class].iter().for_each(|&seed| index.sizes[seed as usize] += 1);
        }
        index
    }

    /// The name of the seed that shares most of both's nodes, leaves with leaves only.
    pub fn name_for(&self, tier: usize, nodes: &[&NodeName]) -> Option<SmolStr> {
        if self.seeds.is_empty() {
            return None;
        }
        let classes = tally(nodes.iter().filter_map(|node| self.class_of.get(&*node.key())));
        let known: usize = classes.iter().map(|(_, count)| count).sum();
        let shares = classes.into_iter().flat_map(|(&class, count)| {
            self.above[class].iter().map(move |&seed| (seed as usize, count))
        });
        sum_by_key(shares)
            .into_iter()
            .map(|(index, shared)| (&self.seeds[index], self.sizes[index], shared))
            .filter(|&(_, size, shared)| shared * 2 > size.max(known))
            .filter(|(seed, ..)| (seed.tier == 0) == (tier == 0))
            .min_by_key(|(seed, size, shared)| {
                (size + known - 2 * shared, seed.tier.abs_diff(tier))
            })
            .map(|(seed, ..)| seed.name.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hostlist;

    fn name_for(seed: &Seed, tier: usize, list: &str) -> Option<SmolStr> {
        let nodes = hostlist::expand(list).unwrap();
        SeedIndex::new(&seed.groups).name_for(tier, &Vec::from_iter(&nodes))
    }

    #[test]
    fn every_spine_over_every_leaf_stores_each_node_once() {
        let leaves = (0..40).map(|at| SeedSwitch {
            name: format!("l{at}"),
            nodes: hostlist::expand(&format!("r{at}n[1-8]")).unwrap(),
            children: Vec::new(),
        });
        let spines = (0..20).map(|at| SeedSwitch {
            name: format!("s{at}"),
            children: (at % 2..40).map(|leaf| format!("l{leaf}")).collect(),
            nodes: Vec::new(),
        });
        let seed = Seed::new(&Vec::from_iter(leaves.chain(spines)), &[]);
        let stored = seed.groups.iter().map(|one| (one.nodes.len(), one.beneath.len()));
        assert_eq!(stored.fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1)), (320, 40 + 39));
        assert_eq!(name_for(&seed, 1, "r[0-39]n[1-8]").unwrap(), "s0");
        assert_eq!(name_for(&seed, 1, "r[1-39]n[1-8]").unwrap(), "s1");
        assert_eq!(name_for(&seed, 0, "r7n[1-5]").unwrap(), "l7");
        assert_eq!(name_for(&seed, 0, "r7n[1-4]"), None);
    }

    #[test]
    fn a_stored_seed_that_lists_every_node_of_a_spine_still_lends_its_names() {
        let stored = r#"{"groups": [{"name": "a", "tier": 0, "nodes": ["n1"]}, {"name": "top", "tier": 1, "nodes": ["n1", "n2"]}]}"#;
        assert_eq!(name_for(&serde_json::from_str(stored).unwrap(), 1, "n[1-2]").unwrap(), "top");
    }

    #[test]
    fn names_that_cannot_stay_are_listed() {
        let nodes = hostlist::expand("n1").unwrap();
        let units = ["kept", "sw.1", "N1", "a.b", "A-b", UNPLACED].map(|name| (name, &nodes[..]));
        let expected = [("sw.1", Some("sw-1".into())), ("N1", None), ("a.b", None), ("A-b", None)];
        assert_eq!(changed_names(units.into_iter()), expected);
    }
}
