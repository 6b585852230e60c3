//! Describes the rows that are not in place: what was planned, and what is there instead.

use std::collections::BTreeMap;

use foldhash::HashMap;
use topofleet_common::{SmolStr, cabling::Port};

use super::{
    devices::{Device, Host},
    fabric::{Fabric, Plug},
    fault::{Facts, Fault, Faults},
    in_place::InPlace,
    labels::{Meaning, is_for_management, logical_name, network_of},
    places::Places,
    remarks::Notes,
    rows::{Row, Side},
    targets::{Target, Targets},
};
use crate::model::{End, Network};

/// A row that cannot be judged goes in `notes`, as do the live cables that no row has.
pub fn describe(
    targets: &Targets,
    in_place: &InPlace,
    rows: Vec<&Row>,
    places: &mut Places,
    notes: &mut Notes,
) -> Faults {
    let mut faults = Faults::default();
    let mut claims = HashMap::<End, (End, &Row)>::default();
    let mut cables = BTreeMap::new();
    for row in rows {
        let Some(fault) = fault(targets, row, in_place, &mut faults, places, notes) else {
            continue;
        };
        let [a, b] = &fault.planned;
        // Each rack can have its own `Server 1`.
        let is_named = |(own, _): &(&End, &End)| !own.port.is_empty();
        let rival = [(a, b), (b, a)].into_iter().filter(is_named).find_map(|(own, far)| {
            let (other, first) = claims.entry(own.clone()).or_insert_with(|| (far.clone(), row));
            (other != far).then_some((own, *first))
        });
        match rival {
            Some((end, first)) => notes.twice(targets.rows, row, first, places.describe(end)),
            None => drop(cables.insert(fault.planned.clone(), fault)),
        }
    }
    faults.cables = cables.into_values().collect();
    count_sound(targets.fabric, in_place, &mut faults);
    notes.unplanned = in_place.unplanned(targets, &claims.into_keys().collect());
    faults
}

/// `None`, with a note, for a row that is unclear or that nothing in sight can judge.
fn fault(
    targets: &Targets,
    row: &Row,
    in_place: &InPlace,
    faults: &mut Faults,
    places: &mut Places,
    notes: &mut Notes,
) -> Option<Fault> {
    let (fabric, rows) = (targets.fabric, targets.rows);
    let ends = targets.of(row);
    let mut plugs = ends.each_ref().map(|target| targets.plug(target));
    for (end, target) in ends.iter().enumerate() {
        let label = rows.labels[row.ends[end].label()].text;
        if let Target::Switch(Meaning::Unclear(why)) = target {
            notes.unclear(rows, row, format!("{label:?} on {} {why}", targets.name(row, end)));
            return None;
        }
        let sound = plugs[end].and_then(|plug| in_place.row(fabric.far(plug)?.0));
        match (target, sound.zip(plugs[end])) {
            // When an adapter is lost, the next one takes its name.
            (Target::Adapter { guid: Some(_), .. }, Some(_)) => plugs[end] = None,
            (_, Some((first, plug))) => {
                notes.twice(rows, row, first, places.describe(&fabric.end(plug)));
                return None;
            }
            _ => {}
        }
    }
    let found = plugs.map(|plug| Some(fabric.far(plug?)?.1));
    if !is_in_sight(targets, row, &ends, found != [None, None]) {
        notes.unchecked(rows, row);
        return None;
    }
    let planned = [0, 1].map(|end| {
        let planned = planned_end(targets, row, end, &ends[end], plugs[end]);
        let facts = || match plugs[end] {
            Some(plug) => facts_at(fabric, plug),
            None => facts_of(fabric, &targets.devices[row.ends[end].device()]),
        };
        faults.devices.entry(planned.device.clone()).or_insert_with(facts);
        places.locate_end(&planned, rows.position(row, end));
        places
            .absent
            .extend(matches!(ends[end], Target::AbsentSwitch).then(|| planned.device.clone()));
        planned
    });
    let found = found.map(|plug| {
        let (plug, end) = plug.map(|plug| (plug, fabric.end(plug)))?;
        faults.devices.entry(end.device.clone()).or_insert_with(|| facts_at(fabric, plug));
        Some(end)
    });
    let mut fault = Fault { planned, found };
    let [a, b] = fault.planned.each_ref().map(|end| (!faults.is_host(end), end));
    if a > b {
        fault.planned.reverse();
        fault.found.reverse();
    }
    Some(fault)
}

fn planned_end(
    targets: &Targets,
    row: &Row,
    end: usize,
    target: &Target,
    plug: Option<Plug>,
) -> End {
    let (name, written) = (targets.name(row, end), &targets.rows.labels[row.ends[end].label()]);
    match (target, plug) {
        (_, Some(plug @ Plug::Socket((_, port))))
            if port.number().is_some() || targets.fabric.far(plug).is_some() =>
        {
            targets.fabric.end(plug)
        }
        (_, Some(plug @ Plug::Adapter(_))) => targets.fabric.end(plug),
        (Target::Adapter { host: Host { name: Some(_), .. }, wanted, .. }, _) => {
            End::new(name, down_port(targets, target).unwrap_or(wanted).clone())
        }
        (Target::Adapter { .. }, _) => match targets.rows.position(row, end) {
            Some(place) if !place.rack.is_empty() => {
                End::new(format!("{name} in {}", place.rack), "")
            }
            _ => End::new(name, ""),
        },
        _ => End::new(name, logical_name(written.text, &written.label)),
    }
}

