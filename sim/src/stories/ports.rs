//! The counters of the ports that a story touches, and the readers' meters on them.

use std::{collections::BTreeMap, time::Duration};

use topofleet::core::{Counters, SourceId};
use topofleet_common::{
    cabling::{Port, SwitchPort},
    counters::{Changes, Counter, GpuMeter, LocalPort, Meter, NvlinkTotals, Totals},
};
use topofleet_topology::health::Round;

use crate::{Cluster, model::Socket};

/// In seconds, as are the default intervals of ports, NVML and sweeps.
pub const TICK: u64 = 5;
const PORTS: u64 = 15;
const NVML: u64 = 30;
const SWEEP: u64 = 300;
pub const NVLINKS: usize = 18;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cable {
    Host {
        node: usize,
        rail: usize,
    },
    Trunk(usize),
    /// Of the node's first GPU.
    Nvlink {
        node: usize,
        link: usize,
    },
}

impl Cable {
    /// `None` at a node, which is side 0.
    pub fn socket(self, side: usize, cluster: &Cluster) -> Option<Socket> {
        match self {
            Self::Host { node, rail } => {
                (side == 1).then(|| cluster.nodes[node].adapters[rail].plugged)
            }
            Self::Trunk(trunk) => Some(cluster.trunks[trunk].ends[side]),
            Self::Nvlink { .. } => None,
        }
    }
}

/// Totals with no ceiling.
#[derive(Debug, Clone, Copy, Default)]
pub struct Raw {
    pub counts: [u32; 6],
    pub passed_on: u32,
    pub overruns: u32,
    /// An NVLink's.
    pub down: bool,
}

impl Raw {
    pub fn add(&mut self, counter: Counter, count: u32) {
        self.counts[counter as usize] = self.counts[counter as usize].saturating_add(count);
    }

    fn wide(&self) -> Totals {
        let (passed_on, overruns) = (Some(self.passed_on), Some(self.overruns));
        Totals { counts: self.counts.map(Some), passed_on, overruns, narrow: false }
    }

    /// As InfiniBand's basic counters show them.
    fn narrow(&self) -> Totals {
        let bits = [16, 16, 0, 8, 4, 8];
        let counts = std::array::from_fn(|at| Some(self.counts[at].min((1 << bits[at]) - 1)));
        let (passed_on, overruns) = (self.passed_on.min(0xffff), self.overruns.min(15));
        Totals { counts, passed_on: Some(passed_on), overruns: Some(overruns), narrow: true }
    }

    /// As an Ethernet interface shows them. ethtool's symbol errors tell what was passed on.
    fn ethernet(&self, has_ethtool: bool) -> Totals {
        if has_ethtool {
            return self.wide();
        }
        let shown = |it| matches!(it, Counter::Receive | Counter::Downed);
        let counts = Counter::ALL.map(|it| shown(it).then_some(self.counts[it as usize]));
        Totals { counts, ..Totals::default() }
    }
}

pub struct Ports {
    pub random: fastrand::Rng,
    pub has_ethtool: bool,
    /// By cable and side. Any other port has counted nothing.
    pub raw: BTreeMap<(Cable, usize), Raw>,
    meters: BTreeMap<(Cable, usize), Meter>,
    gpus: BTreeMap<usize, GpuMeter>,
    /// When each node's agent started, if not at first.
    started: BTreeMap<usize, u64>,
    switches_since: u64,
}

impl Ports {
    pub fn new(mut random: fastrand::Rng) -> Self {
        let (raw, meters, gpus, started, switches_since) = Default::default();
        Self { has_ethtool: random.bool(), random, raw, meters, gpus, started, switches_since }
    }

    pub fn at(&mut self, cable: Cable, side: usize) -> &mut Raw {
        self.raw.entry((cable, side)).or_default()
    }

    /// How many of a rate's random events fall into one tick.
    pub fn draw(&mut self, per_hour: f64) -> u32 {
        let mean = per_hour * TICK as f64 / 3600.0;
        (mean * (0.5 + self.random.f64()) + self.random.f64()) as u32
    }

