//! `/api/v1/nodes`: the list with its filters, and one node with its evidence.

use std::collections::HashSet;

use axum::extract::{
    Path, Query, State,
    rejection::{PathRejection, QueryRejection},
};
use topofleet_common::{
    DomainAnswer, Guid, NodeName, natural_order,
    report::{FabricState, Gpu, NodeReport, PhysicalState, RdmaPort},
};
use topofleet_topology::{PortDetail, TopologyPlan, hostlist, wording};

use super::{
    Shared,
    asked::Nodes,
    error::{Error, Reply, json},
    model::{self, AgentState, Health, NodeFilter},
    view::View,
};

pub fn expand(hostlist: &str) -> Reply<Vec<NodeName>> {
    hostlist::expand(hostlist).map_err(Error::bad)
}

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
    let named: Option<HashSet<_>> = filter.finding.as_ref().map(|wanted| {
        let findings = view
            .snapshot
            .findings
            .iter()
            .filter(|found| found.kind.as_str() == wanted || found.id() == *wanted);
        findings.clone().flat_map(|found| &found.nodes).chain(plan.nodes_below(findings)).collect()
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

/// A misspelt name must not read as "no node matches".
fn must_exist<'a>(
    what: &str,
    wanted: Option<&str>,
    mut names: impl Iterator<Item = &'a str> + Clone,
) -> Reply<()> {
    match wanted {
        Some(topofleet_topology::UNPLACED) | None => Ok(()),
        Some(wanted) if names.clone().any(|name| name.eq_ignore_ascii_case(wanted)) => Ok(()),
        Some(wanted) => Err(unknown(what, wanted, &mut names)),
    }
}

/// By its name or its GUID, whether it is in sight or only remembered.
pub fn find_switch(plan: &TopologyPlan, wanted: &str) -> Reply<(String, Guid)> {
    let (all, wanted) = (plan.switches(), wanted.trim());
    let those = |is_it: &dyn Fn(&str, Guid) -> bool| {
        let found: Vec<_> = all.iter().filter(|(name, guid)| is_it(name, *guid)).collect();
        (!found.is_empty()).then_some(found)
    };
    // A name that several switches share is shown with each one's GUID.
    let shared = format!("{} (", wanted.to_lowercase());
    let found = those(&|name, _| name == wanted)
        .or_else(|| those(&|name, _| name.eq_ignore_ascii_case(wanted)))
        .or_else(|| those(&|_, guid| wanted.parse() == Ok(guid)))
        .or_else(|| those(&|name, _| name.to_lowercase().starts_with(&shared)));
    match found.as_deref() {
        Some([only]) => Ok((*only).clone()),
        Some(several) => {
            let guids = wording::list(several.iter().map(|(_, guid)| guid.to_string()));
            Err(Error::bad(format!("several switches are called {wanted}; give one of {guids}")))
        }
        None => Err(unknown("switch", wanted, all.iter().map(|(name, _)| name.as_str()))),
    }
}

fn unknown<'a>(what: &str, wanted: &str, names: impl Iterator<Item = &'a str>) -> Error {
    // No name is longer, and comparing costs the product of the lengths.
    let wanted: String = wanted.chars().take(253).collect();
    let lower = wanted.to_lowercase();
    let nearest = names
        .map(|name| (strsim::levenshtein(&lower, &name.to_lowercase()), name))
        .min()
        .filter(|(distance, name)| distance * 3 <= name.len());
    Error::not_found(match nearest {
        Some((_, name)) => format!("no {what} is called {wanted}; did you mean {name}?"),
        None if what == "switch" => {
            format!("no switch is called {wanted}; `topofleet node NAME` shows a node's")
        }
        None => format!("no {what} is called {wanted}; `topofleet nodes` lists them"),
    })
}

fn summary(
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

/// One node: its GPUs, cables and place, and where each fact came from
#[utoipa::path(get, path = "/api/v1/nodes/{name}",
    params(("name" = String, Path, description = "In any case, with or without its domain")),
    responses((status = 200, description = "The node", body = model::NodeDetail)))]
pub async fn node(State(app): Shared, name: Result<Path<String>, PathRejection>) -> Reply {
    let Path(name) = name?;
    app.read(move |view| {
        let names = view.snapshot.plan.topology.nodes.keys().map(NodeName::as_str);
        json(&detail(view, &name).ok_or_else(|| unknown("node", &name, names))?)
    })
    .await
}

