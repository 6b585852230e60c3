//! What each end of each planned cable means on this fabric.

use topofleet_common::{Guid, SmolStr};

use super::{
    adapters::Adapters,
    devices::{self, Device, Host},
    fabric::{Fabric, Plug},
    labels::{Conventions, Meaning},
    places::Places,
    remarks::Notes,
    rows::{Row, Rows, Side},
};
use crate::{
    infer::{directory::guid_in, survey::DataPort},
    model::panel::Panel,
};

/// A plan with more hosts than this, of which the fabric has none, calls them by other names.
const FEWEST_STRANGERS: usize = 8;

/// One planned end.
pub enum Target<'a> {
    Switch(Meaning),
    AbsentSwitch,
    Adapter { host: &'a Host, wanted: SmolStr, guid: Option<Guid> },
}

pub struct Targets<'a> {
    pub fabric: &'a Fabric<'a>,
    pub rows: &'a Rows<'a>,
    /// One for each of [`Rows::devices`].
    pub devices: Vec<Device>,
    conventions: Conventions,
    adapters: Adapters,
    /// The switches that were matched by their neighbours.
    matched: Vec<usize>,
}

impl<'a> Targets<'a> {
    pub fn new(fabric: &'a Fabric<'a>, rows: &'a Rows<'a>, notes: &mut Notes) -> Self {
        let mut devices = devices::resolve(fabric, rows);
        let mut adapters = Adapters::new(rows);
        let socket = |conventions: &Conventions, devices: &[Device], side: Side| {
            let device = &devices[side.device()];
            let in_sight = matches!(device, Device::Switch { .. } | Device::Director);
            match in_sight.then(|| conventions.meaning(fabric, rows, device, side))? {
                Meaning::Socket(socket) => Some(Plug::Socket(socket)),
                _ => None,
            }
        };
        let matched = devices::match_by_neighbours(fabric, rows, &mut devices, |devices, side| {
            let Device::Host(host) = &devices[side.device()] else {
                return socket(&Conventions::default(), devices, side);
            };
            fabric.link_called(host.machine?, &adapters.wanted(host, side)).map(Plug::Adapter)
        });
        for &device in &matched {
            if let Device::Switch { at, .. } = devices[device]
                && !fabric.survey.switches[at].name.is_empty()
            {
                let label = fabric.survey.switch_label(at);
                notes.renamed.push((rows.devices[device].name.clone(), label));
            }
        }
        // Hosts whose ports are empty too are simply not there.
        let is_occupied = |&(own, far): &(Side, Side)| {
            !devices[own.device()].is_switch()
                && socket(&Conventions::default(), &devices, far)
                    .is_some_and(|plug| fabric.far(plug).is_some())
        };
        if rows.sides().filter(is_occupied).nth(FEWEST_STRANGERS).is_some() {
            notes.strangers = drop_unknown_names(&mut devices);
        }
        let conventions = Conventions::new(fabric, rows, &devices);
        notes.learnt =
            adapters.learn(fabric, rows, &devices, |side| socket(&conventions, &devices, side));
        Self { fabric, rows, devices, conventions, adapters, matched }
    }

    pub fn of(&self, row: &Row) -> [Target<'_>; 2] {
        [0, 1].map(|end| self.target(row, end))
    }

    fn target(&self, row: &Row, end: usize) -> Target<'_> {
        let side = row.ends[end];
        match &self.devices[side.device()] {
            Device::AbsentSwitch => Target::AbsentSwitch,
            Device::Host(host) => {
                let mut wanted = self.adapters.wanted(host, side);
                // A .topo file has a line for each plane, which an adapter numbers as ports.
                if let Device::Switch { at, .. } = self.devices[row.ends[1 - end].device()]
                    && self.fabric.directory.models[at].panel == Panel::Quantum3
                    && let Some((device, "2" | "3" | "4")) = wanted.split_once(':')
                {
                    wanted = device.into();
                }
                let guid = row.cable.ends[end].guid.or(host.guid).or_else(|| guid_in(&wanted));
                Target::Adapter { host, wanted, guid }
            }
            device => {
                Target::Switch(self.conventions.meaning(self.fabric, self.rows, device, side))
            }
        }
    }

    /// The ports that a planned host's own agent lists.
    pub fn own_ports(&self, host: &Host) -> Option<&'a [DataPort]> {
        self.fabric.view.own_ports(self.fabric.host(host.machine?)?)
    }

    pub fn plug(&self, target: &Target) -> Option<Plug> {
        match target {
            Target::Switch(Meaning::Socket(socket)) => Some(Plug::Socket(*socket)),
            Target::Adapter { host, wanted, guid } => {
                let by_guid = guid.and_then(|guid| self.fabric.link_with(guid));
                by_guid
                    .or_else(|| self.fabric.link_called(host.machine?, wanted))
                    .map(Plug::Adapter)
            }
            _ => None,
        }
    }

    pub fn name(&self, row: &Row, end: usize) -> SmolStr {
        self.device_name(row.ends[end].device())
    }

    /// As findings spell it.
    fn device_name(&self, device: usize) -> SmolStr {
        match &self.devices[device] {
            Device::Switch { at, .. } => self.fabric.survey.switch_label(*at).into(),
            Device::Host(Host { machine: Some(at), .. }) => self.fabric.name(*at).as_str().into(),
            Device::Host(Host { name: Some(name), .. }) => name.as_str().into(),
            _ => self.rows.devices[device].name.clone(),
        }
    }

    /// Gives each device the rack, the unit and the name that the plans have for it.
    pub fn locate(&self, places: &mut Places) {
        let planned = |&at: &usize| (self.device_name(at), self.rows.devices[at].name.clone());
        places.planned_as.extend(self.matched.iter().map(planned));
        let mut last = vec![None; self.devices.len()];
        for (row, end) in self.rows.rows.iter().flat_map(|row| [(row, 0), (row, 1)]) {
            let Some(position) = self.rows.position(row, end) else { continue };
            if last[row.ends[end].device()].replace(position) != Some(position) {
                places.locate_device(self.name(row, end), position);
            }
        }
    }
}

/// If the fabric knows none of the hosts, drops their names so that any adapter will do, and returns
/// one of those names.
fn drop_unknown_names(devices: &mut [Device]) -> Option<SmolStr> {
    let has_switch = devices.iter().any(|device| matches!(device, Device::Switch { .. }));
    let hosts = devices.iter_mut().filter_map(|device| match device {
        Device::Host(host) => Some(host).filter(|host| host.name.is_some()),
        _ => None,
    });
    let mut hosts: Vec<_> = hosts.collect();
    if !has_switch || hosts.len() <= FEWEST_STRANGERS || hosts.iter().any(|it| it.machine.is_some())
    {
        return None;
    }
    let names = hosts.iter_mut().filter_map(|host| host.name.take());
    names.min().map(|name| name.as_str().into())
}
