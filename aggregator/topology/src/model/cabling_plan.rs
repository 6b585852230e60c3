//! How a site means its cluster to be cabled, in the site's own words.
//!
//! A large plan names a few thousand devices and ports some hundred thousand times, so cables hold
//! indexes. What the names mean depends on the fabric, and is left to the checks.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use topofleet_common::{Guid, SmolStr};

/// One file or inventory that gives a plan.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PlanSource {
    /// The last good plan.
    pub plan: Arc<CablingPlan>,
    /// Why the latest attempt failed.
    pub error: Option<String>,
}

/// Its JSON is part of the database's format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CablingPlan {
    pub devices: Vec<PlannedDevice>,
    pub ports: Vec<SmolStr>,
    pub positions: Vec<Position>,
    /// What stands before a cable's `row` in a message, such as `sheet "Links", line`.
    pub parts: Vec<SmolStr>,
    pub cables: Vec<PlannedCable>,
    /// The RDMA device for what any plan calls a host's port, in lower case.
    pub hca_names: BTreeMap<SmolStr, SmolStr>,
    /// A switch port's number is the chip's, whatever the panel says.
    pub logical_ports: bool,
    /// It shows how the fabric once was, faults included.
    pub is_snapshot: bool,
    /// Rows that give no whole link, such as one leg through a patch panel.
    pub left_out: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedDevice {
    pub name: SmolStr,
    pub role: Option<Role>,
    /// Only a switch has one.
    pub guid: Option<Guid>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Host,
    Switch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    InfiniBand,
    Ethernet,
}

/// A place in the hall. Either field can be empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    pub rack: SmolStr,
    pub unit: SmolStr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedCable {
    pub ends: [PlannedEnd; 2],
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    pub part: u32,
    /// Zero in a snapshot.
    pub row: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedEnd {
    pub device: u32,
    pub port: u32,
    /// Each end has its own, since a director takes many units.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<u32>,
    /// Only an adapter's port has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guid: Option<Guid>,
}

/// One end as a plan spells it. Every field but the device can be empty.
#[derive(Debug, Clone, Copy, Default)]
pub struct WrittenEnd<'a> {
    pub device: &'a str,
    pub port: &'a str,
    pub rack: &'a str,
    pub unit: &'a str,
    pub role: Option<Role>,
    /// A switch's own, or an adapter port's.
    pub guid: Option<Guid>,
}

impl CablingPlan {
    /// `None` if a damaged export's index leads nowhere.
    pub fn written(&self, end: &PlannedEnd) -> Option<WrittenEnd<'_>> {
        let device = self.devices.get(end.device as usize)?;
        let position = end.position.and_then(|at| self.positions.get(at as usize));
        Some(WrittenEnd {
            device: &device.name,
            port: self.ports.get(end.port as usize)?,
            rack: position.map_or("", |it| &it.rack),
            unit: position.map_or("", |it| &it.unit),
            role: device.role,
            guid: end.guid.or(device.guid),
        })
    }
}

#[derive(Debug, Default)]
pub struct PlanBuilder {
    pub plan: CablingPlan,
    devices: HashMap<SmolStr, u32>,
    ports: HashMap<SmolStr, u32>,
    positions: HashMap<Position, u32>,
}

impl PlanBuilder {
    /// The cables that follow are in this part.
    pub fn begin(&mut self, part: impl Into<SmolStr>) {
        self.plan.parts.push(part.into());
    }

    /// The indexes of an end's device and port, if the plan already has both names.
    pub fn find(&self, end: &WrittenEnd) -> Option<(u32, u32)> {
        Some((*self.devices.get(end.device)?, *self.ports.get(end.port)?))
    }

    pub fn add(&mut self, ends: [WrittenEnd; 2], network: Option<Network>, row: usize) {
        self.add_found(ends, [None; 2], network, row);
    }

    /// As [`Self::add`], with what [`Self::find`] gave for each end.
    pub fn add_found(
        &mut self,
        ends: [WrittenEnd; 2],
        found: [Option<(u32, u32)>; 2],
        network: Option<Network>,
        row: usize,
    ) {
        let ends = [0, 1].map(|side| self.end(ends[side], found[side]));
        let part = self.plan.parts.len().saturating_sub(1) as u32;
        self.plan.cables.push(PlannedCable { ends, network, part, row: row as u32 });
    }

    /// Gives the ends that have no position their device's.
    pub fn locate(&mut self, devices: impl IntoIterator<Item = (SmolStr, Position)>) {
        let mut positions = vec![None; self.plan.devices.len()];
        for (name, position) in devices {
            if let Some(&device) = self.devices.get(&name) {
                positions[device as usize] = Some(self.position(position));
            }
        }
        for end in self.plan.cables.iter_mut().flat_map(|cable| &mut cable.ends) {
            end.position = end.position.or(positions[end.device as usize]);
        }
    }

    fn end(&mut self, end: WrittenEnd, found: Option<(u32, u32)>) -> PlannedEnd {
        let WrittenEnd { device: name, port, rack, unit, role, guid } = end;
        let (device, port) = found.unwrap_or_else(|| {
            let new = |name| PlannedDevice { name, ..PlannedDevice::default() };
            let device = intern(&mut self.devices, &mut self.plan.devices, name, new);
            (device, intern(&mut self.ports, &mut self.plan.ports, port, |port| port))
        });
        let is_switch = role == Some(Role::Switch);
        let known = &mut self.plan.devices[device as usize];
        (known.role, known.guid) = (known.role.or(role), known.guid.or(guid.filter(|_| is_switch)));
        let located = !rack.is_empty() || !unit.is_empty();
        PlannedEnd {
            device,
            port,
            position: located
                .then(|| self.position(Position { rack: rack.into(), unit: unit.into() })),
            guid: guid.filter(|_| !is_switch),
        }
    }

    fn position(&mut self, position: Position) -> u32 {
        *self.positions.entry(position).or_insert_with_key(|position| {
            self.plan.positions.push(position.clone());
            self.plan.positions.len() as u32 - 1
        })
    }
}

fn intern<T>(
    index: &mut HashMap<SmolStr, u32>,
    list: &mut Vec<T>,
    name: &str,
    new: impl FnOnce(SmolStr) -> T,
) -> u32 {
    if let Some(&at) = index.get(name) {
        return at;
    }
    index.insert(name.into(), list.len() as u32);
    list.push(new(name.into()));
    list.len() as u32 - 1
}
