//! How much bandwidth a fault between switches leaves, and whether its cables can be pulled.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use topofleet_common::{Rate, cabling::Port};

use super::Branches;
use crate::{
    collections::usual,
    infer::TopologyPlan,
    model::{End, Finding, Kind, Pull, Severity, Uplinks, ledger::GroupId},
};

/// A switch in sight, and one of its ports.
type Socket = (usize, Port);

/// A group's uplinks, in Mb/s.
pub(super) struct Bandwidth {
    /// Each one that is up, by its lower end, with the switch at the other.
    pub live: Vec<(Socket, usize, u64)>,
    cables_built: usize,
    pub built: u64,
    /// As [`Uplinks::weakest_rail`].
    weakest_leaf: u8,
}

impl Bandwidth {
    pub(super) fn sum(&self, counts: impl Fn(Socket, usize) -> bool) -> u64 {
        self.live.iter().filter(|(near, far, _)| counts(*near, *far)).map(|cable| cable.2).sum()
    }

    pub(super) fn percent(&self, counts: impl Fn(Socket, usize) -> bool) -> u8 {
        (self.sum(counts) * 100 / self.built.max(1)) as u8
    }
}

impl TopologyPlan {
    /// Gives each warning that is above nodes its [`Finding::uplinks`]. It takes all the findings,
    /// because a cable is not safe to pull while those beside it are at fault too.
    pub fn weigh_uplinks(&self, findings: &mut [Finding]) {
        let is_serious = |finding: &Finding| finding.severity > Severity::Info;
        let is_of_fabric = |it: &Finding| !it.switches.is_empty() || it.cables().next().is_some();
        if !findings.iter().any(|finding| is_serious(finding) && is_of_fabric(finding)) {
            return;
        }
        let branches = self.branches();
        let (mut faulty, mut short) = (HashSet::default(), HashSet::default());
        for finding in findings.iter().filter(|finding| is_serious(finding)) {
            faulty.extend(branches.live_ends(finding));
            if finding.cause() == Kind::MissingUplink {
                short.extend(finding.switches.iter().filter_map(|name| branches.in_sight(name)));
            }
        }
        let (mut groups, mut rates) = (BTreeMap::new(), HashMap::default());
        for finding in findings.iter_mut().filter(|finding| is_serious(finding)) {
            let (below, pulled) = (branches.groups_below(finding), branches.live_ends(finding));
            for &id in &below {
                groups.entry(id).or_insert_with(|| branches.bandwidth(id, &short, &mut rates));
            }
            let weighed = below.iter().map(|id| (*id, &groups[id]));
            let weighed = weighed.filter(|(_, it)| it.cables_built > 0);
            let after = |it: &Bandwidth| it.percent(|near, _| !pulled.contains(&near));
            let Some((id, worst)) = weighed.min_by_key(|(_, it)| after(it)) else { continue };
            let percent_left = worst.percent(|_, _| true);
            let pull = if pulled.is_empty() {
                branches.is_down(finding).then_some(Pull::Down)
            } else {
                let lower = pulled.iter().map(|&(switch, _)| switch);
                let mut lower =
                    lower.filter(|&it| branches.homes[it].is_some_and(|id| below.contains(&id)));
                let danger = lower.find_map(|switch| branches.danger(switch, &pulled, &faulty));
                danger.or(Some(Pull::Safe { percent_after: after(worst) }))
            };
            // With no ledger, a loss that all of a group's switches share cannot be measured.
            finding.uplinks = (percent_left < 100 || !pulled.is_empty()).then(|| {
                Box::new(Uplinks {
                    group: branches.name(id),
                    percent_left,
                    weakest_rail: worst.weakest_leaf.min(percent_left),
                    cables_left: worst.live.len(),
                    cables_built: worst.cables_built,
                    pull,
                })
            });
        }
    }
}

