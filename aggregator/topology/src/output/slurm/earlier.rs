//! Whether a file that another release wrote still says what a revision does.

use std::collections::BTreeSet;

use super::{Body, File, Version};
use crate::{
    diff::{Diff, Grouping},
    model::Topology,
};

impl File {
    /// Releases differ in block sizes, and in how they merge and split the topology's blocks. So
    /// each grouping may be the topology's own, or that of the `fresh` file.
    pub fn stands_for(&self, fresh: &Self, topology: &Topology, version: Version) -> bool {
        let nodes = |file: &Self| -> BTreeSet<_> {
            // Releases also differ in which small blocks they leave out for an older Slurm.
            let bodies = file.topologies.iter().map(|entry| &entry.body);
            let whole =
                bodies.filter(|it| version >= Version::SPARSE || matches!(it, Body::Tree(_)));
            whole.flat_map(Body::nodes).cloned().collect()
        };
        let sides = [Grouping::of_file(fresh.switches(), fresh.blocks()), Grouping::of(topology)];
        let agrees = |ours: Grouping| {
            let mut diffs = sides.iter().map(|side| Diff::of(&ours, side));
            diffs.any(|diff| diff.moves.is_empty() && diff.removed.is_empty())
        };
        nodes(self) == nodes(fresh)
            && agrees(Grouping::of_file(self.switches(), &[]))
            && agrees(Grouping::of_file(&[], self.blocks()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        hostlist,
        model::{Block, Group, Placement},
        slurm::parse,
    };

    #[test]
    fn only_the_same_nodes_in_the_revisions_groups_stand_for_it() {
        let nodes = hostlist::expand("n[1-4]").unwrap();
        let place = |at: usize| Placement { block: at / 2, ..Placement::default() };
        let block = |name: &str| Block { name: name.into(), ..Block::default() };
        let topology = Topology {
            groups: vec![Group::default()],
            blocks: vec![block("a"), block("b")],
            nodes: nodes.into_iter().zip((0..).map(place)).collect(),
            ..Topology::default()
        };
        let file = |blocks: &[&str]| {
            let line = |(nodes, at)| format!("BlockName=b{at} Nodes={nodes}\n");
            parse(&blocks.iter().zip(0..).map(line).collect::<String>()).unwrap()
        };
        let stands =
            |blocks, version| file(blocks).stands_for(&file(&["n[1-4]"]), &topology, version);
        let older = "24.11".parse().unwrap();
        assert!(
            stands(&["n[1-4]"], Version::NEWEST) && stands(&["n[1-2]", "n[3-4]"], Version::NEWEST)
        );
        assert!(
            !stands(&["n[1,3]", "n[2,4]"], Version::NEWEST)
                && !stands(&["n[1,3]", "n[2,4]"], older)
        );
        assert!(!stands(&["n[1-2]"], Version::NEWEST) && stands(&["n[1-2]"], older));
    }
}
