//! Seeded stories of dying cables among decoys, played through the agent's meters and the real core.

mod head;
mod ports;
mod script;

use std::{collections::BTreeMap, time::Duration};

use topofleet_topology::{End, Finding, Kind};

use self::{
    head::Head,
    ports::{Cable, Ports, TICK},
    script::{Fault, LENGTH, Script},
};
use crate::{Cluster, model::Socket};

/// What topofleet made of one story.
#[derive(Debug, Default)]
pub struct Outcome {
    /// For each dying link, what sort it is, and how long after its first symptom it was named.
    pub faults: Vec<(&'static str, Option<Duration>)>,
    /// Findings that name a dying link, or the switch that passes its errors on.
    pub right: usize,
    /// The messages of all others.
    pub wrong: Vec<String>,
    /// The plans that were made beyond those of the same story without counters.
    pub plans: u64,
    /// It is on Ethernet, with a driver that counts no symbol errors.
    pub lacks_ethtool: bool,
}

pub fn play(seed: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut cluster, mut script) = Script::draw(&mut random);
    let (mut head, mut ports) = (Head::new(&cluster), Ports::new(random.fork()));
    // It is told no counters, so it shows how many plans the story needs without them.
    let mut baseline = Head::new(&cluster);
    let (mut found, mut began) = (BTreeMap::new(), BTreeMap::new());
    for second in (0..LENGTH).step_by(TICK as usize) {
        head.advance(second);
        baseline.advance(second);
        for turn in script.act(second, &mut cluster, &mut ports) {
            head.take(&turn, &cluster);
            baseline.take(&turn, &cluster);
        }
        for (at, fault) in script.faults.iter().enumerate() {
            if fault.act(second, &mut ports) {
                began.entry(at).or_insert(second);
            }
        }
        ports.read(&cluster, second).into_iter().for_each(|counters| head.count(counters));
        for finding in head.new_findings() {
            found.entry(finding.id()).or_insert((second, finding));
        }
    }

    let mut outcome = Outcome { plans: head.plans() - baseline.plans(), ..Outcome::default() };
    outcome.lacks_ethtool = cluster.shape.ethernet && !ports.has_ethtool;
    for (at, fault) in script.faults.iter().enumerate() {
        let named = found.values().filter(|(_, finding)| names(finding, fault, &cluster));
        let delay = named.map(|(second, _)| *second).min().zip(began.get(&at));
        let delay = delay.map(|(second, began)| Duration::from_secs(second.saturating_sub(*began)));
        outcome.faults.push((fault.sort(), delay));
    }
    for (_, finding) in found.into_values() {
        let passes_on = |&switch: &usize| {
            finding.nodes.is_empty() && finding.switches == [cluster.switches[switch].name.as_str()]
        };
        if script.faults.iter().any(|fault| names(&finding, fault, &cluster))
            || script.passes_on.iter().any(passes_on)
        {
            outcome.right += 1;
        } else {
            outcome.wrong.push(finding.message);
        }
    }
    outcome
}

/// Whether a finding has the fault's kind, its cable by every end, and no node but the cable's own.
fn names(finding: &Finding, fault: &Fault, cluster: &Cluster) -> bool {
    let socket =
        |at: Socket| End::new(&cluster.switches[at.switch].name, cluster.port_name(at.port));
    let (node, mut ends) = match fault.cable {
        Cable::Host { node, rail } => {
            let own = End::new(&cluster.nodes[node].name, format!("mlx5_{rail}"));
            (Some(node), vec![own, socket(cluster.nodes[node].adapters[rail].plugged)])
        }
        Cable::Trunk(trunk) => (None, cluster.trunks[trunk].ends.map(socket).into()),
        Cable::Nvlink { node, link } => {
            (Some(node), vec![End::new(&cluster.nodes[node].name, format!("GPU 0 NVLink {link}"))])
        }
    };
    if node.is_none() {
        ends.sort();
    }
    finding.kind == if fault.flaps { Kind::LinkFlapping } else { Kind::LinkErrors }
        && finding.cables().any(|named| named == ends)
        && finding.nodes.iter().eq(node.map(|node| &cluster.nodes[node].name))
}