fn detail(view: &View<'_>, name: &str) -> Option<model::NodeDetail> {
    let plan = &view.snapshot.plan;
    let detail = plan.node(name)?;
    let agent = detail.agent.as_ref().and_then(|agent| plan.evidence().agents.get(agent));
    let report: Option<&NodeReport> = agent.map(|agent| &agent.report);
    let nvlink = report.and_then(|report| report.nvlink.as_deref());
    let (asked, branches) = (Nodes::new([detail.name.clone()]), plan.branches());
    let findings = view.snapshot.findings.iter();
    let findings = findings.filter_map(|it| Some(view.finding_at(it, asked.place(it, &branches)?)));
    let mut findings: Vec<_> = findings.collect();
    findings.sort_by_key(|finding| finding.above);
    let health = view.node_health().of(&detail.name);
    let faults = nvlink.map(|nvlink| nvlink.faults()).unwrap_or_default();
    Some(model::NodeDetail {
        node: summary(view, &detail.name, detail.agent.as_ref(), health)?,
        reason: detail.reason,
        absent_since: detail.absent_since.map(|time| view.time(time)),
        domain_evidence: detail.domain_answer.map(|(answer, who)| match answer {
            DomainAnswer::Member(domain) => format!("{who} says it is in {domain}"),
            DomainAnswer::NoDomain(why) => format!("{who} says it is in no domain: {why}"),
            DomainAnswer::Unknown(why) => format!("{who} cannot tell: {why}"),
        }),
        quarantine: (view.snapshot.quarantine.nodes.get(&detail.name))
            .map(|entry| super::quarantine::case(view, &detail.name, entry)),
        kernel: report.and_then(|report| Some(report.host.as_ref()?.kernel.to_string())),
        driver: nvlink.and_then(|nvlink| nvlink.driver.as_deref()).map(Into::into),
        gpus: nvlink.iter().flat_map(|nvlink| &nvlink.gpus).map(|g| gpu(g, &faults)).collect(),
        affinity: report.and_then(affinity).unwrap_or_default(),
        ports: detail.ports.into_iter().map(|detail| port(view, detail, report)).collect(),
        findings,
    })
}

fn affinity(report: &NodeReport) -> Option<Vec<model::Affinity>> {
    let pci = report.pci.as_ref()?;
    let each = pci.affinity(report.rdma.as_ref()?).into_iter().map(|near| {
        let link = pci.links.iter().find(|link| link.device == near.gpu.address);
        model::Affinity {
            pci_address: near.gpu.address.to_string(),
            numa_node: near.gpu.numa_node,
            pcie_link: link.map(|link| link.trained.to_string()),
            distance: near.distance.map(|distance| distance.to_string()),
            devices: near.devices().into_iter().map(Into::into).collect(),
        }
    });
    Some(each.collect())
}

fn gpu(gpu: &Gpu, faults: &[String]) -> model::Gpu {
    let prefix = format!("GPU {} ", gpu.index);
    let fault = faults.iter().find_map(|fault| fault.strip_prefix(&prefix));
    let domain = gpu.fabric.and_then(|fabric| fabric.domain());
    let clique = domain.as_ref().and_then(|domain| domain.clique);
    let summary = match (clique, fault, gpu.fabric.map(|fabric| fabric.state)) {
        (Some(clique), Some(fault), _) => format!("in clique {clique}, {fault}"),
        (Some(clique), None, _) => format!("in clique {clique}"),
        (None, Some(fault), _) => fault.into(),
        (.., Some(FabricState::NotStarted | FabricState::InProgress)) => "registering".into(),
        _ => "in no multi-node domain".into(),
    };
    model::Gpu {
        index: gpu.index,
        name: gpu.name.as_deref().map(Into::into),
        uuid: gpu.uuid.as_deref().map(Into::into),
        domain: domain.map(|domain| domain.to_string()),
        summary,
        location: gpu.platform.as_ref().map(|at| model::Location {
            chassis_serial: at.chassis_serial.to_string(),
            slot: at.slot,
            tray: at.tray,
        }),
    }
}

fn port(view: &View<'_>, port: PortDetail, report: Option<&NodeReport>) -> model::Port {
    let mut own =
        report.and_then(|report| report.rdma.as_ref()).into_iter().flat_map(|rdma| &rdma.ports);
    let is_this = |own: &RdmaPort| {
        own.name() == port.device || (port.guid.is_some() && own.port_guid == port.guid)
    };
    let up = port.attached.is_some()
        || own
            .find(|own| is_this(own))
            .is_some_and(|own| own.physical_state == PhysicalState::LinkUp);
    let (switch, switch_port) = port.attached.unzip();
    // The plan knows only when its source last changed.
    let source = view.snapshot.sources.iter().find(|(id, _)| id.to_string() == port.source);
    let seen_at = source.and_then(|(_, state)| state.observed_at).unwrap_or(port.observed_at);
    model::Port {
        device: port.device,
        guid: port.guid.filter(|guid| !guid.is_derived()).map(|guid| guid.to_string()),
        lid: port.lid.filter(|&lid| lid > 0),
        // A port that is down still shows some rate.
        rate: port.rate.megabits().filter(|_| up).map(|_| port.rate.to_string()),
        up,
        switch,
        switch_port,
        compute: port.compute,
        source: port.source,
        observed_at: view.time(seen_at),
    }
}
