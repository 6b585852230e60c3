//! One cable's history, and the verdict that it adds up to. Its JSON is part of the database's format.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use topofleet_common::{
    Guid, Timestamp,
    counters::{Counter, Each},
};

use super::{
    Settings,
    cable::Cable,
    crowds::{Cause, Causes, MANY_DOWNS, Sample},
};
use crate::model::End;

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);
/// History is kept in steps of five minutes for two hours, and then by the hour for a day.
const STEP: Duration = Duration::from_secs(300);
const FINE_FOR: Duration = Duration::from_secs(2 * 3600);
/// How long a finding stays when its counter is full and the link has not been touched. The worst
/// cables fill their counters within minutes, and must not seem mended by the next day.
const UNTOUCHED_FOR: Duration = Duration::from_secs(30 * 86_400);
/// The score that makes a finding.
const FULL: u32 = 1_000_000;
/// One burst is no dying cable, so a reading scores at most this share of the errors' limit.
const READINGS: u32 = 3;
/// A reading of this many times the limit is a finding at once, unless a reset may explain it.
const FLOOD: u64 = 10;
/// The score that restarts the quiet time, which a stray error does not reach.
const RELAPSE: u32 = FULL / 10;

/// In the order of precedence: a link that flaps also counts errors, and has one cause.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Fault {
    Flaps,
    Errors,
    SharedFlaps,
    SharedErrors,
}

impl Fault {
    pub fn is_flapping(self) -> bool {
        matches!(self, Self::Flaps | Self::SharedFlaps)
    }

    fn counters(self) -> impl Iterator<Item = Counter> {
        Counter::ALL.into_iter().filter(move |&it| (it == Counter::Downed) == self.is_flapping())
    }
}

