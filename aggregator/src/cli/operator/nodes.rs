//! `topofleet nodes`, `node` and `capacity`.

use std::collections::HashMap;

use anyhow::Result;
use topofleet_common::NodeName;
use topofleet_topology::{hostlist, slurm, wording::counted};

use super::{
    client::Common,
    findings,
    screen::{BOLD, FAINT, PLAIN, Screen, ago, brief, now, or_dash, style},
};
use crate::api::model::{Capacity, Health, Location, Node, NodeDetail, NodeFilter, Nodes};

/// The domains with fewest healthy trays are the ones worth a visit.
const MOST_DOMAINS: usize = 20;

#[derive(Debug, clap::Args)]
pub struct List {
    #[command(flatten)]
    filter: NodeFilter,
    /// Print only one hostlist, for scontrol or pdsh (nothing if no node matches)
    #[arg(long, conflicts_with_all = ["json", "long"])]
    hostlist: bool,
    /// One line for each node, in place of one for each set of like nodes
    #[arg(long, short)]
    long: bool,
    #[command(flatten)]
    common: Common,
}

impl List {
    pub fn run(self) -> Result<()> {
        let listed: Nodes = self.common.connect()?.get("nodes", &self.filter)?;
        self.common.print(&listed, |screen, Nodes { hostlist, nodes }| match nodes.is_empty() {
            true => eprintln!("No node matches."),
            false if self.hostlist => screen.line(PLAIN, hostlist),
            false if self.long => each_node(screen, nodes),
            false => like_nodes(screen, nodes),
        })
    }
}

fn tone(health: Health) -> clap::builder::styling::Style {
    if health == Health::Ok { PLAIN } else { style(health) }
}

fn path(node: &Node, separator: &str) -> String {
    node.path.iter().rev().map(String::as_str).collect::<Vec<_>>().join(separator)
}

fn each_node(screen: &mut Screen, nodes: &[Node]) {
    let rows = nodes.iter().map(|node| {
        let row = [
            node.name.clone(),
            node.health.name().into(),
            node.agent.state.name().into(),
            or_dash(node.agent.version.as_ref()),
            path(node, "/"),
            node.block.clone(),
            or_dash(node.domain.as_ref()),
        ];
        (tone(node.health), row)
    });
    screen.table(["NODE", "HEALTH", "AGENT", "VERSION", "GROUPS", "BLOCK", "DOMAIN"], rows);
}

/// As `sinfo` does: one line for all the nodes that it would say the same of.
fn like_nodes(screen: &mut Screen, nodes: &[Node]) {
    let (mut sets, mut index) = (Vec::<Vec<&Node>>::new(), HashMap::new());
    for node in nodes {
        let likeness = (&node.path, &node.block, node.health.name(), node.agent.state.name());
        let at = *index.entry(likeness).or_insert(sets.len());
        sets.resize_with(sets.len().max(at + 1), Vec::new);
        sets[at].push(node);
    }
    let rows = sets.iter().map(|set| {
        let row = [
            or_dash(set[0].path.first()),
            set[0].block.clone(),
            set[0].health.name().into(),
            set[0].agent.state.name().into(),
            set.len().to_string(),
            hostlist::fold(set.iter().map(|node| &node.name)),
        ];
        (tone(set[0].health), row)
    });
    screen.table(["LEAF", "BLOCK", "HEALTH", "AGENT", "COUNT", "NODES"], rows);
}

#[derive(Debug, clap::Args)]
pub struct One {
    /// In any case, with or without its domain
    name: NodeName,
    #[command(flatten)]
    common: Common,
}

impl One {
    pub fn run(self) -> Result<()> {
        let detail = self.common.connect()?.get(&format!("nodes/{}", self.name), &())?;
        self.common.print(&detail, |screen, detail| {
            place(screen, detail);
            detail.quarantine.iter().for_each(|case| super::quarantine::describe(screen, case));
            hardware(screen, detail);
            screen.gap();
            detail.findings.iter().for_each(|finding| findings::describe(screen, finding));
        })
    }
}

