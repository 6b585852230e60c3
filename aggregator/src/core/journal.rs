//! The life of each finding: when it began, when it ended, and when people are told of either.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use topofleet_common::{Guid, NodeName, Timestamp};
use topofleet_topology::{
    Finding, MissingParts, PartId, Replacement, Severity, SwitchCable, TopologyPlan, hostlist,
};

use super::{Silence, parts::Parts};

/// Of one finding, this many changes are told at once, and then one in each [`PACE`], so that a
/// flapping port floods neither the log nor a pager. The history has them all.
const BURST: u32 = 6;
const PACE: Duration = Duration::from_secs(60);
/// While the disk is full, no more ended episodes wait than this, which is about 10 MB of them.
const MOST_UNSAVED: usize = 10_000;

/// One finding, from when it was raised until it cleared. Its JSON is part of the database's format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    pub number: u64,
    pub began: Timestamp,
    pub ended: Option<Timestamp>,
    /// As it was when it first had its worst severity.
    pub finding: Finding,
    /// A hostlist for each group whose uplinks it was on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<String>,
    /// The severity that the log and the hooks were last given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub told: Option<Severity>,
}

impl Episode {
    /// On another clock.
    pub fn with_times(&self, convert: impl Fn(Timestamp) -> Timestamp) -> Self {
        Self { began: convert(self.began), ended: self.ended.map(convert), ..self.clone() }
    }
}

/// What a journal goes on from.
#[derive(Debug, Clone, Default)]
pub struct StoredJournal {
    pub open: Vec<Episode>,
    pub last_number: u64,
    pub missing_parts: MissingParts,
}

/// The rows that differ from the database.
#[derive(Debug, Clone, Default)]
pub struct JournalChanges {
    pub episodes: BTreeMap<u64, Arc<Episode>>,
    pub replacements: Vec<(Timestamp, Replacement)>,
    /// `None` is a node that misses nothing.
    pub missing_parts: BTreeMap<NodeName, Option<Vec<PartId>>>,
    /// When each switch went out of sight, and its cables to other switches until then.
    pub last_cables: BTreeMap<Guid, (Timestamp, Vec<SwitchCable>)>,
}

impl JournalChanges {
    pub fn is_empty(&self) -> bool {
        self.episodes.is_empty()
            && self.replacements.is_empty()
            && self.missing_parts.is_empty()
            && self.last_cables.is_empty()
    }
}

/// A finding's id, and whether it is more than a remark. A remark that becomes a warning begins anew.
type Key = (String, bool);

fn key(finding: &Finding) -> Key {
    (finding.id(), finding.severity > Severity::Info)
}

struct Tracked {
    /// The latest. One that has ended is kept until it no longer limits notifications.
    episode: Arc<Episode>,
    /// False for one from before the start that has not been raised again.
    is_confirmed: bool,
    /// When it has its whole [`BURST`] of notifications again.
    rested_at: Timestamp,
}

pub(super) struct Journal {
    findings: BTreeMap<Key, Tracked>,
    last_number: u64,
    /// The last number that the database has.
    last_saved: u64,
    /// The findings that were last observed.
    seen: Option<Arc<[Finding]>>,
    /// When each of them began, by its id.
    pub began: Arc<HashMap<String, Timestamp>>,
    pub parts: Parts,
    pub unsaved: JournalChanges,
}

impl Journal {
    pub(super) fn new(StoredJournal { open, last_number, missing_parts }: StoredJournal) -> Self {
        let mut unsaved = JournalChanges::default();
        let mut findings = BTreeMap::new();
        for episode in open {
            let (key, began) = (key(&episode.finding), episode.began);
            let tracked =
                Tracked { episode: episode.into(), is_confirmed: false, rested_at: Timestamp(0) };
            // Ids have changed between releases, so two may now have one.
            if let Some(mut earlier) = findings.insert(key, tracked) {
                earlier.edit(&mut unsaved, |it| it.ended = Some(began.max(it.began)));
            }
        }
        let parts = Parts::new(missing_parts);
        Self {
            findings,
            last_number,
            last_saved: last_number,
            seen: None,
            began: Arc::default(),
            parts,
            unsaved,
        }
    }

