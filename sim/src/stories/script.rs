//! What happens in a story: up to two links die, and three to six other things only look like it.

use fastrand::Rng;
use topofleet_common::counters::Counter;

use super::ports::{Cable, NVLINKS, Ports, Raw, TICK};
use crate::{Cluster, Spec, model::Preset};

/// In seconds, as all times here are.
pub const LENGTH: u64 = 2 * 3600;
const REBOOT: u64 = 180;
const TRAINING: u64 = 90;

#[derive(Debug)]
pub struct Fault {
    pub cable: Cable,
    pub flaps: bool,
    /// The end that receives the errors.
    side: usize,
    from: u64,
    per_hour: f64,
}

impl Fault {
    pub fn sort(&self) -> &'static str {
        match (self.cable, self.flaps, self.side) {
            (Cable::Host { .. }, true, _) => "node's cable flaps",
            (Cable::Host { .. }, false, 0) => "errors at a node",
            (Cable::Host { .. } | Cable::Trunk(_), false, _) => "errors at a switch",
            (Cable::Trunk(_), true, _) => "uplink flaps",
            (Cable::Nvlink { .. }, ..) => "NVLink errors or flaps",
        }
    }

    /// True if it showed.
    pub fn act(&self, second: u64, ports: &mut Ports) -> bool {
        let count = if second >= self.from { ports.draw(self.per_hour) } else { 0 };
        if self.flaps {
            (0..count).for_each(|_| ports.bounce(self.cable));
        } else {
            let raw = ports.at(self.cable, self.side);
            raw.add(Counter::Symbol, count);
            raw.add(Counter::Receive, count);
        }
        count > 0
    }
}

/// What the aggregator hears of, besides counters.
pub enum Turn {
    Boot(usize),
    Halt(usize),
    Crash,
}

#[derive(Debug)]
enum Decoy {
    /// From the start, and perhaps full.
    OldTotals(Cable, usize),
    /// Every counter of the cluster.
    Clearing(u64),
    Overruns(Cable, usize, u64),
    /// Of a bad cable that nothing reads, to the hosts of one leaf.
    PassedOn(Vec<Cable>, u64, f64),
    Strays(Cable, usize, f64),
    Reseating(Cable, u64),
    NodeReboot(usize, u64),
    SwitchReboot(usize, u64),
    Crash(u64),
}

pub struct Script {
    pub faults: Vec<Fault>,
    decoys: Vec<Decoy>,
    /// The switches that pass errors on.
    pub passes_on: Vec<usize>,
}

fn cables(cluster: &Cluster) -> impl Iterator<Item = Cable> {
    let rails = cluster.shape.rails;
    let hosts = (0..cluster.installed * rails)
        .map(move |at| Cable::Host { node: at / rails, rail: at % rails });
    hosts.chain((0..cluster.trunks.len()).map(Cable::Trunk))
}

/// Evenly on a logarithmic scale.
fn between(random: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(random.f64())
}

impl Script {
    pub fn draw(random: &mut Rng) -> (Cluster, Self) {
        let preset = if random.u8(..4) == 0 { Preset::SpectrumX } else { Preset::Gb200 };
        let six = Some(6);
        let cluster = Spec { nodes_per_unit: six, nodes_per_domain: six, ..Spec::new(preset, 12) };
        let cluster = cluster.build();
        let (ethernet, nodes) = (cluster.shape.ethernet, cluster.installed);
        // Nothing reads an Ethernet switch.
        let seen =
            cables(&cluster).filter(|cable| !ethernet || matches!(cable, Cable::Host { .. }));
        let mut free: Vec<_> = seen.collect();
        random.shuffle(&mut free);
        let mut pick = |random: &mut Rng| {
            (free.pop().unwrap_or(Cable::Trunk(0)), usize::from(!ethernet && random.bool()))
        };
        let time = |random: &mut Rng, until: u64| random.u64(360 / TICK..until / TICK) * TICK;

        let mut faults = Vec::new();
        for link in 0..random.usize(..=2) {
            let nvlink = (Cable::Nvlink { node: random.usize(..nodes), link }, 0);
            let (cable, side) = if random.u8(..5) == 0 { nvlink } else { pick(random) };
            let flaps = random.u8(..3) == 0;
            let per_hour =
                if flaps { between(random, 4.0, 240.0) } else { between(random, 150.0, 3e6) };
            faults.push(Fault { cable, flaps, side, from: time(random, 1800), per_hour });
        }

        let (mut decoys, mut passes_on) = (Vec::new(), Vec::new());
        for _ in 0..random.usize(3..=6) {
            let ((cable, side), at) = (pick(random), time(random, LENGTH - 1800));
            let again = |random: &mut Rng, most: u64, gap: u64| {
                (0..random.u64(1..=most)).map(move |turn| at + turn * gap)
            };
            match random.u8(..9) {
                0 => decoys.push(Decoy::OldTotals(cable, side)),
                1 => decoys.extend(again(random, 6, 600).map(Decoy::Clearing)),
                2 if !ethernet => decoys.push(Decoy::Overruns(cable, side, at)),
                2 | 3 => {
                    let leaf = cluster.leaf(random.usize(..2), random.usize(..cluster.shape.rails));
                    let on_leaf = |it: &Cable| {
                        matches!(it, Cable::Host { .. })
                            && it.socket(1, &cluster).is_some_and(|at| at.switch == leaf)
                    };
                    let mut hosts: Vec<_> = cables(&cluster).filter(on_leaf).collect();
                    random.shuffle(&mut hosts);
                    hosts.truncate(random.usize(2..=6));
                    decoys.push(Decoy::PassedOn(hosts, at, between(random, 150.0, 1e5)));
                    passes_on.push(leaf);
                }
                4 => decoys.push(Decoy::Strays(cable, side, between(random, 1.0, 50.0))),
                5 => decoys.extend(again(random, 2, 20).map(|at| Decoy::Reseating(cable, at))),
                6 => {
                    let node = random.usize(..nodes);
                    decoys.extend(again(random, 4, 420).map(|at| Decoy::NodeReboot(node, at)));
                }
                7 => {
                    let switch = random.usize(..cluster.switches.len());
                    decoys.extend(again(random, 3, 420).map(|at| Decoy::SwitchReboot(switch, at)));
                }
                _ => decoys.push(Decoy::Crash(at)),
            }
        }
        (cluster, Self { faults, decoys, passes_on })
    }

