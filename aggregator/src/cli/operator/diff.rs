//! `topofleet diff`: revisions, views of a fabric, exports and Slurm's files, in any pairing.

use std::{
    cell::OnceCell,
    convert::Infallible,
    fmt,
    path::{Path, PathBuf},
    process::ExitCode,
    str::FromStr,
};

use anyhow::{Context, Result};
use serde::Serialize;
use topofleet_common::{fabric, text};
use topofleet_topology::{
    Settings, SourceData, TopologyPlan,
    diff::{Diff, Grouping},
    slurm,
    wording::counted,
};

use super::{
    cables,
    client::{Client, Common},
    history,
    screen::{BOLD, PLAIN, Screen, spinner, style},
};
use crate::{
    api::model::{self, Health, HistoryFilter, Stage, TopologyChoice},
    core::{Content, Edit, Planner, SourceId},
    engines::slurm::topology_in,
    export::Export,
};

/// Of the revisions between the two sides, whose causes are listed.
const MOST_CAUSES: u64 = 20;

#[derive(Debug, clap::Args)]
pub struct Compare {
    /// A revision, `published`, `pending`, or a file (./12 for a file called 12)
    old: Option<Side>,
    /// The same [default: published; pending if OLD is a file]
    new: Option<Side>,
    /// Exit 1 if the grouping, the block sizes or a cable differs
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Clone)]
enum Side {
    Revision(u64),
    Stage(Stage),
    File(PathBuf),
    /// What comes before the first revision.
    Nothing,
}

impl FromStr for Side {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text {
            "published" => Self::Stage(Stage::Published),
            "pending" => Self::Stage(Stage::Pending),
            _ => text.parse().map_or_else(|_| Self::File(text.into()), Self::Revision),
        })
    }
}

impl fmt::Display for Side {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Revision(number) => write!(out, "revision {number}"),
            Self::Stage(Stage::Published) => out.write_str("published"),
            Self::Stage(Stage::Pending) => out.write_str("pending"),
            Self::File(path) => path.display().fmt(out),
            Self::Nothing => out.write_str("nothing"),
        }
    }
}

struct Loaded {
    side: Side,
    grouping: Grouping,
    /// For a dump or an export.
    plan: Option<TopologyPlan>,
    /// For an export: as it is written for Slurm.
    written: Option<Grouping>,
    /// A dump says nothing of NVLink domains, so its blocks are not the cluster's.
    is_dump: bool,
}

#[derive(Serialize)]
struct Report {
    old: String,
    new: String,
    #[serde(flatten)]
    diff: model::Diff,
    /// Between two dumps or exports.
    cables: Vec<cables::Change>,
    /// Between two revisions: those that led from one to the other, the newest first.
    revisions: Vec<model::Revision>,
}

/// Connects only if a side needs the aggregator.
struct Loader<'a> {
    common: &'a Common,
    client: OnceCell<Client>,
}

impl Compare {
    pub fn run(self) -> Result<ExitCode> {
        let loader = Loader { common: &self.common, client: OnceCell::new() };
        let (old, new) = match (self.old, self.new) {
            (Some(old), Some(new)) => (old, new),
            (Some(old @ Side::File(_)), None) => (old, Side::Stage(Stage::Pending)),
            (Some(old), None) => (old, Side::Stage(Stage::Published)),
            (None, _) => loader.of_interest()?,
        };
        let report = loader.compare(old, new)?;
        self.common.print(&report, describe)?;
        let differs = !report.diff.same_grouping
            || report.diff.block_sizes.is_some()
            || !report.cables.is_empty();
        Ok(u8::from(self.exit_code && differs).into())
    }
}