    /// Begins what is new, and ends what is gone. Unless the findings are `whole`, nothing is gone.
    pub(super) fn observe(
        &mut self,
        findings: &Arc<[Finding]>,
        whole: bool,
        plan: &TopologyPlan,
        now: Timestamp,
    ) {
        if self.seen.as_ref() == Some(findings) {
            return;
        }
        self.seen = whole.then(|| findings.clone());
        let branches = LazyCell::new(|| plan.branches());
        let (mut began, mut present) = (HashMap::new(), HashSet::new());
        for finding in findings.iter() {
            let key = key(finding);
            let before = self.findings.remove(&key);
            let mut tracked = match before {
                Some(tracked) if tracked.episode.ended.is_none() => tracked,
                _ => {
                    self.last_number += 1;
                    let episode = Arc::new(Episode {
                        number: self.last_number,
                        began: now,
                        ended: None,
                        finding: finding.clone(),
                        branches: branches.below(finding).into_iter().map(hostlist::fold).collect(),
                        told: before.as_ref().and_then(|tracked| tracked.episode.told),
                    });
                    self.unsaved.episodes.insert(episode.number, episode.clone());
                    let rested_at = before.map_or(now, |tracked| tracked.rested_at);
                    Tracked { episode, is_confirmed: true, rested_at }
                }
            };
            tracked.is_confirmed = true;
            if finding.severity > tracked.episode.finding.severity {
                tracked.edit(&mut self.unsaved, |it| it.finding = finding.clone());
            }
            began.insert(key.0.clone(), tracked.episode.began);
            present.insert(tracked.episode.number);
            self.findings.insert(key, tracked);
        }
        if *self.began != began {
            self.began = began.into();
        }
        self.end(now, |tracked| {
            whole && tracked.is_confirmed && !present.contains(&tracked.episode.number)
        });
    }

    /// Ends those from before the start that would have been raised again by now.
    pub(super) fn end_unconfirmed(
        &mut self,
        started_at: Timestamp,
        is_overdue: impl Fn(&Finding) -> bool,
    ) {
        self.end(started_at, |tracked| {
            !tracked.is_confirmed && is_overdue(&tracked.episode.finding)
        });
    }

    fn end(&mut self, at: Timestamp, is_over: impl Fn(&Tracked) -> bool) {
        for tracked in
            self.findings.values_mut().filter(|it| it.episode.ended.is_none() && is_over(it))
        {
            tracked.edit(&mut self.unsaved, |it| it.ended = Some(at.max(it.began)));
        }
        let mut surplus =
            self.unsaved.episodes.len().saturating_sub(self.findings.len() + MOST_UNSAVED);
        if surplus > 0 {
            // One that is stored as open must still get its end.
            self.unsaved.episodes.retain(|_, episode| {
                let goes =
                    surplus > 0 && episode.ended.is_some() && episode.number > self.last_saved;
                surplus -= usize::from(goes);
                !goes
            });
        }
    }

    /// Logs and returns each warning that has come, become worse or gone since it was last told of.
    /// A silenced one waits for its silence to end.
    pub(super) fn tell(&mut self, silences: &[Silence], now: Timestamp) -> Vec<Arc<Episode>> {
        let mut news = Vec::new();
        for ((id, _), tracked) in
            self.findings.iter_mut().filter(|((_, is_warning), _)| *is_warning)
        {
            let Episode { began, ended, ref finding, told, .. } = *tracked.episode;
            let state = ended.is_none().then_some(finding.severity);
            let is_heard =
                || tracked.is_confirmed && !silences.iter().any(|it| it.matches(finding));
            let is_news = if state.is_some() { state > told && is_heard() } else { told.is_some() };
            if !is_news || tracked.rested_at > now + (BURST - 1) * PACE {
                continue;
            }
            let (kind, severity) = (finding.kind, finding.severity);
            match ended.map(|at| Duration::from_secs(at.since(began).as_secs())) {
                None => tracing::warn!("raised {severity} {kind} {id}: {}", finding.text()),
                Some(lasted) => {
                    let lasted = humantime::format_duration(lasted);
                    tracing::info!("cleared {kind} {id} after {lasted}: {}", finding.message);
                }
            }
            tracked.rested_at = tracked.rested_at.max(now) + PACE;
            tracked.edit(&mut self.unsaved, |it| it.told = state);
            news.push(tracked.episode.clone());
        }
        self.findings.retain(|_, Tracked { episode, rested_at, .. }| {
            episode.ended.is_none() || episode.told.is_some() || *rested_at > now
        });
        // A fault that spreads gets another id, and must not seem to be over in between.
        news.sort_by_key(|episode| (episode.ended.is_some(), episode.number));
        news
    }

    pub(super) fn mark_saved(&mut self) {
        (self.unsaved, self.last_saved) = (JournalChanges::default(), self.last_number);
    }

    /// For a new database.
    pub(super) fn mark_all_unsaved(&mut self) {
        let episodes =
            self.findings.values().map(|tracked| (tracked.episode.number, tracked.episode.clone()));
        self.unsaved.episodes.extend(episodes);
        self.parts.mark_all_unsaved(&mut self.unsaved);
    }
}

impl Tracked {
    fn edit(&mut self, unsaved: &mut JournalChanges, change: impl FnOnce(&mut Episode)) {
        change(Arc::make_mut(&mut self.episode));
        unsaved.episodes.insert(self.episode.number, self.episode.clone());
    }
}

