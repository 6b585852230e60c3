//! The node's RDMA ports, from sysfs.

mod flap;
mod sysfs;
#[cfg_attr(not(feature = "verbs"), path = "no_verbs.rs")]
mod verbs;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{task::JoinHandle, time};
use topofleet_common::{
    SmolStr,
    report::{PortRole, Rdma, RdmaPort},
};

pub(crate) use self::sysfs::{lacks_smi, switchdev};
use self::{flap::Damper, sysfs::Reader, verbs::PortEvents};
use crate::{limits::within, rescan::Wake};

/// Each file of a port costs a firmware command, so between full reads only `state` is polled.
const FULL_READ: Duration = Duration::from_secs(30);
/// Reading sysfs blocks for as long as an adapter's firmware does.
pub(crate) const READ_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub root: PathBuf,
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// Devices to leave out, by name or PCI address.
    pub ignore: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self { root: "/sys".into(), interval: Duration::from_secs(2), ignore: Vec::new() }
    }
}

impl Config {
    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(self.root.is_dir(), "the sysfs root {} is not a folder", self.root.display());
        within("sysfs.interval", self.interval, "10ms", "1h")
    }
}

/// A device's name and a port's number.
pub(crate) type PortId = (SmolStr, u8);

pub(crate) fn id(port: &RdmaPort) -> PortId {
    (port.device.clone(), port.port)
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Snapshot {
    pub rdma: Rdma,
    links: BTreeMap<PortId, u64>,
}

impl Snapshot {
    /// Grows whenever the port's link may be a new one, so a slow reader misses no bounce.
    pub fn link_count(&self, port: &RdmaPort) -> u64 {
        self.links.get(&id(port)).copied().unwrap_or_default()
    }
}

impl From<Rdma> for Snapshot {
    fn from(rdma: Rdma) -> Self {
        Self { rdma, links: BTreeMap::new() }
    }
}

/// Reads every port once.
pub async fn read(config: &Config) -> Rdma {
    let mut monitor = Monitor::new(config.clone());
    monitor.read(true).await.unwrap_or_default()
}

/// Follows the ports over time.
pub(crate) struct Monitor {
    interval: Duration,
    reader: Arc<Mutex<Reader>>,
    /// A read that has not ended. No second one is started beside it.
    reading: Option<JoinHandle<Option<Rdma>>>,
    next_full_read: Instant,
    damper: Damper,
    events: PortEvents,
    latest: Option<Snapshot>,
}

impl Monitor {
    pub fn new(config: Config) -> Self {
        Self {
            interval: config.interval,
            reader: Arc::new(Mutex::new(Reader::new(config))),
            reading: None,
            next_full_read: Instant::now(),
            damper: Damper::default(),
            events: PortEvents::default(),
            latest: None,
        }
    }

    /// How long to wait before the next [`Self::poll`].
    pub fn interval(&self) -> Duration {
        let full_read = self.next_full_read.saturating_duration_since(Instant::now());
        if self.events.cover_all() { full_read.max(self.interval) } else { self.interval }
    }

    /// Ends when a device announces a change. Cancel-safe.
    pub async fn port_event(&mut self) {
        self.events.next().await;
        self.next_full_read = Instant::now();
    }

    /// The ports, if anything about them has changed.
    pub async fn poll(&mut self, wake: Wake) -> Option<Snapshot> {
        if wake == Wake::Forced {
            self.damper = Damper::default();
        }
        let full = wake != Wake::Timer || Instant::now() >= self.next_full_read;
        let mut rdma = self.read(full).await?;
        self.events.follow(&rdma.ports).await;
        self.damper.apply(&mut rdma.ports, Instant::now());
        let link_count = |port: &RdmaPort| {
            let Some(old) = &self.latest else { return 0 };
            let same = |old: &RdmaPort| {
                id(old) == id(port) && old.state == port.state && old.port_guid == port.port_guid
            };
            old.link_count(port) + u64::from(!old.rdma.ports.iter().any(same))
        };
        let links = rdma.ports.iter().map(|port| (id(port), link_count(port))).collect();
        let snapshot = Some(Snapshot { rdma, links });
        if snapshot == self.latest {
            return None;
        }
        self.latest.clone_from(&snapshot);
        // The rate and the LIDs settle after the state does.
        self.next_full_read = Instant::now();
        snapshot
    }

    /// `None` if a quick look shows no change.
    async fn read(&mut self, full: bool) -> Option<Rdma> {
        let reading = self.reading.get_or_insert_with(|| {
            let reader = self.reader.clone();
            tokio::task::spawn_blocking(move || {
                let mut reader = reader.lock();
                (full || reader.has_changed()).then(|| reader.read())
            })
        });
        let Ok(outcome) = time::timeout(READ_DEADLINE, reading).await else {
            self.next_full_read = Instant::now();
            let ports = self.latest.as_ref().map(|old| old.rdma.ports.clone()).unwrap_or_default();
            let errors = vec!["reading sysfs hangs; an adapter's firmware may be stuck".into()];
            return Some(Rdma { ports, errors });
        };
        self.reading = None;
        let rdma = outcome.ok()??;
        self.next_full_read = Instant::now() + FULL_READ;
        Some(rdma)
    }
}

/// One line for a log or a terminal.
pub(crate) fn summary(rdma: &Rdma) -> String {
    let (data, other): (Vec<_>, Vec<_>) =
        rdma.ports.iter().partition(|port| port.role == PortRole::Data);
    let down: Vec<_> = data.iter().filter(|port| !port.is_up()).collect();
    let mut parts = vec![format!("{} of {} ports up", data.len() - down.len(), data.len())];
    parts.extend(down.iter().map(|port| format!("{} port {} is down", port.device, port.port)));
    if !other.is_empty() {
        parts.push(format!("{} more are planes, NVLink bridges or virtual functions", other.len()));
    }
    parts.extend(rdma.errors.iter().cloned());
    parts.join("; ")
}
