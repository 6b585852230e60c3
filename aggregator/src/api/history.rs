//! `/api/v1/history`: revisions, warnings and replacements, from the store.

use std::{
    cmp::Reverse,
    ops::{ControlFlow, RangeInclusive},
};

use axum::extract::{Query, State, rejection::QueryRejection};
use topofleet_common::Timestamp;
use topofleet_topology::{Finding, Severity, diff::Diff};

use super::{
    Shared,
    asked::{self, Nodes, Place},
    error::{Reply, json},
    model::{self, HistoryFilter, Moment},
    view::View,
};
use crate::{
    core::{Entry, Episode},
    store::Store,
};

const USUAL_LIMIT: usize = 20;
const HIGHEST_LIMIT: usize = 1000;
/// Revisions are read this many at a time, since one can name every node.
const PAGE: usize = 50;

pub fn limit(asked: Option<usize>) -> usize {
    asked.unwrap_or(USUAL_LIMIT).min(HIGHEST_LIMIT)
}

impl View<'_> {
    /// From when on the history of findings is whole.
    pub fn kept_since(&self, store: &Store) -> Reply<model::Time> {
        Ok(store.journal_since()?.map_or(self.time(self.snapshot.started_at), Into::into))
    }
}

/// What a history is of. The default is everything.
#[derive(Default)]
pub struct Scope<'a> {
    pub nodes: Option<Nodes>,
    /// Picks the findings, in place of `nodes`.
    pub about: Option<&'a dyn Fn(&Finding) -> bool>,
    /// A group or a block. The nodes that left it are not among `nodes`, and are its history too.
    pub place: Option<&'a str>,
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    /// A revision.
    pub before: Option<u64>,
    pub limit: Option<usize>,
}

struct Search<'a> {
    store: &'a Store,
    about: Option<&'a dyn Fn(&Finding) -> bool>,
    place: Option<&'a str>,
    times: RangeInclusive<Timestamp>,
    nodes: Option<Nodes>,
    /// One more than is shown, to tell whether there are more.
    wanted: usize,
}

/// What changed, when and why
#[utoipa::path(get, path = "/api/v1/history", params(HistoryFilter),
    responses((status = 200, description = "The newest first", body = model::History)))]
pub async fn history(
    State(app): Shared,
    filter: Result<Query<HistoryFilter>, QueryRejection>,
) -> Reply {
    let Query(HistoryFilter { limit, before, nodes, since, until }) = filter?;
    app.read_large(move |view| {
        let nodes = Nodes::parse(nodes.as_deref())?;
        json(&look_up(view, Scope { nodes, since, until, before, limit, ..Scope::default() })?)
    })
    .await
}

pub fn look_up(view: &View<'_>, scope: Scope<'_>) -> Reply<model::History> {
    let Scope { nodes, about, place, since, until, before, limit: asked } = scope;
    let (times, limit) = (asked::times(since, until)?, limit(asked));
    let store = view.app.handle.store()?;
    let mut search = Search { store: &store, about, place, times, nodes, wanted: limit + 1 };
    let (mut revisions, mut findings, mut replacements) =
        (search.revisions(before)?, search.events()?, search.replacements()?);
    let more = revisions.len().max(findings.len()).max(replacements.len()) > limit;
    revisions.truncate(limit);
    findings.truncate(limit);
    replacements.truncate(limit);
    let kept_since = Some(view.kept_since(&store)?);
    Ok(model::History { revisions, findings, replacements, more, kept_since })
}

impl Search<'_> {
    fn revisions(&self, mut before: Option<u64>) -> Reply<Vec<model::Revision>> {
        let concerns = |diff: &Diff, nodes: &Nodes| {
            let moved = diff.moves.iter().map(|change| &change.nodes);
            moved.chain([&diff.added, &diff.removed]).any(|changed| nodes.has_any(changed))
                || self.place.is_some_and(|place| {
                    diff.moves.iter().any(|change| change.from.as_deref() == Some(place))
                        || diff.renamed.iter().any(|(_, new)| new.as_str() == place)
                })
        };
        let mut revisions = Vec::new();
        // The store bounds the history, and `before` only falls.
        while revisions.len() < self.wanted {
            let page = self.store.history(PAGE.min(self.wanted), before)?;
            let Some(last) = page.last() else { break };
            before = Some(last.number);
            for Entry { number, at, cause, diff, kept } in page {
                if self.times.contains(&at) && self.nodes.iter().all(|it| concerns(&diff, it)) {
                    let diff = (&diff).into();
                    revisions.push(model::Revision { number, at: at.into(), cause, kept, diff });
                }
            }
        }
        Ok(revisions)
    }

    /// A warning that lasted into the time asked about is shown with its start, however early.
    fn events(&mut self) -> Reply<Vec<model::FindingEvent>> {
        let mut events = Vec::<(Reverse<(Timestamp, u64, bool)>, _)>::new();
        self.store.episodes(self.times.clone(), |episode| {
            let Episode { number, began, ended, .. } = episode;
            let oldest = events.get(self.wanted - 1).map(|(Reverse((at, ..)), _)| *at);
            if ended.zip(oldest).is_some_and(|(ended, oldest)| ended < oldest) {
                return ControlFlow::Break(());
            }
            let place = match (self.about, &mut self.nodes) {
                (Some(about), _) => about(&episode.finding).then_some(Place::On),
                (None, Some(nodes)) => nodes.place_then(&episode),
                (None, None) => Some(Place::On),
            };
            let place = place.filter(|_| episode.finding.severity > Severity::Info);
            let end = ended.filter(|at| self.times.contains(at)).map(|at| (at, true));
            for ((at, cleared), place) in
                [Some((began, false)), end].into_iter().flat_map(|it| it.zip(place))
            {
                let order = Reverse((at, number, cleared));
                let position = events.partition_point(|(other, _)| *other < order);
                if position < self.wanted {
                    events.insert(position, (order, event(&episode, at, cleared, place)));
                    events.truncate(self.wanted);
                }
            }
            ControlFlow::Continue(())
        })?;
        Ok(events.into_iter().map(|(_, event)| event).collect())
    }

    fn replacements(&mut self) -> Reply<Vec<model::Replacement>> {
        let mut found = Vec::new();
        self.store.replacements(self.times.clone(), |at, replacement| {
            if self.nodes.as_mut().is_none_or(|nodes| nodes.count_in(&replacement.hostlist) > 0) {
                found.push(model::Replacement::new(at, replacement));
            }
            if found.len() < self.wanted {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        Ok(found)
    }
}

fn event(episode: &Episode, at: Timestamp, cleared: bool, place: Place) -> model::FindingEvent {
    let model::Finding { id, kind, severity, hostlist, message, switches, cables, .. } =
        (&episode.finding).into();
    model::FindingEvent {
        at: at.into(),
        cleared,
        id,
        kind,
        severity,
        hostlist,
        message,
        switches,
        cables,
        above: place != Place::On,
        began: Some(episode.began.into()),
        ended: episode.ended.map(Into::into),
    }
}
