//! `/api/v1/switches`: one switch of any tier, dead or alive.

use axum::extract::{Path, State, rejection::PathRejection};
use topofleet_common::natural_order;
use topofleet_topology::{End, Finding, SwitchDetail, hostlist, same_cable};

use super::{
    Shared,
    error::{Reply, json},
    model,
    names::find_switch,
    view::View,
};

/// One switch: its cables, the nodes that depend on it, and what they would lose without it
#[utoipa::path(get, path = "/api/v1/switches/{name}",
    params(("name" = String, Path, description = "Its name in any case, or its GUID")),
    responses((status = 200, description = "The switch", body = model::Switch)))]
pub async fn switch(State(app): Shared, name: Result<Path<String>, PathRejection>) -> Reply {
    let Path(name) = name?;
    app.read_large(move |view| json(&shown(view, find(view, &name)?))).await
}

/// With the cables that it had, or that it should have.
pub fn find(view: &View<'_>, name: &str) -> Reply<SwitchDetail> {
    let plan = &view.snapshot.plan;
    let (name, guid) = find_switch(plan, name)?;
    let mut detail = plan.switch(name, guid);
    if !detail.in_sight {
        detail.cables.extend(view.app.handle.store()?.last_cables(guid)?);
    }
    for lacking in plan.cables_lacking(&detail.name, &view.snapshot.findings) {
        if detail.cables.iter().all(|known| known.port != lacking.port) {
            detail.cables.push(lacking);
        }
    }
    detail.cables.sort_by(|a, b| natural_order(&a.port, &b.port));
    Ok(detail)
}

pub fn names_switch(finding: &Finding, switch: &str) -> bool {
    finding.switches.iter().any(|name| name == switch)
        || finding.cables().flatten().any(|end| end.device == switch)
}

fn shown(view: &View<'_>, detail: SwitchDetail) -> model::Switch {
    let findings = view.snapshot.findings.iter();
    let findings = Vec::from_iter(findings.filter(|it| names_switch(it, &detail.name)));
    let nodes = detail.losses.iter().flat_map(|loss| &loss.nodes);
    let mut nodes: Vec<_> = nodes.map(ToString::to_string).collect();
    nodes.sort_by(|a, b| natural_order(a, b));
    let losses = detail.losses.into_iter().map(|loss| model::Loss {
        hostlist: hostlist::fold(&loss.nodes),
        nodes: loss.nodes.len(),
        percent: loss.percent,
        cut_off: loss.cut_off,
        what: loss.what,
    });
    let cables = detail.cables.into_iter().map(|cable| {
        let ends = [End::new(&detail.name, &cable.port), cable.far];
        let blaming = findings.iter().filter(|it| it.cables().any(|it| same_cable(it, &ends)));
        model::SwitchCable {
            port: cable.port,
            far: (&ends[1]).into(),
            leads: cable.direction.name().into(),
            up: cable.rate.is_some(),
            rate: cable.rate.filter(|rate| rate.megabits().is_some()).map(|rate| rate.to_string()),
            findings: blaming.map(|finding| finding.id()).collect(),
        }
    });
    let (cables, (group, tier)) = (cables.collect(), detail.group.unzip());
    model::Switch {
        name: detail.name,
        guid: (!detail.guid.is_derived()).then(|| detail.guid.to_string()),
        up: detail.in_sight,
        group,
        tier,
        hostlist: hostlist::fold(&nodes),
        nodes,
        losses: losses.collect(),
        cables,
        lost_switch_cables: detail.lost_switch_cables,
        findings: findings.into_iter().map(|finding| view.finding(finding)).collect(),
    }
}
