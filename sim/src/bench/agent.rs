//! What the real agent costs a node, with its default settings.

use std::{
    fs,
    time::{Duration, Instant},
};

use tokio::{process::Command, time::sleep};

use super::{
    Bench, MEBIBYTES, Unit,
    rig::{Process, Rig},
};
use crate::{Spec, cli::say};

/// The kernel counts CPU time in hundredths of a second, so several agents are averaged.
const AGENTS: usize = 16;
/// The agent's longest cycle.
const WINDOW: Duration = Duration::from_secs(30);

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    let program = bench.binary("topofleet-agent")?;
    say!("Agent on an 8-rail node, outside its NVML child")?;
    let mut rig = Rig::start(bench, Spec::superpod(AGENTS).build()).await?;
    fs::write(rig.path("agent.toml"), "")?;
    let mut agents = Vec::new();
    for node in 0..AGENTS {
        let files = rig.cluster.write_node(node, &rig.path("nodes"))?;
        let mut command = Command::new(&program);
        command
            .current_dir(rig.path(""))
            .args(["run", "--config", "agent.toml", "--token-file", "token"])
            .args(["--aggregator", &rig.quic.to_string(), "--state-dir", files.name.as_str()])
            .args(files.agent_flags());
        agents.push(Process::spawn(&mut command, &rig.path("log"))?);
    }
    rig.wait_for_agents(AGENTS).await?;

    let cpu = || agents.iter().map(Process::cpu_seconds).sum::<anyhow::Result<f64>>();
    let (before, started) = (cpu()?, Instant::now());
    sleep(WINDOW).await;
    let percent = (cpu()? - before) / AGENTS as f64 / started.elapsed().as_secs_f64() * 100.0;
    let mut peak = 0.0_f64;
    for agent in &agents {
        peak = peak.max(agent.peak_kibibytes()?);
    }
    bench.judge("peak memory", peak / 1024.0, MEBIBYTES, 12.0)?;
    bench.judge("CPU, of a core", percent, Unit(3, "%"), 0.1)?;
    bench.judge("binary", fs::metadata(&program)?.len() as f64 / 1e6, Unit(1, " MB"), 10.0)
}
