//! What the core knew at one moment.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use topofleet_common::{NodeName, Timestamp};
use topofleet_topology::{Finding, Ledger, Settings, TopologyPlan};

use super::{
    EngineId, EngineStatus, Freeze, Inventory, LinkHistories, Revision, Scheduler, Silence,
    SlurmTarget, SourceId, quarantine::Overview,
};

#[derive(Debug, Clone)]
pub struct Snapshot {
    /// Grows with each snapshot. This and `plan_duration` are the daemon's to set.
    pub generation: u64,
    pub started_at: Timestamp,
    /// The latest plan, which may not be published. It is empty until `plans` is above zero.
    pub plan: Arc<TopologyPlan>,
    pub planned_at: Timestamp,
    pub plan_duration: Duration,
    /// How many plans have been made since the start.
    pub plans: u64,
    pub published: Option<Arc<Revision>>,
    pub published_at: Option<Timestamp>,
    /// Why the plan is not published, other than a freeze.
    pub withheld: Option<String>,
    /// Whether `topofleet approve` has something to pass.
    pub awaiting_approval: bool,
    /// The plan's, the engines', the fleet's and the daemon's own, worst first. Includes silenced ones.
    pub findings: Arc<[Finding]>,
    /// When each of them began, by its id.
    pub began: Arc<HashMap<String, Timestamp>>,
    pub silences: Vec<Silence>,
    pub links: Arc<LinkHistories>,
    pub connected: Arc<BTreeMap<NodeName, SocketAddr>>,
    /// Includes those that have not been read yet.
    pub sources: BTreeMap<SourceId, SourceState>,
    /// Includes those that have not reported yet.
    pub engines: BTreeMap<EngineId, EngineState>,
    pub frozen: Option<Freeze>,
    pub quarantine: Arc<Overview>,
    /// Whether a plan has been made, there is a revision and the next can be stored.
    pub ready: bool,
    /// What `plan` was made with.
    pub settings: Arc<Settings>,
    pub basis: Arc<Ledger>,
}

impl Snapshot {
    pub fn is_silenced(&self, finding: &Finding) -> bool {
        self.silences.iter().any(|silence| silence.matches(finding))
    }

    pub fn shows_the_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.plan, &other.plan)
            && Arc::ptr_eq(&self.links, &other.links)
            && Arc::ptr_eq(&self.connected, &other.connected)
            && Arc::ptr_eq(&self.began, &other.began)
            && (self.plans, self.published_at, self.ready)
                == (other.plans, other.published_at, other.ready)
            && (&self.findings, &self.silences) == (&other.findings, &other.silences)
            && self.quarantine == other.quarantine
            && (&self.sources, &self.engines, &self.frozen)
                == (&other.sources, &other.engines, &other.frozen)
    }

    /// What `approve` and `resume` would publish.
    pub fn pending(&self) -> Arc<TopologyPlan> {
        if self.plan.hold.is_none() {
            return self.plan.clone();
        }
        let mut ledger = Ledger::clone(&self.plan.ledger);
        ledger.approve();
        TopologyPlan::new(self.plan.evidence().clone(), &self.settings, &ledger, self.planned_at)
            .into()
    }

    /// The engine that asks Slurm itself knows better than one that reads a slurm.conf.
    pub fn slurm_target(&self) -> Option<&SlurmTarget> {
        let live = self.engines.get(&EngineId::Scheduler(Scheduler::Slurm));
        live.into_iter()
            .chain(self.engines.values())
            .find_map(|engine| engine.status.slurm.as_deref())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SourceState {
    /// When its last good data was last known to be true.
    pub observed_at: Option<Timestamp>,
    /// Why the latest attempt failed.
    pub error: Option<String>,
    /// What its command printed then. Only for callers with a token.
    pub detail: Option<String>,
}

impl SourceState {
    pub(super) fn all(
        settings: &super::Settings,
        inventory: &Inventory,
        complaints: &BTreeMap<SourceId, String>,
    ) -> BTreeMap<SourceId, Self> {
        let (readings, errors) = (inventory.readings(), inventory.errors());
        let state = |source: &SourceId| Self {
            observed_at: inventory
                .confirmed_at(source)
                .or(readings.get(source).map(|held| held.said_at)),
            error: errors.get(source).cloned(),
            detail: errors.get(source).and(complaints.get(source)).cloned(),
        };
        let swept = readings.keys().filter(|source| matches!(source, SourceId::Sweep(_)));
        let sources = settings.sources.iter().chain(swept).chain(errors.keys());
        sources.map(|source| (source.clone(), state(source))).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EngineState {
    pub status: EngineStatus,
    /// `None` until it has reported.
    pub at: Option<Timestamp>,
}
