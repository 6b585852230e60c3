//! Planned cables that are nowhere, as one finding for each switch, host or rack that is the cause.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use topofleet_common::SmolStr;

use super::{
    fault::{Fault, Faults},
    places::Places,
};
use crate::{
    collections::{Sets, grouped, tally},
    model::{Finding, Kind, Move},
    wording::{agree, counted, hosts, list},
};

/// So many absent switches that are cabled to each other have one cause, such as a pod's power.
const FEWEST_DARK: usize = 3;

const CABLE: &str = "Lay the cable, or reseat both of its ends; then replace it or its transceiver. \
     If it is not meant to be there, correct the plan.";
const SWITCH: &str = "Check the switch's power, its uplinks and its name. If it is on a fabric that \
     topofleet does not see, add that fabric's source.";
const HOST: &str = "Power the machine on, and check its name and its cables. If it is not there \
     yet, leave it out of the plan.";

enum Cause<'a> {
    AbsentSwitches(Vec<&'a SmolStr>),
    AbsentHosts,
    Devices(Vec<&'a SmolStr>),
}

type Causes<'a> = Vec<(Cause<'a>, Vec<&'a Fault>)>;

pub fn findings(faults: &Faults, places: &Places) -> Vec<Finding> {
    let (dark, rest): (Vec<_>, Vec<_>) =
        faults.cables.iter().partition(|fault| faults.absent_switch(fault).is_some());
    let rest: Vec<_> = rest.into_iter().filter(|fault| fault.is_missing()).collect();
    let (off, loose): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(|fault| faults.of(&fault.planned[0]).is_absent);
    let causes = [by_switch(faults, &dark), by_rack(&off), by_device(faults, &loose)];

    let planned: HashSet<_> = faults.cables.iter().flat_map(|fault| &fault.planned).collect();
    let step = |fault: &&Fault| {
        let near = usize::from(faults.absent_switch(fault) == Some(&fault.planned[0]));
        let (fixed, to) = (fault.planned[near].clone(), fault.planned[1 - near].clone());
        // A cable with another planned end is moved by that one's finding.
        match fault.found[near].clone().filter(|end| !planned.contains(end)) {
            Some(from) => Move::Replug { fixed, from, to },
            None => Move::Connect { fixed, to: Some(to) },
        }
    };
    let finding = |(cause, cables): (Cause, Vec<&Fault>)| {
        let moves: Vec<_> = cables.iter().map(step).collect();
        let text = text(faults, &cause, &moves, places);
        let mut finding = faults.finding(Kind::PlanMissing, text, moves);
        if matches!(cause, Cause::AbsentSwitches(_)) {
            // Its neighbours are sound.
            finding.switches.retain(|name| faults.devices[name.as_str()].is_absent);
        }
        finding
    };
    causes.into_iter().flatten().map(finding).collect()
}

fn by_switch<'a>(faults: &Faults, cables: &[&'a Fault]) -> Causes<'a> {
    let is_absent =
        |name: &&SmolStr| faults.devices[*name].is_switch && faults.devices[*name].is_absent;
    let absent = |fault: &'a Fault| fault.planned.iter().map(|end| &end.device).filter(is_absent);
    let names = tally(cables.iter().flat_map(|fault| absent(fault)));
    let index: HashMap<_, _> = names.iter().map(|(name, _)| *name).zip(0..).collect();
    let mut sets = Sets::new(names.len());
    // The leaves of a rack that is off are joined by its hosts.
    let mut first_switch = HashMap::default();
    for fault in cables.iter().filter(|it| it.planned.iter().all(|end| faults.of(end).is_absent)) {
        let [near, far] = &fault.planned;
        let other = match faults.is_host(near) {
            true => *first_switch.entry(&near.device).or_insert(&far.device),
            false => &near.device,
        };
        sets.join(index[other], index[&far.device]);
    }
    let members = grouped((0..names.len()).map(|at| (sets.find(at), names[at].0)));
    let by_owner = cables.iter().filter_map(|&fault| {
        let own = index[absent(fault).next()?];
        let set = sets.find(own);
        Some((if members[&set].len() < FEWEST_DARK { own } else { set }, fault))
    });
    let causes = grouped(by_owner).into_iter().map(|(owner, cables)| {
        let together = members.get(&owner).filter(|all| all.len() >= FEWEST_DARK).cloned();
        (Cause::AbsentSwitches(together.unwrap_or_else(|| vec![names[owner].0])), cables)
    });
    causes.collect()
}

