//! How long each node has been seen to be sick, or sound.

use std::{collections::BTreeMap, mem::take, time::Duration};

use topofleet_common::{NodeName, Timestamp};

use super::{faults::Faults, freshness::Freshness, inputs::Inputs};
use crate::core::drains::Cases;

/// Reviews are at most five seconds apart. After a longer gap, the process was not running.
const LONGEST_GAP: Duration = Duration::from_secs(15);

/// It counts the time between two reviews only if it ran at both.
#[derive(Debug, Clone, Default)]
pub(super) struct Timer {
    pub count: Duration,
    pub running: bool,
    began: Option<Timestamp>,
    /// Why it is stopped, unless the whole quarantine is paused.
    pub obstacle: Option<String>,
}

impl Timer {
    fn advance(&mut self, elapsed: Duration, obstacle: Option<String>, paused: bool) {
        let runs = obstacle.is_none() && !paused;
        if self.running && runs {
            self.count += elapsed;
        }
        (self.running, self.obstacle) = (runs, obstacle);
    }

    pub(super) fn has_reached(&self, span: Duration) -> bool {
        self.running && self.count >= span
    }

    /// When it will, if that is still to come.
    pub(super) fn reaches(&self, span: Duration, now: Timestamp) -> Option<Timestamp> {
        (self.running && self.count < span).then(|| now + (span - self.count))
    }
}

#[derive(Debug, Default)]
pub(super) struct Timers {
    /// One for each node that has a cause to be drained.
    pub sick: BTreeMap<NodeName, Timer>,
    /// One for each open case.
    pub quiet: BTreeMap<NodeName, Timer>,
    advanced_at: Timestamp,
}

impl Timers {
    pub(super) fn advance(
        &mut self,
        inputs: &Inputs,
        faults: &BTreeMap<&NodeName, Faults>,
        cases: &Cases,
    ) {
        let gap = inputs.now.since(self.advanced_at);
        let elapsed = if gap > LONGEST_GAP { Duration::ZERO } else { gap };
        self.advanced_at = inputs.now;
        let (freshness, paused) = (Freshness::new(inputs), inputs.paused.is_some());

        let mut before = take(&mut self.sick);
        for (&node, cause) in faults.iter().filter_map(|(node, own)| Some((node, own.cause?))) {
            let mut timer = before.remove(node).unwrap_or_default();
            let began = *timer.began.get_or_insert(inputs.now);
            timer.advance(elapsed, freshness.fault_unconfirmed(node, cause, began), paused);
            self.sick.insert(node.clone(), timer);
        }

        let mut before = take(&mut self.quiet);
        for (node, case) in cases.iter().filter(|(_, case)| case.is_open()) {
            let stored = Timer { count: case.quiet, ..Timer::default() };
            let mut timer = before.remove(node).unwrap_or(stored);
            let obstacle = match faults.get(node).and_then(|own| own.obstacle) {
                Some(finding) => {
                    timer.count = Duration::ZERO;
                    Some(format!("it has a {} finding", finding.kind))
                }
                None => freshness.recovery_unconfirmed(node, case.cause.kind),
            };
            timer.advance(elapsed, obstacle, paused);
            self.quiet.insert(node.clone(), timer);
        }
    }
}
