//! Which sick nodes are kept from jobs, and when they are let back. A decision is stored with the
//! controls before any engine hears of it. A dry run makes the same decisions, in memory.

mod faults;
mod freshness;
mod inputs;
mod overview;
mod review;
mod roster;
mod timers;

use std::{collections::BTreeSet, mem::take};

pub(super) use inputs::Inputs;
pub use overview::{Entry, Overview, Stage};
use topofleet_common::{NodeName, Timestamp};

use self::{review::Review, roster::Roster, timers::Timers};
use super::{
    Scheduler,
    drains::{Case, Cases, Cause, Mode, Services},
};

#[derive(Debug, Default)]
pub(super) struct Quarantine {
    mode: Mode,
    roster: Roster,
    timers: Timers,
    /// A dry run's cases.
    dry_run_cases: Cases,
    /// The held nodes that have been seen with the mark, or were held before the quarantine came on.
    marked: BTreeSet<NodeName>,
    /// Cases that differ from the stored ones, and when they were decided.
    unstored: Option<(Cases, Timestamp)>,
}

impl Quarantine {
    pub(super) fn take_report(&mut self, scheduler: Scheduler, services: Services) {
        self.roster.take(scheduler, services);
    }

    pub(super) fn store_at(&self) -> Option<Timestamp> {
        self.unstored.as_ref().map(|&(_, at)| at)
    }

    /// If they cannot be stored, a later review comes to them again.
    pub(super) fn take_unstored(&mut self) -> Option<Cases> {
        self.unstored.take().map(|(cases, _)| cases)
    }

    pub(super) fn review(&mut self, inputs: &Inputs, stored: &Cases) -> Overview {
        let settings = inputs.settings;
        let mode = match settings.quarantine.apply {
            Mode::On if settings.drains_in.is_empty() => Mode::DryRun,
            mode => mode,
        };
        if mode != self.mode {
            // Somebody may have ended a stored drain while nothing was watching.
            let held = stored.keys().filter(|_| mode == Mode::On).cloned();
            (self.mode, self.dry_run_cases, self.marked) = (mode, Cases::new(), held.collect());
            self.timers.quiet.clear();
        }
        let acts = mode == Mode::On;
        let mut cases = if acts { stored.clone() } else { take(&mut self.dry_run_cases) };
        let faults = if mode == Mode::Off { Default::default() } else { faults::by_node(inputs) };
        self.roster.index(inputs.plan);
        self.timers.advance(inputs, &faults, &cases);
        let lifted = self.lifted(&cases);
        // Whoever puts a node back in service gets `after` to see the finding go, or to silence it.
        for (node, timer) in &mut self.timers.sick {
            if lifted.contains(node) || self.roster.is_out_of_service(node) {
                *timer = Default::default();
            }
        }

        let limit = settings.quarantine.max_nodes.of(inputs.plan.topology.nodes.len());
        let (timers, roster) = (&self.timers, &self.roster);
        let review =
            Review { inputs, faults: &faults, timers, roster, acts, limit, lifted: &lifted };
        if inputs.paused.is_none() && inputs.settled {
            review.decide(&mut cases);
        }
        review.note_progress(&mut cases);
        let mut overview = Overview {
            mode,
            limit,
            paused: inputs.paused.clone().filter(|_| mode != Mode::Off),
            nodes: review.entries(&cases),
            ..Overview::default()
        };
        if acts {
            if inputs.paused.is_none() {
                overview.orders = review.orders(stored, &cases);
            }
            self.unstored = (inputs.can_store && cases != *stored).then_some((cases, inputs.now));
        } else {
            (self.dry_run_cases, self.unstored) = (cases, None);
            overview.nodes.extend(roster.quarantined.iter().map(|(node, &kind)| {
                let case = stored.get(node).filter(|case| case.is_open());
                let entry = Entry {
                    stage: Stage::LeftDrained,
                    cause: case.map_or(Cause::earlier(kind), |case| case.cause.clone()),
                    since: case.map(|case| case.since),
                    due: None,
                    obstacle: None,
                    releases: case.map_or(0, |case| case.releases),
                };
                (node.clone(), entry)
            }));
        }
        overview
    }

    /// The held nodes whose drain or taint somebody else has removed.
    fn lifted(&mut self, cases: &Cases) -> BTreeSet<NodeName> {
        let quarantined = &self.roster.quarantined;
        self.marked.extend(quarantined.keys().cloned());
        self.marked.retain(|node| cases.get(node).is_some_and(Case::is_open));
        let lifted = self.marked.iter().filter(|node| !quarantined.contains_key(*node));
        lifted.cloned().collect()
    }
}
