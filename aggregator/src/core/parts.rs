//! Notices, from one plan to the next, that a part has been replaced or a switch has gone.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use topofleet_common::Timestamp;
use topofleet_topology::{
    Ledger, MissingParts, Part, TopologyPlan, replaced_by_agents, replaced_in,
};

use super::JournalChanges;

/// A new tray's adapters and GPUs show as their drivers load, and are no further replacements.
const BOOT: Duration = Duration::from_secs(10 * 60);

pub(super) struct Parts {
    /// The plan and the stored ledger that were last looked at.
    seen: Option<(Arc<TopologyPlan>, Arc<Ledger>)>,
    missing: MissingParts,
    new_trays: BTreeMap<String, Timestamp>,
}

impl Parts {
    pub(super) fn new(missing: MissingParts) -> Self {
        Self { seen: None, missing, new_trays: BTreeMap::new() }
    }

    /// `ledger` is the stored one, so recabling during a freeze is not taken for a replacement.
    pub(super) fn observe(
        &mut self,
        plan: &Arc<TopologyPlan>,
        ledger: &Arc<Ledger>,
        unsaved: &mut JournalChanges,
        now: Timestamp,
    ) {
        let seen = self.seen.replace((plan.clone(), ledger.clone()));
        let Some((old_plan, old_ledger)) = seen else { return };
        let mut found = Vec::new();
        if !Arc::ptr_eq(&old_plan, plan) {
            let changed;
            (found, changed) =
                replaced_by_agents(old_plan.evidence(), plan.evidence(), &mut self.missing);
            let rows = changed.into_iter().map(|node| (self.missing.get(&node).cloned(), node));
            unsaved.missing_parts.extend(rows.map(|(parts, node)| (node, parts)));
            let gone = old_plan.switches_gone_in(plan).into_iter();
            unsaved.last_cables.extend(gone.map(|(switch, cables)| (switch, (now, cables))));
        }
        if !Arc::ptr_eq(&old_ledger, ledger) {
            found.extend(replaced_in(&old_ledger, ledger, plan));
        }
        self.new_trays.retain(|_, at| now.since(*at) < BOOT);
        for replacement in found {
            if self.new_trays.contains_key(&replacement.device) {
                continue;
            }
            if replacement.part == Part::Tray {
                self.new_trays.insert(replacement.device.clone(), now);
            }
            tracing::info!("{replacement}");
            unsaved.replacements.push((now, replacement));
        }
    }

    pub(super) fn mark_all_unsaved(&self, unsaved: &mut JournalChanges) {
        let rows = self.missing.iter().map(|(node, parts)| (node.clone(), Some(parts.clone())));
        unsaved.missing_parts.extend(rows);
    }
}
