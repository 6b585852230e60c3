//! Tells a cable's own faults from what it only shares: a reboot at either end takes many links down
//! at one moment, and a switch can pass spoilt frames on to many hosts.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use topofleet_common::{
    Guid, NodeName, SmolStr, Timestamp,
    counters::{Counter, Rise},
};

use super::cable::{Cable, CableId};
use crate::infer::TopologyPlan;

/// For a report to travel, and for clocks that tick out of step.
const SLACK: Duration = Duration::from_secs(2);
/// Errors this near to a link's going down are those of its failing and training.
const TRAINING: Duration = Duration::from_secs(15);
/// Passed-on errors are sparse, so those of different hosts are matched over this long.
const PASSING: Duration = Duration::from_secs(60);
/// No sample waits longer, however seldom its port is read.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// A twin-port transceiver takes two links down, and may well be at fault.
const LEAST_ON_A_NODE: usize = 3;
const LEAST_ON_A_SWITCH: usize = 4;
/// One bad uplink is likelier than two cables of one switch that fail in the same minute.
const LEAST_PASSED_ON: usize = 2;
/// In one reading, more than a reboot or a technician takes a link down.
pub const MANY_DOWNS: u32 = 10;

/// What one side of a cable counted in the span that ended `at`.
#[derive(Debug)]
pub struct Sample {
    pub cable: Cable,
    pub side: usize,
    pub rise: Rise,
    pub at: Timestamp,
}

impl Sample {
    pub fn began_at(&self) -> Timestamp {
        Timestamp(self.at.0.saturating_sub((Timestamp(0) + self.rise.span).0))
    }

    /// When it can be judged, because every other port has been read once more.
    pub fn due_at(&self) -> Timestamp {
        let wait = match self.cable.sockets[self.side] {
            None => self.rise.span.min(PASSING),
            // The node's other rails may be on fabrics that are read at other times.
            Some(_) if self.cable.node.is_some() && self.went_down() => self.rise.span,
            // A fabric's switches are told of together.
            Some(_) => Duration::ZERO,
        };
        self.at + wait.min(LONGEST_WAIT) + SLACK
    }

    fn went_down(&self) -> bool {
        self.rise.of(Counter::Downed) > 0
    }

    fn has_errors(&self) -> bool {
        Counter::ALL.iter().any(|&it| it != Counter::Downed && self.rise.of(it) > 0)
    }

    /// The crowds that its going down adds to, each with the side that they point to.
    fn crowds(&self) -> Vec<(Crowd, usize)> {
        let (Cable { node, sockets, ends, .. }, side) = (&self.cable, self.side);
        let switches = (0..2).filter_map(|at| Some((sockets[at]?.switch, at)));
        let on_switches = switches.map(|(switch, at)| match sockets[0] {
            Some(_) => (Crowd::Trunks(switch), at),
            None => (Crowd::Hosts(switch, side), at),
        });
        let on_node = node.clone().map(|node| match self.cable.is_nvlink() {
            true => (Crowd::Nvlinks(node), 0),
            false => (Crowd::Node(node, side), 0),
        });
        let is_unplaced = sockets[1].is_none() && !self.cable.is_nvlink();
        let unplaced = is_unplaced.then(|| (Crowd::Unplaced(ends[0].port.clone()), 1));
        on_switches.chain(on_node).chain(unplaced).collect()
    }

    /// On Ethernet, frames that failed their check with no sign that this cable spoilt them.
    fn passed_through(&self) -> Option<Crowd> {
        let switch = self.cable.sockets[1]?.switch;
        (switch.is_derived() && self.rise.of(Counter::Symbol) == 0 && self.has_errors())
            .then_some(Crowd::PassedOn(switch))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Cable,
    /// The switch or the node on this side of it.
    Device(usize),
}

/// `None` where there is nothing to explain, or nothing that is a fault.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Causes {
    pub errors: Option<Cause>,
    pub downs: Option<Cause>,
}

/// Cables that have one thing in common. A number is the side that counted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Crowd {
    All(usize),
    Node(NodeName, usize),
    Nvlinks(NodeName),
    Hosts(Guid, usize),
    Trunks(Guid),
    /// Nodes' ports of one name, whose switch nothing shows. It may well be the same.
    Unplaced(SmolStr),
    PassedOn(Guid),
}

