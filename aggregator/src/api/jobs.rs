//! `/api/v1/allocation` and `/api/v1/jobs`: how far a job was spread, and what was wrong meanwhile.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    ops::ControlFlow,
    time::Duration,
};

use axum::extract::{
    Path, Query, State,
    rejection::{PathRejection, QueryRejection},
};
use topofleet_common::Timestamp;
use topofleet_topology::{Exposure, Kind, Likelihood, Severity, hostlist, spans};

use super::{
    Shared,
    asked::{self, Nodes, Place, expand},
    error::{Error, Reply, json},
    model::{self, AllocationQuery, Moment},
    view::View,
};
use crate::{
    clock::wall_time,
    core::Episode,
    engines::slurm::job::{self, JobId},
    store::{Outage, Store},
};

const MOST_FAULTS: usize = 100;
const MOST_UNWATCHED: usize = 10;
/// A fault is seen some time after it begins. A flapping uplink takes about this long.
const DETECTION_LAG: Duration = Duration::from_secs(15 * 60);

/// How far some nodes are spread, and the faults on them and between them in a span of time
#[utoipa::path(get, path = "/api/v1/allocation", params(AllocationQuery),
    responses((status = 200, description = "The likeliest fault first", body = model::Allocation)))]
pub async fn allocation(
    State(app): Shared,
    query: Result<Query<AllocationQuery>, QueryRejection>,
) -> Reply {
    let Query(query) = query?;
    app.read_large(move |view| json(&examine(view, &query)?)).await
}

/// The same for each run of a Slurm job, which the aggregator asks `scontrol` and `sacct` for
#[utoipa::path(get, path = "/api/v1/jobs/{id}", security(("token" = [])),
    params(("id" = String, Path, description = "Such as 123, or 123_4 for a task of an array")),
    responses((status = 200, description = "The job", body = model::Job)))]
pub async fn job(State(app): Shared, id: Result<Path<String>, PathRejection>) -> Reply {
    let id: JobId = id?.parse().map_err(Error::bad)?;
    let (turn, config) = (app.asking_slurm.lock().await, app.config.borrow().clone());
    let runs = job::runs(&config.slurm, &id).await;
    let runs = runs.map_err(|error| Error::not_found(format!("{error:#}")))?;
    drop(turn);
    app.read_large(move |view| {
        let runs = runs.into_iter().map(|run| {
            let examined = examine(view, &(&run).into())?;
            Ok(model::Allocation { state: Some(run.state), ..examined })
        });
        json(&model::Job { id: id.to_string(), runs: runs.collect::<Reply<_>>()? })
    })
    .await
}

fn examine(view: &View<'_>, query: &AllocationQuery) -> Reply<model::Allocation> {
    let (store, now) = (view.app.handle.store()?, wall_time());
    let since = query.since.or(query.until).map_or(now, |it| it.0);
    asked::times(Some(Moment(since)), query.until)?;
    let names: BTreeSet<_> = expand(&query.nodes)?.into_iter().collect();
    if names.is_empty() {
        return Err(Error::bad("`nodes` names no node"));
    }
    let plan = &view.snapshot.plan;
    // The scheduler may know a node by another name than the topology does.
    let known =
        names.iter().map(|name| plan.node(name.as_str()).map_or(name.clone(), |it| it.name));
    let known: BTreeSet<_> = known.collect();
    let then =
        store.revision_at(since)?.map(|number| store.revision(number)).transpose()?.flatten();
    let topology = then.as_ref().map_or(&plan.topology, |revision| &revision.topology);
    let (placed, unplaced): (Vec<_>, Vec<_>) = known
        .iter()
        .partition(|node| topology.nodes.get(*node).is_some_and(|it| topology.locates(it)));
    let until = query.until.map_or(now, |it| it.0).max(since);
    let between =
        |since, until| suspects(&store, Nodes::new(known.clone()), known.len() == 1, since, until);
    let mut faults = between(since, until)?;
    let mut seen_afterwards = between(until, (until + DETECTION_LAG).min(now).max(until))?;
    let in_the_run: BTreeSet<_> = faults.iter().map(|fault| &fault.finding.id).collect();
    seen_afterwards.retain(|fault| !in_the_run.contains(&fault.finding.id));
    seen_afterwards.truncate(MOST_FAULTS);
    seen_afterwards.iter_mut().for_each(|fault| fault.percent_of_run = 0);
    let total = faults.len();
    faults.truncate(MOST_FAULTS);
    Ok(model::Allocation {
        state: None,
        nodes: names.len(),
        hostlist: hostlist::fold(&names),
        unplaced_hostlist: hostlist::fold(unplaced),
        since: since.into(),
        until: query.until.map(|it| it.0.into()),
        revision: then.as_ref().map(|revision| revision.number),
        spans: spans(topology, &placed).into_iter().map(Into::into).collect(),
        kept_since: view.kept_since(&store)?,
        unwatched: unwatched(&store, since, until)?,
        total,
        faults,
        seen_afterwards,
    })
}

