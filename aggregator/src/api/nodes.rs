//! `/api/v1/nodes`: the list, with its filters.

use std::collections::HashSet;

use axum::extract::{Query, State, rejection::QueryRejection};
use topofleet_common::{NodeName, natural_order};
use topofleet_topology::hostlist;

use super::{
    Shared,
    asked::Nodes,
    error::{Reply, json},
    model::{self, AgentState, Health, NodeFilter},
    names::{find_switch, must_exist},
    view::View,
};

/// The nodes that pass every filter given
#[utoipa::path(get, path = "/api/v1/nodes", params(NodeFilter),
    responses((status = 200, description = "In natural order", body = model::Nodes)))]
pub async fn nodes(State(app): Shared, filter: Result<Query<NodeFilter>, QueryRejection>) -> Reply {
    let Query(filter) = filter?;
    app.read_large(move |view| json(&list(view, &filter)?)).await
}

fn list(view: &View<'_>, filter: &NodeFilter) -> Reply<model::Nodes> {
    let (plan, health) = (&view.snapshot.plan, view.node_health());
    let topology = &plan.topology;
    must_exist("group", filter.group.as_deref(), topology.groups.iter().map(|g| &*g.name))?;
    must_exist("block", filter.block.as_deref(), topology.blocks.iter().map(|b| &*b.name))?;
    let switch = filter.switch.as_deref().map(|name| find_switch(plan, name)).transpose()?;
    let cabled: Option<HashSet<_>> =
        switch.map(|(_, guid)| plan.nodes_cabled_to(guid).into_iter().collect());
    let listed = Nodes::parse(filter.nodes.as_deref())?;
    let named = filter.finding.as_ref().map(|wanted| {
        let findings = view.snapshot.findings.iter();
        let findings = findings.filter(|it| it.kind.as_str() == wanted || it.id() == *wanted);
        plan.nodes_concerned(Vec::from_iter(findings).into_iter())
    });
    let mut nodes: Vec<_> = plan
        .node_states()
        .filter(|node| listed.as_ref().is_none_or(|listed| listed.has(&node.name)))
        .filter(|node| named.as_ref().is_none_or(|named| named.contains(&node.name)))
        .filter(|node| cabled.as_ref().is_none_or(|cabled| cabled.contains(&node.name)))
        .filter_map(|node| summary(view, &node.name, node.agent.as_ref(), health.of(&node.name)))
        .filter(|node| passes(node, filter))
        .collect();
    nodes.sort_by(|a, b| natural_order(&a.name, &b.name));
    Ok(model::Nodes { hostlist: hostlist::fold(nodes.iter().map(|node| &node.name)), nodes })
}

fn passes(node: &model::Node, filter: &NodeFilter) -> bool {
    let in_group = |group: &String| node.path.iter().any(|name| name.eq_ignore_ascii_case(group));
    let in_domain = |wanted: &String| match &node.domain {
        Some(domain) => domain.to_lowercase().starts_with(&wanted.to_lowercase()),
        None => wanted == "none",
    };
    let as_ill = |wanted| match wanted {
        Health::Ok => node.health < Health::Warning,
        _ => node.health >= wanted,
    };
    filter.group.as_ref().is_none_or(in_group)
        && filter.block.as_ref().is_none_or(|block| block.eq_ignore_ascii_case(&node.block))
        && filter.domain.as_ref().is_none_or(in_domain)
        && filter.health.is_none_or(as_ill)
        && filter.agent.is_none_or(|state| state == node.agent.state)
        && (filter.agent_version.is_none() || filter.agent_version == node.agent.version)
}

pub fn summary(
    view: &View<'_>,
    name: &NodeName,
    agent: Option<&NodeName>,
    health: Health,
) -> Option<model::Node> {
    let plan = &view.snapshot.plan;
    let place = plan.topology.nodes.get(name)?;
    let (state, known) =
        (view.agent_state(agent), agent.and_then(|a| plan.evidence().agents.get(a)));
    let silent_since = known.and_then(|known| known.silent_since);
    Some(model::Node {
        name: name.to_string(),
        health,
        path: plan.topology.path(place.group).map(|group| group.name.to_string()).collect(),
        block: plan.topology.blocks.get(place.block)?.name.to_string(),
        domain: place.domain.as_ref().map(ToString::to_string),
        agent: model::Agent {
            state,
            version: known
                .and_then(|known| Some(known.report.host.as_ref()?.agent_version.to_string())),
            address: agent.and_then(|a| view.snapshot.connected.get(a)).map(ToString::to_string),
            silent_since: silent_since
                .filter(|_| state == AgentState::Silent)
                .map(|t| view.time(t)),
        },
    })
}
