//! A fault or a remark, worded for whoever must act on it.

use std::fmt;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use topofleet_common::{Guid, NodeName, SmolStr};

use super::{Kind, Uplinks};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl fmt::Display for Severity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        })
    }
}

/// One end of a cable.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct End {
    /// A node or a switch.
    pub device: SmolStr,
    /// A node's RDMA device, or a switch's port. Empty if it is not known.
    pub port: SmolStr,
}

impl End {
    pub fn new(device: impl AsRef<str>, port: impl Into<SmolStr>) -> Self {
        Self { device: SmolStr::new(device), port: port.into() }
    }
}

/// Where a technician finds an end. What is not known is empty.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub end: End,
    /// What a switch's panel says beside the port, such as `1/17/2`.
    pub label: SmolStr,
    /// These two come from a cabling plan.
    pub rack: SmolStr,
    pub unit: SmolStr,
}

/// What a remedy does to one cable, which is known by the end that stays where it is. Every plug
/// of a finding's moves comes out before any goes in, so two cables can trade places.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Move {
    /// The other end comes out of `from` and goes into `to`, where no port means any free one.
    Replug { fixed: End, from: End, to: End },
    /// There is no link, and there should be one, to `to` if that is known.
    Connect { fixed: End, to: Option<End> },
    /// The cable is in the right ports, and is to be cleaned, reseated or replaced.
    Mend { fixed: End, far: Option<End> },
    /// The cable should not be there.
    Remove { fixed: End, from: End },
}

impl Move {
    pub fn fixed(&self) -> &End {
        let (Self::Replug { fixed, .. }
        | Self::Connect { fixed, .. }
        | Self::Mend { fixed, .. }
        | Self::Remove { fixed, .. }) = self;
        fixed
    }

    /// Where the other end is now.
    pub fn from(&self) -> Option<&End> {
        match self {
            Self::Replug { from, .. } | Self::Remove { from, .. } => Some(from),
            Self::Mend { far, .. } => far.as_ref(),
            Self::Connect { .. } => None,
        }
    }

    /// Where the other end is afterwards.
    pub fn to(&self) -> Option<&End> {
        match self {
            Self::Replug { to, .. } => Some(to),
            Self::Connect { to, .. } | Self::Mend { far: to, .. } => to.as_ref(),
            Self::Remove { .. } => None,
        }
    }

    pub fn ends(&self) -> impl Iterator<Item = &End> {
        [Some(self.fixed()), self.from(), self.to()].into_iter().flatten()
    }
}

/// What a finding is about, besides its nodes and switches. Silences store it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// A cable at fault, by those of its ends that are known.
    Cable(Vec<End>),
    /// A port at fault, whose cable is not.
    Port(End),
    Guid(Guid),
    /// An NVLink domain, or all those of one cluster UUID.
    Domain(SmolStr),
    Source(SmolStr),
    Engine(SmolStr),
    /// An entry of the configuration.
    Setting(SmolStr),
    /// A kind of Kubernetes object.
    Resource(SmolStr),
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = |End { device, port }: &End| format!("{device} {port}").trim_end().to_owned();
        match self {
            Self::Cable(ends) => Vec::from_iter(ends.iter().map(end)).join(" to ").fmt(out),
            Self::Port(port) => end(port).fmt(out),
            Self::Guid(guid) => guid.fmt(out),
            Self::Domain(name)
            | Self::Source(name)
            | Self::Engine(name)
            | Self::Setting(name)
            | Self::Resource(name) => name.fmt(out),
        }
    }
}

/// One cause. The text can quote switch descriptions and peers' errors, so it is untrusted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub nodes: Vec<NodeName>,
    pub switches: Vec<String>,
    /// Sorted.
    pub subjects: Vec<Subject>,
    pub message: String,
    pub remedy: String,
    /// The remedy as data, where it is work on cables. It is no part of the id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    /// For a fault between switches, once all the findings have been weighed together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uplinks: Option<Box<Uplinks>>,
    /// Where the ends of its cables and moves are, sorted. They are no part of the id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub places: Vec<Place>,
    /// For a plan's finding, the kind by which the peers showed the same fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Kind>,
}

impl Finding {
    pub fn new(
        kind: Kind,
        severity: Severity,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        let (message, remedy) = (message.into(), remedy.into());
        let (nodes, switches, subjects, moves, places, replaces) = Default::default();
        Self {
            kind,
            severity,
            nodes,
            switches,
            subjects,
            message,
            remedy,
            moves,
            places,
            replaces,
            uplinks: None,
        }
    }

