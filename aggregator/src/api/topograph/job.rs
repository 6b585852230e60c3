//! Reads a request of Topograph's, and works out its result.

use std::{collections::BTreeMap, fmt::Display, path::PathBuf};

use axum::http::StatusCode;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use topofleet_common::{NodeName, SmolStr};
use topofleet_topology::{
    Topology, hostlist, kubernetes,
    slurm::{self, BlockName, BlockSizes, Body, Format, Named, Options, Plugin},
};

use super::Outputs;
use crate::{
    api::error::{Error, Reply},
    reconcile::Snapshot,
};

/// They all mean the sources of the configuration.
const PROVIDERS: [&str; 5] = ["infiniband-bm", "infiniband-k8s", "netq", "dra", "lldp"];
/// Each is rendered whole, so their number bounds a request's work.
const MOST_TOPOLOGIES: usize = 64;
/// Over all of them: a short hostlist can name very many nodes.
const MOST_LISTED_NODES: usize = 1 << 20;

pub enum Job {
    Slurm(Format, Box<Options<'static>>, Option<Vec<Instance>>),
    Graph(Option<Vec<Instance>>),
    /// The name of an engine of the configuration.
    Wake(String),
}

/// What the fabric calls a machine, and what the scheduler does.
pub struct Instance {
    id: NodeName,
    name: NodeName,
}

pub fn unparsable(cause: impl Display) -> Error {
    Error::bad(format!("failed to parse payload: {cause}"))
}

/// An object whose keys are taken one by one, so that any left over can be refused by name.
struct Fields {
    path: String,
    map: Map<String, Value>,
}

impl Fields {
    fn new(path: String, value: Value) -> Reply<Self> {
        match value {
            Value::Object(map) => Ok(Self { path, map }),
            Value::Null => Ok(Self { path, map: Map::new() }),
            _ if path.is_empty() => Err(unparsable("it is not a JSON object")),
            _ => Err(unparsable(format!("{} is not an object", path.trim_end_matches('.')))),
        }
    }

    /// Go's clients send an empty string for a value that is not set.
    fn take<T: DeserializeOwned>(&mut self, key: &str) -> Reply<Option<T>> {
        let value = self.map.remove(key).filter(|value| value != "").unwrap_or_default();
        Option::deserialize(value).map_err(|cause| self.invalid(key, cause))
    }

    fn object(&mut self, key: &str) -> Reply<Self> {
        Self::new(format!("{}{key}.", self.path), self.map.remove(key).unwrap_or_default())
    }

    fn invalid(&self, key: &str, cause: impl Display) -> Error {
        unparsable(format!("{}{key}: {cause}", self.path))
    }

    fn refuse(&self, key: &str, why: &str) -> Error {
        Error::bad(format!("unsupported parameter {}{key}: {why}", self.path))
    }

    fn finish(self, why: &str) -> Reply<()> {
        let unset = |value: &Value| value.is_null() || *value == json!({});
        let left = self.map.iter().find(|(_, value)| !unset(value));
        left.map_or(Ok(()), |(key, _)| Err(self.refuse(key, why)))
    }

    fn block_name(&mut self) -> Reply<Option<BlockName>> {
        let mut fields = self.object("blockName")?;
        let parts: [Option<String>; 2] = [fields.take("nodeNameRegexp")?, fields.take("format")?];
        fields.finish(UNKNOWN)?;
        match parts {
            [None, None] => Ok(None),
            [Some(pattern), Some(format)] => BlockName::new(&pattern, &format)
                .map(Some)
                .map_err(|cause| self.invalid("blockName", cause)),
            _ => Err(self.invalid("blockName", "it needs both nodeNameRegexp and format")),
        }
    }
}

const UNKNOWN: &str = "topofleet has no such parameter here";
const CONFIGURED: &str = "topofleet's configuration sets this, and a request cannot";

impl Job {
    pub fn new(request: Value, outputs: &Outputs) -> Reply<Self> {
        let mut request = Fields::new(String::new(), request)?;
        check_provider(request.object("provider")?, outputs)?;
        let mut engine = request.object("engine")?;
        let name = engine.take::<String>("name")?.unwrap_or_else(|| outputs.usual_engine().into());
        let mut params = engine.object("params")?;
        engine.finish(UNKNOWN)?;
        let job = match name.as_str() {
            "slurm" => match params.take::<PathBuf>("topologyConfigPath")? {
                Some(path) => wake_for_file(params, path, outputs)?,
                None => slurm_text(params, instances(&mut request)?, outputs)?,
            },
            "graph" => {
                params.finish("the graph engine only returns its text")?;
                Self::Graph(instances(&mut request)?)
            }
            "k8s" | "nfd" | "slinky" => {
                let configured = outputs.kubernetes_parameters(&name).ok_or_else(|| {
                    Error::bad(format!("unsupported engine {name}: it is off in the configuration"))
                })?;
                params.map.retain(|key, value| configured[key] != *value);
                params.finish(CONFIGURED)?;
                Self::Wake("kubernetes".into())
            }
            _ => return Err(Error::bad(format!("unsupported engine {name}"))),
        };
        request.map.retain(|key, value| key != "nodes" || *value != json!([]));
        if request.map.get("nodes").is_some_and(|nodes| !nodes.is_null()) {
            return Err(request.refuse("nodes", "an engine publishes all of its scheduler's nodes"));
        }
        request.finish(UNKNOWN)?;
        Ok(job)
    }

