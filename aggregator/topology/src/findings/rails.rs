//! Host cables that are in the wrong switch, judged by what the other nodes of the group do.

use std::collections::BTreeMap;

use topofleet_common::SmolStr;

use super::{Inspection, MISCABLED, RAIL_SWAPPED, wording::list};
use crate::{
    Finding, Severity,
    collections::{commonest, count_of, grouped, sum_by_key, tally, usual},
    ledger::{GroupId, GroupKind},
    survey::{Link, Survey},
};

/// What identifies a rail on a node. The PCI address is preferred, since names follow boot order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rail {
    Pci(SmolStr),
    Device(SmolStr),
}

fn rails_of(survey: &Survey, link: &Link) -> impl Iterator<Item = Rail> {
    let port = survey.rdma_port(link);
    let pci = port
        .and_then(|port| Some(crate::survey::device_name(port.pci_address.as_ref()?, port.port)));
    let device = Some(survey.device(link)).filter(|device| !device.is_empty());
    pci.map(Rail::Pci).into_iter().chain(device.map(Rail::Device))
}

/// How the nodes of one leaf group are usually cabled.
pub(super) struct Habit {
    pub group: GroupId,
    pub cabled: Vec<usize>,
    /// The cables of a whole node.
    pub whole: usize,
    /// The nodes on each switch.
    pub attendance: Vec<(usize, usize)>,
    /// The cables that a node has to each of the group's leaves.
    expected: Vec<(usize, usize)>,
    /// The links of each rail, and the leaf that takes most of them.
    rails: BTreeMap<Rail, (usize, Option<usize>)>,
}

impl Habit {
    fn rail(&self, survey: &Survey, link: &Link) -> Option<(Rail, usize)> {
        rails_of(survey, link).find_map(|rail| self.rails.get(&rail)?.1.map(|leaf| (rail, leaf)))
    }

    /// The devices that most nodes have on a leaf.
    pub fn devices_on(&self, leaf: usize) -> impl Iterator<Item = &SmolStr> {
        self.common_devices().filter(move |entry| entry.1 == Some(leaf)).map(|entry| entry.0)
    }

    pub fn common_devices(&self) -> impl Iterator<Item = (&SmolStr, Option<usize>)> {
        self.rails.iter().filter_map(|(rail, &(links, leaf))| match rail {
            Rail::Device(device) if links * 2 >= self.cabled.len() => Some((device, leaf)),
            _ => None,
        })
    }
}

struct Misplaced<'a> {
    host: usize,
    link: &'a Link,
    belongs: usize,

    rail: Option<Rail>,
}

impl<'a> Inspection<'a> {
    pub(super) fn host_cables(&mut self) {
        let groups = self.members.keys().filter(|&&id| self.group(id).kind == GroupKind::Cabled);
        let habits: Vec<_> = groups.map(|&id| self.habit(id)).collect();
        let mut misplaced = Vec::new();
        let mut shortfalls = Vec::new();
        let mut swaps = Vec::new();
        let mut judged = 0;
        for habit in &habits {
            let mut lacking = BTreeMap::new();
            for &host in habit.cabled.iter().filter(|host| !self.namesakes.contains(host)) {
                lacking.insert(host, self.misplaced(habit, host, &mut misplaced));
                swaps.extend(Some(self.swapped(habit, host)).filter(|swap| !swap.is_empty()));
                judged += 1;
            }
            shortfalls.push(lacking);
        }
        // Where ports are plugged in no particular order, the fabric has no rails to swap.
        if swaps.len() < 3 || swaps.len() * 3 < judged {
            swaps.iter().for_each(|swap| self.report_misplaced(swap));
        }
        self.report_crossings(misplaced, habits.len());
        for (habit, lacking) in habits.iter().zip(shortfalls) {
            self.gaps(habit, lacking);
        }
    }

    fn habit(&self, group: GroupId) -> Habit {
        let survey = self.survey;
        let cabled = self.cabled(group);
        let mut totals: Vec<_> =
            cabled.iter().map(|&host| survey.compute_links(host).count()).collect();
        totals.sort_unstable_by(|a, b| b.cmp(a));
        // What a third of the nodes reach: faults only take cables away.
        let whole = totals.get(totals.len().saturating_sub(1) / 3).copied().unwrap_or(0);
        let per_host =
            cabled.iter().flat_map(|&host| tally(survey.compute_links(host).map(|l| l.switch)));
        let per_switch = grouped(per_host);
        let expected = per_switch.iter().filter_map(|(&switch, counts)| {
            let own = self.homes[switch] == Some(group) && counts.len() * 3 >= cabled.len();
            Some((switch, usual(counts.iter().copied()).filter(|_| own)?))
        });
        let links = cabled.iter().flat_map(|&host| survey.compute_links(host));
        let rails =
            grouped(links.flat_map(|link| rails_of(survey, link).map(|rail| (rail, link.switch))));
        let leaf_of = |(rail, switches): (Rail, Vec<usize>)| {
            let most = commonest(switches.iter().copied()).filter(|&(leaf, links)| {
                links > 1 && links * 2 > switches.len() && self.homes[leaf] == Some(group)
            });
            (rail, (switches.len(), most.map(|(leaf, _)| leaf)))
        };
        Habit {
            group,
            whole,
            expected: expected.collect(),
            attendance: per_switch.iter().map(|(&switch, counts)| (switch, counts.len())).collect(),
            rails: rails.into_iter().map(leaf_of).collect(),
            cabled,
        }
    }

