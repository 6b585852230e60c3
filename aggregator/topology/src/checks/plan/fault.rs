//! The planned cables that are not in place, by the names that findings use.

use foldhash::HashMap;
use topofleet_common::{NodeName, SmolStr};

use crate::model::{End, Finding, Kind, Move, Severity, Subject};

#[derive(Debug, Clone)]
pub struct Fault {
    /// A host's end comes first.
    pub planned: [End; 2],
    /// What each of those is cabled to instead.
    pub found: [Option<End>; 2],
}

/// What is known of a device that a fault names.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub is_switch: bool,
    /// It has no live cable.
    pub is_absent: bool,
    /// `None` for a machine that is not scheduled.
    pub node: Option<NodeName>,
    /// Its planned cables that are in place, to hosts and to switches.
    pub sound_links: usize,
    pub sound_trunks: usize,
}

#[derive(Default)]
pub struct Faults {
    /// In the order of their planned ends.
    pub cables: Vec<Fault>,
    /// Each device that those name.
    pub devices: HashMap<SmolStr, Facts>,
}

impl Fault {
    pub fn is_missing(&self) -> bool {
        self.found == [None, None]
    }
}

impl Faults {
    pub fn of(&self, end: &End) -> &Facts {
        &self.devices[&end.device]
    }

    pub fn is_host(&self, end: &End) -> bool {
        self.devices.get(&end.device).is_some_and(|facts| !facts.is_switch)
    }

    pub fn absent_switch<'a>(&self, fault: &'a Fault) -> Option<&'a End> {
        fault.planned.iter().find(|end| self.of(end).is_switch && self.of(end).is_absent)
    }

    /// A host's end first, as in every finding.
    pub fn cable(&self, ends: [&End; 2]) -> Subject {
        let mut ends = ends.map(End::clone);
        ends.sort_by_key(|end| (!self.is_host(end), end.clone()));
        Subject::Cable(ends.into())
    }

    /// Its subjects are the cables that are wrong, and each planned one that has an end outside those.
    pub fn finding(&self, kind: Kind, text: [String; 2], moves: Vec<Move>) -> Finding {
        let found: Vec<_> = moves.iter().filter_map(|it| Some([it.fixed(), it.from()?])).collect();
        let seen: foldhash::HashSet<_> = found.iter().flatten().collect();
        let planned = moves.iter().filter_map(|it| Some([it.fixed(), it.to()?]));
        let planned = planned.filter(|ends| !ends.iter().all(|end| seen.contains(end)));
        let cables: Vec<_> = planned.chain(found.iter().copied()).collect();
        let devices =
            cables.iter().flatten().filter_map(|it| self.devices.get_key_value(&it.device));
        let switches = devices.clone().filter(|(_, facts)| facts.is_switch);
        let [message, remedy] = text;
        let finding = Finding::new(kind, Severity::Warning, message, remedy)
            .with_nodes(devices.filter_map(|(_, facts)| facts.node.clone()))
            .with_switches(switches.map(|(name, _)| name.to_string()))
            .about(cables.iter().map(|&ends| self.cable(ends)));
        finding.with_moves(moves)
    }
}
