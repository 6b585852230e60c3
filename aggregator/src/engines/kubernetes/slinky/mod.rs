//! The engine for Slinky, which runs Slurm in Kubernetes: a ConfigMap with Slurm's topology file,
//! and an annotation that tells each slurmd its place.

mod config_map;
mod file;
mod loaded;
mod pods;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::ensure;
use serde_json::Value;
use tokio::time::Instant;
use topofleet_common::NodeName;
use topofleet_topology::{Finding, Topology, kubernetes::Labels, slurm};

use self::{
    config_map::{check_size, store},
    file::{Renderer, Unit, units},
};
use super::{
    client::{Client, Object, Objects, Resource},
    config::{Config, slinky::Contents},
    findings,
    mirror::Mirror,
    nodes,
    ownership::{OwnedKeys, SLINKY_SPEC},
    pass::Pass,
};
use crate::core::Freeze;

/// slurmctld will not load a file that lacks a unit which a node still names. Slinky passes a
/// changed annotation on only after the file has reached Slurm, which takes a minute or two.
const LINGER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct History {
    slurmds: pods::Slurmds,
    /// When an annotation last named each unit.
    named_at: BTreeMap<Unit, Instant>,
    written: loaded::UnitAges,
}

/// Of the slurmd pods, the ConfigMap, and slurmctld's pods.
pub fn mirrors(config: &Config, client: &Client) -> Vec<Mirror> {
    let config = &config.slinky;
    let within = |plural| {
        Resource::new("v1", plural).within(config.namespace.as_ref().unwrap_or(&client.namespace))
    };
    let labels: Vec<_> =
        config.pod_selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let pods = Resource { label_selector: Some(labels.join(",")), ..within("pods") };
    let map = Resource {
        field_selector: Some(format!("metadata.name={}", config.config_map)),
        ..within("configmaps")
    };
    let controllers =
        Resource { label_selector: Some(loaded::CONTROLLER.into()), ..within("pods") };
    vec![
        Mirror::new(vec![pods], Arc::new(pods::trim)),
        Mirror::of(map),
        Mirror::new(vec![controllers], Arc::new(loaded::trim)),
    ]
}

fn unwritable(error: slurm::Error) -> Finding {
    findings::withheld(
        format!("Slinky keeps its last topology: {error}"),
        "Correct [kubernetes.slinky].",
    )
}

pub async fn sync(
    pass: &mut Pass<'_>,
    [pods, map, controllers]: [&Mirror; 3],
    history: &mut History,
) -> Result<(), Box<Finding>> {
    let (cluster, config) = (pass.cluster, &pass.cluster.config.slinky);
    if pass.removing {
        annotate(pass, &BTreeMap::new(), |_| true).await?;
        // No node may name a unit that the file lacks.
        if pass.writer.is_up_to_date() && config.contents != Contents::None {
            pass.converge(map, &|maps| store(&cluster.config, maps, None)).await?;
        }
        return Ok(());
    }
    let located = nodes::located(cluster, pass.topology);
    let uses_tree = config.format == Some(slurm::Format::Tree)
        || config.topologies.iter().any(|it| it.plugin == slurm::Plugin::Tree);
    let is_known = if uses_tree { Topology::is_placed } else { Topology::locates };
    pass.refuse_empty(!located.values().any(|placement| is_known(pass.topology, placement)))?;
    pods.resource()?;
    pods::update(&mut history.slurmds, &pods.state().objects, Instant::now());
    pass.count(history.slurmds.len(), "slurmd pod");
    let renderer = Renderer { config, topology: pass.topology, slurmds: &history.slurmds };
    let mut places = BTreeMap::new();
    if config.annotate_nodes {
        places = renderer.annotations(located.keys()).map_err(unwritable)?;
    }

    let mut file = present(map, config.key());
    if config.contents != Contents::None {
        map.resource()?;
        // Nodes may name units of a topology.conf that this file replaces.
        let present =
            file.or_else(|| present(map, slurm::Format::Tree.file_name())).unwrap_or_default();
        let skeleton = config.contents == Contents::Skeleton || history.slurmds.is_empty();
        if config.contents == Contents::Full && skeleton && !present.units().is_empty() {
            return Err(Box::new(findings::withheld(
                "no slurmd pod is on a Node, so Slinky keeps its last topology".into(),
                "Check namespace and pod-selector in [kubernetes.slinky].",
            )));
        }
        let mut pinned =
            units_in_use(&mut history.named_at, &cluster.nodes.state().objects, &present);
        pinned.extend(places.values().flat_map(|annotation| units(annotation)));
        let rendered = renderer.render(renderer.hosts(), skeleton, &pinned).map_err(unwritable)?;
        let stands = || match skeleton {
            true => !present.topologies.is_empty(),
            false => present.stands_for(&rendered.file, pass.topology, slurm::Version::NEWEST),
        };
        if cluster.freeze.borrow().as_ref().is_some_and(Freeze::outlasted_an_upgrade) && stands() {
            // The annotations stay too, since new ones could name units that this file lacks.
            pass.counts.push("the file stays until the freeze ends".into());
            return Ok(());
        }
        pass.findings.extend(rendered.findings);
        check_size(config, map.state().objects.values().next(), &rendered.text)?;
        pass.converge(map, &|maps| store(&cluster.config, maps, Some(&rendered.text))).await?;
        file = Some(rendered.file);
    }
    // A node may name only units that the file has, so annotations wait for the file.
    if pass.writer.is_up_to_date() {
        // Where the file is someone else's and elsewhere, nothing shows what Slurm has.
        if let Some(file) = file {
            history.written.update(defined(&file), SystemTime::now());
            controllers.resource()?;
            hold_back(pass, &mut places, &history.written, &controllers.state().objects);
        }
        annotate(pass, &places, |node| located.contains_key(node)).await?;
    }
    Ok(())
}

