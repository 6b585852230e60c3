//! One look at every sick and every held node: whose case opens, moves on or closes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use topofleet_common::NodeName;
use topofleet_topology::Finding;

use super::{
    faults::Faults,
    inputs::Inputs,
    overview::{Entry, Stage},
    roster::Roster,
    timers::{Timer, Timers},
};
use crate::core::{
    Scheduler,
    drains::{Case, Cases, Cause, Orders, Phase, Service},
};

/// A node that stays in service for this long starts afresh.
const MEMORY: Duration = Duration::from_secs(7 * 86_400);
/// The most quiet time that a crash can cost a node.
const PROGRESS_GRAIN: Duration = Duration::from_secs(5 * 60);

pub(super) struct Review<'a> {
    pub inputs: &'a Inputs<'a>,
    pub faults: &'a BTreeMap<&'a NodeName, Faults<'a>>,
    pub timers: &'a Timers,
    pub roster: &'a Roster,
    /// False in a dry run.
    pub acts: bool,
    pub limit: usize,
    /// Held nodes whose drain somebody has ended or replaced.
    pub lifted: &'a BTreeSet<NodeName>,
}

impl Review<'_> {
    fn cause(&self, node: &NodeName) -> Option<&Finding> {
        self.faults.get(node)?.cause
    }

    fn is_marked(&self, node: &NodeName) -> bool {
        self.roster.quarantined.contains_key(node)
    }

    /// Whether a drain would keep jobs off it. A dry run needs no scheduler.
    fn can_drain(&self, node: &NodeName) -> bool {
        let listings = self.roster.of(node);
        let counts = |scheduler| !self.acts || self.inputs.settings.drains_in.contains(scheduler);
        listings.iter().any(|it| it.service == Service::InService && counts(&it.scheduler))
            || (!self.acts && listings.is_empty())
    }

    /// A drain takes up room until it has really ended.
    fn room(&self, cases: &Cases) -> usize {
        let open = cases.iter().filter(|(_, case)| case.is_open()).map(|(node, _)| node);
        let taken: BTreeSet<_> = open.chain(self.roster.quarantined.keys()).collect();
        self.limit.saturating_sub(taken.len())
    }

    pub(super) fn decide(&self, cases: &mut Cases) {
        let now = self.inputs.now;
        for (node, case) in cases.iter_mut().filter(|(_, case)| case.is_open()) {
            self.move_on(node, case);
        }
        cases.retain(|_, case| case.is_open() || case.releases > 0 && now < case.since + MEMORY);
        // A mark with no case is from before a backup or a lost database. Its node may well be sick.
        for (node, &kind) in self.roster.quarantined.iter().filter(|_| self.acts) {
            if !is_open(cases, node) {
                Case::open(cases, node, Cause::earlier(kind), now);
            }
        }
        let after = self.inputs.settings.quarantine.after;
        let due = self.timers.sick.iter().filter(|(node, timer)| {
            timer.has_reached(after) && !is_open(cases, node) && self.can_drain(node)
        });
        let mut due: Vec<_> =
            due.filter_map(|(node, timer)| Some((node, self.cause(node)?, timer.count))).collect();
        due.sort_by_key(|&(_, finding, sick_for)| Reverse((finding.severity, sick_for)));
        for (node, finding, _) in due.into_iter().take(self.room(cases)) {
            Case::open(cases, node, finding.into(), now);
        }
    }

    fn move_on(&self, node: &NodeName, case: &mut Case) {
        let Inputs { settings, now, .. } = *self.inputs;
        if let Some(finding) = self.cause(node).filter(|finding| finding.cause() != case.cause.kind)
        {
            case.cause = finding.into();
        }
        let quiet_time = settings.quarantine.quiet_time(case.releases);
        if self.faults.contains_key(node) {
            case.phase = Phase::Held;
        } else if self.timers.quiet.get(node).is_some_and(|timer| timer.has_reached(quiet_time)) {
            case.phase = Phase::Releasing;
        }
        let is_free = self.roster.has_heard(&settings.drains_in) && !self.is_marked(node);
        let is_needed = self.can_drain(node) && (!self.acts || self.cause(node).is_some());
        if case.phase == Phase::Releasing && (is_free || !self.acts) {
            case.releases = case.releases.saturating_add(1);
            case.close(now);
        } else if is_free && (!is_needed || self.lifted.contains(node)) {
            case.close(now);
        }
    }

    /// All are brought up to date once one needs it, so that they share a write.
    pub(super) fn note_progress(&self, cases: &mut Cases) {
        let count = |node| self.timers.quiet.get(node).map(|timer: &Timer| timer.count);
        let is_off =
            |case: &Case, count| count < case.quiet || count >= case.quiet + PROGRESS_GRAIN;
        let open = || cases.iter().filter(|(_, case)| case.is_open());
        if open().any(|(node, case)| count(node).is_some_and(|count| is_off(case, count))) {
            for (node, case) in cases.iter_mut().filter(|(_, case)| case.is_open()) {
                case.quiet = self.timers.quiet.get(node).map_or(Duration::ZERO, |it| it.count);
            }
        }
    }

    /// An order is given only once its decision is stored, and only if that decision still stands.
    pub(super) fn orders(&self, stored: &Cases, cases: &Cases) -> BTreeMap<Scheduler, Orders> {
        let none = |&scheduler| (scheduler, Orders { limit: self.limit, ..Orders::default() });
        let mut all: BTreeMap<_, _> = self.inputs.settings.drains_in.iter().map(none).collect();
        let runs = |timers: &BTreeMap<NodeName, Timer>, node: &NodeName| {
            timers.get(node).is_some_and(|timer| timer.running)
        };
        for (node, case) in stored {
            let stands = cases.get(node).is_some_and(|latest| latest.phase == case.phase);
            for listing in self.roster.of(node).iter().filter(|_| stands) {
                let Some(orders) = all.get_mut(&listing.scheduler) else { continue };
                match (case.phase, listing.service) {
                    (_, Service::OutOfService) => {}
                    (Phase::Held, service)
                        if service != Service::Quarantined(case.cause.kind)
                            && runs(&self.timers.sick, node)
                            && !self.lifted.contains(node) =>
                    {
                        orders.drain.insert(listing.name.clone(), case.cause.clone());
                    }
                    (Phase::Releasing, Service::Quarantined(_))
                        if runs(&self.timers.quiet, node) =>
                    {
                        orders.release.insert(listing.name.clone());
                    }
                    _ => {}
                }
            }
        }
        all
    }

    pub(super) fn entries(&self, cases: &Cases) -> BTreeMap<NodeName, Entry> {
        let (policy, now) = (&self.inputs.settings.quarantine, self.inputs.now);
        let (mut entries, is_full) = (BTreeMap::new(), self.room(cases) == 0);
        for (node, timer) in &self.timers.sick {
            let Some(finding) = self.cause(node) else { continue };
            let stage = if !self.can_drain(node) && !self.roster.of(node).is_empty() {
                Stage::OutOfService
            } else if is_full && timer.count >= policy.after && self.can_drain(node) {
                Stage::OverLimit
            } else {
                Stage::Pending
            };
            let unlisted = (stage == Stage::Pending && !self.can_drain(node))
                .then(|| "no scheduler has listed it".into());
            let obstacle = timer.obstacle.clone().or(unlisted);
            let counts = stage == Stage::Pending && obstacle.is_none();
            let entry = Entry {
                stage,
                cause: finding.into(),
                since: None,
                due: timer.reaches(policy.after, now).filter(|_| counts),
                obstacle,
                releases: cases.get(node).map_or(0, |case| case.releases),
            };
            entries.insert(node.clone(), entry);
        }
        for (node, case) in cases.iter().filter(|(_, case)| case.is_open()) {
            let stage = match case.phase {
                _ if !self.acts => Stage::WouldDrain,
                Phase::Releasing => Stage::Releasing,
                _ if self.is_marked(node) => Stage::Drained,
                _ => Stage::Draining,
            };
            let timer = self.timers.quiet.get(node).cloned().unwrap_or_default();
            let entry = Entry {
                stage,
                cause: self.cause(node).map_or_else(|| case.cause.clone(), Cause::from),
                since: Some(case.since),
                due: timer.reaches(policy.quiet_time(case.releases), now),
                obstacle: timer.obstacle,
                releases: case.releases,
            };
            entries.insert(node.clone(), entry);
        }
        entries
    }
}

fn is_open(cases: &Cases, node: &NodeName) -> bool {
    cases.get(node).is_some_and(Case::is_open)
}
