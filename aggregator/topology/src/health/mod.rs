//! Judges cables that are up by what their ports count. Counters are no evidence: this reads a plan,
//! and never changes one.
//!
//! A rise waits until the other ports have had time to tell of the same moment. `crowds` then says
//! whether it is the cable's own, and the cable's `track` adds it up and comes to a verdict.

mod cable;
mod crowds;
mod findings;
mod settings;
mod track;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

pub use cable::{Cable, CableId};
pub use settings::Settings;
use topofleet_common::{
    Guid, NodeName, Timestamp,
    cabling::SwitchPort,
    counters::{Changes, Counter, Each, Rise},
};
pub use track::{Bucket, Track};

use self::crowds::{Crowds, Sample};
use crate::{infer::TopologyPlan, model::Finding};

/// The cables whose history is kept without a verdict. Twice as many are kept in all.
const MOST_TRACKS: usize = 10_000;
/// A rise from each of a hundred thousand cables at once.
const MOST_WAITING: usize = 100_000;
/// A sweep's counters come before the plan that has its new cables, by less than this.
const PLAN_LAG: Duration = Duration::from_secs(15);
/// How often quiet time is counted.
const UPKEEP: Duration = Duration::from_secs(30);

/// One reading of a fabric's switches.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Round {
    pub rises: Vec<(SwitchPort, Rise)>,
    /// Those that answered. They count as watched for `holds_for`.
    pub switches: Vec<Guid>,
    pub holds_for: Duration,
}

/// What has changed since it was last asked for.
#[derive(Debug, Default)]
pub struct News {
    /// The cables whose verdict has begun, ended or been renewed.
    pub cables: BTreeSet<CableId>,
    /// Whether the findings may differ.
    pub findings: bool,
    /// Whether it is time to show the histories again.
    pub histories: bool,
}

#[derive(Debug, Default)]
pub struct Judge {
    tracks: BTreeMap<CableId, Arc<Track>>,
    /// Rounds that wait for a plan, with the time of their arrival.
    rounds: VecDeque<(Timestamp, Vec<(SwitchPort, Rise)>)>,
    /// By the time at which they are judged.
    waiting: BTreeMap<Timestamp, Vec<Sample>>,
    crowds: Crowds,
    /// Until when each switch's counters are being read.
    watched: BTreeMap<Guid, Timestamp>,
    kept_up_at: Timestamp,
    counted: Each<u64>,
    news: News,
}

impl Judge {
    /// Goes on with the verdicts of an earlier run.
    pub fn new(tracks: Vec<Arc<Track>>, now: Timestamp) -> Self {
        let tracks = tracks.into_iter().map(|track| (track.cable.id.clone(), track)).collect();
        let news = News { findings: true, histories: true, ..News::default() };
        Self { tracks, kept_up_at: now, news, ..Self::default() }
    }

    pub fn tracks(&self) -> &BTreeMap<CableId, Arc<Track>> {
        &self.tracks
    }

    /// All that ports have counted since the start, whatever its cause.
    pub fn counted(&self) -> Each<u64> {
        self.counted
    }

