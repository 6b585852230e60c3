//! The result that engines publish: a forest of groups, ordered blocks, and each node's place.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use topofleet_common::{DomainId, NodeName, SmolStr};

use crate::model::BlockSizes;

/// The leaf group, and the block, of nodes that nothing locates.
pub const UNPLACED: &str = "unplaced";

/// Holds only scheduled nodes, each in one leaf group and one block. Group names are distinct
/// whatever their case, and so are block names; both are valid for Slurm and as label values.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    /// Tier by tier from the leaves, each tier in tree order. No group is empty.
    pub groups: Vec<Group>,
    /// In file order, with the empty blocks that align pods.
    pub blocks: Vec<Block>,
    /// The base block size. Blocks can be smaller or larger.
    pub block_size: usize,
    /// The block sizes of the site's own file, which stand in for derived ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed_sizes: Option<BlockSizes>,
    pub nodes: BTreeMap<NodeName, Placement>,
}

/// One switch of the scheduler's tree. It has nodes or children, never both.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub name: SmolStr,
    /// 0 for a leaf group, else above every child's. A short branch skips tiers.
    pub tier: usize,
    /// Indexes [`Topology::groups`], as `children` does.
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    /// In natural order.
    pub nodes: Vec<NodeName>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub name: SmolStr,
    /// `None` for padding, and for nodes that are grouped by leaf.
    pub domain: Option<DomainId>,
    /// In natural order. Empty for padding.
    pub nodes: Vec<NodeName>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// Indexes [`Topology::groups`].
    pub group: usize,
    /// Indexes [`Topology::blocks`].
    pub block: usize,
    pub domain: Option<DomainId>,
    /// The node's chassis serial, where its domain spans several chassis.
    pub sub_domain: Option<SmolStr>,
}

impl Block {
    /// Whether it is an NVLink domain of several nodes.
    pub fn is_rack(&self) -> bool {
        self.domain.is_some() && self.nodes.len() > 1
    }
}

impl Topology {
    pub fn has_racks(&self) -> bool {
        self.blocks.iter().any(Block::is_rack)
    }

    /// A group and its ancestors, closest first.
    pub fn path(&self, group: usize) -> impl Iterator<Item = &Group> {
        std::iter::successors(self.groups.get(group), |group| self.groups.get(group.parent?))
    }

    /// False for a node in [`UNPLACED`], which gets no labels.
    pub fn is_placed(&self, placement: &Placement) -> bool {
        self.groups.get(placement.group).is_some_and(|group| group.name != UNPLACED)
    }

    /// Whether anything is known of where a node is. A domain is enough for blocks, but not for a tree.
    pub fn locates(&self, placement: &Placement) -> bool {
        self.is_placed(placement) || placement.domain.is_some()
    }
}
