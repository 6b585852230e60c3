//! Topologies and their history.

use serde::{Deserialize, Serialize};
use topofleet_common::NodeName;
use topofleet_topology::{SeedBlock, SeedSwitch, diff, hostlist::fold, slurm};
use utoipa::{IntoParams, ToSchema};

use super::{FindingEvent, Moment, Replacement, Time, strings};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Topology {
    /// Null for one that is not published.
    pub revision: Option<u64>,
    /// Tier by tier from the leaves.
    pub groups: Vec<Group>,
    /// In file order, with the empty ones that align pods.
    pub blocks: Vec<Block>,
    pub block_size: usize,
    /// Slurm's list, with `for_slurm`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub block_sizes: Vec<usize>,
}

/// One switch of the scheduler's tree. It has nodes or children, never both.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Group {
    pub name: String,
    /// 0 for a leaf group.
    pub tier: usize,
    pub children: Vec<String>,
    #[schema(value_type = Vec<String>)]
    pub nodes: Vec<NodeName>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Block {
    pub name: String,
    pub domain: Option<String>,
    #[schema(value_type = Vec<String>)]
    pub nodes: Vec<NodeName>,
}

impl Topology {
    pub fn new(revision: Option<u64>, topology: &topofleet_topology::Topology) -> Self {
        let groups = topology.groups.iter().map(|group| Group {
            name: group.name.to_string(),
            tier: group.tier,
            children: strings(group.children.iter().map(|&child| &topology.groups[child].name)),
            nodes: group.nodes.clone(),
        });
        let blocks = topology.blocks.iter().map(|block| Block {
            name: block.name.to_string(),
            domain: block.domain.as_ref().map(ToString::to_string),
            nodes: block.nodes.clone(),
        });
        let block_size = topology.block_size;
        Self {
            revision,
            groups: groups.collect(),
            blocks: blocks.collect(),
            block_size,
            block_sizes: Vec::new(),
        }
    }

    /// With the blocks of Slurm's file in place of the topology's.
    pub fn for_slurm(self, topology: &topofleet_topology::Topology, file: &slurm::File) -> Self {
        let blocks = file.blocks().iter().map(|SeedBlock { name, nodes }| {
            let place = nodes.first().and_then(|node| topology.nodes.get(node));
            let domain = place.and_then(|place| place.domain.as_ref()).map(ToString::to_string);
            Block { name: name.clone(), domain, nodes: nodes.clone() }
        });
        let block_sizes = file.block_sizes().to_vec();
        let Some(&block_size) = block_sizes.first() else { return self };
        Self { blocks: blocks.collect(), block_size, block_sizes, ..self }
    }

    pub fn into_grouping(self) -> diff::Grouping {
        let switch = |Group { name, children, nodes, .. }| SeedSwitch { name, children, nodes };
        let block = |Block { name, nodes, .. }| SeedBlock { name, nodes };
        let switches: Vec<_> = self.groups.into_iter().map(switch).collect();
        let blocks: Vec<_> = self.blocks.into_iter().map(block).collect();
        diff::Grouping::of_file(&switches, &blocks)
            .with_block_size(self.block_size)
            .with_block_sizes(&self.block_sizes)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Published,
    Pending,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TopologyChoice {
    /// A revision that is still kept
    pub revision: Option<u64>,
    /// `published` (the default), or `pending`: what `approve` and `resume` would publish
    pub stage: Option<Stage>,
    /// Give the blocks and their sizes as they are written for Slurm
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub for_slurm: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryFilter {
    /// At most so many revisions, findings and replacements (20 unless given, 1000 at most)
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Only revisions numbered below this
    #[arg(long, value_name = "REVISION")]
    pub before: Option<u64>,
    /// Only what happened to one of these nodes, or above it
    #[arg(long, value_name = "HOSTLIST")]
    pub nodes: Option<String>,
    /// Only since this long ago, such as 8h, or since a time, such as 22:00 or 2026-03-01T22:00
    #[arg(long, value_name = "TIME")]
    pub since: Option<Moment>,
    /// Only up to then
    #[arg(long, value_name = "TIME")]
    pub until: Option<Moment>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    /// The newest first.
    pub revisions: Vec<Revision>,
    /// The newest first. A dead cable is here, and makes no revision.
    pub findings: Vec<FindingEvent>,
    /// The newest first.
    pub replacements: Vec<Replacement>,
    /// Whether the limit left any out.
    pub more: bool,
    /// Nothing is known of findings that ended earlier.
    pub kept_since: Option<Time>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    pub number: u64,
    pub at: Time,
    /// What had changed in the evidence, or which command was given.
    pub cause: String,
    /// Whether its topology is still there for `diff` and `rollback`.
    pub kept: bool,
    /// From the revision before.
    pub diff: Diff,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Diff {
    pub summary: String,
    /// Whether the same nodes are together, whatever the names, block order and block size.
    pub same_grouping: bool,
    pub added_hostlist: String,
    pub removed_hostlist: String,
    pub moves: Vec<Move>,
    pub renamed: Vec<Rename>,
    /// The old and the new list, where Slurm's files have different block sizes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block_sizes: Option<Vec<Vec<usize>>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Move {
    /// `leaf`, `block`, or `parent` where a switch above the nodes has another parent.
    pub level: String,
    pub from: Option<String>,
    pub to: Option<String>,
    pub hostlist: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Rename {
    pub from: String,
    pub to: String,
}

impl From<&diff::Diff> for Diff {
    fn from(diff: &diff::Diff) -> Self {
        let moves = diff.moves.iter().map(|change| Move {
            level: change.level.name().into(),
            from: change.from.as_deref().map(Into::into),
            to: change.to.as_deref().map(Into::into),
            hostlist: fold(&change.nodes),
        });
        let renamed = diff.renamed.iter();
        Self {
            summary: diff.summary(),
            same_grouping: diff.is_empty(),
            added_hostlist: fold(&diff.added),
            removed_hostlist: fold(&diff.removed),
            moves: moves.collect(),
            block_sizes: diff.block_sizes.clone().map(|(old, new)| vec![old, new]),
            renamed: renamed
                .map(|(a, b)| Rename { from: a.to_string(), to: b.to_string() })
                .collect(),
        }
    }
}
