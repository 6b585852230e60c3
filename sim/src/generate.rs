//! `topofleet-sim generate`: a model, and the files that topofleet would be given for it.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use topofleet_common::{ibnetdiscover, service::config};

use crate::{Cluster, Spec, cli::say, model::Preset, servers};

/// The file of a generated folder that `swarm` builds the cluster from.
pub const MODEL: &str = "model.toml";

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes; overrides the model file's
    #[arg(long, value_name = "N", required_unless_present = "model")]
    nodes: Option<usize>,
    /// The folder to write to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The kind of cluster [default: gb200]
    #[arg(long)]
    preset: Option<Preset>,
    /// Tiers of switches, 2 or 3 [default: 2 while 64-port spines suffice]
    #[arg(long, value_name = "N")]
    tiers: Option<usize>,
    /// A TOML file with a custom shape and faults
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Also write reports.jsonl, every node's report
    #[arg(long)]
    reports: bool,
    /// Also write nodes/NAME/, every node's sysfs tree and NVML library
    #[arg(long)]
    hardware: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut spec: Spec = args.model.as_deref().map(config::read).transpose()?.unwrap_or_default();
    spec.nodes = args.nodes.unwrap_or(spec.nodes);
    spec.preset = args.preset.unwrap_or(spec.preset);
    spec.tiers = args.tiers.or(spec.tiers);
    let cluster = Cluster::new(spec).map_err(|error| match &args.model {
        Some(path) => error.context(path.display().to_string()),
        None => error,
    })?;

    let out = &args.out;
    fs::create_dir_all(out).with_context(|| format!("creating {}", out.display()))?;
    // A user who edits the generated model and runs this again keeps their comments.
    if !config::read::<Spec>(&out.join(MODEL)).is_ok_and(|present| present == cluster.spec) {
        create(&out.join(MODEL), |file| {
            Ok(file.write_all(toml::to_string(&cluster.spec)?.as_bytes())?)
        })?;
    }
    let fabric = write_fabric(&cluster, out)?;
    create(&out.join("domains.txt"), |file| {
        for node in cluster.installed_nodes().iter().filter(|node| node.powered) {
            let fabric = node.nvml.gpus[0].fabric;
            writeln!(file, "{}: {}, {}", node.name, fabric.cluster, fabric.clique)?;
        }
        Ok(())
    })?;
    if args.reports {
        create(&out.join("reports.jsonl"), |file| {
            for report in cluster.reports() {
                writeln!(file, "{}", serde_json::to_string(&report)?)?;
            }
            Ok(())
        })?;
    }
    if args.hardware {
        for node in 0..cluster.installed {
            cluster.write_node(node, &out.join("nodes"))?;
        }
    }
    say!("{}: {cluster}", fabric.display())?;
    Ok(ExitCode::SUCCESS)
}

/// Writes `fabric.txt`, or for Ethernet `netq.json`, and returns its path.
pub fn write_fabric(cluster: &Cluster, folder: &Path) -> anyhow::Result<PathBuf> {
    let path = folder.join(if cluster.shape.ethernet { "netq.json" } else { "fabric.txt" });
    let cabling = cluster.cabling();
    create(&path, |file| {
        if cluster.shape.ethernet {
            Ok(serde_json::to_writer(file, &servers::netq_graph(&cabling))?)
        } else {
            Ok(ibnetdiscover::write(&cabling, file)?)
        }
    })?;
    Ok(path)
}

/// Replaces a file in one step, because an aggregator may be watching it.
fn create(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let draft = path.with_extension("draft");
    let write = || {
        let mut file = BufWriter::new(File::create(&draft)?);
        fill(&mut file)?;
        file.flush()?;
        anyhow::Ok(fs::rename(&draft, path)?)
    };
    let written = write().inspect_err(|_| drop(fs::remove_file(&draft)));
    written.with_context(|| format!("writing {}", path.display()))
}
