//! The cables that each GPU of a node sends over.

use std::collections::BTreeMap;

use topofleet_common::{
    SmolStr,
    report::{Adapter, NodeReport, Pci, Rdma, RdmaPort},
};

use super::part::Asked;
use crate::api::{error::Reply, node, view::View};

/// The names of the node's ports, by each GPU's PCI address.
type Pairs = BTreeMap<SmolStr, Vec<SmolStr>>;

pub fn pairs(view: &View<'_>, asked: &Asked) -> Reply<Pairs> {
    let agent = node::find(view, &asked.name)?.agent;
    let known = agent.and_then(|agent| view.snapshot.plan.evidence().agents.get(&agent));
    Ok(known.and_then(|known| of_report(&known.report)).unwrap_or_default())
}

fn of_report(report: &NodeReport) -> Option<Pairs> {
    let (pci, rdma) = (report.pci.as_ref()?, report.rdma.as_ref()?);
    let each = pci.affinity(rdma).into_iter().map(|near| {
        let mut names = Vec::from_iter(near.ports.iter().flat_map(|it| cabled(pci, rdma, it)));
        names.sort();
        names.dedup();
        (near.gpu.address.clone(), names)
    });
    Some(each.collect())
}

/// In switchdev mode a job opens a virtual function, which sends over every plane of its adapter.
fn cabled(pci: &Pci, rdma: &Rdma, opened: &RdmaPort) -> Vec<SmolStr> {
    let is_behind = |adapter: &&Adapter| {
        adapter.switchdev.as_ref().is_some_and(|functions| {
            adapter.holds(opened) || opened.pci_address.iter().any(|it| functions.contains(it))
        })
    };
    match pci.adapters.iter().find(is_behind) {
        Some(adapter) => adapter.ports(rdma).map(RdmaPort::name).collect(),
        None => vec![opened.name()],
    }
}