fn unwatched(store: &Store, since: Timestamp, until: Timestamp) -> Reply<Vec<model::Unwatched>> {
    let outages = store.outages(since..=until)?.into_iter();
    let outages = outages.map(|Outage { began, ended, crashed }| {
        let why = match crashed {
            true => "the aggregator crashed at some point of this time, and was down for the rest",
            false => "the aggregator was stopped",
        };
        (began, ended, why.to_owned())
    });
    let mut gaps: Vec<_> = outages.collect();
    store.episodes(since..=until, |Episode { began, ended, finding, .. }| {
        if finding.severity > Severity::Info
            && matches!(finding.kind, Kind::SourceFailed | Kind::SourceStale)
        {
            gaps.push((began, ended.unwrap_or(until), finding.message));
        }
        ControlFlow::Continue(())
    })?;
    gaps.sort();
    let latest = gaps.split_off(gaps.len().saturating_sub(MOST_UNWATCHED));
    let shown = latest.into_iter().map(|(began, ended, why)| model::Unwatched {
        since: began.max(since).into(),
        until: ended.min(until).into(),
        why,
    });
    Ok(shown.collect())
}

/// All the episodes of one finding in a run.
struct Met {
    /// The latest, with the start of the earliest.
    episode: Episode,
    exposure: Exposure,
    times: usize,
    lasted: Duration,
}

fn suspects(
    store: &Store,
    mut nodes: Nodes,
    single_node: bool,
    since: Timestamp,
    until: Timestamp,
) -> Reply<Vec<model::Suspect>> {
    let mut met = HashMap::<String, Met>::new();
    store.episodes(since..=until, |episode| {
        // A job's traffic does not cross the uplinks of a group that holds all its nodes.
        let place = nodes.place_then(&episode).filter(|place| *place != Place::Above);
        if let Some(place) = place.filter(|_| episode.finding.severity > Severity::Info) {
            let Episode { began, ended, .. } = episode;
            let on_its_nodes = place == Place::On;
            let exposure = Exposure { on_its_nodes, began_in_the_run: false, single_node };
            let id = episode.finding.id();
            let first = Met { episode, exposure, times: 0, lasted: Duration::ZERO };
            let met = met.entry(id).or_insert(first);
            met.exposure.began_in_the_run |= began > since;
            (met.episode.began, met.times) = (began, met.times + 1);
            met.lasted += ended.unwrap_or(until).min(until).since(began.max(since));
        }
        ControlFlow::Continue(())
    })?;
    let mut met: Vec<_> = met.into_values().collect();
    met.sort_by_cached_key(|Met { episode, exposure, lasted, .. }| {
        let (finding, likelihood) = (&episode.finding, exposure.judge(&episode.finding).0);
        let left = finding.uplinks.as_ref().map(|uplinks| uplinks.percent_left);
        let worst =
            (likelihood, exposure.on_its_nodes, finding.severity, exposure.began_in_the_run);
        (Reverse(worst), left, Reverse(*lasted), episode.number)
    });
    let shown = met.into_iter().map(|Met { episode, exposure, times, lasted }| {
        let (likelihood, why) = exposure.judge(&episode.finding);
        let likelihood = match likelihood {
            Likelihood::High => "high",
            Likelihood::Medium => "medium",
            Likelihood::Low => "low",
        };
        let (began, above) = (Some(episode.began.into()), !exposure.on_its_nodes);
        let share = (lasted.as_millis() * 100).checked_div(until.since(since).as_millis());
        model::Suspect {
            likelihood: likelihood.into(),
            why: why.into(),
            finding: model::Finding { since: began, above, ..(&episode.finding).into() },
            ended: episode.ended.map(Into::into),
            times,
            percent_of_run: share.map_or(100, |share| share.clamp(1, 100) as u8),
        }
    });
    Ok(shown.collect())
}
