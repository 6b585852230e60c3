//! UFM: links and ports, in pages.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde_json::{Value, json};
use topofleet_common::{
    Guid, Rate,
    cabling::{Cabling, EndpointKind, SwitchPort},
};

use super::{BASIC, LONGEST_PAGE, Reply, Request, State, TOKEN};

struct Port<'a> {
    kind: &'static str,
    guid: Guid,
    system: Guid,
    number: u32,
    label: String,
    lid: u16,
    system_name: &'a str,
    description: String,
    rate: Rate,
}

pub(super) fn answer(state: &State, request: &Request) -> Reply {
    let (root, resource) = request.path.split_once("/resources/").ok_or(StatusCode::NOT_FOUND)?;
    let expected = if root == "/ufmRestV3" { format!("Basic {TOKEN}") } else { BASIC.into() };
    if request.authorization != expected {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let cables = cables(&state.data[0].cabling);
    let wanted = |port: &&Port| request.query.get("sys_type").is_none_or(|kind| kind == port.kind);
    let all: Vec<_> = match resource {
        "links" => cables.iter().map(link).collect(),
        "ports" => cables.iter().flatten().filter(wanted).map(port).collect(),
        // This is how UFM says "not found".
        _ => return Ok(json!({})),
    };
    let (Some(number @ 1..), Some(size)) = (request.number("page_number"), request.number("rpp"))
    else {
        return Ok(all.into());
    };
    let (total, size) = (all.len(), size.min(LONGEST_PAGE));
    let data = state.page(all, (number - 1).saturating_mul(size), size);
    Ok(json!({"total_resources": total, "filtered_resources": total, "data": data}))
}

fn cables(cabling: &Cabling) -> Vec<[Port<'_>; 2]> {
    let switches: BTreeMap<_, _> = cabling.switches.iter().map(|one| (one.guid, one)).collect();
    let on_switch = |end: SwitchPort, rate| {
        let switch = switches[&end.switch];
        let name = switch.description.split([';', ':']).nth(1).unwrap_or(&switch.description);
        let number = end.port.0;
        let label = format!("1/{}/{}", number.div_ceil(2), 2 - number % 2);
        Port {
            kind: "Switch",
            guid: switch.guid,
            system: switch.system_guid,
            number,
            description: format!("{name}:{label}"),
            label,
            lid: switch.lid,
            system_name: name,
            rate,
        }
    };
    let mut systems = BTreeMap::new();
    let adapters = cabling.endpoints.iter().filter(|one| one.kind == EndpointKind::Adapter);
    let hosts = adapters.map(|adapter| {
        // A host is one system, under its first adapter's GUID.
        let host = adapter.description.split(' ').next().unwrap_or_default();
        let (system, count) = systems.entry(host).or_insert((adapter.guid, 0));
        *count += 1;
        let own = Port {
            kind: "Computer",
            guid: adapter.guid,
            system: *system,
            number: adapter.port.into(),
            label: format!("HCA-{count}/{}", adapter.port),
            lid: adapter.lid,
            system_name: host,
            description: adapter.description.to_string(),
            rate: adapter.rate,
        };
        [own, on_switch(adapter.attached, adapter.rate)]
    });
    let trunks =
        cabling.trunks.iter().map(|trunk| trunk.ends.map(|end| on_switch(end, trunk.rate)));
    hosts.chain(trunks).collect()
}

fn hex(guid: Guid) -> String {
    format!("{:016x}", guid.0)
}

fn name(port: &Port) -> String {
    format!("{}_{}", hex(port.guid), port.number)
}

fn port(port: &Port) -> Value {
    json!({
        "name": name(port), "description": format!("{} IB Port", port.kind), "guid": hex(port.guid),
        "systemID": hex(port.system), "system_name": port.system_name, "node_description": port.description,
        "number": port.number, "dname": port.label, "lid": port.lid, "logical_state": "Active",
        "active_speed": port.rate.speed.name(), "active_width": format!("{}x", port.rate.lanes), "module": "N/A",
    })
}

fn link([source, destination]: &[Port; 2]) -> Value {
    let mut link =
        json!({"name": format!("{}:{}", name(source), name(destination)), "severity": "Info"});
    for (end, port) in [("source", source), ("destination", destination)] {
        link[format!("{end}_guid")] = hex(port.system).into();
        link[format!("{end}_port")] = port.number.to_string().into();
        link[format!("{end}_port_dname")] = port.label.clone().into();
        link[format!("{end}_port_node_description")] = port.description.clone().into();
    }
    link
}
