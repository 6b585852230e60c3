//! Keeps the spare current, without competing with a publication for the disk.

use std::{
    thread::{self, JoinHandle},
    time::Duration,
};

use topofleet_common::Timestamp;

use super::{Burst, Reconciler, Timing};
use crate::store::Spare;

/// By then the engines have written their files.
const DELAY: Timing = Timing {
    quiet: Duration::from_secs(2),
    longest: Duration::from_secs(60),
    probe_wait: Duration::ZERO,
    restart_grace: Duration::ZERO,
};

#[derive(Debug, Default)]
pub(super) struct SpareWriter {
    behind: Option<Burst>,
    writing: Option<JoinHandle<()>>,
}

impl SpareWriter {
    pub(super) fn outdate(&mut self, now: Timestamp) {
        self.behind.get_or_insert(Burst::new(now)).extend(now);
    }

    pub(super) fn due(&self) -> Option<Timestamp> {
        self.behind.map(|burst| burst.due(&DELAY))
    }

    pub(super) fn finish(&mut self) {
        // A panic has been printed, and costs no more than a failed write.
        let _ = self.writing.take().map(JoinHandle::join);
    }
}

impl Reconciler {
    /// Starts a write, if the spare is behind.
    pub(super) fn write_spare(&mut self) {
        let (Some(_), Some((revision, _))) = (self.spare.behind.take(), &self.published) else {
            return;
        };
        let (ledger, controls) = (self.ledger.clone(), self.controls.clone());
        let spare = Spare::new(self.clock.now(), revision.clone(), ledger, controls);
        let folder = self.config.state_dir.clone();
        self.spare.finish();
        self.spare.writing = Some(thread::spawn(move || {
            if let Err(error) = spare.write(&folder) {
                tracing::warn!("{error:#}");
            }
        }));
    }
}