fn place(screen: &mut Screen, detail: &NodeDetail) {
    let (node, agent) = (&detail.node, &detail.node.agent);
    screen.put(BOLD, format!("{}: ", node.name)).line(style(node.health), node.health.name());
    screen.gap();
    screen.fact("Groups", PLAIN, path(node, " > "));
    screen.fact("", FAINT, &detail.reason);
    if let Some(since) = detail.absent_since {
        screen.fact("", style(Health::Warning), format!("last seen {}", ago(since, now())));
    }
    screen.fact("Block", PLAIN, &node.block);
    screen.fact("Domain", PLAIN, node.domain.as_deref().unwrap_or("none"));
    if let Some(evidence) = &detail.domain_evidence {
        screen.fact("", FAINT, evidence);
    }
    let facts = [
        Some(agent.state.name().replace('-', " ")),
        agent.silent_since.map(|since| format!("last heard {}", ago(since, now()))),
        agent.address.as_ref().map(|address| format!("from {address}")),
        agent.version.as_ref().map(|version| format!("version {version}")),
        detail.kernel.as_ref().map(|kernel| format!("kernel {kernel}")),
        detail.driver.as_ref().map(|driver| format!("driver {driver}")),
    ];
    screen.fact("Agent", PLAIN, facts.into_iter().flatten().collect::<Vec<_>>().join(", "));
}

fn hardware(screen: &mut Screen, detail: &NodeDetail) {
    if !detail.gpus.is_empty() {
        let rows = detail.gpus.iter().map(|gpu| {
            let [name, uuid] = [&gpu.name, &gpu.uuid].map(|text| or_dash(text.as_ref()));
            let at = gpu.location.as_ref().map(|Location { chassis_serial, slot, tray }| {
                format!("chassis {chassis_serial}, slot {slot}, tray {tray}")
            });
            (PLAIN, [gpu.index.to_string(), name, uuid, or_dash(at), gpu.summary.clone()])
        });
        screen.gap();
        screen.table(["GPU", "NAME", "UUID", "LOCATION", "NVLINK"], rows);
    }
    if !detail.affinity.is_empty() {
        let rows = detail.affinity.iter().map(|gpu| {
            let [link, distance] =
                [&gpu.pcie_link, &gpu.distance].map(|text| or_dash(text.as_ref()));
            let devices = or_dash(Some(gpu.devices.join(" ")).filter(|text| !text.is_empty()));
            (PLAIN, [gpu.pci_address.clone(), or_dash(gpu.numa_node), link, distance, devices])
        });
        screen.gap();
        screen.table(["GPU AT", "NUMA", "PCIE", "DISTANCE", "NEAREST ADAPTERS"], rows);
    }
    if !detail.ports.is_empty() {
        let rows = detail.ports.iter().map(|port| {
            let (tone, role) = match (&port.switch, port.compute) {
                (None, _) if port.up => (FAINT, "unknown"),
                (None, _) => (style(Health::Warning), "no link"),
                (_, true) => (PLAIN, "compute"),
                (_, false) => (FAINT, "other"),
            };
            let row = [
                port.device.clone(),
                or_dash(port.guid.as_ref()),
                or_dash(port.lid),
                or_dash(port.rate.as_ref()),
                or_dash(port.far().map(|end| end.device)),
                or_dash(port.far().map(|end| end.port).filter(|port| !port.is_empty())),
                role.into(),
                format!("{}, {}", port.source, ago(port.observed_at, now())),
            ];
            (tone, row)
        });
        screen.gap();
        screen
            .table(["DEVICE", "GUID", "LID", "RATE", "SWITCH", "PORT", "FABRIC", "SEEN BY"], rows);
    }
}

pub fn capacity(common: &Common) -> Result<()> {
    let capacity: Capacity = common.connect()?.get("capacity", &())?;
    common.print(&capacity, |screen, Capacity { domains, .. }| {
        let mut short: Vec<_> = domains.iter().filter(|d| d.healthy < d.trays).collect();
        short.sort_by_key(|domain| domain.healthy);
        let (all, ailing) = (counted(domains.len(), "NVLink domain"), short.len());
        screen.line(BOLD, format!("{all}, {ailing} with a tray that is not healthy"));
        if !short.is_empty() {
            let rows = short.iter().take(MOST_DOMAINS).map(|domain| {
                let healthy = format!("{} of {}", domain.healthy, domain.trays);
                (PLAIN, [domain.block.clone(), healthy, brief(&domain.unhealthy_hostlist)])
            });
            screen.gap();
            screen.table(["BLOCK", "HEALTHY", "NOT HEALTHY"], rows);
        }
        if ailing > MOST_DOMAINS {
            screen.line(FAINT, format!("and {} more, which --json lists", ailing - MOST_DOMAINS));
        }
        screen.gap();
        let healthy: Vec<_> = domains.iter().map(|domain| domain.healthy).collect();
        slurm::capacity(&healthy).to_string().lines().for_each(|line| screen.line(PLAIN, line));
    })
}
