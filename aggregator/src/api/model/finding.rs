//! Findings and silences.

use serde::{Deserialize, Serialize};
use topofleet_topology::{End, Severity, hostlist};
use utoipa::{IntoParams, ToSchema};

use super::{Time, Uplinks, strings};

/// A finding's severity, or `ok` where there is no finding.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    Info,
    Warning,
    Critical,
}

impl Health {
    pub const ALL: [Self; 4] = [Self::Ok, Self::Info, Self::Warning, Self::Critical];

    pub fn name(self) -> &'static str {
        ["ok", "info", "warning", "critical"][self as usize]
    }
}

impl From<Severity> for Health {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Info => Self::Info,
            Severity::Warning => Self::Warning,
            Severity::Critical => Self::Critical,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    /// The same for as long as the kind is, and what it is about.
    pub id: String,
    pub kind: String,
    pub severity: Health,
    pub nodes: Vec<String>,
    /// The nodes again, as `scontrol` and `pdsh` take them.
    pub hostlist: String,
    pub switches: Vec<String>,
    /// The cables at fault.
    pub cables: Vec<Cable>,
    pub message: String,
    pub remedy: String,
    /// For a fault between switches. The message says the same.
    pub uplinks: Option<Uplinks>,
    /// Whether it is listed for being on the uplinks over the nodes asked about.
    pub above: bool,
    /// When it began. A restart does not change that.
    pub since: Option<Time>,
    pub silence: Option<Silence>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Cable {
    /// A node's end comes first. One that nothing has seen is left out.
    pub ends: Vec<CableEnd>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CableEnd {
    /// A node or a switch.
    pub device: String,
    /// A node's RDMA device, or a switch's port. Empty if it is not known.
    pub port: String,
    /// What the switch's panel says beside that port, such as `1/17/2`, if its model is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// If a cabling plan has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rack: Option<String>,
    /// The height in the rack, if a cabling plan has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}

impl Cable {
    pub fn new(finding: &topofleet_topology::Finding, ends: &[End]) -> Self {
        Self { ends: ends.iter().map(|end| CableEnd::new(finding, end)).collect() }
    }
}

impl From<&[End]> for Cable {
    fn from(ends: &[End]) -> Self {
        Self { ends: ends.iter().map(Into::into).collect() }
    }
}

impl From<&End> for CableEnd {
    fn from(End { device, port }: &End) -> Self {
        let (device, port) = (device.to_string(), port.to_string());
        Self { device, port, label: None, rack: None, unit: None }
    }
}

impl CableEnd {
    pub fn new(finding: &topofleet_topology::Finding, end: &End) -> Self {
        let known = finding.place(end).map(|place| [&place.label, &place.rack, &place.unit]);
        let given = |at: usize| Some(known?[at].to_string()).filter(|text| !text.is_empty());
        Self { label: given(0), rack: given(1), unit: given(2), ..end.into() }
    }
}

impl From<&topofleet_topology::Finding> for Finding {
    fn from(finding: &topofleet_topology::Finding) -> Self {
        Self {
            id: finding.id(),
            kind: finding.kind.to_string(),
            severity: finding.severity.into(),
            nodes: strings(&finding.nodes),
            hostlist: hostlist::fold(&finding.nodes),
            switches: finding.switches.clone(),
            cables: finding.cables().map(|ends| Cable::new(finding, ends)).collect(),
            message: finding.text(),
            remedy: finding.remedy.clone(),
            uplinks: finding.uplinks.as_deref().map(Into::into),
            above: false,
            since: None,
            silence: None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Findings {
    /// How many match, before any limit.
    pub total: usize,
    /// The worst first, and silenced ones last.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FindingFilter {
    /// Only this severity and worse
    #[arg(long)]
    pub severity: Option<Health>,
    /// Only this kind, such as missing-link
    #[arg(long)]
    pub kind: Option<String>,
    /// Only those that name one of these nodes, or are on the uplinks above one
    #[arg(long, value_name = "HOSTLIST")]
    pub nodes: Option<String>,
    /// Only those that mention this text, in any case
    #[arg(long)]
    pub text: Option<String>,
    /// Include the silenced ones
    #[arg(long)]
    pub silenced: bool,
    /// At most so many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Silence {
    pub id: u64,
    pub kind: Option<String>,
    /// Empty if it covers any nodes.
    pub hostlist: String,
    pub switches: Vec<String>,
    /// The cables, sources and the like of the finding whose id was given.
    pub about: Vec<String>,
    pub reason: String,
    pub created_at: Time,
    pub expires_at: Time,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Silences {
    pub silences: Vec<Silence>,
}

/// Give `finding`, or any of `kind`, `nodes` and `switches`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SilenceRequest {
    /// The id of a present finding.
    pub finding: Option<String>,
    pub kind: Option<String>,
    /// A hostlist. A finding is covered only if all its nodes are in it.
    pub nodes: Option<String>,
    /// A finding is covered only if all its switches are among them.
    #[serde(default)]
    pub switches: Vec<String>,
    pub reason: String,
    /// Such as `8h` or `3days`.
    pub duration: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Silenced {
    pub silence: Silence,
    /// How many present findings it covers.
    pub covers: usize,
}
