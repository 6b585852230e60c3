//! What the node has had at its best, so that it notices a GPU or a port that is gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use topofleet_common::{
    Rate, SmolStr,
    report::{FaultKind, NvmlOutcome, PortRole, PortState, RdmaPort, device_name},
    service::{PUBLIC, write_if_changed},
};

use super::Reading;

const FILE: &str = "baseline.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Baseline {
    /// The most that NVML has counted.
    pub gpus: usize,
    /// The name and the best rate of each rail that has been active, by [`place`].
    rails: BTreeMap<SmolStr, (SmolStr, Rate)>,
    /// Faults that an administrator has said are how the node is built.
    pub accepted: BTreeSet<String>,
}

fn is_active(port: &&RdmaPort) -> bool {
    port.role == PortRole::Data && port.state == PortState::Active
}

/// When an adapter is missing at boot, the next one gets its name, and not its address.
fn place(port: &RdmaPort) -> SmolStr {
    device_name(port.pci_address.as_ref().unwrap_or(&port.device), port.port)
}

impl Baseline {
    /// The node as it is now.
    pub fn accepting(now: &Reading) -> Self {
        let by_design =
            [FaultKind::NoDevice, FaultKind::Down, FaultKind::Slow, FaultKind::SlowPcie];
        let faults = now.faults().into_iter().filter(|fault| by_design.contains(&fault.kind));
        let accepted = faults.map(|fault| fault.text).chain(now.short_board()).collect();
        let mut baseline = Self { accepted, ..Self::default() };
        baseline.learn(now);
        baseline
    }

    fn learn(&mut self, now: &Reading) {
        if now.nvlink.outcome == NvmlOutcome::Read {
            self.gpus = self.gpus.max(now.nvlink.gpus.len());
        }
        let lost = self.lost(now);
        let mut before = std::mem::take(&mut self.rails);
        for port in now.rails().filter(is_active) {
            let old = before.remove(&place(port)).map(|(_, rate)| rate);
            let best = old.filter(|old| old.megabits() > port.rate.megabits());
            self.rails.insert(place(port), (port.name(), best.unwrap_or(port.rate)));
        }
        before.retain(|place, _| lost.contains(place));
        self.rails.append(&mut before);
    }

    /// The rails that are down, and those that are gone unless as many others have come:
    /// addresses can change.
    fn lost(&self, now: &Reading) -> Vec<SmolStr> {
        let active: Vec<_> = now.rdma.ports.iter().filter(is_active).map(place).collect();
        let is_there = |at: &SmolStr| {
            now.rdma.ports.iter().any(|port| port.role == PortRole::Data && place(port) == *at)
        };
        let (down, gone): (Vec<_>, Vec<_>) =
            self.rails.keys().filter(|place| !active.contains(place)).cloned().partition(is_there);
        let new = now.rails().filter(is_active).filter(|it| !self.rails.contains_key(&place(it)));
        if gone.len() > new.count() { [down, gone].concat() } else { down }
    }

    /// Each rail that is worse than it has been, and how.
    pub fn losses(&self, now: &Reading) -> Vec<(SmolStr, String)> {
        let lost = self.lost(now);
        let loss = |(at, (name, best)): (&SmolStr, &(SmolStr, Rate))| {
            let mut ports = now.rdma.ports.iter().filter(|port| port.role == PortRole::Data);
            let what = match ports.find(|port| place(port) == *at) {
                None if lost.contains(at) => format!("is gone from {at}"),
                Some(_) if lost.contains(at) => "is down".into(),
                Some(port) if port.is_up() && port.rate.megabits()? < best.megabits()? => {
                    format!("runs at {}, and has run at {best}", port.rate)
                }
                _ => return None,
            };
            Some((name.clone(), format!("{name} {what}")))
        };
        self.rails.iter().filter_map(loss).collect()
    }
}

/// A baseline and its file, which `health --accept` replaces under a running agent.
pub(super) struct BaselineFile {
    path: Option<PathBuf>,
    /// What the file held when it was last read or written.
    stored: Option<Baseline>,
    baseline: Baseline,
}

impl BaselineFile {
    pub fn new(state_dir: Option<&Path>) -> Self {
        let path = state_dir.map(|folder| folder.join(FILE));
        Self { path, stored: None, baseline: Baseline::default() }
    }

    /// Takes a reading in. Where the file cannot be written, the process still remembers.
    pub fn update(&mut self, now: &Reading) -> &Baseline {
        let read = |path| serde_json::from_slice(&fs::read(path).ok()?).ok();
        let stored: Option<Baseline> = self.path.as_ref().and_then(read);
        if let Some(replaced) = stored.as_ref().filter(|_| stored != self.stored) {
            self.baseline.clone_from(replaced);
        }
        self.stored = stored;
        self.baseline.learn(now);
        if self.stored.as_ref() != Some(&self.baseline)
            && let Err(error) = self.replace(self.baseline.clone())
        {
            tracing::debug!("{error:#}");
        }
        &self.baseline
    }

    pub fn replace(&mut self, baseline: Baseline) -> Result<()> {
        let path = self.path.as_ref().context("a baseline needs a state folder")?;
        write_if_changed(path, &serde_json::to_vec(&baseline)?, PUBLIC)?;
        (self.stored, self.baseline) = (Some(baseline.clone()), baseline);
        Ok(())
    }
}
