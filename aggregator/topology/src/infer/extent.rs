//! How much of a cluster the evidence shows.

use std::fmt;

use crate::{infer::plan::TopologyPlan, wording::counted};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub nodes: usize,
    pub switches: usize,
    pub cables: usize,
}

impl TopologyPlan {
    /// A cable that several sources show counts once.
    pub fn extent(&self) -> Extent {
        let survey = &self.working.survey;
        let switches = 0..survey.switches.len();
        let links: usize = switches.clone().map(|at| survey.links_on(at).count()).sum();
        let trunk_ends: usize = switches.clone().map(|at| survey.trunks_of(at).count()).sum();
        let (nodes, switches) = (self.topology.nodes.len(), switches.len());
        Extent { nodes, switches, cables: links + trunk_ends / 2 }
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (nodes, switches) = (counted(self.nodes, "node"), counted(self.switches, "switch"));
        write!(out, "{nodes}, {switches} and {}", counted(self.cables, "cable"))
    }
}
