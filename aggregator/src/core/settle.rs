//! When to plan: once changes have stopped, but never later than a limit.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;
use topofleet_common::Timestamp;

/// The `[settle]` table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Timing {
    #[serde(with = "humantime_serde")]
    pub quiet: Duration,
    /// From a change to its plan, the wait for probes included.
    #[serde(with = "humantime_serde")]
    pub longest: Duration,
    /// How long a tray's peers get to probe when it changes domain.
    #[serde(with = "humantime_serde")]
    pub probe_wait: Duration,
    /// How long agents get to reconnect after a restart before they count as silent.
    #[serde(with = "humantime_serde")]
    pub restart_grace: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let [quiet, longest, probe_wait, restart_grace] = [1, 10, 3, 120].map(Duration::from_secs);
        Self { quiet, longest, probe_wait, restart_grace }
    }
}

impl Timing {
    pub fn validate(&self) -> Result<()> {
        let both = self.quiet.saturating_add(self.probe_wait);
        ensure!(both <= self.longest, "`quiet` and `probe-wait` add up to more than `longest`");
        Ok(())
    }
}

/// The changes that no plan has taken in yet.
#[derive(Debug, Clone, Copy)]
pub(super) struct Burst {
    first: Timestamp,
    last: Timestamp,
    probed: Option<Timestamp>,
}

impl Burst {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { first: now, last: now, probed: None }
    }

    pub(super) fn extend(&mut self, now: Timestamp) {
        self.last = now;
    }

    /// Starts the wait for probes. False if this burst has had it.
    pub(super) fn await_probes(&mut self, now: Timestamp) -> bool {
        let first_time = self.probed.is_none();
        self.probed.get_or_insert(now);
        first_time
    }

    pub(super) fn due(&self, timing: &Timing) -> Timestamp {
        let calm = self.last + timing.quiet;
        match self.probed {
            // Time is kept back for probes, so that even a busy cluster can wait for them.
            None => calm.min(self.first + timing.longest.saturating_sub(timing.probe_wait)),
            Some(asked) => calm.max(asked + timing.probe_wait).min(self.first + timing.longest),
        }
    }
}

/// Everything that waits for a time.
#[derive(Debug)]
pub(super) struct Timers {
    pub burst: Option<Burst>,
    /// When to plan although nothing has changed.
    pub plan: Option<Timestamp>,
    /// Until when agents that were connected before a restart still count as connected.
    pub grace_ends: Option<Timestamp>,
    /// Until when a source that has never answered holds up the others.
    pub starting_ends: Timestamp,
    has_awaited_sweep: bool,
    pub checkpoint: Option<Burst>,
    pub snapshot: Timestamp,
    /// Whether that has been put off since the last one was taken.
    pub is_put_off: bool,
    /// The wait after the next failure to store.
    retry: Duration,
}

/// By then the engines have written their files, so a checkpoint does not compete for the disk.
const CHECKPOINT: Timing = Timing {
    quiet: Duration::from_secs(2),
    longest: Duration::from_secs(60),
    probe_wait: Duration::ZERO,
    restart_grace: Duration::ZERO,
};
/// Connections and engines' results change too often for a snapshot each.
const SNAPSHOT_DELAY: Duration = Duration::from_millis(100);
/// About what the engines take to write their files, for each node.
const HEAD_START: Duration = Duration::from_micros(1);
const RETRIES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

impl Timers {
    pub(super) fn new(timing: &Timing, now: Timestamp) -> Self {
        Self {
            burst: None,
            plan: Some(now),
            grace_ends: Some(now + timing.restart_grace),
            starting_ends: now + timing.longest,
            has_awaited_sweep: false,
            // A crash may have left it behind, and a backup has none.
            checkpoint: Some(Burst::new(now)),
            snapshot: now,
            is_put_off: false,
            retry: RETRIES[0],
        }
    }

    pub(super) fn evidence_changed(&mut self, now: Timestamp) {
        self.burst.get_or_insert(Burst::new(now)).extend(now);
    }

    /// The first sweep starts with the agents, which can be long after the daemon's start. False
    /// once it has had the time that any source gets.
    pub(super) fn await_sweep(&mut self, timing: &Timing, now: Timestamp) -> bool {
        if !std::mem::replace(&mut self.has_awaited_sweep, true) {
            self.starting_ends = now + timing.longest;
        }
        now < self.starting_ends
    }

    pub(super) fn record_changed(&mut self, now: Timestamp) {
        self.checkpoint.get_or_insert(Burst::new(now)).extend(now);
    }

    pub(super) fn show_soon(&mut self, now: Timestamp) {
        self.snapshot = self.snapshot.min(now + SNAPSHOT_DELAY);
    }

    /// Findings can wait for the files, which would otherwise share the cores with them. They wait
    /// only once, so that no stream of revisions holds them back.
    pub(super) fn let_engines_go_first(&mut self, nodes: usize, now: Timestamp) {
        if !std::mem::replace(&mut self.is_put_off, true) {
            self.snapshot = now + HEAD_START.saturating_mul(nodes as u32);
        }
    }

    pub(super) fn stored(&mut self, ok: bool, now: Timestamp) {
        if !ok {
            self.plan = Some(now + self.retry);
        }
        self.retry = if ok { RETRIES[0] } else { RETRIES[1].min(2 * self.retry) };
    }

    /// A burst goes first: a timer must not publish half of it.
    pub(super) fn plan_at(&self, timing: &Timing) -> Option<Timestamp> {
        self.burst.map(|burst| burst.due(timing)).or(self.plan)
    }

    pub(super) fn checkpoint_at(&self) -> Option<Timestamp> {
        self.checkpoint.map(|burst| burst.due(&CHECKPOINT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_due_a_second_after_its_last_change() {
        let mut burst = Burst::new(Timestamp(0));
        burst.extend(Timestamp(400));
        assert_eq!(burst.due(&Timing::default()), Timestamp(1400));
        assert!(burst.await_probes(Timestamp(1400)));
        burst.extend(Timestamp(1500));
        assert_eq!(burst.due(&Timing::default()), Timestamp(4400));
        assert!(!burst.await_probes(Timestamp(4400)));
    }

    #[test]
    fn a_snapshot_waits_for_one_revision_and_no_second() {
        let mut timers = Timers::new(&Timing::default(), Timestamp(0));
        timers.let_engines_go_first(20_000, Timestamp(5));
        assert_eq!(timers.snapshot, Timestamp(25));
        timers.let_engines_go_first(20_000, Timestamp(24));
        assert_eq!(timers.snapshot, Timestamp(25));
    }

    #[test]
    fn endless_changes_still_get_their_probes_and_a_plan_in_ten_seconds() {
        let (timing, mut burst) = (Timing::default(), Burst::new(Timestamp(0)));
        let mut plans = Vec::new();
        for now in (0..=10_000).step_by(100).map(Timestamp) {
            burst.extend(now);
            if burst.due(&timing) <= now {
                plans.push(now.0);
                burst.await_probes(now);
            }
        }
        assert_eq!(plans, [7000, 10_000]);
    }
}
