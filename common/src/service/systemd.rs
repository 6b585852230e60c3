//! Tells systemd how a service is doing. Outside systemd, every call does nothing.

use std::time::Duration;

use sd_notify::NotifyState;

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

/// Follow it with [`ready`].
pub fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        notify(&[NotifyState::Reloading, now]);
    }
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// The line that `systemctl status` shows.
pub fn status(line: &str) {
    notify(&[NotifyState::Status(&super::printable(line))]);
}

/// Proof of life. Poll [`Watchdog::feed`] in the `select!` of the loop that must not hang.
#[derive(Debug)]
pub struct Watchdog(Option<tokio::time::Interval>);

impl Watchdog {
    /// Needs a Tokio runtime.
    pub fn from_environment() -> Self {
        Self(sd_notify::watchdog_enabled().map(|limit| {
            let mut ticks = tokio::time::interval((limit / 3).max(Duration::from_millis(1)));
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            ticks
        }))
    }

    /// Waits until the next proof is due and sends it; never ends without a watchdog. Cancel-safe.
    pub async fn feed(&mut self) {
        match &mut self.0 {
            Some(ticks) => _ = ticks.tick().await,
            None => std::future::pending().await,
        }
        notify(&[NotifyState::Watchdog]);
    }
}