    /// Plays one tick of the decoys.
    pub fn act(&mut self, second: u64, cluster: &mut Cluster, ports: &mut Ports) -> Vec<Turn> {
        let mut turns = Vec::new();
        for decoy in &self.decoys {
            match *decoy {
                Decoy::OldTotals(cable, side) if second == 0 => {
                    let total = between(&mut ports.random, 100.0, 1e6) as u32;
                    ports.at(cable, side).counts =
                        [total, total / 10, 0, total / 100, 9, total / 100];
                }
                Decoy::Clearing(at) if second == at => {
                    let ports = ports.raw.values_mut();
                    ports.for_each(|raw| *raw = Raw { down: raw.down, ..Raw::default() });
                }
                Decoy::Overruns(cable, side, from) if second >= from => {
                    let raw = ports.at(cable, side);
                    raw.overruns += 20;
                    raw.add(Counter::Receive, 20);
                }
                Decoy::PassedOn(ref hosts, from, per_hour) if second >= from => {
                    for &cable in hosts {
                        let count = ports.draw(per_hour);
                        ports.at(cable, 0).passed_on += count;
                        ports.at(cable, 0).add(Counter::Receive, count);
                    }
                }
                Decoy::Strays(cable, side, per_hour) => {
                    let count = ports.draw(per_hour);
                    ports.at(cable, side).add(Counter::Symbol, count);
                    ports.at(cable, side).add(Counter::Receive, count);
                }
                Decoy::Reseating(cable, at) if second == at => ports.bounce(cable),
                Decoy::NodeReboot(node, at) if (at..=at + REBOOT + TRAINING).contains(&second) => {
                    turns.extend(reboot(node, second - at, second, cluster, ports));
                }
                Decoy::SwitchReboot(switch, at) if second == at => {
                    for (cable, side) in cables(cluster).flat_map(|cable| [(cable, 0), (cable, 1)])
                    {
                        if cable.socket(side, cluster).is_some_and(|it| it.switch == switch) {
                            ports.bounce(cable);
                            *ports.at(cable, side) = Raw::default();
                        }
                    }
                }
                Decoy::Crash(at) if second == at => {
                    ports.restart_aggregator(second);
                    turns.push(Turn::Crash);
                }
                _ => {}
            }
        }
        turns
    }
}

/// The firmware and then the driver bring the ports up, and the NVLinks train while the agent runs.
fn reboot(
    node: usize,
    age: u64,
    now: u64,
    cluster: &mut Cluster,
    ports: &mut Ports,
) -> Option<Turn> {
    let rails = (0..cluster.shape.rails).map(|rail| Cable::Host { node, rail });
    if age == 0 || age == REBOOT / 2 {
        rails.clone().for_each(|cable| ports.bounce(cable));
    }
    for link in (0..NVLINKS).filter(|_| age >= REBOOT) {
        let (is_up, noise) = (age >= REBOOT + TRAINING * link as u64 / 17, ports.random.u32(..500));
        let raw = ports.at(Cable::Nvlink { node, link }, 0);
        if age == REBOOT {
            *raw = Raw { down: true, ..Raw::default() };
        }
        raw.add(Counter::Symbol, if raw.down { noise } else { 0 });
        raw.down = !is_up;
    }
    match age {
        0 => {
            cluster.nodes[node].powered = false;
            Some(Turn::Halt(node))
        }
        REBOOT => {
            cluster.nodes[node].powered = true;
            cluster.nodes[node].boots += 1;
            rails.for_each(|cable| *ports.at(cable, 0) = Raw::default());
            ports.restart_agent(node, now);
            Some(Turn::Boot(node))
        }
        _ => None,
    }
}
