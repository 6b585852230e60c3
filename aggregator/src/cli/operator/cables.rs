//! The cables that differ between two sets of evidence. A dead one changes no grouping.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use topofleet_common::{
    Guid, Rate,
    cabling::{EndpointKind, Port, SwitchPort},
};
use topofleet_topology::Evidence;

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub ends: [String; 2],
    /// Its rate on each side, and null where that side does not have the cable.
    pub old: Option<String>,
    pub new: Option<String>,
}

/// By hardware, so that a new description or LID is no change.
type Cables = BTreeMap<[(Guid, Port); 2], ([String; 2], Rate)>;

pub fn between(old: &Evidence, new: &Evidence) -> Vec<Change> {
    let (old, mut new) = (cables(old), cables(new));
    let mut changes = Vec::new();
    for (key, (ends, was)) in old {
        let is = new.remove(&key).map(|(_, rate)| rate);
        if is != Some(was) {
            changes.push(Change {
                ends,
                old: Some(was.to_string()),
                new: is.map(|r| r.to_string()),
            });
        }
    }
    let added = |(ends, is): (_, Rate)| Change { ends, old: None, new: Some(is.to_string()) };
    changes.extend(new.into_values().map(added));
    changes.sort_by(|a, b| topofleet_common::natural_order(&a.ends[0], &b.ends[0]));
    changes
}

fn cables(evidence: &Evidence) -> Cables {
    let mut cables = Cables::new();
    for cabling in evidence.sources.values().map(|source| &source.data.cabling) {
        let named = |guid: Guid, description: &str| match evidence.name_map.get(&guid) {
            Some(name) => name.to_string(),
            None if guid.is_derived() => description.into(),
            None => format!("{description} ({guid})"),
        };
        let switches: HashMap<_, _> =
            cabling.switches.iter().map(|s| (s.guid, named(s.guid, &s.description))).collect();
        let label = |SwitchPort { switch, port }| {
            let name = switches.get(&switch).map_or("?", String::as_str);
            format!("{name} port {}", cabling.port_name(port))
        };
        for endpoint in cabling.endpoints.iter().filter(|end| end.kind != EndpointKind::Sharp) {
            let far = endpoint.attached;
            let ends = [named(endpoint.guid, &endpoint.description), label(far)];
            let key = [(endpoint.guid, Port(endpoint.port.into())), (far.switch, far.port)];
            cables.insert(key, (ends, endpoint.rate));
        }
        for trunk in &cabling.trunks {
            let mut ends = trunk.ends;
            ends.sort();
            cables.insert(ends.map(|end| (end.switch, end.port)), (ends.map(label), trunk.rate));
        }
    }
    cables
}
