//! What outlasts a restart. The JSON of these types is part of the database's format.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use topofleet_common::{NodeName, Timestamp};
use topofleet_topology::{Finding, Ledger, Subject, Topology, diff::Diff, health::Track};

use super::{Inventory, JournalChanges, StoredJournal, Unsaved, UnsavedLinks, drains::Cases};

/// The state that an aggregator starts from.
#[derive(Debug, Default)]
pub struct Stored {
    pub inventory: Inventory,
    pub ledger: Arc<Ledger>,
    pub controls: Controls,
    /// The cables that link health has a verdict on.
    pub links: Vec<Arc<Track>>,
    /// The latest revision, and when it was made.
    pub published: Option<(Arc<Revision>, Timestamp)>,
    /// The time of the last commit.
    pub time: Timestamp,
    /// The database is new, and the rest comes from a checkpoint.
    pub recovering: bool,
    pub mishap: Option<Mishap>,
    pub journal: StoredJournal,
}

/// Why the schedulers may have a later topology than the stored one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    /// The database is a backup, with the evidence of its time.
    Restored,
    /// Neither the database nor the checkpoint has the latest revision.
    Forgotten,
}

/// One transaction, so that the ledger is never ahead of the evidence that it came from.
#[derive(Debug, Clone, Default)]
pub struct Commit {
    pub time: Timestamp,
    pub evidence: Unsaved,
    pub journal: JournalChanges,
    pub links: UnsavedLinks,
    pub ledger: Option<Arc<Ledger>>,
    pub controls: Option<Controls>,
    pub revision: Option<(Entry, Arc<Revision>)>,
    /// It is the last before a stop, so its time is stored although nothing else may have changed.
    pub stops: bool,
    /// It goes to a database that has just replaced a lost one.
    pub recovering: bool,
}

/// What the agents and sources could not tell again, as of the last publication.
#[derive(Debug, Deserialize)]
pub struct Checkpoint {
    pub time: Timestamp,
    pub revision: Arc<Revision>,
    pub ledger: Arc<Ledger>,
    pub controls: Controls,
}

impl Stored {
    /// Lets every timer go on at `now` from where it stood when this was stored.
    pub fn resume_at(&mut self, now: Timestamp) {
        let stopped = self.time;
        let moved =
            |start: Timestamp| Timestamp(now.0.saturating_sub(stopped.0.saturating_sub(start.0)));
        Arc::make_mut(&mut self.ledger).move_timers(moved);
        self.inventory.move_timers(moved);
        self.time = now;
    }

    /// Goes on from a checkpoint, where the database has no revision.
    pub fn recover(&mut self, Checkpoint { time, revision, ledger, controls }: Checkpoint) {
        self.published = Some((revision, time));
        (self.time, self.recovering) = (self.time.max(time), true);
        (self.ledger, self.controls) = (ledger, controls);
    }
}

/// A topology that is stored and may be published.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    pub topology: Topology,
}

/// What operators have asked for, and what is owed to them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    pub frozen: Option<Freeze>,
    /// The revision that the present freeze went back to.
    pub rolled_back_to: Option<u64>,
    pub silences: Vec<Silence>,
    pub last_silence_id: u64,
    /// Nodes for which the left-domain hook has yet to succeed.
    pub awaiting_hook: BTreeSet<NodeName>,
    #[serde(skip_serializing_if = "Cases::is_empty")]
    pub quarantine: Cases,
}

impl Controls {
    /// Without the silences that have expired.
    pub(super) fn at(&self, now: Timestamp) -> Self {
        let mut controls = self.clone();
        controls.silences.retain(|silence| silence.expires_at > now);
        controls
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    pub since: Timestamp,
    pub reason: String,
    /// The release under which it began. Format 1 does not say.
    #[serde(default)]
    release: String,
}

impl Freeze {
    pub fn new(since: Timestamp, reason: String) -> Self {
        Self { since, reason, release: env!("CARGO_PKG_VERSION").into() }
    }

