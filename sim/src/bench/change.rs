//! The time from one changed report to a new file.

use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::time::sleep;

use super::{Bench, TIMES, Unit, percentile, render, rig::Rig};
use crate::{
    Spec,
    cli::say,
    model::{DEFAULT_CLIQUE, Wear},
    swarm::Swarm,
};

const MILLISECONDS: Unit = Unit(1, " ms");
const PATIENCE: Duration = Duration::from_secs(20);
/// Finer than tokio's timers, which would add a millisecond to each sample.
const POLL: Duration = Duration::from_micros(200);
const NO_SETTLING: &str = "[settle]\nquiet = '0s'\nprobe-wait = '0s'\n";
/// The fabric is swept and its counters are read as the agents join. A later sweep would show the
/// old cables, and take the cores from the samples. A reload cannot change this table.
const ONE_SWEEP: &str = "[sweep]\ninterval = '1h'\n";
const CHANGES: [&str; 2] = ["another NVLink partition", "other leaves"];
const TRAYS: usize = 100;
/// The trays whose counters move with every sample.
const CONGESTED: usize = 10;

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    let (few, many) = (bench.size(16_384), bench.size(65_536));
    let yardstick = render::seconds(bench, few).await? * 1000.0;
    say!("One changed report to a new file, {few} agents")?;
    bench.note("render of as many nodes", yardstick, MILLISECONDS)?;
    let mut tails = Vec::new();
    for (change, samples) in CHANGES.into_iter().zip(measure(bench, few).await?) {
        let tail = summarise(bench, change, samples)?;
        bench.judge("  that over render's time", tail / yardstick, TIMES, 0.25)?;
        tails.push(tail);
    }

    say!("The same, {many} agents")?;
    let large = CHANGES.into_iter().zip(measure(bench, many).await?);
    for ((change, samples), usual) in large.zip(tails) {
        let tail = summarise(bench, change, samples)?;
        bench.judge(&format!("  that over the same at {few}"), tail / usual, TIMES, 4.0)?;
    }
    Ok(())
}

/// Prints the median and the 99th percentile, and returns the latter.
fn summarise(bench: &Bench, change: &str, mut samples: Vec<f64>) -> anyhow::Result<f64> {
    let [median, tail] = [50, 99].map(|percent| percentile(&mut samples, percent));
    bench.note(&format!("to {change}, median"), median, MILLISECONDS)?;
    bench.note(&format!("  99th percentile of {}", samples.len()), tail, MILLISECONDS)?;
    Ok(tail)
}

/// The milliseconds of each of the [`CHANGES`], as trays go away one by one and come back.
async fn measure(bench: &Bench, nodes: usize) -> anyhow::Result<[Vec<f64>; 2]> {
    let mut rig = Rig::start_with(bench, Spec::gb200(nodes).build(), ONE_SWEEP).await?;
    let mut swarm = rig.join().await?;
    rig.reconfigure(&format!("{NO_SETTLING}{ONE_SWEEP}")).await?;
    for node in rig.cluster.nodes.iter_mut().take(CONGESTED) {
        node.adapters[0].wear = Some(Wear::Congested);
    }
    // Over a quarter of the nodes moving would wait for approval.
    let chosen = fastrand::Rng::with_seed(1).choose_multiple(0..nodes, TRAYS.min(nodes / 4));
    let trips = [true, false].into_iter().flat_map(|away| chosen.iter().map(move |&it| (it, away)));

    let (mut partitions, mut recablings) = (Vec::new(), Vec::new());
    for (node, away) in trips.clone() {
        let clique = if away { 1 + node as u32 % 18 } else { DEFAULT_CLIQUE };
        rig.cluster.split_partition([node], clique);
        partitions.push(sample(&mut rig, &mut swarm, node, "block").await?);
    }
    let units = rig.cluster.true_groups().len();
    for (node, away) in trips {
        let step = if away { 1 } else { units - 1 };
        rig.cluster.recable(node, (rig.cluster.nodes[node].unit + step) % units);
        recablings.push(sample(&mut rig, &mut swarm, node, "tree").await?);
    }
    Ok([partitions, recablings])
}

/// Sends a node's report, and returns the milliseconds until the file has been replaced.
async fn sample(rig: &mut Rig, swarm: &mut Swarm, node: usize, file: &str) -> anyhow::Result<f64> {
    let plans = rig.plans().await?;
    rig.cluster.uptime += Duration::from_secs(1);
    swarm.count(&rig.cluster);
    let (before, started) = (rig.stamp(file)?, Instant::now());
    swarm.follow_node(&rig.cluster, node)?;
    while rig.stamp(file)? == before {
        ensure!(started.elapsed() < PATIENCE, "a changed report was not published");
        // The swarm's links run on the runtime's other threads.
        std::thread::sleep(POLL);
    }
    let took = started.elapsed();
    // The findings follow the file, and belong to no sample. A plan counts once they are in.
    while rig.plans().await? == plans && started.elapsed() < PATIENCE {
        sleep(Duration::from_millis(10)).await;
    }
    Ok(took.as_secs_f64() * 1000.0)
}
