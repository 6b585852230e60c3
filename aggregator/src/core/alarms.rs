//! The findings that are not about the hardware: those of the daemon itself and of its parts.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use topofleet_common::Timestamp;
use topofleet_topology::{Finding, Kind, Severity, Subject};

use super::{Content, EngineId, EngineState, EngineStatus, Freeze, Inventory, Reporter, SourceId};

#[derive(Debug, Default)]
pub(super) struct Alarms {
    /// The core's, one of each kind.
    own: BTreeMap<Kind, Finding>,
    pub reported: BTreeMap<Reporter, Vec<Finding>>,
    pub engines: BTreeMap<EngineId, EngineState>,
    /// What each source's command printed in its latest failure.
    pub complaints: BTreeMap<SourceId, String>,
    pub damaged_copy: Option<PathBuf>,
}

impl Alarms {
    /// Logs it, unless it is the same again.
    fn raise(&mut self, kind: Kind, severity: Severity, message: &str, remedy: &str) {
        let finding = Finding::new(kind, severity, message, remedy);
        if self.own.insert(kind, finding.clone()) != Some(finding) {
            tracing::error!("{message}");
        }
    }

    pub(super) fn clear(&mut self, kind: &Kind) -> bool {
        self.own.remove(kind).is_some()
    }

    pub(super) fn has(&self, kind: &Kind) -> bool {
        self.own.contains_key(kind)
    }

    pub(super) fn store_failed(&mut self, cause: &str) {
        let message = format!("nothing new is published, because it cannot be stored: {cause}");
        let remedy =
            "Free space in the state folder, or mend its disk. Publishing resumes by itself.";
        self.raise(Kind::StoreFailed, Severity::Critical, &message, remedy);
    }

    pub(super) fn internal_error(&mut self) {
        let message = "a bug in topofleet stopped the latest plan; what is published stays";
        let remedy = "Report it, with the log and a copy from `topofleet backup`.";
        self.raise(Kind::InternalError, Severity::Critical, message, remedy);
    }

    pub(super) fn seed_unused(&mut self, why: &str) {
        let remedy = "Remove `seed`, and set [topology] `rename` and [slurm] `block-sizes` to what it \
                      has. Or stop the aggregator and remove topofleet.db*, checkpoint and last-commit \
                      from the state folder, which drops the history and keeps the agents enrolled.";
        self.raise(Kind::SeedUnused, Severity::Warning, why, remedy);
    }

    pub(super) fn take_status(&mut self, engine: EngineId, status: EngineStatus, now: Timestamp) {
        let held = self.engines.entry(engine.clone()).or_default();
        if !status.ok && status.summary != held.status.summary {
            tracing::warn!("engine {engine}: {}", status.summary);
        } else if status.ok && (!held.status.ok || status.applied != held.status.applied) {
            tracing::info!("engine {engine}: {}", status.summary);
        }
        *held = EngineState { status, at: Some(now) };
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Finding> {
        let damaged = self.damaged_copy.iter().map(|copy| {
            let message = format!(
                "the database was damaged or deleted, and its history lost; what was left is kept as {}",
                copy.display()
            );
            let remedy = "Check the disk, then delete that file and any others of its name.";
            Finding::new(Kind::DatabaseDamaged, Severity::Warning, message, remedy)
        });
        let engines = self.engines.values().flat_map(|engine| &engine.status.findings);
        self.own
            .values()
            .chain(self.reported.values().flatten())
            .chain(engines)
            .cloned()
            .chain(damaged)
    }
}

/// Age alone changes no plan, so it is judged here. A failing source has a finding already, and
/// one that has not been read since `started_at` is given its time.
pub(super) fn stale_sources(
    inventory: &Inventory,
    limit: Duration,
    started_at: Timestamp,
    now: Timestamp,
) -> impl Iterator<Item = Finding> {
    let stale = inventory.readings().iter().filter(move |(source, reading)| {
        let of_hardware = match &reading.content {
            Content::Fabric(data) => !data.cabling.switches.is_empty(),
            content => matches!(content, Content::Reports(_)),
        };
        let age = now.since(inventory.confirmed_at(source).unwrap_or(started_at));
        of_hardware && age > limit && !inventory.errors().contains_key(*source)
    });
    stale.map(move |(source, _)| {
        let limit = humantime::format_duration(limit);
        let message = format!("{source} is over {limit} old, so it hides any cable that has failed since");
        let remedy = "Refresh it, or mend what should. If it is not meant to change, raise `topology.stale-after`.";
        Finding::new(Kind::SourceStale, Severity::Warning, message, remedy).about([Subject::Source(source.to_string().into())])
    })
}

pub(super) fn frozen(freeze: &Freeze, changes_wait: bool) -> Finding {
    let (severity, effect) = match changes_wait {
        false => (Severity::Info, "no change is waiting"),
        true => (Severity::Warning, "changes are waiting"),
    };
    let message = format!("publishing is frozen ({}), and {effect}", freeze.reason);
    let remedy = match freeze.outlasted_an_upgrade() {
        false => "See what would change with `topofleet diff`, then run `topofleet resume`.",
        true => {
            "Slurm's file is still as another release wrote it. See what would change with \
             `topofleet diff FILE`, then run `topofleet resume`."
        }
    };
    Finding::new(Kind::Frozen, severity, message, remedy)
}
