//! What happens at each snapshot, when the findings are worked out: the quarantine reviews them,
//! and the journal records them.

use std::{sync::Arc, time::Duration};

use topofleet_common::Timestamp;
use topofleet_topology::{Finding, Kind, Subject};

use super::{
    Planner, Settings, SourceId,
    alarms::{self, Alarms},
    gate::Withheld,
    journal::Journal,
    quarantine::{Inputs, Overview, Quarantine},
    settle::Timers,
    step::{Latest, Published},
};

/// Longer than any source's default timeout. By then a finding from before the start has ended,
/// whoever has not answered.
const LONGEST_START: Duration = Duration::from_secs(15 * 60);

/// The state at one moment, only to read.
pub(super) struct Review<'a> {
    pub settings: &'a Settings,
    pub planner: &'a Planner,
    pub published: &'a Published,
    pub latest: &'a Latest,
    pub timers: &'a Timers,
    pub alarms: &'a Alarms,
    pub has_planned: bool,
    pub started_at: Timestamp,
    pub now: Timestamp,
}

impl Review<'_> {
    /// Those that are about topofleet itself, and not about the hardware.
    pub(super) fn own_findings(&self) -> impl Iterator<Item = Finding> {
        let Self { settings, planner, published, latest, started_at, now, .. } = *self;
        let limit = settings.topology.stale_after;
        let frozen = published.controls.frozen.as_ref().map(|freeze| {
            alarms::frozen(freeze, published.topology() != Some(&latest.plan.topology))
        });
        (latest.withheld.as_ref().and_then(Withheld::finding).into_iter())
            .chain(self.alarms.all())
            .chain(alarms::stale_sources(&planner.inventory, limit, started_at, now))
            .chain(frozen)
    }

    pub(super) fn quarantine(&self, quarantine: &mut Quarantine, findings: &[Finding]) -> Overview {
        let controls = &self.published.controls;
        let can_store = !self.alarms.has(&Kind::StoreFailed);
        let pauses = [
            controls.frozen.as_ref().map(|_| "topofleet is frozen".into()),
            self.latest.withheld.as_ref().map(Withheld::reason),
            (!self.has_planned).then(|| "topofleet is starting".into()),
            (!can_store).then(|| "nothing can be stored".into()),
            self.alarms.has(&Kind::InternalError).then(|| "a bug stopped the plan".into()),
        ];
        let inputs = Inputs {
            settings: self.settings,
            plan: &self.latest.plan,
            findings,
            silences: &controls.at(self.now).silences,
            inventory: &self.planner.inventory,
            paused: pauses.into_iter().flatten().next(),
            settled: self.timers.burst.is_none(),
            can_store,
            now: self.now,
        };
        quarantine.review(&inputs, &controls.quarantine)
    }

    pub(super) fn record(&self, journal: &mut Journal, findings: &Arc<[Finding]>) {
        if !self.has_planned {
            return;
        }
        let Self { planner: Planner { inventory, ledger }, latest, alarms, now, .. } = *self;
        let whole = !alarms.has(&Kind::InternalError);
        journal.observe(findings, whole, &latest.plan, now);
        journal.parts.observe(&latest.plan, ledger, &mut journal.unsaved, now);

        // The failures of sources and engines are not stored, so they come back only in time.
        let is_calm = self.timers.burst.is_none();
        let works = |source: &SourceId| inventory.confirmed_at(source).is_some();
        let all_have_spoken = is_calm
            && self.timers.grace_ends.is_none()
            && alarms.engines.values().all(|engine| engine.at.is_some())
            && (self.settings.sources.iter())
                .all(|it| works(it) || inventory.errors().contains_key(it));
        let is_late = all_have_spoken || now.since(self.started_at) > LONGEST_START;
        let is_mended = |subject: &Subject| match subject {
            Subject::Source(name) => name.parse().is_ok_and(|it| works(&it)),
            _ => false,
        };
        journal.end_unconfirmed(self.started_at, |finding| {
            whole && (is_late || (is_calm && finding.subjects.iter().any(is_mended)))
        });
    }
}
