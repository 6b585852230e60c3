//! The time and memory of `topofleet render`.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    path::{Path, PathBuf},
    process::{self, ExitCode},
    time::Instant,
};

use anyhow::{Context, ensure};
use nix::sys::resource::{UsageWho, getrusage};

use super::{Bench, MEBIBYTES, TIMES, Unit, percentile};
use crate::{Spec, cli::say, generate::write_fabric, model::slurm_partition};

pub(super) const RUNS: usize = 5;
pub(super) const SECONDS: Unit = Unit(3, " s");

/// Runs a program, and prints its wall seconds and peak MiB
#[derive(clap::Args)]
pub struct MeasureArgs {
    output: PathBuf,
    program: OsString,
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// A child's peak memory starts at its parent's, so a small, new process has to be the parent.
pub fn measure(args: &MeasureArgs) -> anyhow::Result<ExitCode> {
    let mut command = process::Command::new(&args.program);
    command.args(&args.arguments).stdout(File::create(&args.output)?);
    let started = Instant::now();
    let status = command.status().with_context(|| format!("running {}", args.program.display()))?;
    let seconds = started.elapsed().as_secs_f64();
    ensure!(status.success(), "{} ended with {status}", args.program.display());
    let kibibytes = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss();
    say!("[{seconds}, {}]", kibibytes as f64 / 1024.0)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn seconds_and_memory(
    output: &Path,
    words: &[&OsStr],
) -> anyhow::Result<(f64, f64)> {
    let mut command = tokio::process::Command::new(env::current_exe()?);
    let done = command.arg("measure").arg(output).args(words).kill_on_drop(true).output().await?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr).trim());
    Ok(serde_json::from_slice(&done.stdout)?)
}

/// Medians of several runs, and the highest peak.
struct Rendering {
    megabytes: f64,
    seconds: f64,
    against_md5sum: f64,
    memory: f64,
}

async fn render(bench: &Bench, nodes: usize) -> anyhow::Result<Rendering> {
    let (folder, program) = (tempfile::tempdir()?, bench.binary("topofleet")?);
    let cluster = Spec { tiers: Some(3), ..Spec::superpod(nodes) }.build();
    let dump = write_fabric(&cluster, folder.path())?;
    // Or writing it back would compete with the runs.
    File::open(&dump)?.sync_all()?;
    let (tree, sum) = (folder.path().join("tree"), folder.path().join("sum"));
    let mut words = vec![program.as_os_str()];
    words.extend(["render", "--format", "tree", "--ibnetdiscover"].map(OsStr::new));
    words.push(dump.as_os_str());

    let (mut times, mut ratios, mut memory) = (Vec::new(), Vec::new(), 0.0_f64);
    for _ in 0..RUNS {
        let (seconds, peak) = seconds_and_memory(&tree, &words).await?;
        let (yardstick, _) = seconds_and_memory(&sum, &["md5sum".as_ref(), dump.as_ref()]).await?;
        times.push(seconds);
        ratios.push(seconds / yardstick);
        memory = memory.max(peak);
    }
    let groups = slurm_partition(&fs::read_to_string(&tree)?);
    ensure!(groups == Some(cluster.true_groups()), "the tree of {nodes} nodes is not the model's");
    Ok(Rendering {
        megabytes: fs::metadata(&dump)?.len() as f64 / 1e6,
        seconds: percentile(&mut times, 50),
        against_md5sum: percentile(&mut ratios, 50),
        memory,
    })
}

pub(super) async fn seconds(bench: &Bench, nodes: usize) -> anyhow::Result<f64> {
    Ok(render(bench, nodes).await?.seconds)
}

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    let nodes = bench.size(16_384);
    let usual = render(bench, nodes).await?;
    say!("Render {nodes} nodes on 8 rails, a dump of {:.0} MB", usual.megabytes)?;
    bench.note("time", usual.seconds, SECONDS)?;
    bench.judge("time over md5sum's", usual.against_md5sum, TIMES, 2.0)?;
    bench.judge("peak memory", usual.memory, MEBIBYTES, 100.0)?;

    let (few, many) = (bench.size(6_554), bench.size(65_536));
    let (small, large) = (render(bench, few).await?, render(bench, many).await?);
    say!("Render {many} nodes, a dump of {:.0} MB", large.megabytes)?;
    bench.note("time", large.seconds, SECONDS)?;
    bench.note("peak memory", large.memory, MEBIBYTES)?;
    bench.judge(
        &format!("time over that of {few} nodes"),
        large.seconds / small.seconds,
        TIMES,
        12.0,
    )?;
    bench.judge(
        &format!("memory over that of {few} nodes"),
        large.memory / small.memory,
        TIMES,
        12.0,
    )
}
