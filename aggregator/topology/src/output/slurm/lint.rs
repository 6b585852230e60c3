//! Checks a finished file against what kills slurmctld or loads and misleads it.
//!
//! It reads the text, and states Slurm's rules for itself, so that a mistake in the renderer is not
//! repeated here.

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use topofleet_common::NodeName;

use super::{Body, Cluster, Entry, Error, File, Format, Version, parse, refuse};
use crate::{
    model::{SeedBlock, SeedSwitch},
    wording::hosts,
};

/// The file as Slurm will read it, or the first reason not to give it to this Slurm.
pub fn lint(
    text: &str,
    format: Format,
    version: Version,
    cluster: &Cluster,
) -> Result<File, Error> {
    lint_with_nodes(text, format, version, cluster, &Vec::from_iter(cluster.nodes.keys()))
}

/// As [`lint`], for a Slurm that has the `known` nodes in place of the cluster's.
pub(super) fn lint_with_nodes(
    text: &str,
    format: Format,
    version: Version,
    cluster: &Cluster,
    known: &[&NodeName],
) -> Result<File, Error> {
    format.check(version)?;
    let file = parse(text)?;
    match (format, parse::is_yaml(text), &file.topologies[0].body) {
        (Format::Yaml, true, _)
        | (Format::Tree, false, Body::Tree(_))
        | (Format::Block, false, Body::Block { .. }) => {}
        _ => refuse!("the file is not in the {format} format"),
    }
    distinct_names("topology", file.topologies.iter().map(|entry| entry.name.as_str()))?;
    let defaults = file.topologies.iter().filter(|entry| entry.cluster_default).count();
    if defaults != 1 {
        refuse!("{defaults} topologies are the cluster default, and one must be");
    }
    for entry in &file.topologies {
        body(&entry.body, version, known).map_err(|error| match format {
            Format::Yaml => error.within(format!("topology {}", entry.name)),
            _ => error,
        })?;
    }
    references(&file, cluster)?;
    Ok(file)
}

fn body(body: &Body, version: Version, known: &[&NodeName]) -> Result<(), Error> {
    match body {
        Body::Tree(switches) => tree(switches, version)?,
        Body::Block { blocks: list, sizes } => blocks(list, sizes, version)?,
        Body::Flat | Body::Other => {}
    }
    let mut unknown: HashSet<&NodeName> = HashSet::with_capacity(known.len());
    if let Some(node) = body.nodes().find(|node| !unknown.insert(node)) {
        refuse!("the node {node} is listed twice");
    }
    for node in known {
        unknown.remove(node);
    }
    if !unknown.is_empty() {
        refuse!("Slurm does not know {}", hosts(unknown));
    }
    Ok(())
}

fn distinct_names<'a>(kind: &str, names: impl Iterator<Item = &'a str>) -> Result<(), Error> {
    let mut seen = HashSet::new();
    for name in names {
        // `:` and `,` delimit a node's Topology=, and the rest are the file's own syntax.
        let plain = name.bytes().all(|b| b.is_ascii_graphic() && !b":,=#[]\"\\".contains(&b));
        if !plain || !(1..=64).contains(&name.len()) {
            refuse!("{name:?} cannot name a {kind}: use 1 to 64 letters, digits, - and _");
        }
        if !seen.insert(name) {
            refuse!("the {kind} {name} is defined twice");
        }
    }
    Ok(())
}

fn tree(switches: &[SeedSwitch], version: Version) -> Result<(), Error> {
    distinct_names("switch", switches.iter().map(|switch| switch.name.as_str()))?;
    let by_name: HashMap<_, _> = switches.iter().map(|switch| (&switch.name, switch)).collect();
    let mut parents = HashMap::new();
    for SeedSwitch { name, children, nodes } in switches {
        match (children.is_empty(), nodes.is_empty()) {
            (false, false) => refuse!("the switch {name} has both nodes and switches"),
            (true, true) if version < Version::SPARSE => {
                refuse!("the switch {name} is empty, which needs Slurm {}", Version::SPARSE)
            }
            _ => {}
        }
        for child in children {
            if !by_name.contains_key(child) {
                refuse!("the switch {name} has the child {child}, which is not defined");
            }
            if child.bytes().rev().take_while(u8::is_ascii_digit).count() > 19 {
                refuse!("the switch {child} ends in a number too long for Slurm");
            }
            if let Some(first) = parents.insert(child, name) {
                refuse!("the switch {child} is under both {first} and {name}");
            }
        }
    }
    // With one parent each, what no root reaches is in or under a cycle.
    let mut pending: Vec<_> = switches.iter().filter(|s| !parents.contains_key(&s.name)).collect();
    while let Some(switch) = pending.pop() {
        parents.remove(&switch.name);
        pending.extend(switch.children.iter().map(|child| by_name[child]));
    }
    if !parents.is_empty() {
        refuse!("the switches {} are in or under a cycle", hosts(parents.keys()));
    }
    Ok(())
}

fn blocks(blocks: &[SeedBlock], sizes: &[usize], version: Version) -> Result<(), Error> {
    distinct_names("block", blocks.iter().map(|block| block.name.as_str()))?;
    let Some(&base @ 1..=65_535) = sizes.first() else {
        refuse!("there is no base block size from 1 to 65535");
    };
    let mut allowed = (0..16).map(|level| base << level);
    if !sizes.iter().all(|size| allowed.any(|allowed| allowed == *size)) {
        refuse!("the block sizes {sizes:?} do not rise from the base by powers of two");
    }
    if version < Version::SPARSE
        && let Some(SeedBlock { name, nodes }) = blocks.iter().find(|b| b.nodes.len() < base)
    {
        refuse!(
            "the block {name} has {} nodes, under the base size of {base}, which needs Slurm {}",
            nodes.len(),
            Version::SPARSE
        );
    }
    Ok(())
}

/// If a partition or a node names something that the file lacks, slurmctld will not start, or the
/// partition has no nodes.
fn references(file: &File, cluster: &Cluster) -> Result<(), Error> {
    let find = |name: &str| file.topologies.iter().find(|entry| entry.name == name);
    for (partition, topology) in cluster.partitions.iter().map(|(name, p)| (name, &p.topology)) {
        if let Some(topology) = topology.as_ref().filter(|name| find(name).is_none()) {
            refuse!(
                "the partition {partition} has Topology={topology}, which is not defined; add it to \
                 [[slurm.topologies]]"
            );
        }
    }
    let units: HashSet<_> =
        file.topologies.iter().flat_map(|entry| entry.body.units()).map(|(name, _)| name).collect();
    for (name, partition) in &cluster.partitions {
        if let Some(unit) = partition.units.iter().find(|unit| !units.contains(unit.as_str())) {
            refuse!(
                "the partition {name} takes its nodes from {unit}, which is not defined; keep that name with a seed or `rename`"
            );
        }
    }
    let mut checked = HashSet::new();
    for (node, pin) in cluster.pins().filter(|(_, p)| checked.insert((&p.topology, &p.unit))) {
        let defined = |Entry { body, .. }: &Entry| {
            *body == Body::Flat || body.units().any(|(name, _)| name == pin.unit)
        };
        if !find(&pin.topology).is_some_and(defined) {
            let (topology, unit) = (&pin.topology, &pin.unit);
            refuse!("the node {node} has Topology={topology}:{unit}, which is not defined");
        }
    }
    Ok(())
}
