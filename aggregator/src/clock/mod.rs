//! Time that a change of the system's clock does not move.

mod parse;

use std::time::{Instant, SystemTime};

pub use parse::parse_time;
use topofleet_common::Timestamp;

/// Starts at the wall-clock time and then only counts, so that setting the clock can neither expire
/// a node nor stall a timer.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    base: Timestamp,
    started: Instant,
}

impl Clock {
    /// Never starts before `floor`, the latest time that is stored.
    pub fn starting_after(floor: Timestamp) -> Self {
        Self { base: wall_time().max(floor), started: Instant::now() }
    }

    pub fn now(&self) -> Timestamp {
        self.base + self.started.elapsed()
    }

    /// What the system's clock, as it is set now, calls one of this clock's times.
    pub fn to_wall(&self, time: Timestamp) -> Timestamp {
        shift(time, self.now(), wall_time())
    }

    /// The inverse of [`Self::to_wall`], for something that has already happened.
    pub fn observed(&self, wall: Timestamp) -> Timestamp {
        let now = self.now();
        shift(wall, wall_time(), now).min(now)
    }
}

pub fn wall_time() -> Timestamp {
    SystemTime::now().into()
}

fn shift(time: Timestamp, from: Timestamp, to: Timestamp) -> Timestamp {
    // Clocks that agree still differ by the moment between two readings, which must not show.
    if from.0.abs_diff(to.0) < 1000 {
        return time;
    }
    Timestamp(time.0.saturating_add(to.0).saturating_sub(from.0))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_clock_that_was_set_back_does_not_turn_time_back() {
        let day = Duration::from_secs(86_400);
        let (today, stored) = (wall_time(), wall_time() + day);
        let clock = Clock::starting_after(stored);
        assert!(clock.now() >= stored);
        assert!(clock.to_wall(stored).0.abs_diff(today.0) < 60_000);
        assert!(clock.observed(today).0.abs_diff(stored.0) < 60_000);
    }
}
