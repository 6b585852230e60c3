//! `topofleet slurm preview`.

use std::{
    collections::BTreeMap,
    fmt::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Serialize;
use topofleet_common::service::printable;
use topofleet_topology::{
    slurm::{self, Cluster, File, Format, Outlook, Partition, fit},
    wording::counted,
};

use super::{
    note,
    planning::{Access, Planning, Setup},
    print,
};
use crate::engines::slurm::{self as engine, Scontrol};

/// Ranges of refused sizes that are shown for one partition.
const MOST_ROWS: usize = 12;

/// List the job sizes that Slurm would refuse, with its present file and with topofleet's
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  topofleet slurm preview --fabric fabric.txt --domains domains.txt --format block
  topofleet slurm preview --state-dir /var/lib/topofleet --config /etc/topofleet/topofleet.toml

Where `scontrol` reaches slurmctld, its partitions are used and drained nodes count as absent.")]
pub struct Preview {
    /// block, yaml or tree [default: the configuration's, or block]
    #[arg(long)]
    format: Option<Format>,
    /// The file to compare with [default: the one beside slurm.conf, or the seed]
    #[arg(long, value_name = "FILE")]
    present: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    planning: Planning,
    #[command(flatten)]
    slurm: super::slurm::Args,
}

#[derive(Serialize)]
struct Report {
    present_file: Option<PathBuf>,
    /// Whether slurmctld said which nodes are drained.
    live: bool,
    partitions: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    nodes: usize,
    drained: usize,
    #[serde(flatten)]
    ours: Refusals,
    present: Option<Refusals>,
}

#[derive(Serialize)]
struct Refusals {
    topology: String,
    refused: Vec<usize>,
    segments: BTreeMap<usize, usize>,
    #[serde(skip)]
    ranges: fit::Jobs,
}

impl From<Outlook> for Refusals {
    fn from(Outlook { topology, refused: ranges, segments }: Outlook) -> Self {
        Self { topology, refused: ranges.iter().cloned().flatten().collect(), segments, ranges }
    }
}

impl Preview {
    pub(super) fn run(mut self, config: Option<PathBuf>) -> Result<()> {
        self.planning.config = self.planning.config.or(config);
        let configured = self.planning.config.is_some();
        let (draft, Setup { mut config, cluster }) = self.planning.plan(Access::Read)?;
        draft.refuse_if_empty()?;
        self.slurm.apply(&mut config.slurm);
        config.slurm.validate().context("[slurm]")?;
        let topology = &draft.plan.topology;

        // The Slurm of this host may be another cluster's than the files describe.
        let live = super::slurm::ask(&config.slurm, async |slurm: Scontrol| slurm.running().await);
        let live = live.filter(|live| live.has_any(topology.nodes.keys()));
        let cluster = cluster.or_else(|| Some(live.as_ref()?.cluster.clone()));
        let format =
            self.format.unwrap_or(if configured { config.slurm.format } else { Format::Block });
        let mut options = config.slurm.options(cluster.as_ref());
        options.version = options.version.or(live.as_ref().map(|live| live.version));
        let rendered = super::slurm::render(&config.slurm, topology, format, options)?;

        let slurm_conf = config.inputs.slurm_conf.as_ref().or(config.slurm.slurm_conf.as_ref());
        let slurm_conf = slurm_conf.or(live.as_ref().map(|live| &live.slurm_conf));
        let found = slurm_conf.and_then(|path| engine::present_file(path)).or(config.inputs.seed);
        let present = match (&self.present, &found) {
            (Some(path), _) => Some(engine::read_topology(path)?),
            (None, path) => path.as_deref().and_then(read_if_possible),
        };
        let mut partitions =
            cluster.map(|Cluster { partitions, .. }| partitions).unwrap_or_default();
        if partitions.is_empty() {
            let nodes = topology.nodes.keys().cloned().collect();
            partitions.insert("all".into(), Partition { nodes, ..Partition::default() });
        }
        let is_drained = |name| {
            live.as_ref()
                .and_then(|live| live.cluster.nodes.get(name))
                .is_some_and(|node| node.drained)
        };
        let rows = partitions.iter().map(|(name, Partition { nodes, topology, .. })| {
            let usable: foldhash::HashSet<_> =
                nodes.iter().filter(|node| !is_drained(*node)).collect();
            let under = |file: &File| Outlook::new(file, topology.as_deref(), &usable).into();
            let (ours, present) = (under(&rendered.file), present.as_ref().map(under));
            Row {
                name: name.clone(),
                nodes: nodes.len(),
                drained: nodes.len() - usable.len(),
                ours,
                present,
            }
        });
        let present_file = self.present.or(found).filter(|_| present.is_some());
        let report = Report { present_file, live: live.is_some(), partitions: rows.collect() };
        print(&if self.json {
            serde_json::to_string_pretty(&report)? + "\n"
        } else {
            report.text(&rendered)?
        })
    }
}

fn read_if_possible(path: &Path) -> Option<File> {
    engine::read_topology(path).inspect_err(|error| note(format_args!("{error:#}"))).ok()
}

impl Report {
    fn text(&self, rendered: &slurm::Rendered) -> Result<String> {
        let mut text = String::new();
        let sizes = |jobs: &Refusals| {
            if jobs.ranges.is_empty() {
                "nothing".into()
            } else {
                format!("-N {}", fit::describe(&jobs.ranges))
            }
        };
        for Row { name, nodes, drained, ours, present } in &self.partitions {
            write!(text, "Partition {}: {}", printable(name), counted(*nodes, "node"))?;
            writeln!(
                text,
                "{}",
                if self.live { format!(", {drained} drained") } else { String::new() }
            )?;
            if let Some(present) = present {
                writeln!(text, "  The present file refuses {}", sizes(present))?;
            }
            writeln!(text, "  topofleet's file refuses {}", sizes(ours))?;
            // The largest segments are the useful ones: a size that needs --segment=1 is seldom run.
            let mut best: Vec<_> = ours.segments.iter().collect();
            best.sort_by_key(|&(job, segment)| (std::cmp::Reverse(segment), job));
            let more = best.len().saturating_sub(MOST_ROWS);
            best.truncate(MOST_ROWS);
            best.sort();
            for (job, segment) in best {
                writeln!(text, "    -N{job} runs with --segment={segment}")?;
            }
            if more > 0 {
                writeln!(text, "    and {more} more with smaller segments, which --json lists")?;
            }
        }
        writeln!(text)?;
        if let sizes @ [_, ..] = rendered.file.block_sizes() {
            writeln!(text, "topofleet's block sizes are {sizes:?}.")?;
        }
        match &self.present_file {
            Some(path) => {
                writeln!(text, "The present file is {}.", printable(&path.to_string_lossy()))?
            }
            None => writeln!(
                text,
                "There is no present file to compare with; name one with --present."
            )?,
        }
        if !self.live {
            writeln!(text, "No slurmctld of these nodes answered, so all count as idle.")?;
        }
        Ok(text)
    }
}
