//! Wakes every probe ahead of its timer.

use std::time::Duration;

use tokio::{sync::watch, time};

/// Requests that arrive during a probe cause one more probe, however many they are.
#[derive(Debug, Clone, Default)]
pub struct Rescan(watch::Sender<Forced>);

/// How many requests have come from the node's own administrator.
type Forced = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wake {
    Timer,
    /// The aggregator asked, perhaps every node at once: back-offs still hold.
    Asked,
    Forced,
}

impl Rescan {
    /// Probes everything now, and ends every back-off. This is what SIGHUP does.
    pub fn request(&self) {
        self.0.send_modify(|forced| *forced += 1);
    }

    pub(crate) fn ask(&self) {
        self.0.send_modify(|_| {});
    }

    pub(crate) fn listen(&self) -> Listener {
        let requests = self.0.subscribe();
        let seen = *requests.borrow();
        Listener { requests, seen }
    }
}

pub(crate) struct Listener {
    requests: watch::Receiver<Forced>,
    seen: Forced,
}

impl Listener {
    /// Cancel-safe.
    pub async fn wait(&mut self, longest: Duration) -> Wake {
        tokio::select! {
            Ok(()) = self.requests.changed() => {
                let forced = *self.requests.borrow_and_update();
                let seen = std::mem::replace(&mut self.seen, forced);
                if seen == forced { Wake::Asked } else { Wake::Forced }
            }
            () = time::sleep(longest) => Wake::Timer,
        }
    }
}
