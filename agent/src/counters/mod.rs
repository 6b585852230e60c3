//! Reads the node's error counters, and tells of those that move.

mod ethtool;
mod sysfs;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Deserialize;
use tokio::{
    sync::{mpsc, watch},
    time,
};
use topofleet_common::{
    SmolStr,
    counters::{Changes, Counter, GpuMeter, LocalPort, NvlinkTotals},
    report::Rdma,
};

use self::sysfs::Reader;
pub(crate) use self::sysfs::full;
use crate::rdma::Snapshot;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub enabled: bool,
    /// For RDMA ports. NVLinks are read with each probe of NVML.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// Prints an interface's statistics, given its name. Empty: it is not used.
    pub ethtool_command: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        let ethtool_command = ["ethtool", "-S"].map(String::from).into();
        Self { enabled: true, interval: Duration::from_secs(15), ethtool_command }
    }
}

/// Ends only with the link.
pub(crate) async fn watch(
    config: &Config,
    sysfs_root: &Path,
    mut ports: watch::Receiver<Arc<Snapshot>>,
    link: mpsc::Sender<Changes>,
) {
    if !config.enabled {
        return link.closed().await;
    }
    let (mut reader, mut symbol_errors) =
        (Reader::new(sysfs_root), ethtool::SymbolErrors::default());
    let (started, mut seen) = (Instant::now(), LinkDowns::default());
    // There is nothing to read until the ports are known.
    let _ = ports.changed().await;
    // While nothing can be sent nothing is read, so the next rise covers the whole gap.
    while let Ok(permit) = link.reserve().await {
        let snapshot = ports.borrow_and_update().clone();
        seen.follow(&snapshot.rdma);
        let downs = std::mem::take(&mut seen.counts);
        // Each file is a command to the adapter's firmware, which can hang.
        let reading = tokio::task::spawn_blocking(move || {
            let changes = reader.read(&snapshot.rdma, &downs, started.elapsed());
            (reader, changes)
        });
        let mut changes;
        (reader, changes) = reading.await.unwrap_or_else(|_| (Reader::new(sysfs_root), Vec::new()));
        for (port, rise) in &mut changes {
            if let LocalPort::Rdma { interface: Some(interface), .. } = port
                && rise.of(Counter::Receive) > 0
            {
                symbol_errors.attribute(&config.ethtool_command, interface, rise).await;
            }
        }
        if changes.is_empty() {
            drop(permit);
        } else {
            permit.send(Changes(changes));
        }
        let next = time::Instant::now() + config.interval;
        while let Ok(Ok(())) = time::timeout_at(next, ports.changed()).await {
            seen.follow(&ports.borrow_and_update().rdma);
        }
    }
}

/// How often each port was seen to go down, which stands in for a counter that is full.
#[derive(Default)]
struct LinkDowns {
    up: Vec<SmolStr>,
    counts: BTreeMap<SmolStr, u32>,
}

impl LinkDowns {
    fn follow(&mut self, rdma: &Rdma) {
        let (up, down): (Vec<_>, Vec<_>) = rdma.ports.iter().partition(|port| port.is_up());
        for name in down.iter().map(|port| port.name()).filter(|name| self.up.contains(name)) {
            *self.counts.entry(name).or_default() += 1;
        }
        self.up = up.iter().map(|port| port.name()).collect();
    }
}

/// Follows the NVLinks of every GPU.
pub(crate) struct Nvlinks {
    started: Instant,
    gpus: BTreeMap<u8, GpuMeter>,
    link: mpsc::Sender<Changes>,
}

impl Nvlinks {
    pub fn new(link: mpsc::Sender<Changes>) -> Self {
        Self { started: Instant::now(), gpus: BTreeMap::new(), link }
    }

    /// A GPU that is left out starts afresh, since it may be reset meanwhile.
    pub fn take(&mut self, totals: BTreeMap<u8, Vec<NvlinkTotals>>) {
        self.gpus.retain(|gpu, _| totals.contains_key(gpu));
        let Ok(permit) = self.link.try_reserve() else { return };
        let mut changes = Vec::new();
        for (gpu, links) in totals {
            let rises = self.gpus.entry(gpu).or_default().read(&links, self.started.elapsed());
            changes
                .extend(rises.into_iter().map(|(link, it)| (LocalPort::Nvlink { gpu, link }, it)));
        }
        if !changes.is_empty() {
            permit.send(Changes(changes));
        }
    }
}
