//! UFM's lists of links and ports.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use topofleet_common::{
    Guid, Rate, SmolStr, Speed,
    cabling::{self, Cabling, Endpoint, EndpointKind, Switch, SwitchPort, Trunk},
    ibnetdiscover::adapter_kind,
};

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Port {
    /// `GUID_NUMBER`.
    name: Text,
    guid: Text,
    number: Text,
    /// The label on the device: `HCA-2/1`, `1/26/2`.
    dname: Text,
    lid: Text,
    #[serde(rename = "systemID")]
    system: Text,
    system_name: Text,
    node_description: Text,
    logical_state: Text,
    active_speed: Text,
    active_width: Text,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Link {
    /// The names of its two ports, with a colon between.
    name: Text,
    source_guid: Text,
    source_port: Text,
    source_port_node_description: Text,
    destination_guid: Text,
    destination_port: Text,
    destination_port_node_description: Text,
}

/// UFM gives numbers as either type, and no value as null or `"N/A"`, which are empty here.
#[derive(Clone, Default, PartialEq)]
struct Text(SmolStr);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(input)? {
            Value::String(text) if text != "N/A" => text.trim().into(),
            Value::Number(number) => number.to_string().into(),
            _ => SmolStr::default(),
        }))
    }
}

/// A port, and whether it is a switch's.
type Found<'a> = (&'a Port, bool);

/// A link's GUID can be its port's or its system's, so its name is tried first.
struct Ports<'a>(HashMap<String, Found<'a>>);

impl<'a> Ports<'a> {
    fn new(switches: &'a [Port], hosts: &'a [Port]) -> Self {
        let all = || {
            switches.iter().map(|port| (port, true)).chain(hosts.iter().map(|port| (port, false)))
        };
        let by_system =
            all().map(|found| (format!("{}_{}", found.0.system.0, found.0.number.0), found));
        let by_guid =
            all().map(|found| (format!("{}_{}", found.0.guid.0, found.0.number.0), found));
        let by_name = all()
            .filter(|found| !found.0.name.0.is_empty())
            .map(|found| (found.0.name.0.to_string(), found));
        Self(by_system.chain(by_guid).chain(by_name).collect())
    }

    fn ends(&self, link: &Link) -> [Option<Found<'a>>; 2] {
        let (source, destination) = link.name.0.split_once(':').unwrap_or_default();
        [
            (source, &link.source_guid, &link.source_port),
            (destination, &link.destination_guid, &link.destination_port),
        ]
        .map(|(name, guid, number)| {
            self.0.get(name).or_else(|| self.0.get(&format!("{}_{}", guid.0, number.0))).copied()
        })
    }
}

impl Port {
    fn guid(&self) -> Result<Guid> {
        self.guid.0.parse().with_context(|| format!("port {:?}", self.name.0))
    }

    fn rate(&self) -> Rate {
        let lanes = self.active_width.0.trim_end_matches(['x', 'X']).parse().unwrap_or(0);
        Rate { lanes, speed: Speed::from_name(self.active_speed.0.as_bytes()) }
    }

    fn description(&self) -> SmolStr {
        if self.node_description.0.is_empty() { &self.system_name } else { &self.node_description }
            .0
            .clone()
    }

    fn on_switch(&self, switches: &mut BTreeMap<Guid, Switch>) -> Result<SwitchPort> {
        let guid = self.guid()?;
        let number: u16 = self
            .number
            .0
            .parse()
            .with_context(|| format!("the number of port {:?}", self.name.0))?;
        let switch = switches.entry(guid).or_insert_with(|| Switch {
            guid,
            system_guid: self.system.0.parse().unwrap_or_default(),
            // A switch port's own description ends in its label.
            description: if self.system_name.0.is_empty() {
                self.description()
            } else {
                self.system_name.0.clone()
            },
            lid: self.lid.0.parse().unwrap_or(0),
            ..Switch::default()
        });
        switch.port_count = switch.port_count.max(number);
        Ok(SwitchPort { switch: guid, port: cabling::Port(number.into()) })
    }

    fn endpoint(&self, attached: SwitchPort) -> Result<Endpoint> {
        let description = self.description();
        // `number` can count on across a host's adapters.
        let label = self.dname.0.rsplit_once('/').map_or(&*self.number.0, |(_, port)| port);
        Ok(Endpoint {
            kind: adapter_kind(0, &description),
            guid: self.guid()?,
            system_guid: self.system.0.parse().unwrap_or_default(),
            description,
            port: label.parse().unwrap_or(1),
            lid: self.lid.0.parse().unwrap_or(0),
            attached,
            rate: self.rate(),
            ..Endpoint::default()
        })
    }
}

