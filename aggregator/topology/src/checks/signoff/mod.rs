//! Passes or fails each rack by the findings, and puts their remedies in the order of the racks.

mod aspect;
mod bandwidth;
mod blame;
mod work;

use std::collections::BTreeSet;

pub use aspect::Aspect;
pub use bandwidth::{Capacity, GroupUplinks};
use topofleet_common::{NodeName, SmolStr, natural_order};
pub use work::Task;

use self::{aspect::Coverage, blame::Blame};
use super::{plan::Named, view::View};
use crate::{
    infer::TopologyPlan,
    model::{Finding, UNPLACED},
    wording::{agree, hosts},
};

#[derive(Debug)]
pub struct Signoff<'a> {
    /// One for each leaf group, in natural order.
    pub racks: Vec<RackSignoff<'a>>,
    /// Faults that are in no rack, and sources that cannot be trusted.
    pub elsewhere: Vec<&'a Finding>,
    /// The nodes with no fault of their own, of their leaves' uplinks, or that cuts them off.
    pub ready: Vec<&'a NodeName>,
    /// The leaf groups, then each tier above.
    pub uplinks: Vec<GroupUplinks>,
    pub work: Vec<Task<'a>>,
}

#[derive(Debug)]
pub struct RackSignoff<'a> {
    pub name: &'a SmolStr,
    pub nodes: &'a [NodeName],
    /// In the order of [`Aspect::ALL`]: whether it passes. `None` if no fault was found, and the
    /// evidence does not cover the whole rack.
    pub verdicts: [Option<bool>; Aspect::ALL.len()],
    pub failures: Vec<Failure<'a>>,
}

#[derive(Debug)]
pub struct Failure<'a> {
    pub aspect: Aspect,
    pub message: String,
    pub finding: Option<&'a Finding>,
}

impl TopologyPlan {
    /// `findings` can include a running aggregator's. `is_counted` says whether anything watches a
    /// node's error counters.
    pub fn signoff<'a>(
        &'a self,
        findings: &'a [Finding],
        is_counted: impl Fn(&NodeName) -> bool,
    ) -> Signoff<'a> {
        let (view, topology) = (View::new(self), &self.topology);
        let blame = Blame::new(&view);
        let coverage = Coverage { planned: Named::new(&view), is_counted: &is_counted };
        let mut failures = Vec::from_iter(topology.groups.iter().map(|_| Vec::new()));
        let (mut unready, mut elsewhere, mut faults) =
            (BTreeSet::<&NodeName>::new(), Vec::new(), Vec::new());
        for finding in findings {
            let Some(impact) = blame.impact(finding) else { continue };
            for &(group, aspect) in &impact.groups {
                let message = finding.message.clone();
                failures[group].push(Failure { aspect, message, finding: Some(finding) });
            }
            elsewhere.extend(impact.groups.is_empty().then_some(finding));
            faults.push((finding, impact.groups.first().map(|it| it.0)));
            unready.extend(impact.nodes);
        }

        let mut racks = Vec::new();
        for (group, mut failures) in topology.groups.iter().zip(failures) {
            // Storage servers and nodes that are declared off the fabric are in no rack.
            if group.nodes.is_empty() || (group.name == UNPLACED && failures.is_empty()) {
                continue;
            }
            let members = Vec::from_iter(group.nodes.iter().filter_map(|it| view.survey.host(it)));
            let mut outside = aspect::trays_without_domain(&view, &members);
            outside.retain(|node| !unready.contains(node));
            if !outside.is_empty() {
                let (nodes, verb) = (hosts(&outside), agree(outside.len(), "is", "are"));
                let message =
                    format!("{nodes} {verb} in no NVLink domain, unlike the rest of the rack");
                failures.push(Failure { aspect: Aspect::Nvlink, message, finding: None });
                unready.extend(outside);
            }
            let verdicts =
                Aspect::ALL.map(|aspect| match failures.iter().any(|it| it.aspect == aspect) {
                    true => Some(false),
                    false => aspect.is_checked(&view, &members, &coverage).then_some(true),
                });
            racks.push(RackSignoff { name: &group.name, nodes: &group.nodes, verdicts, failures });
        }
        racks.sort_by(|a, b| natural_order(a.name, b.name));
        let placed = racks.iter().filter(|rack| rack.name != UNPLACED).flat_map(|rack| rack.nodes);
        Signoff {
            ready: placed.filter(|node| !unready.contains(node)).collect(),
            uplinks: bandwidth::by_group(&view),
            work: work::in_rack_order(&blame, &faults),
            racks,
            elsewhere,
        }
    }
}
