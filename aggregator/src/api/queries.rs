//! The routes of `/api/v1` that only read, other than those with a module of their own.

use std::collections::HashSet;

use axum::{
    Extension,
    extract::{Query, State, rejection::QueryRejection},
    http::StatusCode,
};
use topofleet_topology::{Topology, hostlist, slurm};

use super::{
    Shared,
    access::Role,
    error::{Error, Reply, json},
    model::{self, Stage, TopologyChoice},
    view::View,
};
use crate::export::Export;

/// The cluster's health on one screen
#[utoipa::path(get, path = "/api/v1/status",
    responses((status = 200, description = "Whatever the health", body = model::Status)))]
pub async fn status(State(app): Shared, Extension(role): Extension<Role>) -> Reply {
    app.read(move |view| json(&view.status(role))).await
}

/// The groups and blocks of the published topology, an earlier one, or the next
#[utoipa::path(get, path = "/api/v1/topology", params(TopologyChoice),
    responses((status = 200, description = "The topology", body = model::Topology)))]
pub async fn topology(
    State(app): Shared,
    choice: Result<Query<TopologyChoice>, QueryRejection>,
) -> Reply {
    let TopologyChoice { revision, stage, for_slurm } = choice?.0;
    let reply = move |view: &View<'_>, number, topology: &Topology| {
        let shown = model::Topology::new(number, topology);
        let file =
            for_slurm.then(|| view.config.slurm.blocks(topology, view.snapshot.slurm_target()));
        json(&match file.flatten() {
            Some(file) => shown.for_slurm(topology, &file),
            None => shown,
        })
    };
    match (revision, stage) {
        (Some(_), Some(_)) => Err(Error::bad("give `revision` or `stage`, not both")),
        (Some(number), None) => {
            app.read_large(move |view| {
                let revision = view.app.handle.store()?.revision(number)?.ok_or_else(|| {
                    Error::not_found(format!(
                        "revision {number} is not kept; see `topofleet history`"
                    ))
                })?;
                reply(view, Some(number), &revision.topology)
            })
            .await
        }
        (None, Some(Stage::Pending)) => {
            app.read_large(move |view| reply(view, None, &view.snapshot.pending().topology)).await
        }
        (None, _) => {
            app.read_large(move |view| {
                let revision = view.snapshot.published.as_ref().ok_or_else(|| {
                    Error::new(
                        StatusCode::CONFLICT,
                        "nothing is published yet; `topofleet status` says why",
                    )
                })?;
                reply(view, Some(revision.number), &revision.topology)
            })
            .await
        }
    }
}

/// How many nodes each segment size can use, from the healthy trays of each NVLink domain
#[utoipa::path(get, path = "/api/v1/capacity",
    responses((status = 200, description = "Empty without domains", body = model::Capacity)))]
pub async fn capacity(State(app): Shared) -> Reply {
    app.read_large(|view| {
        let plan = &view.snapshot.plan;
        let mut ailing: HashSet<_> =
            plan.node_states().filter(|node| !node.healthy_tray).map(|node| node.name).collect();
        let sicknesses = view.snapshot.findings.iter().filter(|finding| finding.is_sickness());
        ailing.extend(sicknesses.flat_map(|finding| finding.nodes.clone()));
        ailing.extend(plan.nodes_cut_off(&view.snapshot.findings).into_iter().cloned());
        let in_slurm = view.snapshot.slurm_target().and_then(|target| target.cluster.as_ref());
        let in_slurm = in_slurm.into_iter().flat_map(|cluster| &cluster.nodes);
        ailing.extend(in_slurm.filter(|(_, node)| node.drained).map(|(name, _)| name.clone()));
        let domains = plan.topology.blocks.iter().filter_map(|block| {
            let unhealthy: Vec<_> = block.nodes.iter().filter(|n| ailing.contains(*n)).collect();
            Some(model::DomainCapacity {
                block: block.name.to_string(),
                domain: block.domain.as_ref()?.to_string(),
                trays: block.nodes.len(),
                healthy: block.nodes.len() - unhealthy.len(),
                unhealthy_hostlist: hostlist::fold(unhealthy),
            })
        });
        let domains: Vec<_> = domains.collect();
        let healthy: Vec<_> = domains.iter().map(|domain| domain.healthy).collect();
        let segments = slurm::capacity(&healthy).segments.into_iter().map(|fit| model::Segment {
            size: fit.size,
            count: fit.count,
            nodes: fit.nodes,
            stranded: fit.stranded,
        });
        json(&model::Capacity { domains, segments: segments.collect() })
    })
    .await
}

/// Everything that `topofleet render --evidence` needs to make the latest output again
#[utoipa::path(get, path = "/api/v1/evidence", security(("token" = [])),
    responses((status = 200, description = "Its form belongs to the release", body = Object)))]
pub async fn evidence(State(app): Shared) -> Reply {
    app.read_large(|view| {
        json(&Export::new(&view.snapshot, &view.config.slurm, &view.config.kubernetes))
    })
    .await
}

/// The silences that have not expired
#[utoipa::path(get, path = "/api/v1/silences",
    responses((status = 200, description = "The silences", body = model::Silences)))]
pub async fn silences(State(app): Shared) -> Reply {
    app.read_large(|view| {
        let silences = view.snapshot.silences.iter().map(|silence| view.silence(silence));
        json(&model::Silences { silences: silences.collect() })
    })
    .await
}
