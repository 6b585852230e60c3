//! What slurm.conf says about nodes, partitions and the topology plugin.

use std::collections::{BTreeMap, BTreeSet};

use topofleet_common::NodeName;

use super::{Cluster, Error, Node, Partition, Pin, parse::Names, refuse, syntax::Fields};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Conf {
    pub cluster: Cluster,
    /// `TopologyPlugin`, without `topology/`.
    pub plugin: Option<String>,
}

/// Takes the [`super::statements`] of slurm.conf and of its includes, in order.
#[derive(Default)]
pub struct ConfReader {
    conf: Conf,
    cluster_name: String,
    names: Names,
    node_defaults: BTreeMap<String, String>,
    partition_defaults: BTreeMap<String, String>,
    features: BTreeMap<String, Vec<NodeName>>,
    /// Each NodeSet's own nodes, and its feature.
    sets: BTreeMap<String, (Vec<NodeName>, Option<String>)>,
}

impl ConfReader {
    /// Returns the path of an `Include`, whose statements must come next.
    pub fn add(&mut self, statement: &str) -> Result<Option<String>, Error> {
        let statement = statement.trim();
        let end = statement.find(|c: char| c == '=' || c.is_whitespace());
        let (key, rest) = statement.split_at(end.unwrap_or(statement.len()));
        match key.to_ascii_lowercase().as_str() {
            "include" => return Ok(Some(rest.trim().replace("%c", &self.cluster_name))),
            "nodename" => self.node(&Fields::parse(statement)?)?,
            "partitionname" => self.partition(&Fields::parse(statement)?)?,
            "nodeset" => {
                let fields = Fields::parse(statement)?;
                let nodes = self.names.nodes(fields.get("Nodes"))?;
                let name = fields.get("NodeSet").unwrap_or_default().into();
                self.sets.insert(name, (nodes, fields.get("Feature").map(Into::into)));
            }
            // Other keys are Slurm's business, however they are written.
            _ => {
                let Ok(fields) = Fields::parse(statement) else { return Ok(None) };
                if let Some(name) = fields.get("ClusterName") {
                    self.cluster_name = name.to_lowercase();
                }
                if let Some(plugin) = fields.get("TopologyPlugin") {
                    self.conf.plugin = Some(plugin.trim_start_matches("topology/").into());
                }
            }
        }
        Ok(None)
    }

    fn node(&mut self, fields: &Fields) -> Result<(), Error> {
        let Some(name) = named(fields, &mut self.node_defaults) else { return Ok(()) };
        let get = |key: &str| fields.get(key).or(self.node_defaults.get(key).map(String::as_str));
        let nodes = self.names.nodes(Some(name))?;
        if nodes.is_empty() {
            refuse!("NodeName has no value");
        }
        let mut hostnames = self.names.switches(fields.get("NodeHostname"))?;
        let mut addresses = self.names.switches(fields.get("NodeAddr"))?;
        for (key, list) in [("NodeHostname", &mut hostnames), ("NodeAddr", &mut addresses)] {
            match list.as_slice() {
                [] => {}
                [one] => *list = vec![one.clone(); nodes.len()],
                _ if list.len() >= nodes.len() => {}
                _ => refuse!("{key} has {} names for {} nodes", list.len(), nodes.len()),
            }
        }
        let features = fields.get("Feature").or(get("features")).or(get("feature"));
        for feature in features.into_iter().flat_map(|features| features.split(',')) {
            self.features.entry(feature.into()).or_default().extend(nodes.iter().cloned());
        }
        let pins = Pin::list(get("topology"));
        for (index, name) in nodes.into_iter().enumerate() {
            let (hostname, address) =
                (hostnames.get(index).cloned(), addresses.get(index).cloned());
            let node = Node { hostname, address, pins: pins.clone(), dynamic: false };
            if self.conf.cluster.nodes.insert(name.clone(), node).is_some() {
                refuse!("the node {name} is defined twice");
            }
        }
        Ok(())
    }

    fn partition(&mut self, fields: &Fields) -> Result<(), Error> {
        let Some(name) = named(fields, &mut self.partition_defaults) else { return Ok(()) };
        let get = |key| fields.get(key).or(self.partition_defaults.get(key).map(String::as_str));
        // `ALL` and the names of sets stand among these until every node is known.
        let nodes = self.names.nodes(get("nodes"))?;
        let partition = Partition { nodes, topology: get("topology").map(Into::into) };
        self.conf.cluster.partitions.insert(name.into(), partition);
        Ok(())
    }

    pub fn finish(mut self) -> Conf {
        let Cluster { nodes: all, partitions } = &mut self.conf.cluster;
        for partition in partitions.values_mut() {
            let mut members = BTreeSet::new();
            for name in &partition.nodes {
                let set = self.sets.get(name.as_str());
                let listed = set.map_or(std::slice::from_ref(name), |(nodes, _)| nodes);
                if listed.iter().any(|name| name.as_str().eq_ignore_ascii_case("ALL")) {
                    members.extend(all.keys());
                }
                members.extend(listed.iter().filter(|name| all.contains_key(*name)));
                let feature = set.and_then(|(_, feature)| self.features.get(feature.as_ref()?));
                members.extend(feature.into_iter().flatten());
            }
            partition.nodes = members.into_iter().cloned().collect();
        }
        self.conf
    }
}

/// The line's name, or `None` once its values are kept because it is named `DEFAULT`.
fn named<'a>(fields: &Fields<'a>, defaults: &mut BTreeMap<String, String>) -> Option<&'a str> {
    let (_, name) = *fields.0.first()?;
    if !name.eq_ignore_ascii_case("DEFAULT") {
        return Some(name);
    }
    defaults.extend(fields.0.iter().map(|(key, value)| (key.to_lowercase(), (*value).into())));
    None
}
