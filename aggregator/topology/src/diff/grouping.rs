//! The shape that a topology and a site's own file have in common.

use foldhash::HashMap;
use topofleet_common::{NodeName, SmolStr};

use crate::{SeedBlock, SeedSwitch, Topology};

/// A tree, a list of blocks, or both.
#[derive(Debug, Clone, Default)]
pub struct Grouping {
    pub(super) tree: Forest,
    pub(super) blocks: Forest,
    /// Zero if unknown.
    pub(super) block_size: usize,
}

/// Named sets in file order. Blocks have no parents.
#[derive(Debug, Clone, Default)]
pub(super) struct Forest {
    pub names: Vec<SmolStr>,
    pub parents: Vec<Option<usize>>,
    pub home: HashMap<NodeName, usize>,
}

impl Forest {
    /// A node that is listed twice stays where it was listed first.
    fn push(&mut self, name: &str, parent: Option<usize>, nodes: &[NodeName]) {
        for node in nodes {
            self.home.entry(node.clone()).or_insert(self.names.len());
        }
        self.names.push(name.into());
        self.parents.push(parent);
    }

    /// A set and its ancestors, closest first.
    pub fn path(&self, set: usize) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(Some(set), |&set| self.parents[set])
    }
}

impl Grouping {
    pub fn of(topology: &Topology) -> Self {
        let mut grouping = Self { block_size: topology.block_size, ..Self::default() };
        for group in &topology.groups {
            grouping.tree.push(&group.name, group.parent, &group.nodes);
        }
        for block in &topology.blocks {
            grouping.blocks.push(&block.name, None, &block.nodes);
        }
        grouping
    }

    /// A switch that several others list is under the first. A loop is cut where it would close.
    pub fn of_file(switches: &[SeedSwitch], blocks: &[SeedBlock]) -> Self {
        let mut grouping = Self::default();
        let tree = &mut grouping.tree;
        switches.iter().for_each(|switch| tree.push(&switch.name, None, &switch.nodes));
        let index: HashMap<_, _> = switches.iter().map(|switch| &switch.name).zip(0..).collect();
        for (parent, switch) in switches.iter().enumerate() {
            for &child in switch.children.iter().filter_map(|name| index.get(name)) {
                if tree.path(parent).all(|above| above != child) {
                    tree.parents[child].get_or_insert(parent);
                }
            }
        }
        blocks.iter().for_each(|block| grouping.blocks.push(&block.name, None, &block.nodes));
        grouping
    }

    pub fn with_block_size(self, block_size: usize) -> Self {
        Self { block_size, ..self }
    }

    pub fn has_tree(&self) -> bool {
        !self.tree.home.is_empty()
    }

    /// Leaves only the tree to be compared.
    pub fn drop_blocks(&mut self) {
        (self.blocks, self.block_size) = Default::default();
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &NodeName> {
        let only_in_blocks = |node: &&NodeName| !self.tree.home.contains_key(*node);
        self.tree.home.keys().chain(self.blocks.home.keys().filter(only_in_blocks))
    }
}
