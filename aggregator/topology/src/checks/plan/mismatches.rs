//! Planned cables that lead elsewhere. Those that are in each other's ports are one finding.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use topofleet_common::{SmolStr, natural_order};

use super::{
    fault::{Fault, Faults},
    places::Places,
};
use crate::{
    collections::{grouped, tally},
    model::{End, Finding, Kind, Move},
    wording::list,
};

/// A switch with this many wrong cables and no right one has probably been given another's name.
const FEWEST_MISNAMED: usize = 4;

/// Planned and found cables in turn, as a chain or a ring. Each has one end on either side, and it
/// is enough to move the plugs of one side.
struct Chain<'a> {
    /// Each with its end on the first side.
    links: Vec<(&'a Fault, usize)>,
}

/// What makes chains one finding.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// Two devices stand in each other's place.
    Exchanged(BTreeSet<SmolStr>),
    Chain(usize),
}

/// `peers` are the findings so far, which may know where a cable that no plan lists belongs.
pub fn findings(faults: &Faults, peers: &[Finding], places: &Places) -> Vec<Finding> {
    let planned: HashSet<_> = faults.cables.iter().flat_map(|fault| &fault.planned).collect();
    let replugs = peers.iter().flat_map(|finding| &finding.moves);
    let hints: HashMap<_, _> =
        replugs.filter_map(|it| Some(((it.fixed(), it.from()?), it.to()?))).collect();
    let wrong = tally(faults.cables.iter().flat_map(|it| &it.planned).map(|end| &end.device));
    let misnamed = wrong.into_iter().filter(|&(device, count)| {
        let facts = &faults.devices[device];
        facts.is_switch && facts.sound_links + facts.sound_trunks == 0 && count >= FEWEST_MISNAMED
    });
    let misnamed: HashSet<_> = misnamed.map(|(device, _)| device).collect();

    let chains = chains(faults).into_iter().map(|it| it.moves(faults, &planned, &hints));
    let causes = chains.enumerate().map(|(at, moves)| {
        let devices = |keep: &dyn Fn(&End) -> bool| -> BTreeSet<SmolStr> {
            let ends = moves.iter().flat_map(Move::ends);
            ends.filter(|end| keep(end)).map(|end| end.device.clone()).collect()
        };
        let switches = devices(&|end| misnamed.contains(&end.device));
        let hosts = devices(&|end| faults.is_host(end));
        let cause = match (switches.len(), hosts.len()) {
            (2, _) => Cause::Exchanged(switches),
            (_, 2) => Cause::Exchanged(hosts),
            _ => Cause::Chain(at),
        };
        (cause, moves)
    });
    let finding = |(cause, chains): (Cause, Vec<Vec<Move>>)| {
        let pair = match cause {
            Cause::Exchanged(pair) if chains.len() > 1 => Some(pair),
            _ => None,
        };
        let mut moves = chains.concat();
        moves.sort_by_key(|it| (!planned.contains(it.fixed()), it.clone()));
        let told = moves.iter().map(|step| match (planned.contains(step.fixed()), step.from()) {
            (false, Some(from)) => {
                let [fixed, from] = [step.fixed(), from].map(|end| places.describe(end));
                format!("{fixed}, which it does not list, takes up {from}")
            }
            _ => places.tell(step),
        });
        let message = format!("unlike the plan, {}", list(told));
        let remedy = remedy(faults, &moves, pair, places);
        faults.finding(Kind::PlanMismatch, [message, remedy], moves)
    };
    grouped(causes).into_iter().map(finding).collect()
}

/// The host, if each cable would be right had it lost an adapter: the later ones move down a name.
fn renumbered<'a>(faults: &Faults, moves: &'a [Move]) -> Option<&'a SmolStr> {
    let last = moves.iter().max_by(|a, b| natural_order(&a.fixed().port, &b.fixed().port))?;
    let host = &last.fixed().device;
    let has_moved_down = |step: &Move| {
        moves.iter().any(|next| {
            next.to() == step.from()
                && natural_order(&step.fixed().port, &next.fixed().port).is_lt()
        })
    };
    let fits = faults.is_host(last.fixed())
        && last.from().is_none()
        && moves.len() > 1
        && moves.iter().all(|step| step.fixed().device == *host)
        && moves.iter().all(|step| step == last || has_moved_down(step));
    fits.then_some(host)
}

