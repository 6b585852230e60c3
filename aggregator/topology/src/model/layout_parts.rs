//! A layout in parts that are stored apart, so that a change to one block rewrites only that block.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    ledger::{BlockId, BlockRecord, GroupId, GroupRecord, Layout},
    seed::Seed,
};

/// Its JSON is part of the database's format.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LayoutPart(Part);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Part {
    Group(GroupId, GroupRecord),
    Block(BlockId, BlockRecord),
    Seed(Arc<Seed>),
}

/// The entries of `new` that differ from `old`'s, and `None` for each that has gone.
fn differences<'a, K: Ord + Copy, V: PartialEq + Clone>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (K, Option<V>)> + 'a {
    let gone = old.keys().filter(|id| !new.contains_key(id)).map(|id| (*id, None));
    let changed = new.iter().filter(|(id, value)| old.get(id) != Some(value));
    gone.chain(changed.map(|(id, value)| (*id, Some(value.clone()))))
}

impl Layout {
    /// The name of each part that differs from `old`'s, with `None` for one that has gone.
    pub fn parts_changed_since(&self, old: &Self) -> Vec<(String, Option<LayoutPart>)> {
        let groups = differences(&old.groups, &self.groups)
            .map(|(id, group)| (format!("group {}", id.0), group.map(|it| Part::Group(id, it))));
        let blocks = differences(&old.blocks, &self.blocks)
            .map(|(id, block)| (format!("block {}", id.0), block.map(|it| Part::Block(id, it))));
        let seed =
            (self.seed != old.seed).then(|| ("seed".into(), Some(Part::Seed(self.seed.clone()))));
        groups.chain(blocks).chain(seed).map(|(name, part)| (name, part.map(LayoutPart))).collect()
    }

    /// What is in no part.
    pub fn without_parts(&self) -> Self {
        Self {
            groups: BTreeMap::new(),
            blocks: BTreeMap::new(),
            seed: Arc::default(),
            refuted: self.refuted.clone(),
            other_switches: self.other_switches.clone(),
            passed_over: self.passed_over.clone(),
            ..*self
        }
    }

    pub fn add(&mut self, LayoutPart(part): LayoutPart) {
        match part {
            Part::Group(id, group) => drop(self.groups.insert(id, group)),
            Part::Block(id, block) => drop(self.blocks.insert(id, block)),
            Part::Seed(seed) => self.seed = seed,
        }
    }
}