/// What both sides counted in one step of time. Errors of a link that was training are left out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    pub start: Timestamp,
    pub length: Duration,
    /// By side.
    pub counts: [Each<u32>; 2],
    /// By side and fault.
    scores: [[u32; 4]; 2],
    /// The start of the earliest reading in it.
    first: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Track {
    pub cable: Cable,
    /// Oldest first. A step with nothing counted has none.
    pub buckets: Vec<Bucket>,
    pub(super) verdict: Option<Verdict>,
    /// By side, the counters that have stopped.
    full: [Each<bool>; 2],
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Verdict {
    pub fault: Fault,
    pub cause: Cause,
    /// The side that counts most, and its counter that is furthest over its limit.
    pub side: usize,
    pub counter: Counter,
    /// It follows the rate only in steps, so that the finding's words hold still.
    pub per_hour: f64,
    pub since: Timestamp,
    relapse: u32,
    /// These count only while the aggregator runs.
    quiet_for: Duration,
    unseen_for: Duration,
    /// The link has gone down since its counter filled, as it does in a repair.
    #[serde(default)]
    was_touched: bool,
}

impl Verdict {
    /// Three times the usual gap between its flaps. An hour's quiet says nothing of a link that went
    /// down every third hour.
    fn three_gaps(&self) -> Duration {
        HOUR.mul_f64(if self.fault.is_flapping() { (3.0 / self.per_hour).min(24.0) } else { 0.0 })
    }
}

/// All that a finding says of a cable. While it stays the same, so does the finding.
#[derive(Debug, PartialEq)]
pub(super) struct Summary(Vec<End>, Fault, Cause, Counter, f64, bool);

fn floor(time: Timestamp, step: Duration) -> Timestamp {
    Timestamp(time.0 - time.0 % (Timestamp(0) + step).0)
}

fn add<const N: usize>(sums: &mut [u32; N], more: [u32; N]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
}

/// What one reading adds towards a finding.
fn score(fault: Fault, Sample { rise, .. }: &Sample, settings: &Settings) -> u32 {
    // A reading after a long gap counts for its average hour.
    let hours = rise.span.div_duration_f64(HOUR).max(1.0);
    let of = |counter| {
        let (count, limit) =
            ((f64::from(rise.of(counter)) / hours) as u64, settings.limit(counter));
        let share = |count: u64| (count * u64::from(FULL)).div_ceil(limit).min(FULL.into()) as u32;
        // Either may hide a reboot.
        let doubtful = rise.after_reset || rise.full[Counter::Downed as usize];
        match fault {
            Fault::Flaps if count >= MANY_DOWNS.into() && !rise.after_reset => share(count),
            Fault::Flaps => share(count.min(1)),
            // An upgrade can restart a switch or a driver several times.
            Fault::SharedFlaps => share(count.min(1)).div_ceil(2),
            _ if count >= FLOOD * limit && !doubtful => FULL,
            _ => share(count).min(FULL.div_ceil(READINGS)),
        }
    };
    fault.counters().map(of).max().unwrap_or_default()
}

impl Track {
    pub(super) fn new(cable: Cable) -> Self {
        Self { cable, buckets: Vec::new(), verdict: None, full: Default::default() }
    }

    /// Whether there is a finding about it, or about a device that it is plugged into.
    pub fn has_verdict(&self) -> bool {
        self.verdict.is_some()
    }

    pub(super) fn is_blank(&self) -> bool {
        self.buckets.is_empty() && self.verdict.is_none()
    }

    /// Whether the counter behind its verdict has stopped.
    pub(super) fn is_saturated(&self) -> bool {
        self.verdict.as_ref().is_some_and(|it| self.full[it.side][it.counter as usize])
    }

    pub(super) fn summary(&self) -> Option<Summary> {
        let &Verdict { fault, cause, counter, per_hour, .. } = self.verdict.as_ref()?;
        Some(Summary(self.cable.ends.clone(), fault, cause, counter, per_hour, self.is_saturated()))
    }

    /// How near it is to a verdict.
    pub(super) fn weight(&self, now: Timestamp) -> u32 {
        let scores = self.within(DAY, now).flat_map(|bucket| bucket.scores.as_flattened());
        scores.fold(0, |sum, &score| sum.saturating_add(score))
    }

    /// Takes a newer view of the cable. One that now leads elsewhere is another link.
    pub(super) fn follow(&mut self, mut cable: Cable) {
        match [&self.cable, &cable].map(|it| it.sockets[1]) {
            [Some(was), Some(is)] if was != is => return *self = Self::new(cable),
            [Some(_), _] if !cable.live[1] => {
                (cable.ends, cable.sockets) = (self.cable.ends.clone(), self.cable.sockets)
            }
            _ => {}
        }
        if cable.boot != self.cable.boot {
            self.full[0] = Each::default();
        }
        self.cable = cable;
    }

    pub(super) fn add(&mut self, sample: &Sample, causes: Causes, settings: &Settings) {
        let is_touched = self.is_saturated() && sample.rise.of(Counter::Downed) > 0;
        self.full[sample.side] = sample.rise.full;
        let flaps = causes.downs.map(|cause| (cause, [Fault::Flaps, Fault::SharedFlaps]));
        let errors = causes.errors.map(|cause| (cause, [Fault::Errors, Fault::SharedErrors]));
        for (cause, [own, shared]) in flaps.into_iter().chain(errors) {
            let fault = if cause == Cause::Cable { own } else { shared };
            let (score, bucket) = (score(fault, sample, settings), self.bucket(sample));
            let (mut counts, mut scores) = (Each::default(), [0; 4]);
            fault.counters().for_each(|it| counts[it as usize] = sample.rise.of(it));
            scores[fault as usize] = score;
            add(&mut bucket.counts[sample.side], counts);
            add(&mut bucket.scores[sample.side], scores);
            self.weigh(fault, cause, score, sample, settings);
        }
        if let Some(verdict) = self.verdict.as_mut().filter(|_| is_touched) {
            (verdict.was_touched, verdict.unseen_for) = (true, Duration::ZERO);
        }
    }

    fn bucket(&mut self, sample: &Sample) -> &mut Bucket {
        let at = self.buckets.partition_point(|bucket| bucket.start + bucket.length <= sample.at);
        if self.buckets.get(at).is_none_or(|bucket| bucket.start > sample.at) {
            let (start, first) = (floor(sample.at, STEP), sample.began_at());
            let (counts, scores) = Default::default();
            self.buckets.insert(at, Bucket { start, length: STEP, counts, scores, first });
        }
        &mut self.buckets[at]
    }

    fn within(&self, span: Duration, now: Timestamp) -> impl Iterator<Item = &Bucket> + Clone {
        self.buckets.iter().filter(move |bucket| bucket.start + bucket.length + span > now)
    }

    fn weigh(&mut self, fault: Fault, cause: Cause, score: u32, it: &Sample, settings: &Settings) {
        let found = self.supported_verdict(fault, cause, it.at, settings);
        // A cable that has stopped flapping, and still has errors, is told of as that.
        let has_stopped = self.verdict.as_ref().is_some_and(|held| {
            let span = HOUR.max(held.three_gaps());
            let mut scores = self.within(span, it.at).flat_map(|bucket| bucket.scores);
            cause == Cause::Cable && scores.all(|side| side[held.fault as usize] == 0)
        });
        let Some(held) = &mut self.verdict else { return self.verdict = found };
        // A cable that is still bad in another way has not been quiet.
        if cause == Cause::Cable || fault == held.fault {
            held.relapse = held.relapse.saturating_add(score);
        }
        if held.relapse >= RELAPSE {
            (held.relapse, held.quiet_for, held.unseen_for, held.was_touched) = Default::default();
        }
        let Some(found) = found else { return };
        let steady = (found.side, found.counter) == (held.side, held.counter)
            && (0.5..=2.0).contains(&(found.per_hour / held.per_hour));
        if fault < held.fault || has_stopped || (fault == held.fault && !steady && score > 0) {
            let since = held.since.min(found.since);
            let Verdict { relapse, quiet_for, unseen_for, .. } = *held;
            *held = Verdict { since, relapse, quiet_for, unseen_for, ..found };
        }
    }

    /// The verdict that the history supports now, if any.
    fn supported_verdict(
        &self,
        fault: Fault,
        cause: Cause,
        now: Timestamp,
        limits: &Settings,
    ) -> Option<Verdict> {
        let scored = |span| {
            let buckets = self.within(span, now);
            buckets.filter(move |it| it.scores.iter().any(|side| side[fault as usize] > 0))
        };
        let reaches = |&(span, needed): &(Duration, u32)| {
            let sum = |side: usize| scored(span).map(move |it| it.scores[side][fault as usize]);
            let [one, other] = [0, 1].map(|side| sum(side).fold(0, u32::saturating_add));
            // Both ends count the same flap, and each its own errors.
            needed <= if fault.is_flapping() { one.max(other) } else { one.saturating_add(other) }
        };
        // A link that goes down every few hours still ends a job each time.
        let slowly = (fault == Fault::Flaps).then_some((DAY, 2 * FULL));
        let (span, _) = [(HOUR, FULL)].into_iter().chain(slowly).find(reaches)?;

        let total = |(side, counter): (usize, Counter)| -> u64 {
            scored(span).map(|it| u64::from(it.counts[side][counter as usize])).sum()
        };
        let excess = |it: &(usize, Counter)| total(*it) * 1000 / limits.limit(it.1);
        let all = fault.counters().flat_map(|counter| [(0, counter), (1, counter)]);
        // The verdict's own counter stays unless another is far ahead, so that two do not take turns.
        let held = self.verdict.as_ref().map(|verdict| (verdict.side, verdict.counter));
        let rank = |it: &(usize, Counter)| {
            (excess(it) * if Some(*it) == held { 2 } else { 1 }, std::cmp::Reverse(*it))
        };
        let (side, counter) = all.max_by_key(rank)?;
        let since = scored(span).map(|bucket| bucket.first).min()?;
        let hours = now.since(since).max(Duration::from_secs(1)).div_duration_f64(HOUR);
        let per_hour = total((side, counter)) as f64 / hours;
        let (relapse, quiet_for, unseen_for, was_touched) = Default::default();
        Some(Verdict {
            fault,
            cause,
            side,
            counter,
            per_hour,
            since,
            relapse,
            quiet_for,
            unseen_for,
            was_touched,
        })
    }

    /// Counts time with no rise. It is quiet time only if a rise would have been seen.
    pub(super) fn pass(&mut self, time: Duration, is_read: impl Fn(Guid) -> bool, it: &Settings) {
        let (is_saturated, cable) = (self.is_saturated(), &self.cable);
        let Some(verdict) = &mut self.verdict else { return };
        let watched = cable.live[verdict.side]
            && cable.sockets[verdict.side].is_none_or(|socket| is_read(socket.switch));
        *if watched && !is_saturated { &mut verdict.quiet_for } else { &mut verdict.unseen_for } +=
            time;
        let needed = it.quiet_time.max(verdict.three_gaps());
        let patience = if is_saturated && !verdict.was_touched { UNTOUCHED_FOR } else { DAY };
        if verdict.quiet_for >= needed || verdict.unseen_for >= patience.max(needed) {
            // What it has been cleared of does not count against it again.
            self.buckets.iter_mut().for_each(|bucket| bucket.scores = Default::default());
            self.verdict = None;
        }
    }

    pub(super) fn needs_compacting(&self, now: Timestamp) -> bool {
        self.buckets.iter().any(|it| it.start + DAY + HOUR <= now || it.is_too_fine(now))
    }

    pub(super) fn compact(&mut self, now: Timestamp) {
        self.buckets.retain(|bucket| bucket.start + DAY + HOUR > now);
        for bucket in self.buckets.iter_mut().filter(|bucket| bucket.is_too_fine(now)) {
            (bucket.start, bucket.length) = (floor(bucket.start, HOUR), HOUR);
        }
        self.buckets.dedup_by(|next, kept| {
            for side in (0..2).filter(|_| next.start == kept.start) {
                add(&mut kept.counts[side], next.counts[side]);
                add(&mut kept.scores[side], next.scores[side]);
            }
            next.start == kept.start
        });
    }
}

impl Bucket {
    fn is_too_fine(&self, now: Timestamp) -> bool {
        self.length < HOUR && floor(self.start, HOUR) + HOUR + FINE_FOR <= now
    }
}
