//! Keeps a fault that both a plan and the peers show from being told twice. The plan knows the
//! ports, so its finding stands, unless the peers know a cause that is no cable.

use foldhash::{HashMap, HashSet};
use topofleet_common::{SmolStr, cabling::Port};

use super::{
    fabric::{Fabric, Plug},
    fault::Faults,
    in_place::InPlace,
    places::Places,
};
use crate::{
    checks::view::View,
    model::{End, Finding, Kind, Move, Severity, Subject},
    wording::list,
};

/// Takes out the cables of a node that is off, that has lost an adapter, or that has a namesake,
/// and those in a port that is itself at fault.
pub fn leave_to_peers(view: &View, peers: &[Finding], faults: &mut Faults) {
    let unreliable = |it: &&Finding| matches!(it.kind, Kind::MissingAdapter | Kind::DuplicateName);
    let unreliable: HashSet<_> = peers.iter().filter(unreliable).flat_map(|it| &it.nodes).collect();
    let is_off = |host: usize| {
        let record = &view.working.records[host];
        (record.absent_since.is_some() && record.group.is_some())
            || view.survey.agent(host).is_some_and(|agent| agent.silent_since.is_some())
    };
    let ports = peers.iter().flat_map(|it| &it.subjects).filter_map(|subject| match subject {
        Subject::Port(end) => Some(end),
        _ => None,
    });
    let ports: HashSet<_> = ports.collect();
    let mut cables = std::mem::take(&mut faults.cables);
    cables.retain(|it| !(it.is_missing() && it.planned.iter().any(|end| ports.contains(end))));
    cables.retain(|fault| {
        let (own, facts) = (&fault.planned[0], faults.of(&fault.planned[0]));
        let Some(node) = facts.node.as_ref().filter(|_| faults.absent_switch(fault).is_none())
        else {
            return true;
        };
        let is_own = fault.found[1].as_ref().is_none_or(|found| found.device == own.device);
        let off = facts.is_absent && view.survey.host(node).is_some_and(is_off);
        !(is_own && (off || unreliable.contains(node)))
    });
    faults.cables = cables;
}

/// The parts that the plans' findings name, each with the index of its finding.
#[derive(Default)]
struct Reported {
    ends: HashMap<End, usize>,
    /// Those of them that have no cable.
    empty: HashMap<End, usize>,
    pairs: HashMap<[SmolStr; 2], usize>,
    devices: HashMap<SmolStr, usize>,
    /// Those of the devices that lack a cable, and those with a wrong one between switches.
    lacking: HashMap<SmolStr, usize>,
    trunked: HashMap<SmolStr, usize>,
    /// The switches near an absent one. Without a plan, a finding can name only these.
    around: HashMap<SmolStr, usize>,
}

fn lower(name: &str) -> SmolStr {
    name.to_ascii_lowercase().into()
}

impl Reported {
    fn new(fabric: &Fabric, faults: &Faults, own: &[Finding]) -> Self {
        let mut reported = Self::default();
        let mut beside = HashMap::default();
        for (at, step) in
            own.iter().enumerate().flat_map(|(at, it)| it.moves.iter().map(move |step| (at, step)))
        {
            let (fixed, is_missing) = (step.fixed(), own[at].kind == Kind::PlanMissing);
            for far in [step.from(), step.to()].into_iter().flatten() {
                for (own, other) in [(fixed, far), (far, fixed)] {
                    reported.ends.insert(own.clone(), at);
                    reported.empty.extend(is_missing.then(|| (own.clone(), at)));
                    reported.devices.insert(lower(&own.device), at);
                    reported.lacking.extend(is_missing.then(|| (lower(&own.device), at)));
                    let is_trunk = !faults.is_host(own) && !faults.is_host(other);
                    reported.trunked.extend(is_trunk.then(|| (lower(&own.device), at)));
                    reported.pairs.insert([lower(&own.device), lower(&other.device)], at);
                }
                if faults.devices.get(&far.device).is_some_and(|it| it.is_switch && it.is_absent) {
                    beside.extend(fabric.directory.labelled(&fixed.device).map(|it| (it, at)));
                }
            }
        }
        for (switch, at) in beside {
            for &near in fabric.survey.neighbours[switch].iter().chain([&switch]) {
                reported.around.insert(lower(&fabric.survey.switch_label(near)), at);
            }
        }
        reported
    }

    /// The peers guess some ports, so a cable between the same two devices counts too.
    fn cable(&self, near: &End, far: Option<&End>) -> Option<usize> {
        let by_port = || self.ends.get(near).or_else(|| self.ends.get(far?));
        let is_guess = near.port.is_empty() || far.is_none_or(|far| far.port.is_empty());
        let by_device = || match far {
            Some(far) => self.pairs.get(&[lower(&near.device), lower(&far.device)]),
            None => self.devices.get(&lower(&near.device)).filter(|_| near.port.is_empty()),
        };
        by_port().or_else(|| by_device().filter(|_| is_guess)).copied()
    }

    fn step(&self, step: &Move) -> Option<usize> {
        match step {
            Move::Mend { .. } => None,
            Move::Connect { fixed, to } => {
                let device = to.as_ref().map(|to| End::new(&to.device, ""));
                let by_port = || self.empty.get(to.as_ref()?).copied();
                self.cable(fixed, device.as_ref()).or_else(by_port)
            }
            _ => self.cable(step.fixed(), step.from()),
        }
    }

