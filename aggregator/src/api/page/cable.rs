//! One cable, by either of its ends.

use serde::Serialize;
use topofleet_topology::{Direction, End, Finding};

use super::part::{Asked, Part, counted};
use crate::api::{
    error::{Error, Reply},
    model::{CableEnd, Link},
    node, switches,
    view::View,
};

#[derive(Serialize)]
pub struct Cable {
    ends: Vec<Plug>,
    up: Option<bool>,
    rate: Option<String>,
    link: Option<Link>,
    #[serde(flatten)]
    part: Part,
}

#[derive(Serialize)]
struct Plug {
    /// `node` or `switch`. Null for a host that is not scheduled.
    kind: Option<&'static str>,
    #[serde(flatten)]
    end: CableEnd,
}

pub struct Found {
    /// A host's first, or else the lower switch's.
    pub ends: Vec<End>,
    /// `None` where nothing tells.
    up: Option<bool>,
    rate: Option<String>,
}

pub fn find(view: &View<'_>, device: &str, port: &str) -> Reply<Found> {
    let found = on_node(view, device, port)
        .or_else(|| on_switch(view, device, port))
        .or_else(|| only_mentioned(view, &End::new(device, port)));
    let unknown = || Error::not_found(format!("no cable is known at {device} port {port}"));
    found.filter(|_| !port.is_empty()).ok_or_else(unknown)
}

fn on_node(view: &View<'_>, name: &str, device: &str) -> Option<Found> {
    let node = view.snapshot.plan.node(name)?;
    let mut ports = node::ports(view, &node).into_iter();
    let is_it = |name: &str| name.eq_ignore_ascii_case(device);
    let port = ports.find(|port| {
        is_it(&port.device) || node::interface(view, &node, &port.device).is_some_and(is_it)
    })?;
    // A silent agent's last word is that its ports are up.
    let up = (!port.up || port.expected.is_none()).then_some(port.up);
    Some(Found { ends: node::ends(view, &node, &port), up, rate: port.rate })
}

fn on_switch(view: &View<'_>, name: &str, port: &str) -> Option<Found> {
    let switch = switches::find(view, name).ok()?;
    let cable = switch.cables.into_iter().find(|cable| cable.port.eq_ignore_ascii_case(port))?;
    let mut ends = vec![End::new(switch.name, cable.port), cable.far];
    if matches!(cable.direction, Direction::Host | Direction::Down) {
        ends.reverse();
    }
    let rate = cable.rate.filter(|rate| rate.megabits().is_some()).map(|rate| rate.to_string());
    Some(Found { ends, up: Some(cable.rate.is_some()), rate })
}

/// An NVLink, or a cable that no source shows.
fn only_mentioned(view: &View<'_>, end: &End) -> Option<Found> {
    let counting = view.snapshot.links.tracks.iter().map(|track| &track.cable.ends[..]);
    let mut all = view.snapshot.findings.iter().flat_map(Finding::cables).chain(counting);
    Some(Found { ends: all.find(|ends| ends.contains(end))?.into(), up: None, rate: None })
}

pub fn cable(view: &View<'_>, asked: &Asked) -> Reply<Cable> {
    let Found { ends, up, rate } = find(view, &asked.name, &asked.port)?;
    let (plan, findings) = (&view.snapshot.plan, Vec::from_iter(view.findings_on(&ends)));
    let switches = plan.switches();
    let plug = |end: &End| {
        let is_node = plan.topology.nodes.contains_key(&*end.device);
        let is_switch = switches.iter().any(|(name, _)| *name == end.device);
        // Only a finding has what a cabling plan says of the rack.
        let placed = findings.iter().find(|finding| finding.place(end).is_some());
        let labelled = || CableEnd { label: plan.panel_label(end).map(Into::into), ..end.into() };
        Plug {
            kind: is_node.then_some("node").or(is_switch.then_some("switch")),
            end: placed.map_or_else(labelled, |finding| CableEnd::new(finding, end)),
        }
    };
    Ok(Cable {
        ends: ends.iter().map(plug).collect(),
        up,
        rate,
        link: counted(view, &[&ends]).pop(),
        part: Part::new(view, asked, plan.nodes_behind(&ends), findings.iter().copied()),
    })
}
