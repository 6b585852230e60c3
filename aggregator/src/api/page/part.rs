//! What the page shows of any part of the cluster: the nodes that depend on it, and its findings.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use topofleet_common::{NodeName, natural_order};
use topofleet_topology::{End, Finding, hostlist, same_cable};

use crate::api::{
    asked::{Nodes, Place},
    error::{Error, Reply},
    findings::listed,
    links,
    model::{self, Findings},
    view::View,
};

/// A finding about a whole switch can blame hundreds of cables, and each plot takes 10 KB.
const MOST_PLOTS: usize = 8;

#[derive(Deserialize)]
pub struct Asked {
    /// A part's name, a finding's id, or the text of a search.
    pub name: String,
    /// For a cable, the port on the device with that name.
    #[serde(default)]
    pub port: String,
    /// For each list.
    pub limit: Option<usize>,
}

#[derive(Serialize)]
pub struct Part {
    /// In natural order.
    pub nodes: Vec<NodeName>,
    hostlist: String,
    findings: Findings,
}

impl Part {
    pub fn new<'a>(
        view: &View<'_>,
        asked: &Asked,
        nodes: impl IntoIterator<Item = &'a NodeName>,
        findings: impl IntoIterator<Item = &'a Finding>,
    ) -> Self {
        let mut nodes = Vec::from_iter(BTreeSet::from_iter(nodes).into_iter().cloned());
        nodes.sort_by(|a, b| natural_order(a.as_str(), b.as_str()));
        let findings = findings.into_iter().map(|finding| (finding, Place::On)).collect();
        let findings = listed(view, findings, asked.limit);
        Self { hostlist: hostlist::fold(&nodes), nodes, findings }
    }
}

/// Those that name one of the nodes, are above one, or are about its domain.
pub fn findings_of<'a>(view: &'a View<'_>, nodes: &[&NodeName]) -> Vec<&'a Finding> {
    let plan = &view.snapshot.plan;
    let (nodes, branches) = (Nodes::new(nodes.iter().copied().cloned()), plan.branches());
    let concerns = |finding: &&Finding| {
        nodes.place(finding, &branches).is_some()
            || plan.topology.blocks_about([*finding]).iter().any(|it| nodes.has_any(&it.nodes))
    };
    view.snapshot.findings.iter().filter(concerns).collect()
}

/// What these cables have counted lately.
pub fn counted(view: &View<'_>, cables: &[&[End]]) -> Vec<model::Link> {
    let (tracks, now) = (view.snapshot.links.tracks.iter(), view.app.handle.clock.now());
    let own = tracks.filter(|track| cables.iter().any(|ends| same_cable(ends, &track.cable.ends)));
    own.take(MOST_PLOTS).map(|track| links::link(view, track, now)).collect()
}

#[derive(Serialize)]
pub struct OneFinding {
    #[serde(flatten)]
    part: Part,
    /// The blocks of the domains that it is about.
    domains: Vec<String>,
    links: Vec<model::Link>,
}

pub fn find_finding<'a>(view: &'a View<'_>, id: &str) -> Option<&'a Finding> {
    view.snapshot.findings.iter().find(|finding| finding.id() == id)
}

pub fn finding(view: &View<'_>, asked: &Asked) -> Reply<OneFinding> {
    let plan = &view.snapshot.plan;
    let finding = find_finding(view, &asked.name)
        .ok_or_else(|| Error::not_found("no present finding has this id"))?;
    let blocks = plan.topology.blocks_about([finding]).into_iter();
    Ok(OneFinding {
        part: Part::new(view, asked, plan.nodes_concerned([finding].into_iter()), [finding]),
        domains: blocks.map(|block| block.name.to_string()).collect(),
        links: counted(view, &Vec::from_iter(finding.cables())),
    })
}