impl Branches<'_> {
    fn in_sight(&self, name: &str) -> Option<usize> {
        self.survey.switch(self.named.get(name)?.1)
    }

    /// Both ends of each of a finding's cables between switches that is up.
    fn live_ends(&self, finding: &Finding) -> BTreeSet<Socket> {
        let trunk = |End { device, port }: &End| {
            let near = (self.in_sight(device)?, Port::of_name(port));
            let mut trunks = self.survey.trunks_at(near.0).map(|trunk| {
                [(trunk.switches[0], trunk.ports[0]), (trunk.switches[1], trunk.ports[1])]
            });
            trunks.find(|ends| ends.contains(&near))
        };
        self.cables_between_switches(finding).flatten().filter_map(trunk).flatten().collect()
    }

    /// For a finding with no cable in sight. Only a complete source shows that one is absent.
    fn is_down(&self, finding: &Finding) -> bool {
        let is_seen_empty = |End { device, port }: &End| {
            let switch = self.in_sight(device);
            !port.is_empty() && switch.is_some_and(|it| self.survey.switches[it].surveyed)
        };
        finding.cause() == Kind::MissingUplink
            || (finding.cables().next().is_some()
                && self.cables_between_switches(finding).all(|ends| ends.iter().any(is_seen_empty)))
    }

    /// Why a switch cannot do without these cables.
    fn danger(
        &self,
        switch: usize,
        pulled: &BTreeSet<Socket>,
        faulty: &HashSet<Socket>,
    ) -> Option<Pull> {
        let label = |switch| self.survey.switch_label(switch);
        let leads_on = |switch| self.uplinks(switch).next().is_some();
        let (lost, mut kept): (Vec<_>, Vec<_>) =
            self.uplinks(switch).partition(|&(port, ..)| pulled.contains(&(switch, port)));
        if lost.iter().any(|&(_, far, _)| leads_on(far))
            && !kept.iter().any(|&(_, far, _)| leads_on(far))
        {
            kept.clear();
        }
        if kept.is_empty() {
            return (!lost.is_empty()).then(|| Pull::CutsOff(label(switch)));
        }
        if kept.iter().all(|&(port, ..)| faulty.contains(&(switch, port))) {
            return Some(Pull::LeavesFaulty(label(switch)));
        }
        // Fat-tree routing goes up and then down, so two leaves of a pod need a spine in common.
        let is_leaf = |switch: usize| self.homes[switch].is_some_and(|id| self.tier(id) == 0);
        let kept: HashSet<_> = kept.into_iter().map(|(_, far, _)| far).collect();
        let spines = lost.iter().map(|&(_, far, _)| far).filter(|&far| !is_leaf(far));
        let peers = spines.flat_map(|spine| self.survey.neighbours[spine].iter().copied());
        let parted = peers.filter(|&peer| is_leaf(peer) && is_leaf(switch)).filter(|&peer| {
            peer != switch && !self.survey.neighbours[peer].iter().any(|far| kept.contains(far))
        });
        parted.min().map(|peer| Pull::Parts(label(switch), label(peer)))
    }

    /// A switch was built with the uplinks that the ledger remembers, or, if it is known to be
    /// `short`, with as many as its peers have. `rates` saves work.
    pub(super) fn bandwidth(
        &self,
        id: GroupId,
        short: &HashSet<usize>,
        rates: &mut HashMap<usize, Option<u32>>,
    ) -> Bandwidth {
        let (survey, group) = (self.survey, &self.layout.groups[&id]);
        let mut usual_at = |switch: usize| {
            let all = || usual(survey.trunks_of(switch).filter_map(|end| end.2.megabits()));
            *rates.entry(switch).or_insert_with(all)
        };
        let cables: Vec<(Socket, usize, Rate)> = (self.present(id))
            .flat_map(|at| self.uplinks(at).map(move |(port, far, rate)| ((at, port), far, rate)))
            .collect();
        // Where no source gives rates, each cable counts the same.
        let typical = usual(cables.iter().filter_map(|cable| cable.2.megabits())).unwrap_or(1);
        let (mut live, mut built) = (Vec::new(), 0);
        for (near, far, rate) in cables {
            let rate = rate.megabits().unwrap_or(typical);
            // An older switch is slower by design.
            built += u64::from(rate.max(usual_at(near.0).min(usual_at(far)).unwrap_or(0)));
            live.push((near, far, u64::from(rate)));
        }
        let count = |switch| self.uplinks(switch).count();
        let of_peers = |switch: usize| {
            let others =
                |id| self.present(id).filter(move |it| *it != switch && !short.contains(it));
            let siblings = group.parent.into_iter().flat_map(|up| self.children(up));
            usual(others(id).map(count)).or_else(|| usual(siblings.flat_map(others).map(count)))
        };
        let (mut cables_built, mut weakest_leaf) = (0, 100);
        for record in &group.switches {
            let Some(switch) = survey.switch(record.guid) else {
                cables_built += record.uplinks;
                continue;
            };
            let peers = short.contains(&switch).then(|| of_peers(switch)).flatten();
            let whole = record.uplinks.max(count(switch)).max(peers.unwrap_or(0));
            cables_built += whole;
            if group.tier == 0 && whole > 0 {
                weakest_leaf = weakest_leaf.min((count(switch) * 100 / whole) as u8);
            }
        }
        built += cables_built.saturating_sub(live.len()) as u64 * u64::from(typical);
        Bandwidth { live, cables_built, built, weakest_leaf }
    }
}
