//! Waits on conditions.

use std::{
    thread,
    time::{Duration, Instant},
};

/// Generous, because it is only ever spent by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    wait_until(what, || condition().then_some(()));
}

/// Polls until there is a value.
#[track_caller]
pub fn wait_until<T>(what: &str, poll: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, poll)
}

#[track_caller]
pub fn wait_within<T>(limit: Duration, what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < limit, "not within {limit:?}: {what}");
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        );
    }
}
