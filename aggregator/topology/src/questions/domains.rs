//! NVLink domains that are pieces of one rack, and the blocks that a finding is about.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::{
    collections::grouped,
    model::{Block, Finding, Kind, Subject, Topology},
};

impl Topology {
    /// Each block with less than a whole domain, with its index and its NVLink cluster.
    fn short_domains(&self) -> impl Iterator<Item = (&str, usize)> {
        let short = self.blocks.iter().zip(0..).filter(|(it, _)| it.nodes.len() < self.block_size);
        short.filter_map(|(block, at)| Some((&*block.domain.as_ref()?.cluster, at)))
    }

    /// For each piece of a partitioned rack, the other pieces. All are indexes of blocks. Racks of
    /// one cluster that merely lack trays are too large to be pieces of one.
    pub fn split_domains(&self) -> BTreeMap<usize, Vec<usize>> {
        let share_a_rack = |a: &Block, b: &Block| {
            a.domain != b.domain && a.nodes.len() + b.nodes.len() <= self.block_size
        };
        let mut pairs = Vec::new();
        for alike in grouped(self.short_domains()).into_values() {
            let all = alike.iter().flat_map(|&a| alike.iter().map(move |&b| (a, b)));
            pairs.extend(all.filter(|&(a, b)| share_a_rack(&self.blocks[a], &self.blocks[b])));
        }
        grouped(pairs)
    }

    /// The blocks that these findings are about without naming their nodes.
    pub fn blocks_about<'a>(&self, findings: impl IntoIterator<Item = &'a Finding>) -> Vec<&Block> {
        let short = findings.into_iter().filter(|finding| finding.kind == Kind::DomainShort);
        let clusters = short.flat_map(|it| &it.subjects).filter_map(|subject| match subject {
            Subject::Domain(cluster) => Some(&**cluster),
            _ => None,
        });
        let clusters: HashSet<_> = clusters.collect();
        if clusters.is_empty() {
            return Vec::new();
        }
        let blocks = self.short_domains().filter(|(cluster, _)| clusters.contains(cluster));
        blocks.map(|(_, at)| &self.blocks[at]).collect()
    }
}

#[cfg(test)]
mod tests {
    use topofleet_common::DomainId;

    use super::*;

    #[test]
    fn pieces_share_a_cluster_and_fit_in_one_rack() {
        let block = |(cluster, clique, trays): (&str, u32, usize)| Block {
            domain: Some(DomainId { cluster: cluster.into(), clique: Some(clique) }),
            nodes: vec!["n".parse().unwrap(); trays],
            ..Block::default()
        };
        let blocks =
            [("a", 1, 17), ("a", 2, 1), ("b", 1, 17), ("b", 2, 17), ("c", 1, 9), ("d", 1, 9)];
        let blocks = blocks.map(block).into();
        let topology = Topology { blocks, block_size: 18, ..Topology::default() };
        assert_eq!(topology.split_domains(), [(0, vec![1]), (1, vec![0])].into());
    }
}
