//! Which findings put each node in quarantine, and which keep it there.

use std::collections::BTreeMap;

use topofleet_common::NodeName;
use topofleet_topology::{Finding, Severity};

use super::inputs::Inputs;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Faults<'a> {
    /// The worst finding of the policy's kinds that is not silenced.
    pub cause: Option<&'a Finding>,
    /// The worst that keeps a node in quarantine: of those kinds whatever is silenced, or any other
    /// sickness, since a dead switch or a lost adapter hides the faults of a cable.
    pub obstacle: Option<&'a Finding>,
}

pub(super) fn by_node<'a>(inputs: &Inputs<'a>) -> BTreeMap<&'a NodeName, Faults<'a>> {
    let mut faults = BTreeMap::<_, Faults>::new();
    let worse = |held: &mut Option<&'a Finding>, new: &'a Finding| {
        if held.is_none_or(|held| (new.severity, held.kind) > (held.severity, new.kind)) {
            *held = Some(new);
        }
    };
    for finding in inputs.findings.iter().filter(|finding| finding.severity > Severity::Info) {
        let kinds = &inputs.settings.quarantine.kinds;
        let chosen = kinds.contains(&finding.kind) || kinds.contains(&finding.cause());
        if !chosen && !finding.is_sickness() {
            continue;
        }
        let silenced = inputs.silences.iter().any(|silence| silence.matches(finding));
        for node in finding.nodes.iter().filter(|_| chosen || !silenced) {
            let own = faults.entry(node).or_default();
            worse(&mut own.obstacle, finding);
            if chosen && !silenced {
                worse(&mut own.cause, finding);
            }
        }
    }
    faults
}