/// For each crowd, the span in which each of its cables last went down, or had such errors.
#[derive(Debug, Default)]
pub struct Crowds(BTreeMap<Crowd, BTreeMap<CableId, [Timestamp; 2]>>);

impl Crowds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn witness(&mut self, sample: &Sample) {
        let mut crowds = Vec::from_iter(sample.passed_through());
        if sample.went_down() {
            crowds.extend(sample.crowds().into_iter().map(|(crowd, _)| crowd));
            crowds.push(Crowd::All(sample.side));
        }
        for crowd in crowds {
            let span = [sample.began_at(), sample.at];
            self.0.entry(crowd).or_default().insert(sample.cable.id.clone(), span);
        }
    }

    pub fn forget(&mut self, now: Timestamp) {
        self.0.retain(|_, cables| {
            cables.retain(|_, [_, ended]| *ended + 2 * LONGEST_WAIT > now);
            !cables.is_empty()
        });
    }

    pub fn explain(&self, plan: &TopologyPlan, sample: &Sample) -> Causes {
        let near = |[began, ended]: [Timestamp; 2], slack| {
            began <= sample.at + slack && sample.began_at() <= ended + slack
        };
        // It counts itself, although its latest span may be a later one by now.
        let size = |crowd: &Crowd, slack| {
            let cables = self.0.get(crowd).into_iter().flatten();
            1 + cables.filter(|(id, span)| **id != sample.cable.id && near(**span, slack)).count()
        };
        let mut causes = Causes::default();
        let last_down =
            self.0.get(&Crowd::All(sample.side)).and_then(|it| it.get(&sample.cable.id));
        let training = sample.went_down() || last_down.is_some_and(|&span| near(span, TRAINING));
        if sample.has_errors() && !training {
            let passed_on =
                sample.passed_through().filter(|it| size(it, PASSING) >= LEAST_PASSED_ON);
            causes.errors = Some(passed_on.map_or(Cause::Cable, |_| Cause::Device(1)));
        }
        if sample.went_down() {
            let (mut crowds, is_many) =
                (sample.crowds(), sample.rise.of(Counter::Downed) >= MANY_DOWNS);
            crowds.retain(|(it, _)| is_common_cause(plan, it, size(it, SLACK)));
            causes.downs = match crowds[..] {
                // From the switch, the reboots of a node or of its whole rack look no different.
                [(Crowd::Node(_, 1) | Crowd::Unplaced(_), _), ..] => None,
                [_, (Crowd::Node(_, 1), _)] if !is_many => None,
                [(_, side), ..] => Some(Cause::Device(side)),
                [] if sample.cable.sockets[0].is_none() && sample.cable.node.is_none() => None,
                [] => Some(Cause::Cable),
            };
            if causes.downs.is_none() && is_many {
                causes.downs = Some(Cause::Cable).filter(|_| sample.rise.span <= LONGEST_WAIT);
            }
        }
        causes
    }
}

/// Whether so many of a crowd going down together point to what they have in common.
fn is_common_cause(plan: &TopologyPlan, crowd: &Crowd, size: usize) -> bool {
    let survey = &plan.working.survey;
    let most_of = |switch: &Guid, count: &dyn Fn(usize) -> usize| {
        size >= LEAST_ON_A_SWITCH && 4 * size >= 3 * survey.switch(*switch).map_or(0, count)
    };
    match crowd {
        Crowd::Node(_, 0) | Crowd::Nvlinks(_) => size >= LEAST_ON_A_NODE,
        // Only InfiniBand switches are read.
        Crowd::Node(node, _) => {
            let links = survey.host(node).into_iter().flat_map(|host| survey.links_of(host));
            size >= links.filter(|link| !link.guid.is_derived()).count().min(2)
        }
        Crowd::Hosts(switch, side) => most_of(switch, &|switch| {
            let heard = |host: Option<usize>| host.and_then(|it| survey.live_agent(it)).is_some();
            survey.links_on(switch).filter(|link| *side == 1 || heard(link.host)).count()
        }),
        Crowd::Trunks(switch) => most_of(switch, &|switch| survey.trunks_at(switch).count()),
        Crowd::Unplaced(_) => size >= LEAST_ON_A_SWITCH,
        Crowd::All(_) | Crowd::PassedOn(_) => false,
    }
}
