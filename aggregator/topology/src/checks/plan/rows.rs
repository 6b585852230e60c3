//! The cables of all plans in one list, with one index for each device and each label.

use foldhash::HashMap;
use topofleet_common::SmolStr;

use crate::model::{
    CablingPlan, Evidence, PlannedCable, PlannedDevice, Position,
    panel::{Label, without_port},
};

#[derive(Default)]
pub struct Rows<'a> {
    pub rows: Vec<Row<'a>>,
    pub devices: Vec<PlannedDevice>,
    pub labels: Vec<WrittenPort<'a>>,
    pub hca_names: HashMap<&'a str, &'a SmolStr>,
    plans: Vec<(&'a str, &'a CablingPlan)>,
}

pub struct Row<'a> {
    pub ends: [Side; 2],
    pub cable: &'a PlannedCable,
    plan: u32,
}

#[derive(Clone, Copy)]
pub struct Side {
    device: u32,
    label: u32,
}

impl Side {
    pub fn device(self) -> usize {
        self.device as usize
    }

    pub fn label(self) -> usize {
        self.label as usize
    }
}

/// A port as a plan spells it.
pub struct WrittenPort<'a> {
    /// Without a leading `Port`.
    pub text: &'a str,
    pub label: Label,
    pub is_logical: bool,
}

impl<'a> Rows<'a> {
    pub fn new(evidence: &'a Evidence) -> Self {
        let mut all = Self::default();
        let mut known = HashMap::default();
        for (number, (name, source)) in (0..).zip(&evidence.plans) {
            let plan = &*source.plan;
            all.plans.push((name, plan));
            all.hca_names.extend(plan.hca_names.iter().map(|(port, name)| (port.as_str(), name)));
            let devices = plan.devices.iter().map(|device| {
                let at = *known.entry(device.name.to_ascii_lowercase()).or_insert_with(|| {
                    all.devices.push(device.clone());
                    all.devices.len() - 1
                });
                let first = &mut all.devices[at];
                (first.role, first.guid) = (first.role.or(device.role), first.guid.or(device.guid));
                at as u32
            });
            let devices: Vec<_> = devices.collect();
            let first_label = all.labels.len() as u32;
            all.labels.extend(plan.ports.iter().map(|port| WrittenPort {
                text: without_port(port),
                label: Label::parse(port),
                is_logical: plan.logical_ports,
            }));
            all.rows.reserve(plan.cables.len());
            all.rows.extend(plan.cables.iter().filter_map(|cable| {
                let [a, b] = cable.ends.map(|end| {
                    plan.ports.get(end.port as usize)?;
                    let device = *devices.get(end.device as usize)?;
                    Some(Side { device, label: first_label + end.port })
                });
                Some(Row { ends: [a?, b?], cable, plan: number })
            }));
        }
        all
    }

    /// Each end of each cable, with the other.
    pub fn sides(&self) -> impl Iterator<Item = (Side, Side)> + Clone {
        self.rows.iter().flat_map(|&Row { ends: [a, b], .. }| [(a, b), (b, a)])
    }

    pub fn source(&self, row: &Row) -> &'a str {
        self.plans[row.plan as usize].0
    }

    pub fn plan(&self, row: &Row) -> &'a CablingPlan {
        self.plans[row.plan as usize].1
    }

    pub fn position(&self, row: &Row, end: usize) -> Option<&'a Position> {
        self.plan(row).positions.get(row.cable.ends[end].position? as usize)
    }

    /// `plan.xlsx, sheet "Links", line 12`.
    pub fn origin(&self, row: &Row) -> String {
        match self.plan(row).parts.get(row.cable.part as usize) {
            Some(part) => format!("{}, {part} {}", self.source(row), row.cable.row),
            None => self.source(row).into(),
        }
    }
}
