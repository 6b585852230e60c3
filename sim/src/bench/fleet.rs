//! The aggregator under a swarm: at rest, and through a crash and reboots.

use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::time::sleep;
use topofleet_common::report::FabricState;

use super::{
    Bench, COUNT, MEBIBYTES, TIMES, Unit,
    rig::{NO_SWEEPS, Rig},
};
use crate::{Spec, cli::say, generate::write_fabric};

const SECONDS: Unit = Unit(1, " s");
const KIBIBYTES: Unit = Unit(1, " KiB");
/// In KiB, with all else that the aggregator holds.
const PEAK_AN_AGENT: f64 = 40.0;
/// Spans more than one keep-alive of every agent.
const IDLE: Duration = Duration::from_secs(20);

/// The aggregator's CPU seconds and peak KiB, from its start until all have joined.
async fn cost(bench: &Bench, agents: usize) -> anyhow::Result<(f64, f64)> {
    let mut rig = Rig::start(bench, Spec::gb200(agents).build()).await?;
    let _swarm = rig.join().await?;
    Ok((rig.aggregator.cpu_seconds()?, rig.aggregator.peak_kibibytes()?))
}

async fn growth(bench: &mut Bench) -> anyhow::Result<()> {
    let (few, many) = (bench.size(2_500), bench.size(25_000));
    say!("Enrolling {many} agents")?;
    let (small, large) = (cost(bench, few).await?, cost(bench, many).await?);
    bench.judge(&format!("CPU time over that of {few} agents"), large.0 / small.0, TIMES, 12.0)?;
    bench.judge(&format!("memory over that of {few} agents"), large.1 / small.1, TIMES, 12.0)
}

pub async fn footprint(bench: &mut Bench) -> anyhow::Result<()> {
    growth(bench).await?;
    let many = bench.size(100_000);
    say!("Aggregator with {many} agents")?;
    let mut rig = Rig::start(bench, Spec::gb200(many).build()).await?;
    let started = Instant::now();
    let mut swarm = rig.join().await?;
    bench.note("all enrolled and published in", started.elapsed().as_secs_f64(), SECONDS)?;
    bench.note("CPU time until then", rig.aggregator.cpu_seconds()?, SECONDS)?;

    let (started, cpu) = (Instant::now(), rig.aggregator.cpu_seconds()?);
    sleep(IDLE).await;
    let percent = (rig.aggregator.cpu_seconds()? - cpu) / started.elapsed().as_secs_f64() * 100.0;
    let connected = rig.metric("topofleet_agents_connected").await;
    ensure!(connected == Some(many as f64), "only {connected:?} agents stayed connected");
    let per_thousand = percent * 1000.0 / many as f64;
    bench.judge("idle CPU per 1,000 agents, of a core", per_thousand, Unit(2, "%"), 1.0)?;

    // The most that it holds at once: every agent is probed, the dump is read again, and the fabric
    // is swept and its counters read, all with news for a plan.
    rig.cluster.nodes[0].powered = false;
    swarm.follow(&rig.cluster)?;
    write_fabric(&rig.cluster, &rig.path(""))?;
    rig.rescan().await?;
    let peak = rig.aggregator.peak_kibibytes()?;
    bench.note("peak memory, with a rescan", peak / 1024.0, MEBIBYTES)?;
    bench.judge("  an agent", peak / many as f64, KIBIBYTES, PEAK_AN_AGENT)?;

    // A new swarm, which takes turns. One process cannot make this many handshakes at once before
    // they time out, so `recovery` measures that rush with fewer.
    drop(swarm);
    rig.crash().await?;
    rig.cluster.nodes[0].powered = true;
    write_fabric(&rig.cluster, &rig.path(""))?;
    let _swarm = rig.join().await?;
    rig.rescan().await?;
    let peak = rig.aggregator.peak_kibibytes()? / many as f64;
    bench.judge("  an agent, after kill -9 and the return of all", peak, KIBIBYTES, PEAK_AN_AGENT)
}

pub async fn recovery(bench: &mut Bench) -> anyhow::Result<()> {
    let nodes = bench.size(10_000);
    say!("Recovery of {nodes} agents")?;
    let mut rig = Rig::start(bench, Spec::gb200(nodes).build()).await?;
    let mut swarm = rig.join().await?;
    let stamps = |rig: &Rig| anyhow::Ok([rig.stamp("tree")?, rig.stamp("block")?]);
    let rewritten = |old: [_; 2], new: [_; 2]| old.iter().zip(&new).filter(|(a, b)| a != b).count();

    let (before, started) = (stamps(&rig)?, Instant::now());
    rig.crash().await?;
    rig.wait_for_agents(nodes).await?;
    let back = started.elapsed().as_secs_f64();
    bench.judge("all back after kill -9 of the aggregator", back, SECONDS, 45.0)?;
    rig.wait_until_quiet().await?;
    let after = stamps(&rig)?;
    bench.judge("files written meanwhile", rewritten(before, after) as f64, COUNT, 0.0)?;

    // Whole racks, since they test more than scattered nodes do. Each goes off, comes back with
    // its GPUs still registering, and then registers; the fabric is swept at each stage.
    let (sound, tenth) = (rig.cluster.clone(), nodes / 10);
    for (powered, state) in REBOOT {
        for (node, was) in rig.cluster.nodes[..tenth].iter_mut().zip(&sound.nodes) {
            (node.powered, node.boots) = (powered, was.boots + 1);
            node.nvml.set_fabric(|gpu| gpu.state = state);
        }
        swarm.follow(&rig.cluster)?;
        write_fabric(&rig.cluster, &rig.path(""))?;
        rig.wait_for_agents(if powered { nodes } else { nodes - tenth }).await?;
        rig.wait_until_quiet().await?;
    }
    let written = rewritten(after, stamps(&rig)?) as f64;
    bench.judge(&format!("files written while {tenth} nodes reboot"), written, COUNT, 0.0)?;
    drop((swarm, rig));

    // An agent repeats its report only on connecting. Sweeps are off, since each is news.
    let few = bench.size(1_000);
    let mut rig = Rig::start_with(bench, Spec::gb200(few).build(), NO_SWEEPS).await?;
    let _swarm = rig.join().await?;
    rig.crash().await?;
    rig.wait_for_agents(few).await?;
    rig.wait_until_quiet().await?;
    let beyond_start = rig.plans().await? - 1.0;
    bench.judge(&format!("plans made for {few} unchanged reports"), beyond_start, COUNT, 0.0)
}

const REBOOT: [(bool, FabricState); 3] = [
    (false, FabricState::NotStarted),
    (true, FabricState::InProgress),
    (true, FabricState::Completed),
];
