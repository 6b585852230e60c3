//! Where a technician finds a port: its panel label, and its rack and unit if a plan has them.

use foldhash::HashMap;
use topofleet_common::SmolStr;

use crate::{
    infer::directory::Directory,
    model::{End, Finding, Move, Place, Position},
};

/// Marks a rack or a unit on which the rows disagree. No plan has it, since cells are trimmed.
const SEVERAL: SmolStr = SmolStr::new_static(" ");

pub struct Places<'a> {
    directory: &'a Directory<'a>,
    devices: HashMap<SmolStr, Position>,
    ends: HashMap<End, Position>,
    /// Switches that the plans have and the fabric does not.
    pub absent: foldhash::HashSet<SmolStr>,
    /// What the plans, and so the label on the chassis, call a switch that the fabric does not.
    pub planned_as: HashMap<SmolStr, SmolStr>,
}

impl<'a> Places<'a> {
    pub fn new(directory: &'a Directory<'a>) -> Self {
        let (devices, ends, absent, planned_as) = Default::default();
        Self { directory, devices, ends, absent, planned_as }
    }

    /// Where a device's rows disagree on its rack or unit, each end keeps its own.
    pub fn locate_device(&mut self, device: SmolStr, position: &Position) {
        let known = self.devices.entry(device).or_insert_with(|| position.clone());
        for (known, new) in [(&mut known.rack, &position.rack), (&mut known.unit, &position.unit)] {
            if known.is_empty() {
                known.clone_from(new);
            } else if !new.is_empty() && known != new {
                *known = SEVERAL;
            }
        }
    }

    pub fn locate_end(&mut self, end: &End, position: Option<&Position>) {
        self.ends.extend(position.map(|position| (end.clone(), position.clone())));
    }

    fn place(&self, end: &End) -> Place {
        let position = self.ends.get(end).or_else(|| self.devices.get(&end.device));
        let Position { rack, unit } = position.cloned().unwrap_or_default();
        let [rack, unit] =
            [rack, unit].map(|it| if it == SEVERAL { SmolStr::default() } else { it });
        let label = match self.directory.labelled(&end.device) {
            Some(switch) => self.directory.label(switch, &end.port),
            None => self.absent.contains(&end.device).then(|| end.port.clone()),
        };
        Place { end: end.clone(), label: label.unwrap_or_default(), rack, unit }
    }

    pub fn annotate(&self, finding: &mut Finding) {
        let mut places: Vec<_> = finding.ends().map(|end| self.place(end)).collect();
        places.retain(|it| [&it.label, &it.rack, &it.unit].iter().any(|text| !text.is_empty()));
        places.sort();
        places.dedup();
        finding.places = places;
    }

    /// `leaf03 port 34 (1/17/2, rack R5, U40)`, or `gpu01 mlx5_2`.
    pub fn describe(&self, end: &End) -> String {
        let Place { label, rack, unit, .. } = self.place(end);
        let End { device, port } = end;
        let is_switch = self.directory.labelled(device).is_some() || self.absent.contains(device);
        let name = match port.is_empty() {
            true => device.to_string(),
            false => format!("{device} {}{port}", if is_switch { "port " } else { "" }),
        };
        let prefixed = |prefix: &str, text: &str| match text.get(..prefix.trim().len()) {
            _ if text.is_empty() => None,
            Some(start) if start.eq_ignore_ascii_case(prefix.trim()) => Some(text.to_owned()),
            _ => Some(format!("{prefix}{text}")),
        };
        let label = Some(label.to_string()).filter(|label| !label.is_empty() && label != port);
        let planned = self.planned_as.get(device).map(|name| format!("planned as {name}"));
        let details = [label, planned, prefixed("rack ", &rack), prefixed("U", &unit)];
        match Vec::from_iter(details.into_iter().flatten()).join(", ") {
            details if details.is_empty() => name,
            details => format!("{name} ({details})"),
        }
    }

    /// The fault that a move mends.
    pub fn tell(&self, step: &Move) -> String {
        let fixed = self.describe(step.fixed());
        let [from, to] = [step.from(), step.to()].map(|end| end.map(|end| self.describe(end)));
        match (from, to) {
            (Some(from), Some(to)) => format!("{fixed} is cabled to {from} instead of {to}"),
            (Some(from), None) => format!("{fixed} takes up {from}"),
            (None, Some(to)) => format!("{fixed} lacks its cable to {to}"),
            (None, None) => format!("{fixed} lacks its cable"),
        }
    }
}
