//! `topofleet-sim bench`: measures the real binaries, and prints each figure beside its target.

mod agent;
mod change;
mod fleet;
mod links;
mod plan;
mod render;
mod rig;

use std::{env, num::NonZeroUsize, path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use clap::ValueEnum;
pub use render::{MeasureArgs, measure};

use crate::cli::say;

#[derive(clap::Args)]
pub struct Args {
    /// Run only these, separated by commas [default: all]
    #[arg(long, value_name = "ROWS", value_delimiter = ',')]
    only: Vec<Row>,
    /// Divide every cluster's size by this. The targets are meant for the full sizes
    #[arg(long, value_name = "N", default_value = "1")]
    shrink: NonZeroUsize,
    /// Where topofleet and topofleet-agent are [default: beside this program]
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    /// `topofleet render` at 16,384 nodes against md5sum, and its growth to 65,536
    Render,
    /// `topofleet check` with a plan of 262,144 cables against the same without
    Plan,
    /// The aggregator's memory and idle CPU at 100,000 agents, and its growth from 2,500 to 25,000
    Fleet,
    /// One changed report to a new file at 16,384 nodes against `render`, and its growth to 65,536
    Change,
    /// 10,000 agents through kill -9 of the aggregator, then a tenth of them rebooting
    Recovery,
    /// The agent's memory, CPU and size
    Agent,
    /// 1,000 cables of 10,000 nodes fail at once
    Links,
    /// Precision, recall and time to detection over 1,000 stories of dying links
    Stories,
}

/// What the rows share.
struct Bench {
    binaries: PathBuf,
    shrink: usize,
    missed: usize,
}

/// How a figure is printed: its decimal places, and its unit.
#[derive(Clone, Copy)]
struct Unit(usize, &'static str);

const COUNT: Unit = Unit(0, "");
const TIMES: Unit = Unit(2, " x");
const MEBIBYTES: Unit = Unit(1, " MiB");

impl Unit {
    fn of(self, value: f64) -> String {
        format!("{value:.*}{}", self.0, self.1)
    }
}

impl Bench {
    /// Never under two racks, so that there is a tree.
    fn size(&self, full: usize) -> usize {
        (full / self.shrink).max(36)
    }

    fn binary(&self, name: &str) -> anyhow::Result<PathBuf> {
        let path = self.binaries.join(name);
        ensure!(path.is_file(), "{} is not built; run cargo build --release", path.display());
        Ok(path)
    }

    /// Prints a figure that has no target.
    fn note(&self, what: &str, value: f64, unit: Unit) -> anyhow::Result<()> {
        Ok(say!("  {what:48}{:>12}", unit.of(value))?)
    }

    /// Prints a figure, and whether it is within its limit.
    fn judge(&mut self, what: &str, value: f64, unit: Unit, limit: f64) -> anyhow::Result<()> {
        let holds = value <= limit;
        self.missed += usize::from(!holds);
        let (target, verdict) =
            (format!("{limit}{}", unit.1), if holds { "holds" } else { "MISSED" });
        Ok(say!("  {what:48}{:>12}{target:>12}  {verdict}", unit.of(value))?)
    }
}

/// Exits 1 if a target is missed.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let beside = || env::current_exe().map(|program| program.with_file_name(""));
    let binaries = args.binaries.map_or_else(beside, std::path::absolute)?;
    let mut bench = Bench { binaries, shrink: args.shrink.get(), missed: 0 };
    bench.binary("topofleet")?;
    let cores = std::thread::available_parallelism()?;
    let build = if cfg!(debug_assertions) { "DEBUG build" } else { "release build" };
    say!("{:50}{:>12}{:>12}", format!("{cores} cores, {build}"), "measured", "at most")?;
    for row in Row::value_variants() {
        if args.only.is_empty() || args.only.contains(row) {
            let outcome = match row {
                Row::Render => render::run(&mut bench).await,
                Row::Plan => plan::run(&mut bench).await,
                Row::Fleet => fleet::footprint(&mut bench).await,
                Row::Change => change::run(&mut bench).await,
                Row::Recovery => fleet::recovery(&mut bench).await,
                Row::Agent => agent::run(&mut bench).await,
                Row::Links => links::cost(&mut bench).await,
                Row::Stories => links::stories(&mut bench),
            };
            outcome.with_context(|| format!("measuring {row:?}").to_lowercase())?;
        }
    }
    Ok(ExitCode::from(u8::from(bench.missed > 0)))
}

/// The smallest sample that this share of the samples does not exceed.
fn percentile(samples: &mut [f64], percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let mut samples: Vec<_> = (1..=200).rev().map(f64::from).collect();
        assert_eq!([50, 99].map(|percent| percentile(&mut samples, percent)), [100.0, 198.0]);
        assert_eq!(percentile(&mut [3.0, 1.0, 2.0], 50), 2.0);
    }
}
