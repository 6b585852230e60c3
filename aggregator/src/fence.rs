//! Whether this head may still write to a file, to a scheduler or through a hook.
//!
//! It is judged by this machine's own clocks, so a head that wakes from a pause knows at once, and
//! need not ask anyone.

use std::{
    fmt::Display,
    io,
    path::Path,
    pin::pin,
    sync::{Arc, OnceLock},
    task::Poll,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;
use topofleet_common::service::write_if_allowed;

/// A time on both clocks: the monotonic one stops while the machine is suspended, and the other
/// can be set back.
#[derive(Debug, Clone, Copy)]
pub struct Deadline {
    pub monotonic: Instant,
    pub wall: SystemTime,
}

impl Deadline {
    pub fn after(span: Duration) -> Self {
        Self { monotonic: Instant::now() + span, wall: SystemTime::now() + span }
    }

    fn has_passed(self) -> bool {
        self.monotonic <= Instant::now() || self.wall <= SystemTime::now()
    }
}

/// The default is a single head's, which always holds. One that has stopped holding never holds again.
#[derive(Debug, Clone, Default)]
pub struct Fence(Option<Arc<Lease>>);

#[derive(Debug)]
struct Lease {
    group: String,
    deadline: Mutex<Deadline>,
    ended: CancellationToken,
    failure: OnceLock<String>,
}

impl Lease {
    fn deadline(&self) -> MutexGuard<'_, Deadline> {
        self.deadline.lock()
    }
}

impl PartialEq for Fence {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Fence {
    pub fn new(group: String, deadline: Deadline) -> Self {
        let (ended, failure) = Default::default();
        Self(Some(Arc::new(Lease { group, deadline: deadline.into(), ended, failure })))
    }

    /// A name that all the heads which take turns have in common.
    pub fn group(&self) -> Option<&str> {
        self.0.as_ref().map(|lease| &*lease.group)
    }

    pub fn deadline(&self) -> Option<Deadline> {
        self.0.as_ref().map(|lease| *lease.deadline())
    }

    pub fn extend(&self, deadline: Deadline) {
        if let Some(lease) = self.0.as_ref().filter(|_| self.holds()) {
            *lease.deadline() = deadline;
        }
    }

    pub fn end(&self) {
        self.0.iter().for_each(|lease| lease.ended.cancel());
    }

    /// [`Self::end`], for a cause.
    pub fn fail(&self, cause: impl Display) {
        if let Some(lease) = self.0.as_ref().filter(|_| self.holds()) {
            lease.failure.get_or_init(|| format!("{cause:#}"));
            lease.ended.cancel();
        }
    }

    /// Why it no longer holds.
    pub fn failure(&self) -> &str {
        let failure = self.0.as_ref().and_then(|lease| lease.failure.get());
        failure.map_or("its lease in etcd could not be renewed in time", String::as_str)
    }

    pub fn holds(&self) -> bool {
        let Some(lease) = &self.0 else { return true };
        if lease.deadline().has_passed() {
            lease.ended.cancel();
        }
        !lease.ended.is_cancelled()
    }

    pub fn check(&self) -> io::Result<()> {
        if self.holds() { Ok(()) } else { Err(io::Error::other("this head no longer leads")) }
    }

    /// Ends when it stops holding.
    pub async fn over(&self) {
        let Some(lease) = &self.0 else { return std::future::pending().await };
        while self.holds() {
            let deadline = lease.deadline().monotonic.into();
            let _ = tokio::time::timeout_at(deadline, lease.ended.cancelled()).await;
        }
    }

    /// Drops `work` when it stops holding, and lets it take no further step.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut over) = (pin!(work), pin!(self.over()));
        std::future::poll_fn(|context| {
            if !self.holds() || over.as_mut().poll(context).is_ready() {
                return Poll::Ready(None);
            }
            work.as_mut().poll(context).map(Some)
        })
        .await
    }

    /// Replaces a file that differs, if it still holds once the new content is on the disk.
    pub fn write(&self, path: &Path, content: &[u8], mode: u32) -> Result<bool> {
        let check = || self.check();
        write_if_allowed(path, content, mode, self.0.as_ref().map(|_| &check as _))
    }
}

#[cfg(test)]
mod tests {
    use topofleet_common::service::PUBLIC;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn either_clock_ends_it_for_good_and_then_no_file_changes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("topology.conf");
        let (late, now) = (Deadline::after(HOUR), Deadline::after(Duration::ZERO));
        for lapsed in [Deadline { wall: now.wall, ..late }, Deadline { wall: late.wall, ..now }] {
            let fence = Fence::new(String::new(), late);
            fence.write(&path, b"ours", PUBLIC).unwrap();
            fence.extend(lapsed);
            fence.extend(late);
            assert!(fence.write(&path, b"stale", PUBLIC).is_err());
            assert_eq!(std::fs::read(&path).unwrap(), b"ours");
            assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        }
    }

    #[tokio::test]
    async fn guarded_work_takes_no_step_after_the_end() {
        let fence = Fence::new(String::new(), Deadline::after(HOUR));
        let work = async {
            fence.extend(Deadline::after(Duration::ZERO));
            tokio::task::yield_now().await;
        };
        assert_eq!(fence.guard(work).await, None);
        assert_eq!(Fence::default().guard(async { 1 }).await, Some(1));
    }
}