    /// This release may write the same revision differently, so Slurm's files then stay as they are.
    pub fn outlasted_an_upgrade(&self) -> bool {
        self.release != env!("CARGO_PKG_VERSION")
    }
}

/// Marks known findings, so that they raise no alarm until it expires.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Silence {
    pub id: u64,
    pub kind: Option<String>,
    /// In the order of their keys, once it has been added.
    pub nodes: Vec<NodeName>,
    pub switches: Vec<String>,
    /// Those of the finding whose id was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subjects: Option<Vec<Subject>>,
    pub reason: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Silence {
    /// A list covers a finding only if it has all of the finding's own, so a fault that spreads
    /// is heard again. An empty list, or no kind, covers any, unless it came from a finding's id.
    pub fn matches(&self, finding: &Finding) -> bool {
        let covers =
            |listed: usize, named: usize, all_listed: &dyn Fn() -> bool| match (listed, named) {
                (0, _) => named == 0 || self.subjects.is_none(),
                _ => named > 0 && all_listed(),
            };
        let node = |name: &NodeName| {
            let key = name.key();
            let from = &self.nodes[self.nodes.partition_point(|ours| ours.key() < key)..];
            from.iter().take_while(|ours| ours.key() == key).any(|ours| ours.fits(name))
        };
        let switch =
            |name: &String| self.switches.iter().any(|ours| ours.eq_ignore_ascii_case(name));
        let Finding { kind, nodes, switches, subjects, .. } = finding;
        self.kind.as_ref().is_none_or(|ours| ours == kind.as_str())
            && covers(self.nodes.len(), nodes.len(), &|| nodes.iter().all(node))
            && covers(self.switches.len(), switches.len(), &|| switches.iter().all(switch))
            && (self.subjects.as_ref())
                .is_none_or(|ours| subjects.iter().all(|it| ours.binary_search(it).is_ok()))
    }
}

/// One revision in the history.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub number: u64,
    /// Wall-clock time, as the clock was set then.
    pub at: Timestamp,
    /// What had changed in the evidence, or which command was given.
    pub cause: String,
    /// From the revision before.
    pub diff: Diff,
    /// Whether its topology is still kept, for `diff` and `rollback`.
    pub kept: bool,
}

#[cfg(test)]
mod tests {
    use topofleet_topology::{Kind, Severity};

    use super::*;

    #[test]
    fn a_silence_ends_where_a_fault_spreads() {
        let names = |names: &[&str]| names.iter().map(|name| name.parse().unwrap()).collect();
        let finding = |kind, nodes| Finding {
            nodes: names(nodes),
            ..Finding::new(kind, Severity::Warning, "", "")
        };
        let kind = Some("slow-link".into());
        let silence = Silence { kind, nodes: names(&["N1.example.org"]), ..Silence::default() };
        assert!(silence.matches(&finding(Kind::SlowLink, &["n1"])));
        assert!(!silence.matches(&finding(Kind::SlowLink, &["n1", "n2"])));
        assert!(!silence.matches(&finding(Kind::SlowLink, &["n1.lab"])));
        assert!(!silence.matches(&finding(Kind::SlowLink, &[])));
        assert!(!silence.matches(&finding(Kind::Miscabled, &["n1"])));
    }

    #[test]
    fn a_silence_of_one_source_leaves_another_heard_and_a_stored_one_covers_both() {
        let [a, b] = ["a", "b"].map(|name| {
            Finding::new(Kind::SourceFailed, Severity::Warning, "", "")
                .about([Subject::Source(name.into())])
        });
        let stored = r#"{"id": 1, "kind": "source-failed", "nodes": [], "switches": [], "reason": "", "created_at": 0, "expires_at": 9}"#;
        let stored: Silence = serde_json::from_str(stored).unwrap();
        assert!(stored.matches(&a) && stored.matches(&b));
        let of_a = Silence { subjects: Some(a.subjects.clone()), ..stored };
        assert!(of_a.matches(&a) && !of_a.matches(&b));
        assert!(!of_a.matches(&a.with_nodes("n1".parse())));
    }
}
