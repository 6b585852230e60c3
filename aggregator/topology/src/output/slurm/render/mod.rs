//! Writes a topology as the file that one Slurm accepts.

mod blocks;
mod checks;
mod text;
mod tree;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use topofleet_common::NodeName;

pub use self::text::HEADER;
use super::{
    Body, Cluster, Entry, Error, File, Format, Named, Options, Plugin, Version,
    lint::lint_with_nodes, refuse,
};
use crate::{
    model::{Finding, Kind, Placement, Severity, Topology},
    wording::hosts,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rendered {
    /// It has passed the lint.
    pub text: String,
    /// What the text says; for a skeleton, also where each node belongs.
    pub file: File,
    /// What this format or this version of Slurm cost.
    pub findings: Vec<Finding>,
}

/// A node to write, under Slurm's name for it.
type Member<'a> = (&'a NodeName, Option<&'a Placement>);

/// What one topology of the file is built from.
struct Input<'a> {
    topology: &'a Topology,
    options: &'a Options<'a>,
    named: &'a Named,
    members: Vec<Member<'a>>,
    /// The switches or blocks that nodes' own `Topology=` name.
    pinned: BTreeSet<&'a str>,
}

pub fn render(topology: &Topology, format: Format, options: &Options) -> Result<Rendered, Error> {
    let version = options.version.unwrap_or(Version::NEWEST);
    format.check(version)?;
    if options.skeleton && version < Version::SPARSE {
        refuse!("a skeleton needs Slurm {} or later, and this is for {version}", Version::SPARSE);
    }
    let mut members = members(topology, options);
    let no_cluster = Cluster::default();
    let (cluster, known): (_, Vec<_>) = match options.cluster {
        Some(cluster) => (cluster, cluster.nodes.keys().collect()),
        None => (&no_cluster, members.iter().map(|&(name, _)| name).collect()),
    };
    let mut findings = Vec::from_iter(exclude(&mut members, &options.exclude));
    if members.is_empty() && !options.skeleton {
        refuse!("there are no nodes to write");
    }

    let (mut file, mut counts) = (File::default(), Vec::new());
    for named in &topologies(topology, format, options) {
        let members = select(&members, named, options.cluster)?;
        let pins = cluster.pins().filter(|(_, pin)| pin.topology == named.name);
        let pinned = pins.map(|(_, pin)| pin.unit.as_str()).collect();
        let input = Input { topology, options, named, members, pinned };
        let (body, count) = body(&input, &mut findings)?;
        let (name, cluster_default) = (named.name.clone(), named.cluster_default);
        file.topologies.push(Entry { name, cluster_default, body });
        counts.push(if options.skeleton { 0 } else { count });
    }
    if format == Format::Yaml {
        findings.extend(checks::uncovered(&file, &members, cluster));
    }
    findings.extend(checks::overridden(&file, cluster));
    findings.extend(checks::partitions(topology, &file, format, &members, cluster));

    let text = text::write(&file, format, options.skeleton);
    let read = lint_with_nodes(&text, format, version, cluster, &known)
        .map_err(|error| error.within(format!("the {} would not be safe", format.file_name())))?;
    if !read.topologies.iter().map(|entry| entry.body.nodes().count()).eq(counts) {
        refuse!("the {} would lose nodes; please report this as a bug", format.file_name());
    }
    Ok(Rendered { text, file, findings })
}

/// One topology, and how many nodes it must hold.
fn body(input: &Input, findings: &mut Vec<Finding>) -> Result<(Body, usize), Error> {
    let unused = input.members.is_empty() && input.pinned.is_empty() && !input.options.skeleton;
    match input.named.plugin {
        Plugin::Flat => Ok((Body::Flat, 0)),
        // Having no switch or block is fatal, and so is dropping a name that a partition uses.
        _ if unused => {
            let message = format!("The topology {} has no nodes, so it is flat", input.named.name);
            let remedy = "If it should have some, correct its partition or nodes.";
            findings.push(Finding::new(Kind::SlurmNodesLeftOut, Severity::Info, message, remedy));
            Ok((Body::Flat, 0))
        }
        Plugin::Tree => Ok((tree::build(input), input.members.len())),
        Plugin::Block => {
            let (body, left_out) = blocks::build(input, findings)?;
            Ok((body, input.members.len() - left_out))
        }
    }
}

