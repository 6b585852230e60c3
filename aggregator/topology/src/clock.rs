//! The time of one plan, and the earliest moment at which the next will differ.

use std::{cell::Cell, time::Duration};

use topofleet_common::Timestamp;

pub struct Clock {
    pub now: Timestamp,
    retention: Duration,
    wake_at: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn new(now: Timestamp, retention: Duration) -> Self {
        Self { now, retention, wake_at: Cell::new(None) }
    }

    /// Whether `span` has passed. If not, notes when it will have.
    pub fn over(&self, since: Timestamp, span: Duration) -> bool {
        let end = since + span;
        if end > self.now && self.wake_at.get().is_none_or(|wake_at| end < wake_at) {
            self.wake_at.set(Some(end));
        }
        end <= self.now
    }

    pub fn retention_over(&self, since: Timestamp) -> bool {
        self.over(since, self.retention)
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.wake_at.get()
    }
}
