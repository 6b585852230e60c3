//! The latest plan, and the revisions that plans become.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use topofleet_common::Timestamp;
use topofleet_topology::{Finding, Kind, Ledger, Settings, Topology, TopologyPlan, diff::Diff};

use super::{Commit, Controls, Entry, Planner, Revision, gate::Withheld};

pub(super) struct Latest {
    pub plan: Arc<TopologyPlan>,
    /// What it was made with.
    pub settings: Arc<Settings>,
    pub basis: Arc<Ledger>,
    pub at: Timestamp,
    pub withheld: Option<Withheld>,
    /// `None` until they are asked for, so that a publication never waits for them.
    findings: Option<Vec<Finding>>,
    /// Freeing a large plan takes time too, so it is kept until then.
    before: Option<Arc<TopologyPlan>>,
}

impl Latest {
    pub(super) fn nothing(at: Timestamp) -> Self {
        let (settings, basis) = Default::default();
        let plan = Planner::default().plan(&Settings::default(), None, at).into();
        Self { plan, settings, basis, at, withheld: None, findings: Some(Vec::new()), before: None }
    }

    /// `None` if a bug stopped it.
    pub(super) fn next(
        &self,
        planner: &Planner,
        settings: Settings,
        at: Timestamp,
    ) -> Option<Self> {
        let plan = guarded(|| planner.plan(&settings, Some(&self.plan), at))?.into();
        let (settings, basis) = (settings.into(), planner.ledger.clone());
        Some(Self {
            plan,
            settings,
            basis,
            at,
            withheld: None,
            findings: None,
            before: Some(self.plan.clone()),
        })
    }

    pub(super) fn awaits_approval(&self) -> bool {
        self.withheld.as_ref().map_or(self.plan.hold.is_some(), Withheld::approvable)
    }

    /// `None` if a bug stopped them.
    pub(super) fn findings(&mut self) -> Option<&[Finding]> {
        // Faults in evidence that is still arriving, or a hold on nothing, would be false alarms.
        let arriving = self.settings.hold_first_publication
            && matches!(self.withheld, Some(Withheld::Starting(_)));
        let is_empty = matches!(self.withheld, Some(Withheld::Empty | Withheld::NoNodeList));
        self.before = None;
        if self.findings.is_none() {
            let findings = self.findings.insert(Vec::new());
            if !arriving {
                *findings = guarded(|| self.plan.findings())?;
                findings.retain(|finding| !is_empty || finding.kind != Kind::ApprovalNeeded);
            }
        }
        self.findings.as_deref()
    }
}

/// Stored evidence that trips a bug would otherwise end the daemon at every start.
fn guarded<T>(pure: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(pure)).ok()
}

/// What is stored besides the evidence and the ledger.
#[derive(Debug)]
pub(super) struct Published {
    pub revision: Option<(Arc<Revision>, Timestamp)>,
    pub controls: Controls,
    /// Whether the database lacks these, having been lost.
    pub recovering: bool,
}

impl Published {
    pub(super) fn topology(&self) -> Option<&Topology> {
        self.revision.as_ref().map(|(revision, _)| &revision.topology)
    }

    pub(super) fn number(&self) -> Option<u64> {
        self.revision.as_ref().map(|(revision, _)| revision.number)
    }

    pub(super) fn after(
        &self,
        topology: Topology,
        cause: String,
        at: Timestamp,
    ) -> (Entry, Arc<Revision>) {
        let number = self.number().unwrap_or(0) + 1;
        let diff = Diff::between(self.topology().unwrap_or(&Topology::default()), &topology);
        (Entry { number, at, cause, diff, kept: true }, Arc::new(Revision { number, topology }))
    }

    /// Takes over what has been stored, and says whether any of it is new.
    pub(super) fn take(&mut self, commit: &Commit) -> bool {
        if let Some((entry, revision)) = &commit.revision {
            tracing::info!("revision {}: {} ({})", entry.number, entry.diff.summary(), entry.cause);
            (self.revision, self.recovering) = (Some((revision.clone(), commit.time)), false);
        }
        let controls = commit.controls.clone().filter(|new| *new != self.controls);
        controls.map(|new| self.controls = new).is_some() || commit.revision.is_some()
    }
}