    /// `None` while it is pending.
    pub fn result(self, snapshot: &Snapshot) -> Reply<Option<String>> {
        let Some(revision) = &snapshot.published else { return Ok(None) };
        let topology = &revision.topology;
        match self {
            Self::Slurm(format, mut options, instances) => {
                let located = instances.map(|instances| locate(&instances, topology));
                options.nodes = located
                    .map(|nodes| nodes.into_iter().map(|(_, name, known)| (name, known)).collect());
                Ok(Some(slurm::render(topology, format, &options).map_err(Error::bad)?.text))
            }
            Self::Graph(instances) => Ok(Some(graph(instances, topology))),
            Self::Wake(name) => match snapshot.engines.get(&name) {
                Some(engine) if engine.at.is_some() && !engine.status.ok => {
                    Err(Error::new(StatusCode::BAD_GATEWAY, &engine.status.summary))
                }
                Some(engine) => {
                    Ok((engine.status.applied == Some(revision.number)).then(|| "OK\n".into()))
                }
                None => Err(Error::not_found(format!("the engine {name} is no longer configured"))),
            },
        }
    }
}

fn check_provider(mut provider: Fields, outputs: &Outputs) -> Reply<()> {
    if let Some(name) = provider.take::<String>("name")?
        && !PROVIDERS.contains(&name.as_str())
    {
        return Err(Error::bad(format!("unsupported provider {name}")));
    }
    let mut params = provider.object("params")?;
    provider.finish(CONFIGURED)?;
    if params.take::<String>("apiUrl")?.is_some_and(|url| !outputs.reads_netq(&url)) {
        return Err(params.refuse("apiUrl", "no [[netq]] source of the configuration has this URL"));
    }
    let mut accelerator = params.object("accelerator")?;
    if accelerator.take::<String>("source")?.is_some_and(|source| source != "nvidia-smi") {
        return Err(accelerator.refuse("source", CONFIGURED));
    }
    accelerator.finish(CONFIGURED)?;
    params.finish(CONFIGURED)
}

fn instances(request: &mut Fields) -> Reply<Option<Vec<Instance>>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Region {
        #[serde(rename = "region")]
        _name: Option<String>,
        instances: BTreeMap<NodeName, NodeName>,
    }
    let regions = request.take::<Vec<Region>>("nodes")?.filter(|regions| !regions.is_empty());
    Ok(regions.map(|regions| {
        let pairs = regions.into_iter().flat_map(|region| region.instances);
        pairs.map(|(id, name)| Instance { id, name }).collect()
    }))
}

fn slurm_text(
    mut params: Fields,
    instances: Option<Vec<Instance>>,
    outputs: &Outputs,
) -> Reply<Job> {
    // Topograph, too, reconfigures only after writing a file.
    params.take::<bool>("reconfigure")?;
    let plugin = params.take::<Plugin>("plugin")?;
    let options = Options {
        version: outputs.slurm_version,
        block_sizes: params.take("blockSizes")?,
        block_name: params.block_name()?,
        topologies: named_topologies(&mut params)?,
        ..Options::default()
    };
    let format = match (plugin, options.topologies.is_empty()) {
        (None | Some(Plugin::Tree), true) => Format::Tree,
        (Some(Plugin::Block), true) => Format::Block,
        (None, false) => Format::Yaml,
        (Some(Plugin::Flat), true) => {
            return Err(params.refuse("plugin", "flat needs `topologies`"));
        }
        (Some(_), false) => return Err(params.invalid("plugin", "it excludes `topologies`")),
    };
    params.finish(UNKNOWN)?;
    Ok(Job::Slurm(format, options.into(), instances))
}