    pub fn findings(&self) -> Vec<Finding> {
        findings::of(self.tracks.values().map(|track| &**track))
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    /// An agent is heard only about the ports that the plan has for it.
    pub fn take_changes(
        &mut self,
        plan: &TopologyPlan,
        agent: &NodeName,
        changes: Changes,
        now: Timestamp,
    ) {
        let known = changes
            .0
            .into_iter()
            .filter_map(|(port, rise)| Some((Cable::of_agent(plan, agent, port)?, 0, rise)));
        self.admit(known.collect(), now);
    }

    pub fn take_round(&mut self, plan: &TopologyPlan, round: Round, now: Timestamp) {
        let chassis = round.switches.iter().map(|&chip| plan.working.survey.chassis(chip));
        self.watched.extend(chassis.map(|switch| (switch, now + round.holds_for)));
        let known = Self::find_cables(plan, &round.rises);
        if known.len() == round.rises.len() {
            self.admit(known, now);
        } else {
            self.rounds.push_back((now, round.rises));
        }
    }

    fn find_cables(plan: &TopologyPlan, rises: &[(SwitchPort, Rise)]) -> Vec<(Cable, usize, Rise)> {
        let find = |&(at, rise)| Cable::at(plan, at).map(|(cable, side)| (cable, side, rise));
        rises.iter().filter_map(find).collect()
    }

    fn admit(&mut self, mut rises: Vec<(Cable, usize, Rise)>, now: Timestamp) {
        // The planes of a port are one cable.
        rises.sort_by(|a, b| (&a.0.id, a.1).cmp(&(&b.0.id, b.1)));
        rises.dedup_by(|next, kept| {
            let same = (&next.0.id, next.1) == (&kept.0.id, kept.1);
            kept.2 = if same { kept.2.join(next.2) } else { kept.2 };
            same
        });
        if self.is_idle() {
            self.kept_up_at = now;
        }
        let room = MOST_WAITING.saturating_sub(self.waiting.values().map(Vec::len).sum());
        for (at, (cable, side, rise)) in rises.into_iter().enumerate() {
            Counter::ALL.iter().for_each(|&it| self.counted[it as usize] += u64::from(rise.of(it)));
            let sample = Sample { cable, side, rise, at: now };
            self.crowds.witness(&sample);
            if at < room {
                // Whole seconds, so that a fleet's samples wake the core seldom.
                let due = Timestamp(sample.due_at().0.next_multiple_of(1000));
                self.waiting.entry(due).or_default().push(sample);
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.tracks.is_empty() && self.crowds.is_empty()
    }

    fn upkeep_at(&self, settings: &Settings) -> Timestamp {
        self.kept_up_at + UPKEEP.min(settings.quiet_time / 4)
    }

    /// When it next needs [`Self::advance`].
    pub fn wake_at(&self, settings: &Settings) -> Option<Timestamp> {
        let round = self.rounds.front().map(|&(at, _)| at + PLAN_LAG);
        let upkeep = (!self.is_idle()).then(|| self.upkeep_at(settings));
        [round, self.waiting.keys().next().copied(), upkeep].into_iter().flatten().min()
    }

    /// Until there is a plan nothing is known of any cable, so no time counts.
    pub fn advance(&mut self, plan: Option<&TopologyPlan>, settings: &Settings, now: Timestamp) {
        let Some(plan) = plan else {
            self.rounds.clear();
            return self.kept_up_at = now;
        };
        while let Some((at, rises)) = self.rounds.pop_front_if(|(at, _)| *at + PLAN_LAG <= now) {
            self.admit(Self::find_cables(plan, &rises), at);
        }
        // First, so that the time before a rise is not counted as quiet after it.
        if !self.is_idle() && self.upkeep_at(settings) <= now {
            self.keep_up(plan, settings, now);
        }
        while let Some(due) = self.waiting.first_entry().filter(|first| *first.key() <= now) {
            due.remove().into_iter().for_each(|sample| self.judge(plan, settings, sample));
        }
    }

    fn judge(&mut self, plan: &TopologyPlan, settings: &Settings, sample: Sample) {
        let causes = self.crowds.explain(plan, &sample);
        let id = sample.cable.id.clone();
        let has_room = self.tracks.len() < 2 * MOST_TRACKS;
        if !self.tracks.contains_key(&id) && (!has_room || causes == Default::default()) {
            return;
        }
        let new = || Arc::new(Track::new(sample.cable.clone()));
        let track = Arc::make_mut(self.tracks.entry(id.clone()).or_insert_with(new));
        let before = track.summary();
        track.follow(sample.cable.clone());
        track.add(&sample, causes, settings);
        self.news.note(id, before, track.summary());
    }

    fn keep_up(&mut self, plan: &TopologyPlan, settings: &Settings, now: Timestamp) {
        let passed = now.since(std::mem::replace(&mut self.kept_up_at, now));
        self.crowds.forget(now);
        self.watched.retain(|_, until| *until >= now);
        self.news.histories = true;
        self.tracks.retain(|id, track| {
            if track.needs_compacting(now) {
                Arc::make_mut(track).compact(now);
            }
            if let before @ Some(_) = track.summary() {
                let track = Arc::make_mut(track);
                match track.cable.now(plan) {
                    Some(cable) => track.follow(cable),
                    None => *track = Track::new(track.cable.clone()),
                }
                track.pass(passed, |switch| self.watched.contains_key(&switch), settings);
                self.news.note(id.clone(), before, track.summary());
            }
            !track.is_blank()
        });
        let sound = self.tracks.iter().filter(|(_, track)| track.verdict.is_none());
        if let Some(extra @ 1..) = sound.clone().count().checked_sub(MOST_TRACKS) {
            let mut sound: Vec<_> = sound.map(|(id, it)| (it.weight(now), id.clone())).collect();
            sound.select_nth_unstable(extra - 1);
            sound[..extra].iter().for_each(|(_, id)| drop(self.tracks.remove(id)));
        }
    }
}

impl News {
    fn note(&mut self, id: CableId, before: Option<track::Summary>, after: Option<track::Summary>) {
        self.findings |= before != after;
        self.histories |= before != after;
        if before.is_some() || after.is_some() {
            self.cables.insert(id);
        }
    }
}