    /// The link goes down, and both ends count the noise of its failing and training.
    pub fn bounce(&mut self, cable: Cable) {
        for side in 0..if matches!(cable, Cable::Nvlink { .. }) { 1 } else { 2 } {
            let noise = 65_535_f64.powf(self.random.f64()) as u32 * u32::from(self.random.bool());
            let raw = self.at(cable, side);
            raw.add(Counter::Downed, 1);
            raw.add(Counter::Symbol, noise);
            raw.add(Counter::Receive, noise / 100);
        }
    }

    pub fn restart_agent(&mut self, node: usize, second: u64) {
        self.meters
            .retain(|key, _| !matches!(key, (Cable::Host { node: it, .. }, 0) if *it == node));
        self.gpus.remove(&node);
        self.started.insert(node, second);
    }

    /// The switches' meters are the aggregator's.
    pub fn restart_aggregator(&mut self, second: u64) {
        self.meters.retain(|key, _| matches!(key, (Cable::Host { .. }, 0)));
        self.switches_since = second;
    }

    /// What the agents, and on InfiniBand the sweep, tell at this second.
    pub fn read(&mut self, cluster: &Cluster, second: u64) -> Vec<Counters> {
        let (at, mut round) = (Duration::from_secs(second), Round::default());
        let sweeps =
            !cluster.shape.ethernet && (second - self.switches_since).is_multiple_of(SWEEP);
        let started = |node: usize| self.started.get(&node).copied().unwrap_or(node as u64 * TICK);
        let is_due = |node: usize, every| {
            let age = second.checked_sub(started(node)).filter(|_| cluster.nodes[node].powered);
            age.is_some_and(|age| age.is_multiple_of(every))
        };
        // A port that is touched late has been read as zero until then.
        let meter = |since: u64, every: u64| {
            let mut meter = Meter::default();
            if second > since {
                meter.read(Raw::default().narrow(), Duration::from_secs(second - every));
            }
            meter
        };
        let mut changes = BTreeMap::<usize, Vec<_>>::new();
        let mut nvlinks = BTreeMap::new();
        for (&key @ (cable, side), raw) in &self.raw {
            match (cable, cable.socket(side, cluster)) {
                (Cable::Host { node, rail }, None) if is_due(node, PORTS) => {
                    let totals = if cluster.shape.ethernet {
                        raw.ethernet(self.has_ethtool)
                    } else {
                        raw.narrow()
                    };
                    let meter =
                        self.meters.entry(key).or_insert_with(|| meter(started(node), PORTS));
                    if let Some(rise) = meter.read(totals, at) {
                        changes
                            .entry(node)
                            .or_default()
                            .push((cluster.local_port(node, rail), rise));
                    }
                }
                (Cable::Nvlink { node, link }, _) if is_due(node, NVML) => {
                    let quiet = NvlinkTotals { up: true, totals: Raw::default().wide() };
                    let links = nvlinks.entry(node).or_insert([quiet; NVLINKS]);
                    links[link] = NvlinkTotals { up: !raw.down, totals: raw.wide() };
                }
                (_, Some(Socket { switch, port })) if sweeps => {
                    // Every other switch has wide counters.
                    let totals = if switch % 2 == 0 { raw.wide() } else { raw.narrow() };
                    let since = self.switches_since;
                    let meter = self.meters.entry(key).or_insert_with(|| meter(since, SWEEP));
                    let switch = cluster.switches[switch].guid;
                    let place = SwitchPort { switch, port: Port(port.into()) };
                    round.rises.extend(meter.read(totals, at).map(|rise| (place, rise)));
                }
                _ => {}
            }
        }
        for (node, links) in nvlinks {
            let rises = self.gpus.entry(node).or_default().read(&links, at).into_iter();
            let rises = rises.map(|(link, rise)| (LocalPort::Nvlink { gpu: 0, link }, rise));
            changes.entry(node).or_default().extend(rises);
        }
        changes.retain(|_, rises| !rises.is_empty());
        let name = |node: usize| cluster.nodes[node].name.clone();
        let mut told: Vec<_> = changes
            .into_iter()
            .map(|(node, it)| Counters::Agent(name(node), Changes(it)))
            .collect();
        if sweeps {
            round.switches = cluster.switches.iter().map(|switch| switch.guid).collect();
            round.holds_for = Duration::from_secs(3 * SWEEP);
            told.push(Counters::Switches(SourceId::Sweep(None), Ok(round)));
        }
        told
    }
}