impl Loader<'_> {
    fn client(&self) -> Result<&Client> {
        match self.client.get() {
            Some(client) => Ok(client),
            None => self.common.connect().map(|client| self.client.get_or_init(|| client)),
        }
    }

    /// What waits to be published, or else the latest change.
    fn of_interest(&self) -> Result<(Side, Side)> {
        let status: model::Status = self.client()?.get("status", &())?;
        let number = status.revision.map_or(0, |revision| revision.number);
        let side = |number| if number == 0 { Side::Nothing } else { Side::Revision(number) };
        let waits = status.hold.is_some() || status.frozen.is_some() || status.withheld.is_some();
        Ok(if waits || number == 0 {
            (side(number), Side::Stage(Stage::Pending))
        } else {
            (side(number - 1), side(number))
        })
    }

    fn compare(&self, old: Side, new: Side) -> Result<Report> {
        let mut old = self.load(old, None, false)?;
        let mut new = self.load(new, old.plan.as_ref(), old.grouping.has_block_sizes())?;
        // Slurm's blocks are compared with those that would be written for it.
        if new.grouping.has_block_sizes()
            && !old.grouping.has_block_sizes()
            && !matches!(old.side, Side::File(_))
        {
            old = self.load(old.side, None, true)?;
        }
        if old.grouping.has_block_sizes() != new.grouping.has_block_sizes() {
            for side in [&mut old, &mut new] {
                side.grouping = side.written.take().unwrap_or(std::mem::take(&mut side.grouping));
            }
        }
        if (old.is_dump || new.is_dump) && old.grouping.has_tree() && new.grouping.has_tree() {
            old.grouping.drop_blocks();
        }
        let plans = old.plan.as_ref().zip(new.plan.as_ref());
        let revisions = match (&old.side, &new.side) {
            (&Side::Revision(a), &Side::Revision(b)) if a != b => {
                let limit = Some(a.abs_diff(b).min(MOST_CAUSES) as usize);
                let filter =
                    HistoryFilter { limit, before: Some(a.max(b) + 1), ..Default::default() };
                self.client()?.get::<model::History>("history", &filter)?.revisions
            }
            _ => Vec::new(),
        };
        Ok(Report {
            old: old.side.to_string(),
            new: new.side.to_string(),
            diff: (&Diff::of(&old.grouping, &new.grouping)).into(),
            cables: plans.map_or(Vec::new(), |(a, b)| cables::between(a.evidence(), b.evidence())),
            revisions,
        })
    }

    fn load(&self, side: Side, earlier: Option<&TopologyPlan>, for_slurm: bool) -> Result<Loaded> {
        let choice = match &side {
            Side::File(path) => {
                let _progress = spinner(format!("reading {}", path.display()));
                return read(path, earlier).with_context(|| format!("reading {}", path.display()));
            }
            Side::Nothing => {
                return Ok(Loaded {
                    side,
                    grouping: Grouping::default(),
                    plan: None,
                    written: None,
                    is_dump: false,
                });
            }
            &Side::Revision(number) => {
                TopologyChoice { revision: Some(number), stage: None, for_slurm }
            }
            &Side::Stage(stage) => TopologyChoice { revision: None, stage: Some(stage), for_slurm },
        };
        let topology: model::Topology = self.client()?.get("topology", &choice)?;
        let side = topology.revision.map_or(side, Side::Revision);
        Ok(Loaded {
            side,
            grouping: topology.into_grouping(),
            plan: None,
            written: None,
            is_dump: false,
        })
    }
}

/// A later dump is planned with the earlier one's ledger, as the aggregator would have.
fn read(path: &Path, earlier: Option<&TopologyPlan>) -> Result<Loaded> {
    let text = text::read(crate::sources::open(path)?)?;
    let side = Side::File(path.into());
    // A subnet manager's list opens with a brace too.
    let is_json =
        text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
    let is_dump = !is_json || !text.contains("topofleet-evidence") && slurm::is_topology(&text);
    let mut written = None;
    let plan = if !is_dump {
        let export = Export::parse(&text)?;
        let plan = export.plan();
        written = export.outputs.blocks(&plan.topology).map(|file| {
            let topology = model::Topology::new(None, &plan.topology);
            topology.for_slurm(&plan.topology, &file).into_grouping()
        });
        plan
    } else if slurm::is_topology(&text) {
        let file = topology_in(path, &text)?;
        let grouping = Grouping::of_file(file.switches(), file.blocks())
            .with_block_sizes(&file.block_sizes_in_effect());
        return Ok(Loaded { side, grouping, plan: None, written: None, is_dump: false });
    } else {
        let cabling = fabric::read(text.as_bytes(), false)?;
        let (data, now) = (SourceData::from(cabling), crate::clock::wall_time());
        let mut planner = Planner::default();
        planner.read_together(
            vec![(SourceId::Configured("dump".into()), Content::Fabric(data.into()))],
            now,
        );
        if let Some(earlier) = earlier {
            planner.ledger = earlier.ledger.clone();
            planner.edit(&Edit::Approve, earlier, |_| false).map_err(anyhow::Error::msg)?;
        }
        planner.plan(&Settings::default(), None, now)
    };
    Ok(Loaded { side, grouping: Grouping::of(&plan.topology), plan: Some(plan), written, is_dump })
}

fn describe(screen: &mut Screen, report: &Report) {
    screen
        .put(BOLD, format!("{} -> {}: ", report.old, report.new))
        .line(PLAIN, &report.diff.summary);
    for (health, line) in history::changes(&report.diff, str::to_owned) {
        screen.line(style(health), format!("  {line}"));
    }
    if !report.cables.is_empty() {
        screen.gap();
        screen.line(BOLD, format!("{} changed", counted(report.cables.len(), "cable")));
    }
    for cables::Change { ends: [near, far], old, new } in &report.cables {
        let (health, sign, rate) = match (old, new) {
            (Some(old), Some(new)) => (Health::Warning, '~', format!("{old} -> {new}")),
            (Some(old), None) => (Health::Critical, '-', old.clone()),
            (None, new) => (Health::Ok, '+', new.clone().unwrap_or_default()),
        };
        screen.line(style(health), format!("  {sign} {near} to {far}, {rate}"));
    }
    if !report.revisions.is_empty() {
        screen.gap();
    }
    report.revisions.iter().for_each(|revision| history::heading(screen, revision));
}
