//! Reads a topology.conf or a topology.yaml. Whether it makes sense is the lint's question.

use serde::Deserialize;
use serde_json::Value;
use topofleet_common::NodeName;

use super::{Body, Entry, Error, File, refuse, statements, syntax::Fields};
use crate::{SeedBlock, SeedSwitch, hostlist};

/// Reads either kind of file, as its content shows.
pub fn parse(text: &str) -> Result<File, Error> {
    if is_yaml(text) { yaml(text) } else { conf(text) }
}

pub(super) fn is_yaml(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    first.is_some_and(|line| line.starts_with(['-', '[', '%']))
}

/// Expands the hostlists of one file, and bounds their sum.
#[derive(Default)]
pub(super) struct Names(usize);

impl Names {
    /// Sixteen topologies of the largest cluster that is measured.
    const MOST: usize = 4 * hostlist::MAX_NAMES;

    fn count<T>(&mut self, names: Vec<T>) -> Result<Vec<T>, Error> {
        self.0 += names.len();
        if self.0 > Self::MOST {
            refuse!("the file has over {} names", Self::MOST);
        }
        Ok(names)
    }

    pub fn nodes(&mut self, list: Option<&str>) -> Result<Vec<NodeName>, Error> {
        self.count(hostlist::expand(list.unwrap_or_default())?)
    }

    pub fn switches(&mut self, list: Option<&str>) -> Result<Vec<String>, Error> {
        let names = hostlist::expand_names(list.unwrap_or_default())?;
        self.count(names.into_iter().map(String::from).collect())
    }
}

#[derive(Default)]
struct ConfParts {
    switches: Vec<SeedSwitch>,
    blocks: Vec<SeedBlock>,
    sizes: Vec<usize>,
    rings: bool,
    names: Names,
}

impl ConfParts {
    fn add(&mut self, statement: &str) -> Result<(), Error> {
        let fields = Fields::parse(statement)?;
        let Some(&(first, value)) = fields.0.first() else { return Ok(()) };
        // A stray quote would otherwise hide the line's nodes in its name.
        if value.is_empty() || value.contains(['=', ' ']) {
            refuse!("{first:.40} has no value, or more than one");
        }
        let (name, nodes) = (value.to_owned(), fields.get("Nodes"));
        let keys: &[&str] = match first.to_ascii_lowercase().as_str() {
            "switchname" => {
                let children = self.names.switches(fields.get("Switches"))?;
                self.switches.push(SeedSwitch { name, children, nodes: self.names.nodes(nodes)? });
                &["nodes", "switches", "linkspeed"]
            }
            "blockname" => {
                self.blocks.push(SeedBlock { name, nodes: self.names.nodes(nodes)? });
                &["nodes"]
            }
            "blocksizes" => {
                let Ok(sizes) = value.split(',').map(str::parse).collect() else {
                    refuse!("BlockSizes is not a list of numbers");
                };
                self.sizes = sizes;
                &[]
            }
            "blocklevels" => &[],
            "ringname" => {
                self.rings = true;
                &["nodes"]
            }
            _ => refuse!("{first:.40} is not a key of topology.conf"),
        };
        for (key, value) in &fields.0[1..] {
            if !keys.contains(&key.to_ascii_lowercase().as_str()) {
                refuse!("{key:.40} is not a key of a {first} line");
            }
            if value.is_empty() {
                refuse!("{key} has no value");
            }
        }
        Ok(())
    }
}

fn conf(text: &str) -> Result<File, Error> {
    let mut parts = ConfParts::default();
    for (line, statement) in statements(text) {
        parts.add(&statement).map_err(|error| error.within(format!("line {line}")))?;
    }
    let ConfParts { switches, blocks, sizes, rings, .. } = parts;
    let body = match (!switches.is_empty(), !blocks.is_empty(), rings) {
        (true, false, false) if sizes.is_empty() => Body::Tree(switches),
        (false, true, false) => Body::Block { blocks, sizes },
        (false, false, true) => Body::Other,
        (false, false, false) => refuse!("the file has no switch and no block"),
        _ => refuse!("the file mixes the keys of several topology plugins"),
    };
    Ok(File { topologies: vec![Entry::only(body)] })
}

// Slurm ignores an unknown key here, so that a mistyped `node:` silently empties a switch.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct YamlEntry {
    topology: String,
    #[serde(default)]
    cluster_default: bool,
    tree: Option<YamlTree>,
    block: Option<YamlBlocks>,
    flat: Option<Value>,
    ring: Option<Value>,
    torus3d: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct YamlTree {
    switches: Vec<YamlSwitch>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct YamlSwitch {
    switch: String,
    children: Option<String>,
    nodes: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct YamlBlocks {
    block_sizes: Vec<usize>,
    blocks: Vec<YamlBlock>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct YamlBlock {
    block: String,
    nodes: Option<String>,
}

impl YamlEntry {
    /// `scontrol show topoconf` prints the kinds that are not in use as `{}`.
    fn body(self, names: &mut Names) -> Result<Body, Error> {
        let mut bodies = Vec::new();
        let mut switches = Vec::new();
        for YamlSwitch { switch, children, nodes } in self.tree.unwrap_or_default().switches {
            let children = names.switches(children.as_deref())?;
            switches.push(SeedSwitch {
                name: switch,
                children,
                nodes: names.nodes(nodes.as_deref())?,
            });
        }
        bodies.extend((!switches.is_empty()).then_some(Body::Tree(switches)));

        let YamlBlocks { block_sizes: sizes, blocks: listed } = self.block.unwrap_or_default();
        let mut blocks = Vec::new();
        for YamlBlock { block, nodes } in listed {
            blocks.push(SeedBlock { name: block, nodes: names.nodes(nodes.as_deref())? });
        }
        bodies.extend((!blocks.is_empty()).then_some(Body::Block { blocks, sizes }));

        bodies.extend((self.flat == Some(Value::Bool(true))).then_some(Body::Flat));
        let others = [self.ring, self.torus3d].into_iter().flatten();
        let used = others.filter(|other| other.as_object().is_some_and(|keys| !keys.is_empty()));
        bodies.extend(used.map(|_| Body::Other));
        match <[Body; 1]>::try_from(bodies) {
            Ok([body]) => Ok(body),
            Err(_) => {
                refuse!("it needs exactly one of a tree with switches, blocks, or flat: true")
            }
        }
    }
}

fn yaml(text: &str) -> Result<File, Error> {
    let entries: Vec<YamlEntry> = serde_saphyr::from_str(text).map_err(|error| {
        Error(error.without_snippet().to_string().lines().next().unwrap_or_default().to_owned())
    })?;
    if entries.is_empty() {
        refuse!("the file has no topology");
    }
    let mut names = Names::default();
    let topologies = entries.into_iter().map(|entry| {
        let (name, cluster_default) = (entry.topology.clone(), entry.cluster_default);
        let body = entry.body(&mut names).map_err(|e| e.within(format!("topology {name:.60}")))?;
        Ok(Entry { name, cluster_default, body })
    });
    Ok(File { topologies: topologies.collect::<Result<_, Error>>()? })
}