/// Hosts that are planned on the same switches share a rack.
fn by_rack<'a>(cables: &[&'a Fault]) -> Causes<'a> {
    let by_host = grouped(cables.iter().map(|&fault| (&fault.planned[0].device, fault)));
    let racks = by_host.into_values().map(|cables| {
        let switches: BTreeSet<_> = cables.iter().map(|fault| &fault.planned[1].device).collect();
        (switches, cables)
    });
    grouped(racks).into_values().map(|hosts| (Cause::AbsentHosts, hosts.concat())).collect()
}

/// A host's cable is the host's, unless the switch lacks most of its hosts. A cable between
/// switches goes to the one that lacks more.
fn by_device<'a>(faults: &Faults, cables: &[&'a Fault]) -> Causes<'a> {
    let mut lacking = HashMap::<_, usize>::default();
    for fault in cables {
        for end in &fault.planned {
            *lacking.entry((&end.device, faults.is_host(&fault.planned[0]))).or_default() += 1;
        }
    }
    let owned = cables.iter().map(|&fault| {
        let ([near, far], to_host) = (&fault.planned, faults.is_host(&fault.planned[0]));
        let [own, theirs] = [near, far].map(|end| lacking[&(&end.device, to_host)]);
        let is_far = match to_host {
            true => theirs > faults.of(far).sound_links.max(2),
            false => theirs > own,
        };
        (if is_far { &far.device } else { &near.device }, fault)
    });
    // Several that lack the same many neighbours, as the leaves of a half-cabled rack, are one cause.
    let alike = grouped(owned).into_iter().map(|(name, cables)| {
        let ends = cables.iter().flat_map(|fault| &fault.planned);
        let others: BTreeSet<_> = ends.map(|end| &end.device).filter(|it| *it != name).collect();
        let is_own = others.len() < FEWEST_DARK || !faults.devices[name].is_switch;
        ((is_own.then_some(name), others), (name, cables))
    });
    let causes = grouped(alike).into_values().map(|owners| {
        let (names, cables): (Vec<_>, Vec<_>) = owners.into_iter().unzip();
        (Cause::Devices(names), cables.concat())
    });
    causes.collect()
}

fn text(faults: &Faults, cause: &Cause, moves: &[Move], places: &Places) -> [String; 2] {
    let cables = counted(moves.len(), "planned cable");
    let each = list(moves.iter().map(|step| places.tell(step)));
    let (message, remedy) = match cause {
        Cause::AbsentSwitches(switches) => {
            let (names, is) = (list(switches.iter().map(|it| it.as_str())), switches.len());
            let is = agree(is, "is", "are");
            (format!("{names} {is} not on the fabric, with {cables}: {each}"), SWITCH)
        }
        Cause::AbsentHosts => {
            let names: BTreeSet<_> = moves.iter().map(|step| &step.fixed().device).collect();
            let has = agree(names.len(), "has", "have");
            let names = match names.iter().all(|name| faults.devices[*name].node.is_some()) {
                true => hosts(names),
                false => list(names.into_iter().map(SmolStr::as_str)),
            };
            (format!("{names} {has} no live cable, of {cables}: {each}"), HOST)
        }
        Cause::Devices(_) if moves.len() == 1 => (format!("unlike the plan, {each}"), CABLE),
        Cause::Devices(names) => {
            let lacks = agree(names.len(), "lacks", "lack");
            let names = list(names.iter().map(|it| it.as_str()));
            (format!("{names} {lacks} {cables}: {each}"), CABLE)
        }
    };
    [message, remedy.into()]
}
