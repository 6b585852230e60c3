//! A job's result, from the published topology.

use std::{borrow::Cow, collections::BTreeMap};

use axum::http::StatusCode;
use serde_json::json;
use topofleet_common::{NodeName, SmolStr};
use topofleet_topology::{Evidence, ScheduledNode, Topology, TopologyPlan, kubernetes, slurm};

use super::job::{Excerpt, Instance, Job};
use crate::{
    api::error::{Error, Reply},
    core::{Snapshot, SourceId},
};

impl Job {
    /// `None` while it is pending.
    pub fn result(self, snapshot: &Snapshot) -> Reply<Option<String>> {
        match self {
            Self::Slurm(format, mut options, excerpt) => {
                let Some((topology, located)) = excerpt.take(snapshot)? else { return Ok(None) };
                options.nodes = located
                    .map(|nodes| nodes.into_iter().map(|(_, name, known)| (name, known)).collect());
                Ok(Some(slurm::render(&topology, format, &options).map_err(Error::bad)?.text))
            }
            Self::Graph(excerpt) => {
                let Some((topology, located)) = excerpt.take(snapshot)? else { return Ok(None) };
                Ok(Some(graph(located, &topology)))
            }
            Self::Wake(_) if snapshot.published.is_none() => Ok(None),
            Self::Wake(name) => match snapshot.engines.get(&name) {
                Some(engine) if engine.at.is_some() && !engine.status.ok => {
                    Err(Error::new(StatusCode::BAD_GATEWAY, &engine.status.summary))
                }
                Some(engine) => {
                    let latest = snapshot.published.as_ref().map(|revision| revision.number);
                    Ok((engine.status.applied == latest).then(|| "OK\n".into()))
                }
                None => Err(Error::not_found(format!("the engine {name} is no longer configured"))),
            },
        }
    }
}

/// An instance's id, its name, and the topology's name for it (its own if it has none).
type Located = (NodeName, NodeName, NodeName);

/// A topology, and the instances that are wanted of it.
type Taken<'a> = (Cow<'a, Topology>, Option<Vec<Located>>);

impl Excerpt {
    /// `None` while nothing is published to take it from.
    fn take(self, snapshot: &Snapshot) -> Reply<Option<Taken<'_>>> {
        let nodes = snapshot.plan.instances();
        let is_nameless = |it: &&Instance| nodes.get(it.id.as_str()).is_some_and(Option::is_none);
        let instances = self.instances.as_deref().unwrap_or_default();
        let Some(first) = instances.iter().find(is_nameless) else {
            return Ok(snapshot.published.as_ref().map(|revision| {
                let published = &revision.topology;
                let located = self.instances.as_ref().map(|all| locate(all, published, &nodes));
                (self.omissions.apply(published), located)
            }));
        };
        // Some clouds' lists have only IDs, so only the request can say which nodes those are. No
        // revision has them, so there is none for a freeze to answer from.
        if snapshot.frozen.is_some() {
            let why = format!(
                "topofleet is frozen, and the instance {} is no node of its published topology",
                first.id
            );
            return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, why));
        }
        let mut sources = snapshot.sources.iter();
        if snapshot.published.is_none()
            && sources
                .any(|(id, it)| matches!(id, SourceId::Configured(_)) && it.observed_at.is_none())
        {
            return Ok(None);
        }
        // The other nodes stay as they are, with what their agents and cables say.
        let evidence = snapshot.plan.evidence();
        let mut scheduled: Vec<ScheduledNode> = match &evidence.scheduled {
            Some(listed) => listed.to_vec(),
            None => snapshot.plan.topology.nodes.keys().cloned().map(Into::into).collect(),
        };
        scheduled.extend(instances.iter().filter(is_nameless).map(|Instance { id, name }| {
            ScheduledNode { instance: Some(id.as_str().into()), ..name.clone().into() }
        }));
        let evidence = Evidence { scheduled: Some(scheduled.into()), ..evidence.clone() };
        let plan =
            TopologyPlan::new(evidence, &snapshot.settings, &snapshot.basis, snapshot.planned_at);
        let located = locate(instances, &plan.topology, &plan.instances());
        Ok(Some((Cow::Owned(self.omissions.apply(&plan.topology).into_owned()), Some(located))))
    }
}

/// `nodes` has the node that each cloud instance is.
fn locate(
    instances: &[Instance],
    topology: &Topology,
    nodes: &BTreeMap<&str, Option<&NodeName>>,
) -> Vec<Located> {
    let mut by_key = BTreeMap::<SmolStr, Option<&NodeName>>::new();
    for node in topology.nodes.keys() {
        by_key.entry(node.key()).and_modify(|ambiguous| *ambiguous = None).or_insert(Some(node));
    }
    let known = |name: &NodeName| {
        let exact = topology.nodes.get_key_value(name).map(|(name, _)| name);
        exact.or_else(|| by_key.get(&name.key())?.filter(|other| other.fits(name)))
    };
    let row = |Instance { id, name }: &Instance| {
        let node = known(nodes.get(id.as_str()).copied().flatten().unwrap_or(id));
        (id.clone(), name.clone(), node.or_else(|| known(name)).unwrap_or(name).clone())
    };
    instances.iter().map(row).collect()
}

fn graph(located: Option<Vec<Located>>, topology: &Topology) -> String {
    let itself = |node: &NodeName| (node.clone(), node.clone(), node.clone());
    let located = located.unwrap_or_else(|| topology.nodes.keys().map(itself).collect());
    let labels = kubernetes::labels(topology);
    let rows = located.into_iter().map(|(id, _, node)| {
        let place = topology.nodes.get(&node).filter(|place| topology.is_placed(place));
        let layers = place.into_iter().flat_map(|place| topology.path(place.group));
        let layers: Vec<_> = layers.map(|group| &group.name).collect();
        let labels = labels.get(&node).cloned().unwrap_or_default();
        json!({"id": id, "network_layers": layers, "labels": labels})
    });
    format!("{}\n", json!({"instances": rows.collect::<Vec<_>>()}))
}