pub fn cables(links: &[Link], switch_ports: &[Port], host_ports: &[Port]) -> Result<Cabling> {
    let ports = Ports::new(switch_ports, host_ports);
    let (mut cabling, mut switches, mut used) =
        (Cabling::default(), BTreeMap::new(), HashSet::new());
    let mut loose = 0;
    for link in links {
        let mut ends = ports.ends(link);
        ends.sort_by_key(|end| !end.is_some_and(|(_, on_switch)| on_switch));
        let [Some((near, true)), Some((far, far_is_switch))] = ends else {
            let names =
                [&link.source_port_node_description, &link.destination_port_node_description];
            let sharp = names.iter().any(|name| adapter_kind(0, &name.0) == EndpointKind::Sharp);
            loose += usize::from(ends.contains(&None) && !sharp);
            continue;
        };
        let attached = near.on_switch(&mut switches)?;
        if !used.insert(attached) {
            continue;
        } else if far_is_switch {
            let mut ends = [attached, far.on_switch(&mut switches)?];
            used.insert(ends[1]);
            ends.sort();
            cabling.trunks.push(Trunk { ends, rate: near.rate() });
        } else {
            cabling.endpoints.push(far.endpoint(attached)?);
        }
    }
    // The lists are read one after another, so a few ports change between them, and gateways' and
    // routers' ports are in neither. More than that is a list cut short.
    let active = host_ports.iter().filter(|port| port.logical_state.0 == "Active").count();
    let unlinked = active.saturating_sub(cabling.endpoints.len());
    let few = |among: usize| 2 + among / 20;
    ensure!(
        loose <= few(links.len()),
        "{loose} of UFM's {} links end at ports that it does not list",
        links.len()
    );
    ensure!(unlinked <= few(active), "{unlinked} of UFM's {active} active host ports have no link");
    ensure!(!cabling.endpoints.is_empty(), "UFM lists no link from a host to a switch");
    cabling.switches = switches.into_values().collect();
    Ok(cabling)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn ports(guids: impl IntoIterator<Item = (u64, u8)>, system: &str) -> Vec<Port> {
        let port = |(guid, number): (u64, u8)| {
            json!({
                "name": format!("{guid:016x}_{number}"), "guid": format!("{guid:016x}"), "number": number,
                "systemID": system, "logical_state": "Active", "active_speed": null, "lid": "N/A",
            })
        };
        from_value(guids.into_iter().map(port).collect()).unwrap()
    }

    #[test]
    fn a_link_finds_its_ports_by_name_port_guid_or_system_guid() {
        let (switch, hosts) =
            (ports((1..=3).map(|number| (5, number)), "5"), ports([(1, 1), (2, 1), (3, 2)], "9"));
        let guid = |number: u8| format!("{number:016x}");
        let links = json!([
            {"name": format!("{}_1:{}_1", guid(1), guid(5)), "source_guid": "9", "source_port": "1"},
            {"source_guid": guid(5), "source_port": "2", "destination_guid": guid(2), "destination_port": "1"},
            {"source_guid": "9", "source_port": "2", "destination_guid": "5", "destination_port": "3"},
        ]);
        let cabling = cables(&from_value::<Vec<_>>(links).unwrap(), &switch, &hosts).unwrap();
        let seen: Vec<_> =
            cabling.endpoints.iter().map(|one| (one.guid.0, one.attached.port.0)).collect();
        assert_eq!(seen, [(1, 1), (2, 2), (3, 3)]);
    }

    #[test]
    fn lists_that_disagree_are_cut_short() {
        let link = |at: u8| json!({"name": format!("{at:016x}_1:{:016x}_{at}", 99)});
        let links: Vec<Link> = from_value((1..=9).map(link).collect()).unwrap();
        let (switch, hosts) =
            (ports((1..=9).map(|at| (99, at)), "99"), ports((1..=9).map(|at| (at, 1)), ""));
        let error =
            |links, hosts| cables(links, &switch, hosts).err().map(|error| error.to_string());
        assert_eq!(error(&links[1..], &hosts), None);
        assert_eq!(
            error(&links[4..], &hosts).unwrap(),
            "4 of UFM's 9 active host ports have no link"
        );
        assert!(error(&links, &hosts[4..]).unwrap().starts_with("4 of UFM's 9 links"));
    }
}
