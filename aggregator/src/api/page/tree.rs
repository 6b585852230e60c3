//! A group of the tree, and an NVLink domain.

use std::collections::BTreeSet;

use serde::Serialize;
use topofleet_common::{NodeName, SmolStr, natural_order};
use topofleet_topology::{Block, Topology};

use super::part::{Asked, Part, findings_of};
use crate::api::{error::Reply, names::unknown, view::View};

#[derive(Serialize)]
pub struct Group {
    pub name: SmolStr,
    /// The groups above it, closest first.
    path: Vec<SmolStr>,
    children: Vec<SmolStr>,
    switches: Vec<Switch>,
    /// Those of a leaf group's nodes, by their blocks' names.
    domains: Vec<SmolStr>,
    #[serde(flatten)]
    pub part: Part,
}

#[derive(Serialize)]
struct Switch {
    name: String,
    up: bool,
}

#[derive(Serialize)]
pub struct Domain {
    pub name: SmolStr,
    id: String,
    /// More than one for a domain of several racks.
    blocks: Vec<SmolStr>,
    /// The other pieces of its rack, if that is partitioned.
    split_from: Vec<SmolStr>,
    groups: Vec<SmolStr>,
    #[serde(flatten)]
    pub part: Part,
}

fn distinct<'a>(names: impl Iterator<Item = &'a SmolStr>) -> Vec<SmolStr> {
    let mut names = Vec::from_iter(BTreeSet::from_iter(names).into_iter().cloned());
    names.sort_by(|a, b| natural_order(a, b));
    names
}

pub fn members(topology: &Topology, group: usize) -> Vec<&NodeName> {
    let group = &topology.groups[group];
    let below = group.children.iter().flat_map(|&child| members(topology, child));
    group.nodes.iter().chain(below).collect()
}

pub fn group(view: &View<'_>, asked: &Asked) -> Reply<Group> {
    let (plan, topology) = (&view.snapshot.plan, &view.snapshot.plan.topology);
    let names = topology.groups.iter().map(|group| &*group.name);
    let at = names.clone().position(|name| name.eq_ignore_ascii_case(&asked.name));
    let at = at.ok_or_else(|| unknown("group", &asked.name, names))?;
    let (group, nodes) = (&topology.groups[at], members(topology, at));
    let blocks = group.nodes.iter().map(|node| &topology.blocks[topology.nodes[node].block]);
    let switches = plan.switches_of(&group.name).into_iter();
    Ok(Group {
        name: group.name.clone(),
        path: topology.path(at).skip(1).map(|above| above.name.clone()).collect(),
        children: group.children.iter().map(|&child| topology.groups[child].name.clone()).collect(),
        switches: switches.map(|(name, up)| Switch { name, up }).collect(),
        domains: distinct(blocks.filter(|it| it.domain.is_some()).map(|it| &it.name)),
        part: Part::new(view, asked, nodes.iter().copied(), findings_of(view, &nodes)),
    })
}

/// By its id, or by the name of one of its blocks.
pub fn domain(view: &View<'_>, asked: &Asked) -> Reply<Domain> {
    let topology = &view.snapshot.plan.topology;
    let all = topology.blocks.iter().filter(|block| block.domain.is_some());
    let id = |block: &Block| block.domain.iter().map(ToString::to_string).collect::<String>();
    let is_it = |name: &str| name.eq_ignore_ascii_case(&asked.name);
    let named = all.clone().find(|block| is_it(&block.name) || is_it(&id(block)));
    let named = named.ok_or_else(|| unknown("domain", &asked.name, all.map(|it| &*it.name)))?;

    let own = topology.blocks.iter().filter(|block| block.domain == named.domain);
    let nodes = Vec::from_iter(own.clone().flat_map(|block| &block.nodes));
    let split = topology.split_domains().into_iter();
    let pieces = split.filter(|&(at, _)| topology.blocks[at].domain == named.domain);
    Ok(Domain {
        name: named.name.clone(),
        id: id(named),
        blocks: own.map(|block| block.name.clone()).collect(),
        split_from: distinct(pieces.flat_map(|it| it.1).map(|at| &topology.blocks[at].name)),
        groups: distinct(nodes.iter().map(|&it| &topology.groups[topology.nodes[it].group].name)),
        part: Part::new(view, asked, nodes.iter().copied(), findings_of(view, &nodes)),
    })
}