fn named_topologies(params: &mut Fields) -> Reply<Vec<Named>> {
    let Fields { path, map } = params.object("topologies")?;
    if map.len() > MOST_TOPOLOGIES {
        return Err(params.invalid("topologies", format!("at most {MOST_TOPOLOGIES} are taken")));
    }
    let mut listed = 0;
    let named = |(name, value): (String, Value)| {
        let mut fields = Fields::new(format!("{path}{name}."), value)?;
        let nodes = fields.take::<Vec<String>>("nodes")?.filter(|lists| !lists.is_empty());
        let nodes = nodes.map(|lists| hostlist::expand(&lists.join(","))).transpose();
        let nodes = nodes.map_err(|cause| fields.invalid("nodes", cause))?;
        listed += nodes.as_ref().map_or(0, Vec::len);
        if listed > MOST_LISTED_NODES {
            return Err(fields.invalid("nodes", "the topologies list over a million nodes"));
        }
        if fields.take::<String>("partition")?.is_some() && nodes.is_none() {
            let why = "a request runs no Slurm command; give `nodes`, or set it under [slurm]";
            return Err(fields.refuse("partition", why));
        }
        let named = Named {
            name,
            plugin: fields.take("plugin")?.unwrap_or_default(),
            partition: None,
            nodes,
            cluster_default: fields.take("clusterDefault")?.unwrap_or_default(),
            block_sizes: fields.take("blockSizes")?,
            block_name: fields.block_name()?,
        };
        fields.finish(UNKNOWN).map(|()| named)
    };
    map.into_iter().map(named).collect()
}

/// The file's form is the configuration's choice, so a request may only agree with it.
fn wake_for_file(mut params: Fields, path: PathBuf, outputs: &Outputs) -> Reply<Job> {
    let Some((engine, path)) = outputs.engine_writing(&path) else {
        let why = "no engine of the configuration writes this file; leave it out to get the text";
        return Err(params.refuse("topologyConfigPath", why));
    };
    params.take::<bool>("reconfigure")?;
    let (plugin, sizes) = (params.take("plugin")?, params.take::<BlockSizes>("blockSizes")?);
    let written = std::fs::read_to_string(path).ok().and_then(|text| slurm::parse(&text).ok());
    for entry in written.into_iter().flat_map(|file| file.topologies) {
        let (is, has) = match &entry.body {
            Body::Block { sizes, .. } => (Plugin::Block, Some(sizes)),
            Body::Tree(_) => (Plugin::Tree, None),
            Body::Flat | Body::Other => (Plugin::Flat, None),
        };
        if plugin.is_some_and(|asked: Plugin| asked != is) {
            return Err(params.refuse("plugin", "the configuration gives this file another"));
        }
        if sizes.as_ref().zip(has).is_some_and(|(asked, has)| asked.as_slice() != has) {
            return Err(params.refuse("blockSizes", "the configuration gives this file others"));
        }
    }
    params.finish(CONFIGURED)?;
    Ok(Job::Wake(engine.into()))
}

/// Each instance's id, its name, and the topology's name for it (its own if it has none).
fn locate(instances: &[Instance], topology: &Topology) -> Vec<(NodeName, NodeName, NodeName)> {
    let mut by_key = BTreeMap::<SmolStr, Option<&NodeName>>::new();
    for node in topology.nodes.keys() {
        by_key.entry(node.key()).and_modify(|ambiguous| *ambiguous = None).or_insert(Some(node));
    }
    let known = |name: &NodeName| {
        let exact = topology.nodes.get_key_value(name).map(|(name, _)| name);
        exact.or_else(|| *by_key.get(&name.key())?)
    };
    let row = |Instance { id, name }: &Instance| {
        (id.clone(), name.clone(), known(id).or_else(|| known(name)).unwrap_or(name).clone())
    };
    instances.iter().map(row).collect()
}

fn graph(instances: Option<Vec<Instance>>, topology: &Topology) -> String {
    let itself = |node: &NodeName| Instance { id: node.clone(), name: node.clone() };
    let instances = instances.unwrap_or_else(|| topology.nodes.keys().map(itself).collect());
    let labels = kubernetes::labels(topology);
    let rows = locate(&instances, topology).into_iter().map(|(id, _, node)| {
        let place = topology.nodes.get(&node).filter(|place| topology.is_placed(place));
        let layers = place.into_iter().flat_map(|place| topology.path(place.group));
        let layers: Vec<_> = layers.map(|group| &group.name).collect();
        let labels = labels.get(&node).cloned().unwrap_or_default();
        json!({"id": id, "network_layers": layers, "labels": labels})
    });
    format!("{}\n", json!({"instances": rows.collect::<Vec<_>>()}))
}
