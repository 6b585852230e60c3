//! What the map draws: the boxes, and the style of each node.

use std::collections::{BTreeMap, HashMap};

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use serde::Serialize;
use topofleet_common::NodeName;
use topofleet_topology::{Severity, Topology, picture};

use crate::{
    api::{
        Shared,
        error::{Reply, json},
        fingerprint,
        model::{AgentState, Health},
    },
    core::quarantine::Stage,
};

#[derive(Serialize)]
struct Group<'a> {
    name: &'a str,
    children: Vec<Group<'a>>,
    runs: Vec<Run<'a>>,
}

#[derive(Serialize)]
struct Run<'a> {
    domain: Option<Domain<'a>>,
    nodes: Vec<&'a NodeName>,
}

#[derive(Serialize)]
struct Domain<'a> {
    block: &'a str,
    /// The other pieces of its rack, if that is partitioned.
    split_from: Vec<&'a str>,
}

fn group<'a>(
    topology: &'a Topology,
    split: &BTreeMap<usize, Vec<usize>>,
    of: &'a topofleet_topology::Group,
) -> Group<'a> {
    let runs = picture::runs(topology, of).into_iter().map(|run| Run {
        domain: run.block.filter(|(_, block)| block.domain.is_some()).map(|(index, block)| {
            let others = split.get(&index).into_iter().flatten();
            let split_from = others.map(|&other| &*topology.blocks[other].name).collect();
            Domain { block: &block.name, split_from }
        }),
        nodes: run.nodes,
    });
    let children = of.children.iter().map(|&child| group(topology, split, &topology.groups[child]));
    Group { name: &of.name, children: children.collect(), runs: runs.collect() }
}

/// The boxes. They seldom change, and the tag spares the page from drawing them again.
pub async fn layout(State(app): Shared, headers: HeaderMap) -> Reply {
    app.read_large(move |view| {
        let topology = &view.snapshot.plan.topology;
        let mut roots: Vec<_> = topology.groups.iter().filter(|g| g.parent.is_none()).collect();
        roots.sort_by_key(|root| std::cmp::Reverse(root.tier));
        let split = topology.split_domains();
        let roots: Vec<_> = roots.into_iter().map(|root| group(topology, &split, root)).collect();
        let body = serde_json::to_vec(&roots).map_err(anyhow::Error::from)?;
        let tag = format!("\"{}\"", fingerprint(&body, 16));
        let known = headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag);
        let headers = [(header::ETAG, tag.as_str()), (header::CONTENT_TYPE, "application/json")];
        Ok(if known {
            (StatusCode::NOT_MODIFIED, headers).into_response()
        } else {
            (headers, body).into_response()
        })
    })
    .await
}

/// The style of each node that is not plainly sound.
pub async fn marks(State(app): Shared) -> Reply {
    app.read_large(|view| {
        let health = view.node_health();
        let plan = &view.snapshot.plan;
        let mut above = HashMap::new();
        for severity in [Severity::Warning, Severity::Critical] {
            let below = plan.nodes_below(view.audible().filter(|found| found.severity == severity));
            above.extend(below.into_iter().map(|node| (node, severity)));
        }
        let marks = plan.node_states().filter_map(|node| {
            let own = Some(health.of(&node.name)).filter(|&health| health != Health::Ok);
            let silent = view.agent_state(node.agent.as_ref()) == AgentState::Silent;
            let stage = view.snapshot.quarantine.nodes.get(&node.name).map(|entry| entry.stage);
            let drained =
                matches!(stage, Some(Stage::Drained | Stage::Releasing | Stage::LeftDrained));
            let classes = [
                own.map(|health| health.name().to_owned()),
                silent.then(|| "silent".into()),
                drained.then(|| "drained".into()),
                above.get(&node.name).map(|severity| format!("under-{severity}")),
            ];
            let classes: Vec<_> = classes.into_iter().flatten().collect();
            (!classes.is_empty()).then(|| (node.name, classes.join(" ")))
        });
        json(&marks.collect::<BTreeMap<_, String>>())
    })
    .await
}
