//! What was wrong earlier: warnings that came and went, replacements, offenders and jobs.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use topofleet_common::Timestamp;
use topofleet_topology::{Level, Part};
use utoipa::{IntoParams, ToSchema};

use super::{Cable, Finding, Health, Time};
use crate::{
    clock::{parse_time, wall_time},
    core::Episode,
    engines::slurm::job,
};

/// A time as an operator gives it, such as `8h` for that long ago. It is passed on in RFC 3339.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String)]
pub struct Moment(pub Timestamp);

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_time(text, wall_time()).map(Self)
    }
}

impl TryFrom<String> for Moment {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Moment> for String {
    fn from(Moment(time): Moment) -> Self {
        let time =
            i64::try_from(time.0).ok().and_then(|it| jiff::Timestamp::from_millisecond(it).ok());
        time.unwrap_or(jiff::Timestamp::MAX).to_string()
    }
}

/// A warning, or worse, that came or went.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct FindingEvent {
    pub at: Time,
    /// False when it was raised.
    pub cleared: bool,
    pub id: String,
    pub kind: String,
    /// The worst that it had.
    pub severity: Health,
    pub hostlist: String,
    pub message: String,
    pub switches: Vec<String>,
    pub cables: Vec<Cable>,
    /// Whether it is listed for being above the nodes asked about.
    pub above: bool,
    pub began: Option<Time>,
    /// Null while it lasts.
    pub ended: Option<Time>,
}

/// What a hook and a webhook are given.
#[derive(Debug, Serialize)]
pub struct Notice {
    /// `raised` or `cleared`.
    pub event: &'static str,
    pub at: Time,
    /// One line, with `&`, `<` and `>` escaped as chat services want them.
    pub text: String,
    pub finding: Finding,
}

impl From<&Episode> for Notice {
    fn from(Episode { began, ended, finding, .. }: &Episode) -> Self {
        let finding = Finding { since: Some((*began).into()), ..finding.into() };
        let event = if ended.is_some() { "cleared" } else { "raised" };
        let Finding { severity, kind, message, .. } = &finding;
        let text = format!("topofleet {event} {} {kind}: {message}", severity.name());
        let text = topofleet_common::service::printable(&text);
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        Self { event, at: ended.unwrap_or(*began).into(), text, finding }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Replacement {
    /// When the new part was first seen.
    pub at: Time,
    /// `adapter`, `gpu`, `tray` or `switch`.
    pub part: String,
    /// The node or the switch.
    pub device: String,
    /// An adapter's RDMA device, or a GPU's index. Otherwise empty.
    pub slot: String,
    /// A GUID, a UUID or a name. Null for a tray.
    pub old: Option<String>,
    pub new: Option<String>,
    /// The node, or those under the switch.
    pub hostlist: String,
    pub message: String,
}

impl Replacement {
    pub fn new(at: Timestamp, replacement: topofleet_topology::Replacement) -> Self {
        let message = replacement.to_string();
        let topofleet_topology::Replacement { part, device, slot, ids, hostlist } = replacement;
        let (old, new) = ids.map(|[old, new]| (old, new)).unzip();
        let part = match part {
            Part::Adapter => "adapter",
            Part::Gpu => "gpu",
            Part::Tray => "tray",
            Part::Switch => "switch",
        };
        Self { at: at.into(), part: part.into(), device, slot, old, new, hostlist, message }
    }
}

#[derive(Debug, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OffenderFilter {
    /// Only faults since this long ago, such as 7days, or since a time [default: all that are kept]
    #[arg(long, value_name = "TIME")]
    pub since: Option<Moment>,
    /// Only faults up to then
    #[arg(long, value_name = "TIME")]
    pub until: Option<Moment>,
    /// Only faults on these nodes, or above them
    #[arg(long, value_name = "HOSTLIST")]
    pub nodes: Option<String>,
    /// At most so many cables, and as many nodes (20 unless given, 1000 at most)
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Offenders {
    /// Nothing is known of earlier faults.
    pub kept_since: Time,
    /// Those with the most faults first.
    pub cables: Vec<Offender>,
    pub nodes: Vec<Offender>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Offender {
    /// A node, or a cable's ends in words.
    pub name: String,
    pub cable: Option<Cable>,
    pub faults: usize,
    /// The faults of each kind.
    pub kinds: std::collections::BTreeMap<String, usize>,
    /// How long it had one or more.
    pub seconds: u64,
    /// When the latest began.
    pub last: Time,
    /// Whether one still lasts.
    pub open: bool,
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AllocationQuery {
    /// The job's nodes, as a hostlist
    pub nodes: String,
    /// When it started: in RFC 3339, or as long ago as `8h`. By default, now
    pub since: Option<Moment>,
    /// When it ended. By default, it still runs
    pub until: Option<Moment>,
}

impl From<&job::Run> for AllocationQuery {
    fn from(run: &job::Run) -> Self {
        // Slurm counts whole seconds, so the job lasted into the one that it names.
        let until = run.end.map(|end| Moment(Timestamp(end.0 + 999)));
        Self { nodes: run.hostlist.clone(), since: Some(Moment(run.start)), until }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: String,
    /// The earliest first. A job that was requeued has several.
    pub runs: Vec<Allocation>,
}

/// Some nodes for some time, and what was wrong with them.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Allocation {
    /// Slurm's, for a run of a job.
    pub state: Option<String>,
    pub nodes: usize,
    pub hostlist: String,
    /// Those of them that the topology does not place, which no span counts.
    pub unplaced_hostlist: String,
    pub since: Time,
    /// Null while it runs.
    pub until: Option<Time>,
    /// The revision that was published at its start. Null if the spans are of today's topology.
    pub revision: Option<u64>,
    pub spans: Vec<Span>,
    /// Nothing is known of earlier faults.
    pub kept_since: Time,
    /// The times of the run in which faults could come and go unseen: the latest ten, in order.
    pub unwatched: Vec<Unwatched>,
    /// How many faults were on its nodes and paths. `faults` has the first 100.
    pub total: usize,
    /// The likeliest cause first.
    pub faults: Vec<Suspect>,
    /// The faults first seen within 15 minutes after its end. They may have begun while it ran.
    pub seen_afterwards: Vec<Suspect>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Unwatched {
    pub since: Time,
    pub until: Time,
    /// The aggregator was down, or a source had failed or was stale.
    pub why: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Span {
    /// `rack`, `leaf group` or `pod`.
    pub level: String,
    pub spanned: usize,
    /// With every node of the cluster free and sound.
    pub fewest: usize,
}

impl From<topofleet_topology::Span> for Span {
    fn from(topofleet_topology::Span { level, spanned, fewest }: topofleet_topology::Span) -> Self {
        let level = match level {
            Level::Rack => "rack",
            Level::LeafGroup => "leaf group",
            Level::Pod => "pod",
        };
        Self { level: level.into(), spanned, fewest }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Suspect {
    /// `high`, `medium` or `low`.
    pub likelihood: String,
    pub why: String,
    /// Its `since` is when it first began, and `above` is true of one on a path.
    pub finding: Finding,
    /// When it last ended. Null while it lasts.
    pub ended: Option<Time>,
    /// How often it was there in the run, and for how much of it.
    pub times: usize,
    pub percent_of_run: u8,
}
