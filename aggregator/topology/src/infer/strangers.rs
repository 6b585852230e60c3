//! Names that a source gives a domain, and that no node has.

use topofleet_common::NodeName;

use super::plan::TopologyPlan;

pub struct Strangers<'a> {
    pub source: &'a str,
    pub names: Vec<&'a NodeName>,
    /// Whether the source names no known node at all.
    pub only: bool,
}

impl TopologyPlan {
    pub fn strangers(&self) -> impl Iterator<Item = Strangers<'_>> {
        let survey = &self.working.survey;
        let sources = survey.sources.iter().filter(|_| !survey.hosts.is_empty());
        sources.filter_map(|(source, read)| {
            // A tray with a location is joined by that first.
            let trays = &read.data.trays;
            let named = trays.iter().filter(|tray| tray.location.is_none());
            let named = named.filter_map(|tray| tray.node.as_ref());
            let names: Vec<_> = named.filter(|name| !survey.knows(name)).collect();
            let only = names.len() == trays.len();
            (!names.is_empty()).then(|| Strangers { source, names, only })
        })
    }

    /// A source of domains that names no known node, so that its domains would be lost.
    pub fn source_of_strangers(&self) -> Option<&str> {
        self.strangers().find(|strangers| strangers.only).map(|strangers| strangers.source)
    }
}
