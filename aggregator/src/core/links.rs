//! Link health in the core: what the judge is told, what is shown of it, and when it is stored.
//! Nothing here asks for a plan.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use topofleet_common::{
    NodeName, Timestamp,
    counters::{Changes, Each},
};
use topofleet_topology::{
    Finding, Kind, Severity, Subject, TopologyPlan,
    health::{CableId, Judge, Round, Settings, Track},
};

use super::SourceId;

/// A finding is stored at once. Its history and its quiet time are worth a write only this often.
const SAVE_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub enum Counters {
    Agent(NodeName, Changes),
    /// Of a swept fabric, or why they cannot be read.
    Switches(SourceId, Result<Round, String>),
}

/// The cables that differ from the database, which has only those with a verdict.
pub type UnsavedLinks = Vec<(CableId, Option<Arc<Track>>)>;

/// The histories, as of a few seconds ago.
#[derive(Debug, Default)]
pub struct LinkHistories {
    pub tracks: Vec<Arc<Track>>,
    /// All that ports have counted since the start.
    pub counted: Each<u64>,
}

#[derive(Debug)]
pub(super) struct Links {
    judge: Judge,
    /// Why a fabric's switches cannot be read.
    unread: BTreeMap<SourceId, String>,
    /// `None` until they are asked for.
    findings: Option<Vec<Finding>>,
    histories: Option<Arc<LinkHistories>>,
    unsaved: BTreeSet<CableId>,
    save_at: Option<Timestamp>,
}

impl Links {
    pub(super) fn new(stored: Vec<Arc<Track>>, now: Timestamp) -> Self {
        let (unread, findings, histories, unsaved, save_at) = Default::default();
        Self { judge: Judge::new(stored, now), unread, findings, histories, unsaved, save_at }
    }

    pub(super) fn take(&mut self, counters: Counters, plan: &TopologyPlan, now: Timestamp) {
        match counters {
            Counters::Agent(agent, changes) => self.judge.take_changes(plan, &agent, changes, now),
            Counters::Switches(source, Ok(round)) => {
                if self.unread.remove(&source).is_some() {
                    tracing::info!("the switches' counters on {source} can be read again");
                }
                self.judge.take_round(plan, round, now);
            }
            Counters::Switches(source, Err(why)) => {
                if !self.unread.contains_key(&source) {
                    tracing::info!("the switches' counters on {source} cannot be read: {why}");
                }
                self.unread.insert(source, why);
            }
        }
    }

    pub(super) fn wake_at(&self, settings: &Settings) -> Option<Timestamp> {
        self.judge.wake_at(settings).into_iter().chain(self.save_at).min()
    }

    /// True if the findings have changed. `plan` is `None` until one has been made.
    pub(super) fn advance(
        &mut self,
        plan: Option<&TopologyPlan>,
        settings: &Settings,
        now: Timestamp,
    ) -> bool {
        self.judge.advance(plan, settings, now);
        let mut news = self.judge.take_news();
        if !news.cables.is_empty() {
            let due = if news.findings { now } else { now + SAVE_INTERVAL };
            self.save_at = Some(self.save_at.map_or(due, |at| at.min(due)));
            self.unsaved.append(&mut news.cables);
        }
        self.findings.take_if(|_| news.findings);
        self.histories.take_if(|_| news.histories);
        news.findings
    }

    /// Whether a commit is owed now. One that fails is left to the next.
    pub(super) fn take_save(&mut self, now: Timestamp) -> bool {
        self.save_at.take_if(|at| *at <= now).is_some()
    }

    pub(super) fn unsaved(&self) -> UnsavedLinks {
        let held = |id| self.judge.tracks().get(id).filter(|track| track.has_verdict()).cloned();
        self.unsaved.iter().map(|id| (id.clone(), held(id))).collect()
    }

    pub(super) fn mark_saved(&mut self) {
        (self.unsaved, self.save_at) = Default::default();
    }

    pub(super) fn mark_all_unsaved(&mut self) {
        let tracks = self.judge.tracks().iter().filter(|(_, track)| track.has_verdict());
        self.unsaved.extend(tracks.map(|(id, _)| id.clone()));
    }

    /// A new plan may know more of the switches' panels.
    pub(super) fn plan_changed(&mut self) {
        self.findings = None;
    }

    pub(super) fn findings(
        &mut self,
        plan: &TopologyPlan,
        is_source: impl Fn(&SourceId) -> bool,
    ) -> Vec<Finding> {
        self.unread.retain(|source, _| is_source(source));
        let make = || {
            let mut findings = self.judge.findings();
            plan.label_ports(&mut findings);
            findings
        };
        let mut findings = self.findings.get_or_insert_with(make).clone();
        findings.extend(self.unread.iter().map(|(source, why)| {
            let message = format!(
                "the switches' counters on {source} are not read, so only the nodes' own ports are \
                 watched: {why}"
            );
            let remedy = "If keys forbid it, make some nodes full members of the default partition, \
                          and list them in `sweep.nodes`. To do without, set `sweep.counters = false`.";
            Finding::new(Kind::CountersUnread, Severity::Info, message, remedy)
                .about([Subject::Source(source.to_string().into())])
        }));
        findings
    }

    pub(super) fn histories(&mut self) -> Arc<LinkHistories> {
        let make = || LinkHistories {
            tracks: self.judge.tracks().values().cloned().collect(),
            counted: self.judge.counted(),
        };
        self.histories.get_or_insert_with(|| make().into()).clone()
    }
}