fn present(map: &Mirror, key: &str) -> Option<slurm::File> {
    map.state().objects.values().find_map(|map| slurm::parse(map.data.get(key)?).ok())
}

fn defined(file: &slurm::File) -> BTreeSet<Unit> {
    let units = file
        .topologies
        .iter()
        .flat_map(|entry| entry.body.units().map(|(unit, _)| (entry.name.clone(), unit.into())));
    units.collect()
}

/// A Node keeps the annotation that it has until Slurm has loaded all that its new one names.
fn hold_back(
    pass: &mut Pass<'_>,
    places: &mut BTreeMap<NodeName, String>,
    written: &loaded::UnitAges,
    controllers: &Objects,
) {
    let (nodes, map) = (pass.cluster.nodes.state(), &pass.cluster.config.slinky.config_map);
    let annotation = |name: &str| nodes.objects.get(name)?.metadata.annotations.get(SLINKY_SPEC);
    // These were waited for before, perhaps by the aggregator's last run.
    let named: BTreeSet<_> = nodes
        .objects
        .keys()
        .filter_map(|name| annotation(name))
        .flat_map(|text| units(text))
        .collect();
    let (now, mut waits) = (SystemTime::now(), Vec::new());
    places.retain(|name, place| {
        let new = units(place).filter(|unit| !named.contains(unit));
        let Some(wait) = new.filter_map(|unit| written.wait(&unit, map, controllers, now)).max()
        else {
            return true;
        };
        waits.push(wait);
        annotation(name.as_str()).map(|old| place.clone_from(old)).is_some()
    });
    pass.findings.extend(waits.iter().max().map(|wait| wait.finding(waits.len(), map)));
}

/// The units of the present file that a Node names, or lately did.
fn units_in_use(
    named_at: &mut BTreeMap<Unit, Instant>,
    nodes: &Objects,
    present: &slurm::File,
) -> BTreeSet<Unit> {
    let annotations = nodes.values().filter_map(|node| node.metadata.annotations.get(SLINKY_SPEC));
    named_at.extend(annotations.flat_map(|text| units(text)).map(|unit| (unit, Instant::now())));
    let defined = defined(present);
    let is_flat = |name: &str| {
        present.topologies.iter().any(|it| it.name == name && it.body == slurm::Body::Flat)
    };
    named_at
        .retain(|unit, at| at.elapsed() < LINGER && (defined.contains(unit) || is_flat(&unit.0)));
    named_at.keys().cloned().collect()
}

async fn annotate(
    pass: &mut Pass<'_>,
    places: &BTreeMap<NodeName, String>,
    is_located: impl Fn(&str) -> bool,
) -> Result<(), Box<Finding>> {
    let (cluster, mut writes) = (pass.cluster, Vec::new());
    {
        let (ours, state) = (OwnedKeys::annotations(&cluster.config), cluster.nodes.state());
        let has_ours = |node: &Object| ours.owned(node).any(|key| key == SLINKY_SPEC);
        let orphans =
            state.objects.iter().filter(|(name, node)| has_ours(node) && !is_located(name));
        pass.orphans.update(orphans.map(|(name, _)| name));
        for (name, node) in
            state.objects.iter().filter(|(name, _)| !pass.orphans.in_grace_period(name))
        {
            let wanted = Labels::from_iter(
                places.get(name.as_str()).map(|text| (SLINKY_SPEC.into(), text.clone())),
            );
            writes.extend(ours.write(node, &wanted, |key| key == SLINKY_SPEC && has_ours(node)));
        }
    }
    pass.write_nodes(writes).await
}

/// The ConfigMap for `render`, which knows no pods: Slurm's names are the topology's.
pub fn manifest(config: &Config, topology: &Topology) -> anyhow::Result<Option<Value>> {
    let slinky = &config.slinky;
    if slinky.contents == Contents::None {
        return Ok(None);
    }
    let skeleton = slinky.contents == Contents::Skeleton;
    ensure!(
        skeleton || slinky.topologies.iter().all(|it| it.pod_selector.is_empty()),
        "[kubernetes.slinky]: a topology with a pod-selector needs the daemon, or contents = \"skeleton\""
    );
    let renderer = Renderer { config: slinky, topology, slurmds: &BTreeMap::new() };
    let hosts = topology.nodes.keys().map(|name| (name.clone(), name.clone())).collect();
    let text = renderer.render(hosts, skeleton, &BTreeSet::new())?.text;
    check_size(slinky, None, &text).map_err(|finding| anyhow::anyhow!(finding.message))?;
    Ok(Some(config_map::object(config, &text)))
}
