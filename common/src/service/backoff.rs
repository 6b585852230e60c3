//! Pauses that keep a fleet from retrying in step.

use std::time::Duration;

/// Doubles from a first pause to a longest one. Each pause is drawn from the upper half of its step.
#[derive(Debug, Clone)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    step: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let first = first.min(longest);
        Self { first, longest, step: first }
    }

    /// How long to wait after one more failure.
    pub fn next_delay(&mut self) -> Duration {
        let step = self.step;
        self.step = step.saturating_mul(2).min(self.longest);
        step / 2 + (step / 2).mul_f64(fastrand::f64())
    }

    pub fn reset(&mut self) {
        self.step = self.first;
    }
}

/// An interval, shortened at random by up to a tenth.
pub fn jitter(interval: Duration) -> Duration {
    interval - (interval / 10).mul_f64(fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit_and_start_over() {
        let seconds = Duration::from_secs;
        let mut backoff = Backoff::new(seconds(2), seconds(10));
        for step in [2, 4, 8, 10, 10] {
            assert!((seconds(step / 2)..=seconds(step)).contains(&backoff.next_delay()));
        }
        backoff.reset();
        assert!(backoff.next_delay() <= seconds(2));
    }
}
