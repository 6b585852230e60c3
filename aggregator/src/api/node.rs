//! `/api/v1/nodes/NAME`: one node, with its evidence.

use axum::extract::{Path, State, rejection::PathRejection};
use topofleet_common::{
    DomainAnswer, NodeName, natural_order,
    report::{FabricState, Gpu, NodeReport, PhysicalState, RdmaPort},
};
use topofleet_topology::{End, Finding, NodeDetail, PortDetail};

use super::{
    Shared,
    asked::Nodes,
    error::{Error, Reply, json},
    model,
    names::unknown,
    nodes::summary,
    view::View,
};

/// One node: its GPUs, cables and place, and where each fact came from
#[utoipa::path(get, path = "/api/v1/nodes/{name}",
    params(("name" = String, Path, description = "In any case, with or without its domain")),
    responses((status = 200, description = "The node", body = model::NodeDetail)))]
pub async fn node(State(app): Shared, name: Result<Path<String>, PathRejection>) -> Reply {
    let Path(name) = name?;
    app.read(move |view| json(&detail(view, find(view, &name)?)?)).await
}

pub fn find(view: &View<'_>, name: &str) -> Reply<NodeDetail> {
    let plan = &view.snapshot.plan;
    let names = plan.topology.nodes.keys().map(NodeName::as_str);
    plan.node(name).ok_or_else(|| unknown("node", name, names))
}

fn report<'a>(view: &'a View<'_>, node: &NodeDetail) -> Option<&'a NodeReport> {
    Some(&view.snapshot.plan.evidence().agents.get(node.agent.as_ref()?)?.report)
}

fn detail(view: &View<'_>, detail: NodeDetail) -> Reply<model::NodeDetail> {
    let (plan, report, ports) = (&view.snapshot.plan, report(view, &detail), ports(view, &detail));
    let nvlink = report.and_then(|report| report.nvlink.as_deref());
    let (asked, branches) = (Nodes::new([detail.name.clone()]), plan.branches());
    let findings = view.snapshot.findings.iter();
    let findings = findings.filter_map(|it| Some(view.finding_at(it, asked.place(it, &branches)?)));
    let mut findings: Vec<_> = findings.collect();
    findings.sort_by_key(|finding| finding.above);
    let health = view.node_health().of(&detail.name);
    let faults = nvlink.map(|nvlink| nvlink.faults()).unwrap_or_default();
    let node = summary(view, &detail.name, detail.agent.as_ref(), health);
    Ok(model::NodeDetail {
        node: node.ok_or_else(|| Error::not_found(format!("{} has no place", detail.name)))?,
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
        ports,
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

/// The network interface of a port, which is all that an Ethernet switch knows of it.
pub fn interface<'a>(view: &'a View<'_>, node: &NodeDetail, device: &str) -> Option<&'a str> {
    let mut ports = report(view, node)?.rdma.as_ref()?.ports.iter();
    ports.find(|port| port.name() == device)?.interface.as_deref()
}

/// As findings name them. They know a dead cable by its interface if a switch showed it first.
pub fn ends(view: &View<'_>, node: &NodeDetail, port: &model::Port) -> Vec<End> {
    let mut ends = port.ends(&node.name);
    if let Some(name) = interface(view, node, &port.device).filter(|_| port.expected.is_some()) {
        let alias = End::new(&node.name, name);
        if view.snapshot.findings.iter().flat_map(Finding::cables).any(|it| it.contains(&alias)) {
            ends[0] = alias;
        }
    }
    ends
}

/// With a row for each lost cable, also where no agent lists its port.
pub fn ports(view: &View<'_>, node: &NodeDetail) -> Vec<model::Port> {
    let (snapshot, report) = (&view.snapshot, report(view, node));
    let mut ports = Vec::from_iter(node.ports.iter().map(|it| port(view, it.clone(), report)));
    for lost in snapshot.plan.lost_cables(&node.name, &snapshot.findings) {
        let (guid, expected) = (lost.guid.map(|it| it.to_string()), Some((&lost.far).into()));
        let is_its_port = |port: &model::Port| {
            lost.device == port.device
                || (guid.is_some() && port.guid == guid)
                || interface(view, node, &port.device) == Some(lost.device.as_str())
        };
        match ports.iter_mut().find(|it| it.far().is_none() && is_its_port(it)) {
            Some(port) => port.expected = expected,
            None => ports.push(model::Port {
                device: lost.device.into(),
                guid,
                lid: None,
                rate: None,
                up: false,
                switch: None,
                switch_port: None,
                expected,
                compute: false,
                source: "expected".into(),
                observed_at: view.time(lost.dead_since.unwrap_or(snapshot.planned_at)),
                findings: Vec::new(),
            }),
        }
    }
    ports.sort_by(|a, b| natural_order(&a.device, &b.device));
    for port in &mut ports {
        port.findings = view.findings_on(&ends(view, node, port)).map(Finding::id).collect();
    }
    ports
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
        expected: None,
        compute: port.compute,
        source: port.source,
        observed_at: view.time(seen_at),
        findings: Vec::new(),
    }
}
