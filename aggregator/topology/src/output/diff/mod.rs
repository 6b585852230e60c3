//! What changed between two topologies, judged by which nodes are together and never by names.

mod grouping;
mod matching;
#[cfg(test)]
mod tests;

use std::fmt;

pub use grouping::Grouping;
use serde::{Deserialize, Serialize};
use topofleet_common::{NodeName, SmolStr, parallel};

use crate::{
    hostlist,
    model::Topology,
    wording::{commas, counted},
};

/// The way from one grouping to another. Nodes are in natural order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Diff {
    pub added: Vec<NodeName>,
    pub removed: Vec<NodeName>,
    pub moves: Vec<Move>,
    /// The old and the new name of each group or block that is otherwise the same one.
    pub renamed: Vec<(SmolStr, SmolStr)>,
    pub blocks_reordered: bool,
    /// The old and the new base size.
    pub block_size: Option<(usize, usize)>,
    /// The old and the new list, where both sides are Slurm's files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_sizes: Option<(Vec<usize>, Vec<usize>)>,
}

/// Nodes that left their companions for others.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub level: Level,
    /// By its old name. `None` where the nodes' switch was a root.
    pub from: Option<SmolStr>,
    /// By its new name. `None` where the nodes' switch becomes a root.
    pub to: Option<SmolStr>,
    pub nodes: Vec<NodeName>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// The nodes are on another leaf.
    Leaf,
    /// The nodes stayed together, and a switch above them has another parent.
    Parent,
    Block,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leaf => "leaf",
            Self::Parent => "parent",
            Self::Block => "block",
        }
    }
}

impl Diff {
    pub fn between(old: &Topology, new: &Topology) -> Self {
        let (old, new) =
            parallel::both(new.nodes.len(), || Grouping::of(old), || Grouping::of(new));
        Self::of(&old, &new)
    }

    /// Trees are compared only if both sides have one, and so are blocks.
    pub fn of(old: &Grouping, new: &Grouping) -> Self {
        matching::compare(old, new)
    }

    /// Whether the same nodes are grouped the same way, whatever the names, order and block size.
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty() && self.moves.is_empty()
    }

    /// One line, such as `2 nodes added, 9 nodes changed block`.
    pub fn summary(&self) -> String {
        let moved = |level| {
            let moves = self.moves.iter().filter(|change| change.level == level);
            moves.flat_map(|change| &change.nodes).collect::<foldhash::HashSet<_>>().len()
        };
        let counts = [
            (self.added.len(), "node", "added"),
            (self.removed.len(), "node", "removed"),
            (moved(Level::Leaf), "node", "changed leaf"),
            (moved(Level::Parent), "node", "changed upper switch"),
            (moved(Level::Block), "node", "changed block"),
            (self.renamed.len(), "name", "changed"),
        ];
        let mut parts: Vec<_> = counts
            .into_iter()
            .filter(|(count, ..)| *count > 0)
            .map(|(count, noun, what)| format!("{} {what}", counted(count, noun)))
            .collect();
        if self.is_empty() {
            parts.insert(0, "same grouping".into());
        }
        parts.extend(self.blocks_reordered.then(|| "blocks reordered".into()));
        parts.extend(self.block_size.map(|(old, new)| format!("block size {old} -> {new}")));
        let sizes = self.block_sizes.iter();
        parts.extend(
            sizes.map(|(old, new)| format!("block sizes {} -> {}", commas(old), commas(new))),
        );
        parts.join(", ")
    }
}

/// The summary, then a line for each change.
impl fmt::Display for Diff {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.summary())?;
        for (sign, nodes) in [('+', &self.added), ('-', &self.removed)] {
            if !nodes.is_empty() {
                writeln!(out, "  {sign} {}", hostlist::fold(nodes))?;
            }
        }
        for Move { level, from, to, nodes } in &self.moves {
            let [from, to] = [from, to].map(|name| name.as_deref().unwrap_or("(none)"));
            writeln!(out, "  ~ {}: {} {from} -> {to}", hostlist::fold(nodes), level.name())?;
        }
        self.renamed.iter().try_for_each(|(old, new)| writeln!(out, "  = {old} is now {new}"))
    }
}