    /// Pairs a node's surplus cables with the leaves that it lacks, and returns the leaves left over.
    fn misplaced(&self, habit: &Habit, host: usize, found: &mut Vec<Misplaced<'a>>) -> Vec<usize> {
        let survey = self.survey;
        let has = tally(survey.compute_links(host).map(|link| link.switch));
        let short = |&(leaf, cables): &(usize, usize)| {
            std::iter::repeat_n(leaf, cables.saturating_sub(count_of(&has, &leaf)))
        };
        let mut lacking: Vec<_> = habit.expected.iter().flat_map(short).collect();
        lacking.sort_by_key(|leaf| std::cmp::Reverse(count_of(&habit.attendance, leaf)));
        let complete = survey.compute_links(host).count() >= habit.whole;
        for link in survey.compute_links(host) {
            if count_of(&has, &link.switch) <= count_of(&habit.expected, &link.switch) {
                continue;
            }
            let rail = habit.rail(survey, link);
            let company = count_of(&habit.attendance, &link.switch);
            let common =
                |rail| habit.rails[&rail].0 * 2 > habit.cabled.len() && habit.cabled.len() > 3;
            let lacks = match &rail {
                Some((_, leaf)) => lacking.iter().position(|other| other == leaf),
                // With no name to go by, only a rare cable on a node that has them all is suspect.
                None if complete && !rails_of(survey, link).any(common) => {
                    let rare = company == 1 || company * 3 < habit.cabled.len();
                    (rare && self.homes[link.switch] != Some(habit.group) && !lacking.is_empty())
                        .then_some(0)
                }
                None => None,
            };
            if let Some(at) = lacks {
                let rail = rail.map(|(rail, _)| rail);
                found.push(Misplaced { host, link, belongs: lacking.remove(at), rail });
            }
        }
        lacking
    }

    /// A node's cables that are in each other's leaves. A node whose devices are merely named
    /// otherwise than its peers' closes no such ring.
    fn swapped(&self, habit: &Habit, host: usize) -> Vec<Misplaced<'a>> {
        let off_rail = self.survey.compute_links(host).filter_map(|link| {
            let (_, belongs) =
                habit.rail(self.survey, link).filter(|rail| rail.1 != link.switch)?;
            Some(Misplaced { host, link, belongs, rail: None })
        });
        let mut ring: Vec<_> = off_rail.collect();
        while let Some(loose) = ring.iter().position(|one| {
            ring.iter().all(|other| other.link.switch != one.belongs)
                || ring.iter().all(|other| other.belongs != one.link.switch)
        }) {
            ring.remove(loose);
        }
        ring
    }

    /// Cables that changed places between two leaves are one finding.
    fn report_crossings(&mut self, misplaced: Vec<Misplaced<'a>>, groups: usize) {
        let by_group = tally(
            misplaced.iter().filter_map(|one| Some((one.rail.clone()?, self.homes[one.belongs]))),
        );
        let habitual = by_group.into_iter().filter(|entry| entry.1 > 1);
        let habitual = sum_by_key(habitual.map(|((rail, _), _)| (rail, 1)));
        let pair =
            |one: &Misplaced| (one.link.switch.min(one.belongs), one.link.switch.max(one.belongs));
        for cables in grouped(misplaced.into_iter().map(|one| (pair(&one), one))).into_values() {
            let crossed = cables.iter().any(|one| one.belongs != cables[0].belongs);
            let affected = cables[0].rail.as_ref().map_or(0, |rail| count_of(&habitual, rail));
            // Storage leaves cut across groups, so most groups have several such cables.
            let by_design = affected * 2 >= groups && (affected > 1 || cables.len() > 3);
            if crossed || !by_design {
                self.report_misplaced(&cables);
            }
        }
    }

    fn report_misplaced(&mut self, cables: &[Misplaced]) {
        let within =
            cables.iter().all(|one| self.homes[one.link.switch] == self.homes[one.belongs]);
        let mut faults: Vec<_> = (cables.iter())
            .map(|one| {
                let (adapter, socket) = (self.adapter(one.host, one.link), self.socket(one.link));
                format!(
                    "{adapter} is in {socket} instead of {}",
                    self.survey.switch_label(one.belongs)
                )
            })
            .collect();
        faults.sort();
        let remedy = match cables {
            [a, b] if a.belongs == b.link.switch && b.belongs == a.link.switch => {
                let mut sockets = [self.socket(a.link), self.socket(b.link)];
                sockets.sort();
                format!("Exchange the cables in {}.", list(sockets))
            }
            _ => "Move each cable to the switch named for it.".into(),
        };
        let (kind, why) = match within {
            true => (RAIL_SWAPPED, "where the rest of the group has that rail"),
            false => (MISCABLED, "where the rest of its own group is cabled"),
        };
        let finding =
            Finding::new(kind, Severity::Warning, format!("{}, {why}", list(faults)), remedy)
                .with_nodes(self.names(cables.iter().map(|one| one.host)))
                .with_switches(
                    self.labels(cables.iter().flat_map(|one| [one.link.switch, one.belongs])),
                );
        self.found.push(finding);
    }
}