fn members<'a>(topology: &'a Topology, options: &'a Options) -> Vec<Member<'a>> {
    let names: Vec<_> = match (&options.nodes, options.cluster) {
        (Some(nodes), _) => nodes.iter().collect(),
        (None, Some(cluster)) => cluster.nodes.keys().map(|name| (name, name)).collect(),
        (None, None) => return topology.nodes.iter().map(|(n, place)| (n, Some(place))).collect(),
    };
    // Another scheduler, or a list in the configuration, may have chosen the topology's spelling.
    let by_key = std::cell::LazyCell::new(|| {
        let mut places = HashMap::default();
        for (name, place) in &topology.nodes {
            places
                .entry(name.key())
                .and_modify(|shared| *shared = None)
                .or_insert(Some((name, place)));
        }
        places
    });
    let respelt = |name: &NodeName| by_key.get(&name.key())?.filter(|(ours, _)| ours.fits(name));
    let place = |name: &NodeName| topology.nodes.get(name).or_else(|| Some(respelt(name)?.1));
    names.into_iter().map(|(name, ours)| (name, place(ours))).collect()
}

fn exclude(members: &mut Vec<Member>, excluded: &[NodeName]) -> Option<Finding> {
    let excluded: HashSet<_> = excluded.iter().collect();
    let gone = members.extract_if(.., |(name, _)| excluded.contains(name));
    let gone: Vec<_> = gone.map(|(name, _)| name.clone()).collect();
    let message = format!("`exclude` keeps {} out of Slurm's topology", hosts(&gone));
    let remedy = "Once they are out of slurm.conf, or back in use, take them out of `exclude`.";
    (!gone.is_empty()).then(|| {
        Finding::new(Kind::SlurmNodesLeftOut, Severity::Info, message, remedy).with_nodes(gone)
    })
}

fn topologies(topology: &Topology, format: Format, options: &Options) -> Vec<Named> {
    match format {
        Format::Tree => vec![Named::whole(Entry::DEFAULT, Plugin::Tree, true)],
        Format::Block => vec![Named::whole(Entry::DEFAULT, Plugin::Block, true)],
        Format::Yaml if options.topologies.is_empty() => Named::usual(topology),
        Format::Yaml => {
            let mut topologies = options.topologies.clone();
            // Slurm would take the first, which may lack the nodes of the other partitions.
            if !topologies.iter().any(|named| named.cluster_default) {
                let mut taken = Taken::new(topologies.iter().map(|named| named.name.as_str()));
                topologies.push(Named::whole(&taken.claim(Entry::DEFAULT), Plugin::Flat, true));
            }
            topologies
        }
    }
}

fn select<'a>(
    members: &[Member<'a>],
    named: &Named,
    cluster: Option<&Cluster>,
) -> Result<Vec<Member<'a>>, Error> {
    let name = &named.name;
    let chosen = match (&named.nodes, &named.partition, cluster) {
        (Some(nodes), ..) => nodes,
        (None, None, _) => return Ok(members.to_vec()),
        (None, Some(partition), Some(cluster)) => match cluster.partitions.get(partition) {
            Some(partition) => &partition.nodes,
            None => {
                refuse!("the topology {name} is for the partition {partition}, which Slurm lacks")
            }
        },
        (None, Some(_), None) => {
            refuse!("the topology {name} is for a partition, so it needs a slurm.conf to read")
        }
    };
    let chosen: HashSet<_> = chosen.iter().collect();
    Ok(members.iter().filter(|(name, _)| chosen.contains(name)).copied().collect())
}

/// The names in use, whatever their case.
struct Taken(HashSet<String>);

impl Taken {
    fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(str::to_ascii_lowercase).collect())
    }

    /// The name, with a number after it if it is in use.
    fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        for number in 2.. {
            if self.0.insert(name.to_ascii_lowercase()) {
                break;
            }
            name = format!("{wanted:.56}-{number}");
        }
        name
    }
}