#[cfg(test)]
mod tests {
    use topofleet_topology::Kind;

    use super::*;
    use crate::core::Planner;

    struct Rig {
        journal: Journal,
        silences: Vec<Silence>,
    }

    impl Rig {
        fn new(open: Vec<Episode>) -> Self {
            let stored = StoredJournal { last_number: 100, open, ..StoredJournal::default() };
            Self { journal: Journal::new(stored), silences: Vec::new() }
        }

        /// What is told once a node has these findings at that second.
        fn see(&mut self, second: u64, findings: &[(Severity, &str)]) -> Vec<Option<Severity>> {
            let now = Timestamp(second * 1000);
            let plan = Planner::default().plan(&Default::default(), None, now);
            let finding = |&(severity, message): &(_, &str)| {
                Finding::new(Kind::MissingLink, severity, message, "").with_nodes("n1".parse())
            };
            self.journal.observe(&findings.iter().map(finding).collect(), true, &plan, now);
            self.journal.tell(&self.silences, now).iter().map(|episode| episode.told).collect()
        }

        fn unsaved(&self) -> Vec<(u64, Option<u64>)> {
            let all = self.journal.unsaved.episodes.values();
            all.map(|it| (it.began.0 / 1000, it.ended.map(|at| at.0 / 1000))).collect()
        }

        fn restarted(&self) -> Self {
            Self::new(self.journal.unsaved.episodes.values().map(|it| (**it).clone()).collect())
        }
    }

    const WARNING: &[(Severity, &str)] = &[(Severity::Warning, "3 of 4")];
    const RAISED: [Option<Severity>; 1] = [Some(Severity::Warning)];

    #[test]
    fn a_finding_is_told_when_it_comes_worsens_and_goes_and_new_words_cost_no_write() {
        let mut rig = Rig::new(Vec::new());
        assert!(rig.see(1, &[(Severity::Info, "odd")]).is_empty());
        assert_eq!(rig.see(2, WARNING), RAISED);
        assert_eq!(rig.unsaved(), [(1, Some(2)), (2, None)]);
        rig.journal.mark_saved();
        assert!(
            rig.see(3, &[(Severity::Warning, "2 of 4")]).is_empty() && rig.unsaved().is_empty()
        );
        assert_eq!(rig.see(4, &[(Severity::Critical, "0 of 4")]), [Some(Severity::Critical)]);
        assert!(rig.see(5, WARNING).is_empty());
        assert_eq!((rig.see(6, &[]), rig.unsaved()), (vec![None], vec![(2, Some(6))]));
    }

    #[test]
    fn a_restart_neither_ends_nor_begins_one_however_late_it_is_raised_again() {
        let mut first = Rig::new(Vec::new());
        first.see(1, WARNING);
        let mut rig = first.restarted();
        assert!(rig.see(50, &[]).is_empty() && rig.see(90, WARNING).is_empty());
        rig.journal.end_unconfirmed(Timestamp(50_000), |_| true);
        assert!(rig.unsaved().is_empty() && rig.journal.began.values().eq([&Timestamp(1000)]));

        let mut rig = first.restarted();
        rig.journal.end_unconfirmed(Timestamp(50_000), |_| true);
        assert_eq!((rig.see(170, &[]), rig.unsaved()), (vec![None], vec![(1, Some(50))]));
    }

    #[test]
    fn a_silenced_finding_is_stored_and_told_only_if_it_outlasts_its_silence() {
        let mut rig = Rig::new(Vec::new());
        rig.silences.push(Silence { kind: Some("missing-link".into()), ..Silence::default() });
        assert!([rig.see(1, WARNING), rig.see(2, &[]), rig.see(3, WARNING)].concat().is_empty());
        assert_eq!(rig.unsaved(), [(1, Some(2)), (3, None)]);
        let silences = std::mem::take(&mut rig.silences);
        assert_eq!(rig.see(4, WARNING), RAISED);
        rig.silences = silences;
        assert_eq!(rig.see(5, &[]), [None], "whoever was told of it is told of its end");
    }

    #[test]
    fn every_flap_is_stored_and_few_are_told_and_the_last_word_is_true() {
        let (mut rig, mut told) = (Rig::new(Vec::new()), Vec::new());
        for second in 0..600 {
            told.extend(rig.see(second, if second % 2 == 0 { WARNING } else { &[] }));
        }
        told.extend(rig.see(700, &[]));
        assert_eq!((rig.unsaved().len(), told.len()), (300, 16));
        assert!(told.chunks(2).all(|pair| pair == [RAISED[0], None]));
        assert!(rig.see(2000, &[]).is_empty() && rig.journal.findings.is_empty());
    }
}