    /// For a finding that names no cable, the plans' findings that together say the same, if any do.
    fn whole(&self, finding: &Finding) -> Option<Vec<usize>> {
        let (nodes, switches) = (finding.nodes.iter(), finding.switches.iter());
        let lacking = |name: &str| self.lacking.get(&lower(name)).copied();
        let any = |name: &str| self.devices.get(&lower(name)).copied();
        let around = |name: &String| self.around.get(&lower(name)).copied();
        let all: Option<Vec<_>> = match (finding.kind, finding.nodes.is_empty()) {
            (Kind::MissingSwitch, true) => switches.map(|it| lacking(it).or(around(it))).collect(),
            (Kind::MissingSwitch, false) if switches.clone().all(|it| lacking(it).is_some()) => {
                switches.map(|it| lacking(it)).collect()
            }
            (Kind::MissingSwitch | Kind::MissingLink, false) => {
                nodes.map(|it| lacking(it.as_str())).collect()
            }
            (_, true) => switches.map(|it| self.trunked.get(&lower(it)).copied()).collect(),
            (_, false) => nodes.map(|it| any(it.as_str())).collect(),
        };
        all.filter(|all: &Vec<_>| !all.is_empty())
    }
}

/// Drops from `peers` what the plans' `own` findings say too, and what the plans intend.
pub fn drop_repeats(
    fabric: &Fabric,
    faults: &Faults,
    in_place: &InPlace,
    places: &Places,
    own: &mut [Finding],
    peers: &mut Vec<Finding>,
) {
    let reported = Reported::new(fabric, faults, own);
    let is_as_planned = |ends: &[End]| {
        let cable = ends.iter().find_map(|end| {
            let switch = fabric.directory.labelled(&end.device)?;
            fabric.far(Plug::Socket((switch, Port::of_name(&end.port))))
        });
        cable.is_some_and(|(cable, _)| in_place.is_intended(cable))
    };
    let is_intended = |step: &Move| match step {
        Move::Replug { fixed, from, .. } | Move::Remove { fixed, from } => {
            is_as_planned(&[from.clone(), fixed.clone()])
        }
        _ => false,
    };
    peers.retain_mut(|finding| {
        use Kind::*;
        if finding.kind == SlowLink && finding.cables().next().is_some() {
            // A cable in the wrong switch runs at that switch's rate.
            return !finding.cables().flatten().all(|end| reported.ends.contains_key(end));
        }
        let cables = [Miscabled, RailSwapped, MissingLink, MissingUplink, UnevenUplinks];
        if !cables.contains(&finding.kind) && !matches!(finding.kind, MissingSwitch | UnplacedNode)
        {
            return true;
        }
        let each: Vec<_> = match finding.moves.is_empty() {
            true => {
                finding.cables().map(|ends| reported.cable(ends.first()?, ends.get(1))).collect()
            }
            false => finding.moves.iter().map(|step| reported.step(step)).collect(),
        };
        let whole = match each.is_empty() {
            true => reported.whole(finding),
            false => each.iter().copied().collect(),
        };
        let is_planned = |step: &Move| reported.step(step).is_some() || is_intended(step);
        let is_meant = match (finding.kind, finding.moves.is_empty()) {
            (_, false) => finding.moves.iter().all(is_intended),
            (Miscabled | RailSwapped, _) => !each.is_empty() && finding.cables().all(is_as_planned),
            _ => false,
        };
        if let Some(mut reporters) = whole {
            reporters.sort_unstable();
            reporters.dedup();
            let named: HashSet<_> = finding.nodes.iter().collect();
            // A cable between switches names no node, though its loss can cut some off.
            if let ([at], MissingUplink) = (&reporters[..], finding.kind) {
                own[*at] = own[*at].clone().with_nodes(finding.nodes.iter().cloned());
            }
            for at in reporters {
                let kept = &mut own[at];
                kept.severity = kept.severity.max(finding.severity);
                // The plan may know the host only by its place.
                if let ([node], MissingLink) = (&finding.nodes[..], finding.kind)
                    && !kept.nodes.contains(node)
                {
                    *kept = kept.clone().with_nodes([node.clone()]);
                }
                if finding.severity > Severity::Info
                    && finding.kind != UnplacedNode
                    && kept.nodes.iter().all(|node| named.contains(node))
                {
                    kept.replaces.get_or_insert(finding.kind);
                }
            }
            return false;
        } else if is_meant {
            finding.severity = Severity::Info;
            finding.message += "; the plan has it so";
            finding.remedy = "Nothing, if the plan is right.".into();
            finding.moves.clear();
        } else if finding.moves.iter().any(is_planned) {
            finding.moves.retain(|step| !is_planned(step));
            narrow(finding, places);
            return !finding.moves.is_empty();
        }
        true
    });
}

/// Leaves a finding about only the moves that it still has.
fn narrow(finding: &mut Finding, places: &Places) {
    let ends = finding.moves.iter().flat_map(Move::ends);
    let devices: HashSet<_> = ends.map(|end| end.device.as_str()).collect();
    let fixed: HashSet<_> = finding.moves.iter().map(Move::fixed).collect();
    finding.nodes.retain(|node| devices.contains(node.as_str()));
    finding.switches.retain(|switch| devices.contains(switch.as_str()));
    finding.subjects.retain(|subject| match subject {
        Subject::Cable(ends) => ends.iter().any(|end| fixed.contains(end)),
        _ => true,
    });
    let each = finding.moves.iter().map(|step| places.tell(step));
    finding.message = format!("by its peers, and outside the plan, {}", list(each));
    finding.remedy = "Put each cable in the port named for it.".into();
}