fn remedy(
    faults: &Faults,
    moves: &[Move],
    pair: Option<BTreeSet<SmolStr>>,
    places: &Places,
) -> String {
    let work = match (moves, pair) {
        (_, Some(pair)) => format!(
            "See whether {} have the right names and places. If so, move each cable to its planned port",
            list(pair)
        ),
        ([Move::Replug { from, to, .. }], _) => {
            format!("Move the cable from {} to {}", places.describe(from), places.describe(to))
        }
        ([Move::Replug { from: a, to, .. }, Move::Replug { from: b, to: back, .. }], _)
            if (to, back) == (b, a) =>
        {
            format!("Exchange the cables in {} and {}", places.describe(a), places.describe(b))
        }
        _ => match renumbered(faults, moves) {
            Some(host) => format!(
                "First see with `ibstat` that {host} has all its adapters: when one is lost the next takes its name, \
                 and no cable is wrong. If it has, put each of these cables in its planned port"
            ),
            None => "Unplug these cables, then put each in its planned port".into(),
        },
    };
    format!("{work}. If the cabling is right, correct the plan.")
}

fn chains(faults: &Faults) -> Vec<Chain<'_>> {
    let astray = faults.cables.iter().filter(|it| !it.is_missing());
    let astray: Vec<_> = astray.filter(|fault| faults.absent_switch(fault).is_none()).collect();
    let ends = astray.iter().enumerate().flat_map(|(at, fault)| {
        fault.planned.iter().enumerate().map(move |(side, end)| (end, (at, side)))
    });
    let ends: HashMap<_, _> = ends.collect();
    let mut seen = vec![false; astray.len()];
    let mut chains = Vec::new();
    for start in 0..astray.len() {
        let (mut links, mut next) = (Vec::new(), vec![(start, 0)]);
        while let Some((at, first)) = next.pop() {
            if std::mem::replace(&mut seen[at], true) {
                continue;
            }
            links.push((astray[at], first));
            for (own, found) in astray[at].found.iter().enumerate() {
                if let Some(&(other, side)) = found.as_ref().and_then(|end| ends.get(end)) {
                    next.push((other, if own == first { 1 - side } else { side }));
                }
            }
        }
        chains.extend((!links.is_empty()).then_some(Chain { links }));
    }
    chains
}

impl Chain<'_> {
    /// Each planned cable's fixed end, what is at that now, what should be, and what is at that.
    fn sides(
        &self,
        flip: usize,
    ) -> impl Iterator<Item = (&End, Option<&End>, &End, Option<&End>)> + Clone {
        self.links.iter().map(move |&(Fault { planned, found }, first)| {
            let own = first ^ flip;
            (&planned[own], found[own].as_ref(), &planned[1 - own], found[1 - own].as_ref())
        })
    }

    /// Plugs are moved at the switch, and within one switch where that will do. They are moved at
    /// the host only if the cable is merely in the wrong adapter, or in another machine.
    fn side_to_keep(&self, faults: &Faults, planned: &HashSet<&End>) -> usize {
        let at_host = self.links.iter().any(|(Fault { planned: [own, _], found }, _)| {
            let stray = found[1].as_ref().filter(|it| faults.is_host(it) && !planned.contains(it));
            found[0].is_none()
                && stray.is_some_and(|it| it.device == own.device || faults.of(own).is_absent)
        });
        let score = |flip: &usize| {
            let sides = self.sides(*flip);
            let replugs = sides.clone().filter(|(_, from, ..)| from.is_some()).count();
            let hosts = sides.clone().filter(|(fixed, ..)| faults.is_host(fixed)).count();
            let near =
                sides.filter(|(_, from, to, _)| from.is_some_and(|it| it.device == to.device));
            (if at_host { replugs } else { 0 }, hosts, replugs, near.count())
        };
        [1, 0].into_iter().max_by_key(score).unwrap_or_default()
    }

    fn moves(
        &self,
        faults: &Faults,
        planned: &HashSet<&End>,
        hints: &HashMap<(&End, &End), &End>,
    ) -> Vec<Move> {
        let sides = self.sides(self.side_to_keep(faults, planned));
        let own: HashSet<_> = sides.clone().map(|(fixed, ..)| fixed).collect();
        let freed = sides.clone().filter_map(|(_, from, ..)| from).find(|it| !planned.contains(it));
        let mut moves = Vec::new();
        for (fixed, from, to, occupant) in sides {
            moves.push(match (fixed.clone(), from.cloned(), to.clone()) {
                (fixed, Some(from), to) => Move::Replug { fixed, from, to },
                (fixed, None, to) => Move::Connect { fixed, to: Some(to) },
            });
            // A cable that no plan lists goes where its peers are, or into the port that comes free.
            if let Some(other) = occupant.filter(|it| !own.contains(it)) {
                let free = freed.filter(|it| faults.is_host(it) == faults.is_host(to));
                let place = hints.get(&(other, to)).copied().or(free);
                let (fixed, from) = (other.clone(), to.clone());
                moves.push(match place.filter(|_| !planned.contains(other)) {
                    Some(to) => Move::Replug { fixed, from, to: to.clone() },
                    None => Move::Remove { fixed, from },
                });
            }
        }
        moves
    }
}
