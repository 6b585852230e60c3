//! NetQ: a login, a token for each premises, and its topology graph.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde_json::{Value, json};
use topofleet_common::cabling::{Cabling, EndpointKind, SwitchPort};

use super::{PASSWORD, Reply, Request, State, USER};

pub(super) fn answer(state: &mut State, request: &Request) -> Reply {
    let path = request.path.strip_prefix("/api/netq/").ok_or(StatusCode::NOT_FOUND)?;
    let bearer = request.authorization.strip_prefix("Bearer ");
    let selected =
        bearer.and_then(|token| state.tokens.get(token).copied()).ok_or(StatusCode::UNAUTHORIZED);
    let mut issue = |premises| {
        let token = format!("netq-token-{}", state.requests);
        state.tokens.insert(token.clone(), premises);
        token
    };
    match (request.method.as_str(), path.rsplit_once('/').unwrap_or_default()) {
        ("POST", ("auth/v1", "login")) => {
            if request.body != json!({"username": USER, "password": PASSWORD}) {
                return Err(StatusCode::UNAUTHORIZED);
            }
            let premises = |opid| json!({"opid": opid, "name": format!("site{opid}"), "config_key_viewed": opid != 0});
            let premises: Vec<_> = (0..=state.data.len()).map(premises).collect();
            state.logins += 1;
            Ok(json!({"access_token": issue(None), "premises": premises}))
        }
        ("GET", ("auth/v1/select/opid", opid)) => {
            selected?;
            let at = opid.parse::<usize>().ok().and_then(|opid| opid.checked_sub(1));
            let at = at.filter(|&at| at < state.data.len()).ok_or(StatusCode::NOT_FOUND)?;
            Ok(json!({"access_token": issue(Some(at))}))
        }
        ("POST", ("telemetry/v1/object/topologygraph", "fetch-topology")) => {
            let at = selected?.ok_or(StatusCode::FORBIDDEN)?;
            if request.body["subgroupNestingDepth"] != 2 || request.number("timestamp") != Some(0) {
                return Err(StatusCode::BAD_REQUEST);
            }
            Ok(netq_graph(&state.data[at].cabling))
        }
        _ => Err(StatusCode::NOT_FOUND),
    }
}

/// The whole reply to `fetch-topology`. Switches with hosts are in tier 1, and all others in tier 2.
pub fn netq_graph(cabling: &Cabling) -> Value {
    let names: BTreeMap<_, _> =
        cabling.switches.iter().map(|one| (one.guid, &*one.description)).collect();
    let on_switch = |end: SwitchPort| (names[&end.switch], cabling.port_name(end.port));
    let mut tiers: BTreeMap<_, _> = names.values().map(|&name| (name, 2)).collect();
    let mut cables: Vec<_> = cabling.trunks.iter().map(|trunk| trunk.ends.map(on_switch)).collect();
    for endpoint in cabling.endpoints.iter().filter(|one| one.kind == EndpointKind::Adapter) {
        let (host, interface) =
            endpoint.description.split_once(' ').unwrap_or((&endpoint.description, "eth0"));
        let switch = on_switch(endpoint.attached);
        tiers.extend([(host, -1), (switch.0, 1)]);
        cables.push([switch, (host, interface.into())]);
    }
    let ids: BTreeMap<_, _> =
        tiers.keys().zip(0..).map(|(&name, at)| (name, format!("node{at}"))).collect();

    let tier = |number: i32| {
        let kind = if number < 0 { "discovered_via_lldp" } else { "switch" };
        let device = |(name, _)| json!({"id": ids[name], "name": name, "tier": number, "device_type": kind, "node_type": "device"});
        let devices: Vec<_> =
            tiers.iter().filter(|(_, tier)| **tier == number).map(device).collect();
        let name = if number < 0 { "tier-unclassified".into() } else { format!("tier-{number}") };
        json!({"id": name, "name": name, "node_type": "tier", "tier": number, "compounded_nodes": devices})
    };
    let mut pairs = BTreeMap::<_, Vec<_>>::new();
    for [(one, near), (other, far)] in cables {
        let (one, other) = (&ids[one], &ids[other]);
        pairs.entry((one.min(other), one.max(other))).or_default().push(json!({
            "id": format!("{one}:{near}-*-{other}:{far}"),
            "interfaces": [{"node": one, "interface": near}, {"node": other, "interface": far}],
        }));
    }
    let links = pairs.into_iter().map(|((one, other), cables)| {
        json!({
            "id": format!("{one}-*-{other}"), "src": other, "target": one, "size": cables.len(),
            "interfaces": [{"node": other}, {"node": one}], "compounded_links": cables,
        })
    });
    json!([{"nodes": [tier(1), tier(-1), tier(2)], "links": links.collect::<Vec<_>>()}])
}
