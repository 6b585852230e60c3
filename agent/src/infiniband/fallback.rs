//! Sweeps by running `ibnetdiscover`, which may have a key or privileges that the agent lacks.

use anyhow::{Context, Result, ensure};
use topofleet_common::{
    ibnetdiscover,
    service::command::{self, Limits},
    wire::SweepResult,
};

use super::{Config, query_port::QueryPort};
use crate::host::admin_command;

/// Its text for the largest possible subnet is about 30 MiB.
const OUTPUT_LIMIT: usize = 64 << 20;
/// Enough to name the cause.
const COMPLAINTS_KEPT: usize = 5;

pub async fn sweep(config: &Config, via: &QueryPort) -> Result<SweepResult> {
    let mut program = admin_command(&config.fallback_command)?;
    program.args(["-C", &via.device, "-P", &via.port.to_string()]);
    let limits = Limits { deadline: config.sweep_timeout, output: OUTPUT_LIMIT };
    let output = command::run(&mut program, limits).await?;
    // It exits 0 on half a fabric, and complains only here.
    let complaints = output.stderr.lines().filter(|line| is_complaint(line)).take(COMPLAINTS_KEPT);
    let mut problems: Vec<_> = complaints.map(|line| line.chars().take(300).collect()).collect();
    let text = output.success()?;
    let mut cabling = ibnetdiscover::read(&text[..], true).context("reading its output")?;
    ensure!(!cabling.switches.is_empty(), "it found no switch");
    if cabling.partial && problems.is_empty() {
        problems.push("ibnetdiscover's output is cut short".into());
    }
    cabling.partial = !problems.is_empty();
    Ok(SweepResult { cabling, problems, ..SweepResult::default() })
}

fn is_complaint(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    ["fail", "bad status", "error", "timed out"].iter().any(|word| line.contains(word))
}