    pub fn with_nodes(mut self, nodes: impl IntoIterator<Item = NodeName>) -> Self {
        self.nodes.extend(nodes);
        self.nodes.sort_by(|a, b| topofleet_common::natural_order(a.as_str(), b.as_str()));
        self.nodes.dedup();
        self
    }

    pub fn with_switches(mut self, switches: impl IntoIterator<Item = String>) -> Self {
        self.switches.extend(switches);
        self.switches.sort();
        self.switches.dedup();
        self
    }

    pub fn about(mut self, subjects: impl IntoIterator<Item = Subject>) -> Self {
        self.subjects.extend(subjects);
        self.subjects.sort();
        self.subjects.dedup();
        self
    }

    pub fn with_moves(mut self, moves: impl IntoIterator<Item = Move>) -> Self {
        self.moves.extend(moves);
        self.moves.sort();
        self.moves.dedup();
        self
    }

    pub fn cables(&self) -> impl Iterator<Item = &[End]> {
        self.subjects.iter().filter_map(|subject| match subject {
            Subject::Cable(ends) => Some(&ends[..]),
            _ => None,
        })
    }

    /// The message, and what follows for the nodes under it.
    pub fn text(&self) -> String {
        match &self.uplinks {
            Some(uplinks) => format!("{}. {uplinks}", self.message.trim_end_matches('.')),
            None => self.message.clone(),
        }
    }

    /// The kind to act on, so that adding a plan changes no drain and no answer.
    pub fn cause(&self) -> Kind {
        self.replaces.unwrap_or(self.kind)
    }

    /// The ends of its cables and its moves. Some come twice.
    pub fn ends(&self) -> impl Iterator<Item = &End> {
        self.cables().flatten().chain(self.moves.iter().flat_map(Move::ends))
    }

    pub fn place(&self, end: &End) -> Option<&Place> {
        self.places.binary_search_by(|place| place.end.cmp(end)).ok().map(|at| &self.places[at])
    }

    /// Whether a job on a node that it names would fail or run slowly.
    pub fn is_sickness(&self) -> bool {
        self.severity > Severity::Info && self.kind.sickens()
    }

    fn identity(&self) -> impl Ord + Serialize {
        (self.kind, &self.nodes, &self.switches, &self.subjects)
    }

    /// The same for as long as the kind and the subjects are, however it is worded.
    pub fn id(&self) -> String {
        let identity = serde_json::to_vec(&self.identity()).unwrap_or_default();
        digest(&SHA256, &identity).as_ref()[..5].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Puts the worst first, and joins those of one kind about the same things, so that no two
    /// share an id.
    pub fn collate(findings: &mut Vec<Self>) {
        findings.sort_by(|a, b| {
            (a.identity(), b.severity, &a.message).cmp(&(b.identity(), a.severity, &b.message))
        });
        findings.dedup_by(|next, first| {
            let same = next.identity() == first.identity();
            if same && !first.message.contains(next.message.trim_end_matches('.')) {
                first.message =
                    format!("{}; {}", first.message.trim_end_matches('.'), next.message);
                if !first.remedy.contains(&next.remedy) {
                    first.remedy += &format!(" {}", next.remedy);
                }
            }
            if same {
                first.moves.append(&mut next.moves);
                first.moves.sort();
                first.moves.dedup();
                first.places.append(&mut next.places);
                first.places.sort();
                first.places.dedup();
            }
            same
        });
        findings.sort_by(|a, b| {
            (b.severity, a.kind, &a.nodes, &a.message)
                .cmp(&(a.severity, b.kind, &b.nodes, &b.message))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_findings_share_an_id() {
        let failed = |source: &str, severity, message| {
            Finding::new(Kind::SourceFailed, severity, message, "Mend it.")
                .about([Subject::Source(source.into())])
        };
        let (partial, down) =
            (failed("a", Severity::Info, "partial"), failed("a", Severity::Warning, "down"));
        let other = failed("b", Severity::Warning, "gone");
        let mut findings = vec![partial.clone(), other.clone(), down.clone(), down];
        Finding::collate(&mut findings);
        assert_eq!(findings, [failed("a", Severity::Warning, "down; partial"), other]);
        assert!(findings[0].id() == partial.id() && findings[0].id() != findings[1].id());
    }
}