/// The RDMA device of a planned port that its own agent says is down.
fn down_port<'a>(targets: &Targets<'a>, target: &Target) -> Option<&'a SmolStr> {
    let Target::Adapter { host, wanted, .. } = target else { return None };
    let rdma = targets.fabric.survey.live_agent(targets.fabric.host(host.machine?)?)?.rdma()?;
    let by_interface = rdma.ports.iter().find(|it| it.interface.as_ref() == Some(wanted));
    let device = by_interface.map_or_else(|| wanted.clone(), |port| port.name());
    let mut ports = targets.own_ports(host)?.iter();
    ports.find(|port| port.down && port.device == device).map(|port| &port.device)
}

/// Whether a planned port's own agent has seen it come up since the sources looked.
fn came_up_since(targets: &Targets, target: &Target) -> bool {
    let Target::Adapter { host, wanted, .. } = target else { return false };
    let Some(host) = host.machine.and_then(|it| targets.fabric.host(it)) else { return false };
    targets.fabric.view.ports_newer_than_sources(host).iter().any(|port| port.device == *wanted)
}

/// Whether the sources would show this cable if it were there.
fn is_in_sight(targets: &Targets, row: &Row, ends: &[Target; 2], is_elsewhere: bool) -> bool {
    let [a, b] = row.ends.map(|side| &targets.devices[side.device()]);
    let hidden = |it: &Target| matches!(it, Target::Switch(Meaning::OutOfSight));
    let on_blade = |it: &Target| matches!(it, Target::Switch(Meaning::Blade(_)));
    if !(a.is_switch() || b.is_switch())
        || row.ends[0].device() == row.ends[1].device()
        || ends.iter().any(hidden)
        || ends.iter().all(on_blade)
        || ends.iter().any(|target| came_up_since(targets, target))
    {
        return false;
    }
    if is_elsewhere || ends.iter().any(|target| down_port(targets, target).is_some()) {
        return true;
    }
    let in_sight = [a, b].map(|device| match device {
        Device::Switch { at, .. } => Some(targets.fabric.survey.switches[*at].surveyed),
        Device::Director => Some(targets.fabric.surveyed.contains(&Network::InfiniBand)),
        _ => None,
    });
    if in_sight != [None, None] {
        return in_sight.contains(&Some(true));
    }
    let is_managing = |side: &Side| {
        targets.devices[side.device()].is_switch()
            && is_for_management(&targets.rows.devices[side.device()].name)
    };
    if row.ends.iter().any(is_managing) {
        return false;
    }
    // A host's agent lists all its RDMA ports, so any other that is not down is another network's.
    let has_agent = |device: &Device| match device {
        Device::Host(host) => targets.own_ports(host),
        _ => None,
    };
    let network = row.cable.network.or_else(|| {
        row.ends.iter().find_map(|side| network_of(targets.rows.labels[side.label()].text))
    });
    let surveyed = match network {
        Some(network) => targets.fabric.surveyed.contains(&network),
        None => !targets.fabric.surveyed.is_empty(),
    };
    surveyed && has_agent(a).or(has_agent(b)).is_none()
}

fn facts_at(fabric: &Fabric, plug: Plug) -> Facts {
    match plug {
        Plug::Socket(_) => Facts { is_switch: true, ..Facts::default() },
        Plug::Adapter(link) => {
            let host = Host { machine: fabric.owner(link), ..Host::default() };
            Facts { is_absent: false, ..facts_of(fabric, &Device::Host(host)) }
        }
    }
}

fn facts_of(fabric: &Fabric, device: &Device) -> Facts {
    let Device::Host(host) = device else {
        let is_absent = *device == Device::AbsentSwitch;
        return Facts { is_switch: true, is_absent, ..Facts::default() };
    };
    let (hosts, evidence) = (&fabric.survey.hosts, &fabric.view.working.evidence);
    let node = match host.machine {
        Some(at) => hosts.get(at).filter(|it| it.scheduled).map(|it| it.name.clone()),
        None => host.name.clone().filter(|_| evidence.scheduled.is_none()),
    };
    let is_absent = host.machine.is_none_or(|at| fabric.links_of(at).is_empty());
    Facts { is_absent, node, ..Facts::default() }
}

fn count_sound(fabric: &Fabric, in_place: &InPlace, faults: &mut Faults) {
    let survey = fabric.survey;
    for (name, facts) in faults.devices.iter_mut().filter(|(_, facts)| facts.is_switch) {
        let Some(switch) = fabric.directory.labelled(name) else { continue };
        let is_sound = |port: &Port| {
            let found = fabric.far(Plug::Socket((switch, *port)));
            found.is_some_and(|(cable, _)| in_place.row(cable).is_some())
        };
        facts.sound_links = survey.links_on(switch).map(|it| it.port).filter(is_sound).count();
        facts.sound_trunks = survey.trunks_of(switch).map(|it| it.0).filter(is_sound).count();
    }
}
