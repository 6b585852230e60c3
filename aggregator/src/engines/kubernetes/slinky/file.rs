//! Slurm's file and each Node's annotation, from the topology and the slurmd pods.

use std::collections::{BTreeMap, BTreeSet};

use topofleet_common::NodeName;
use topofleet_topology::{
    Topology,
    slurm::{self, Cluster, Entry, Format, Named, Node, Options, Pin, Plugin, Rendered},
};

use super::pods::Slurmds;
use crate::engines::kubernetes::config::slinky::{self, Config};

/// A topology's name, and a switch or block in it.
pub type Unit = (String, String);

pub fn units(annotation: &str) -> impl Iterator<Item = Unit> {
    let parts = annotation.split(',').filter_map(|part| part.split_once(':'));
    parts.map(|(topology, unit)| (topology.into(), unit.into()))
}

pub struct Renderer<'a> {
    pub config: &'a Config,
    pub topology: &'a Topology,
    pub slurmds: &'a Slurmds,
}

impl Renderer<'_> {
    /// Each Node's places as Slinky spells them. A Node with no slurmd has them too, since Slinky
    /// copies the annotation when it binds a pod.
    pub fn annotations<'n>(
        &self,
        nodes: impl Iterator<Item = &'n NodeName>,
    ) -> Result<BTreeMap<NodeName, String>, slurm::Error> {
        let mut hosts = self.hosts();
        let busy: BTreeSet<_> = self.slurmds.values().map(|slurmd| &slurmd.node).collect();
        for node in nodes.filter(|node| !busy.contains(node)) {
            hosts.entry(node.clone()).or_insert_with(|| node.clone());
        }
        let mut places: BTreeMap<NodeName, Vec<Unit>> = BTreeMap::new();
        for (name, text) in self.render(hosts.clone(), true, &BTreeSet::new())?.file.units() {
            // Several slurmds can share a Node, each in its own topologies.
            let Some(node) = hosts.get(&name) else { continue };
            let known = places.entry(node.clone()).or_default();
            let new: Vec<_> = units(&text).filter(|unit| !known.contains(unit)).collect();
            known.extend(new);
        }
        let spell = |units: Vec<Unit>| {
            Vec::from_iter(units.iter().map(|(a, b)| format!("{a}:{b}"))).join(",")
        };
        Ok(places.into_iter().map(|(node, units)| (node, spell(units))).collect())
    }

    /// Each slurmd's Node.
    pub fn hosts(&self) -> BTreeMap<NodeName, NodeName> {
        self.slurmds.iter().map(|(name, slurmd)| (name.clone(), slurmd.node.clone())).collect()
    }

    /// The file defines every unit of `pinned`, even one that has no node.
    pub fn render(
        &self,
        hosts: BTreeMap<NodeName, NodeName>,
        skeleton: bool,
        pinned: &BTreeSet<Unit>,
    ) -> Result<Rendered, slurm::Error> {
        let mut cluster = Cluster::default();
        cluster.nodes.extend(hosts.keys().map(|name| (name.clone(), Node::default())));
        let pin = |(topology, unit): &Unit| Pin {
            topology: topology.clone(),
            unit: unit.clone(),
            leaf: unit.clone(),
        };
        // The renderer keeps the units that nodes are pinned to, so a stand-in node holds the pins.
        // It is not among `hosts`, and so is not written.
        let holder = Node { pins: pinned.iter().map(pin).collect(), ..Node::default() };
        cluster.nodes.extend("annotated_nodes".parse().ok().zip(Some(holder)));

        let named = |it: &slinky::Topology| {
            let listed: Option<BTreeSet<_>> = it.nodes.as_ref().map(|nodes| nodes.iter().collect());
            let chosen = hosts.keys().filter(|name| {
                let selected = |slurmd: &super::pods::Slurmd| slurmd.pod.matches(&it.pod_selector);
                listed.as_ref().is_none_or(|listed| listed.contains(name))
                    && (it.pod_selector.is_empty() || self.slurmds.get(*name).is_some_and(selected))
            });
            Named {
                name: it.name.clone(),
                plugin: it.plugin,
                partition: None,
                nodes: Some(chosen.cloned().collect()),
                cluster_default: it.cluster_default,
                block_sizes: it.block_sizes.clone(),
                block_name: it.block_name.clone(),
            }
        };
        // Slurm reads a topology.yaml with no plugin set. It calls a topology.conf's one topology
        // `default`, which annotations may still name.
        let only = |plugin| vec![Named::whole(Entry::DEFAULT, plugin, true)];
        let mut topologies = match self.config.format {
            Some(Format::Yaml) if self.config.topologies.is_empty() => Named::usual(self.topology),
            Some(Format::Yaml) => self.config.topologies.iter().map(named).collect(),
            Some(Format::Block) => only(Plugin::Block),
            None if self.topology.has_racks() => only(Plugin::Block),
            Some(Format::Tree) | None => only(Plugin::Tree),
        };
        // slurmctld loads no file that lacks a topology which a node names. A flat one has any unit.
        for (name, _) in pinned {
            if !topologies.iter().any(|named| named.name == *name) {
                let is_default =
                    name == Entry::DEFAULT && !topologies.iter().any(|named| named.cluster_default);
                topologies.push(Named::whole(name, Plugin::Flat, is_default));
            }
        }
        let options = Options {
            block_sizes: self.config.block_sizes.clone(),
            block_name: self.config.block_name.clone(),
            topologies,
            skeleton,
            cluster: Some(&cluster),
            ..Options::default()
        };
        slurm::render(self.topology, Format::Yaml, &Options { nodes: Some(hosts), ..options })
    }
}
