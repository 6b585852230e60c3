//! What is remembered between plans.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use topofleet_common::NodeName;

/// The two parts are stored apart, so that one changed node is one changed row.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub nodes: BTreeMap<NodeName, NodeRecord>,
    pub layout: Layout,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {}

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

impl Ledger {
    /// A ledger whose first plan takes its names and block order from a site's file.
    pub fn seeded(_switches: &[SeedSwitch], _blocks: &[SeedBlock]) -> Self {
        Self::default()
    }

    /// Lets the next plan pass its hold.
    pub fn approve(&mut self) {}

    /// Drops what is remembered of a node, under any spelling. False if nothing was.
    pub fn forget(&mut self, node: &NodeName) -> bool {
        self.nodes.remove(node).is_some()
    }

    /// Lets the next plan order the blocks afresh.
    pub fn repack(&mut self) {}
}
