//! The trays for which the left-domain hook has yet to run. They are stored with the revision, so that
//! a restart between publishing and the hook cannot leave a tray undrained.

use std::collections::BTreeSet;

use topofleet_common::NodeName;
use topofleet_topology::{Finding, Kind, Severity, TopologyPlan, wording::hosts};

use super::Controls;

#[derive(Debug, Default)]
pub(super) struct HookRuns {
    /// The nodes that it is running for, or has failed for since the start.
    started: BTreeSet<NodeName>,
    pub failure: Option<Finding>,
}

/// The trays that await the hook once this plan is published.
pub(super) fn owed(plan: &TopologyPlan, controls: &Controls, has_hook: bool) -> BTreeSet<NodeName> {
    let still_due = |node: &&NodeName| {
        has_hook && plan.topology.nodes.get(*node).is_some_and(|place| place.domain.is_none())
    };
    controls.awaiting_hook.iter().chain(&plan.left_domain).filter(still_due).cloned().collect()
}

impl HookRuns {
    /// The nodes to run it for now.
    pub(super) fn start(&mut self, controls: &Controls) -> Vec<NodeName> {
        self.started.retain(|node| controls.awaiting_hook.contains(node));
        let nodes: Vec<_> = controls.awaiting_hook.difference(&self.started).cloned().collect();
        self.started.extend(nodes.clone());
        nodes
    }

    /// The trays still await the hook: the next start tries again, and so raises the finding again.
    pub(super) fn fail(&mut self, nodes: Vec<NodeName>, cause: &str) {
        let message = format!("the left-domain hook failed for {}: {cause}", hosts(&nodes));
        tracing::error!("{message}");
        let remedy = "Drain the nodes yourself and mend the hook. `topofleet rescan` clears this.";
        let earlier = self.failure.take().into_iter().flat_map(|earlier| earlier.nodes);
        let finding = Finding::new(Kind::HookFailed, Severity::Critical, message, remedy);
        self.failure = Some(finding.with_nodes(nodes.into_iter().chain(earlier)));
    }

    /// The controls once the hook has run for these nodes.
    pub(super) fn settle(&mut self, nodes: &[NodeName], controls: &Controls) -> Controls {
        let mut controls = controls.clone();
        for node in nodes {
            self.started.remove(node);
            controls.awaiting_hook.remove(node);
        }
        controls
    }
}
