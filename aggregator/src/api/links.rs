//! `/api/v1/links`: what the cables have counted lately.

use std::{cmp::Reverse, time::Duration};

use axum::extract::{Query, State, rejection::QueryRejection};
use topofleet_common::{Timestamp, counters::Counter};
use topofleet_topology::health::{Bucket, Track};

use super::{
    Shared,
    asked::Nodes,
    error::{Reply, json},
    model::{self, LinkFilter},
    names::find_switch,
    view::View,
};

const USUAL_LIMIT: usize = 100;
/// A cable's history can take 10 KB.
const HIGHEST_LIMIT: usize = 1000;
const HOUR: Duration = Duration::from_secs(3600);

/// The cables that have counted errors or gone down within a day, with their history
#[utoipa::path(get, path = "/api/v1/links", params(LinkFilter),
    responses((status = 200, description = "The worst first", body = model::Links)))]
pub async fn links(State(app): Shared, filter: Result<Query<LinkFilter>, QueryRejection>) -> Reply {
    let Query(filter) = filter?;
    app.read_large(move |view| {
        let (nodes, now) = (Nodes::parse(filter.nodes.as_deref())?, view.app.handle.clock.now());
        let switch = filter.switch.as_deref().map(|name| find_switch(&view.snapshot.plan, name));
        let switch = switch.transpose()?;
        let passes = |Track { cable, .. }: &Track| {
            nodes.as_ref().is_none_or(|nodes| nodes.has_any(cable.node.as_slice()))
                && switch.as_ref().is_none_or(|(name, _)| cable.switches().any(|it| it == name))
        };
        let tracks = view.snapshot.links.tracks.iter().map(|track| &**track);
        let mut chosen: Vec<_> = tracks.filter(|track| passes(track)).collect();
        chosen.sort_by_cached_key(|track| {
            let (hour, day) = (last_hour(track, now), tally(&track.buckets));
            Reverse((track.has_verdict(), hour.drops, hour.errors, day.drops, day.errors))
        });
        let shown = chosen.iter().take(filter.limit.unwrap_or(USUAL_LIMIT).min(HIGHEST_LIMIT));
        let links = shown.map(|track| link(view, track, now)).collect();
        json(&model::Links { total: chosen.len(), links })
    })
    .await
}

fn last_hour(track: &Track, now: Timestamp) -> model::LinkTally {
    let older = track.buckets.partition_point(|it| it.start + it.length + HOUR <= now);
    tally(&track.buckets[older..])
}

fn tally(buckets: &[Bucket]) -> model::LinkTally {
    let sum = |side: usize, counter: Counter| -> u64 {
        buckets.iter().map(|bucket| u64::from(bucket.counts[side][counter as usize])).sum()
    };
    // One error can show in several counters, and both ends count the same drop.
    let errors = |side| {
        let counters = Counter::ALL.into_iter().filter(|&it| it != Counter::Downed);
        counters.map(|counter| sum(side, counter)).max().unwrap_or_default()
    };
    let drops = sum(0, Counter::Downed).max(sum(1, Counter::Downed));
    model::LinkTally { errors: errors(0) + errors(1), drops }
}

pub fn link(view: &View<'_>, track: &Track, now: Timestamp) -> model::Link {
    let step = |bucket: &Bucket| {
        let named = |counts: &[u32; 6]| {
            let all = Counter::ALL.iter().zip(counts).filter(|(_, count)| **count > 0);
            all.map(|(counter, count)| (counter.name().into(), *count)).collect()
        };
        model::LinkStep {
            start: view.time(bucket.start),
            seconds: bucket.length.as_secs(),
            tally: tally(std::slice::from_ref(bucket)),
            counters: bucket.counts.iter().take(track.cable.ends.len()).map(named).collect(),
        }
    };
    model::Link {
        ends: track.cable.ends.iter().map(Into::into).collect(),
        faulty: track.has_verdict(),
        last_hour: last_hour(track, now),
        last_day: tally(&track.buckets),
        history: track.buckets.iter().map(step).collect(),
    }
}
