//! Which switches hang from which. The tree knows only those between the nodes and its root, so the
//! cores above that and the switches with no node beneath them are added here.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashMap;

use crate::{
    collections::{commonest, count_of, grouped, heaviest, sum_by_key, tally},
    infer::survey::Survey,
    model::{
        Layout,
        ledger::{GroupId, GroupKind},
    },
};

/// A switch with this many adapters is a leaf. A core has a fabric manager at most.
const HOSTS_OF_A_LEAF: usize = 3;

/// The switches of one group, and those that hang from them.
pub struct Family {
    /// `None` for switches outside the tree.
    pub group: Option<GroupId>,
    /// The tier of the upper switches.
    pub tier: usize,
    pub uppers: Vec<usize>,
    pub lowers: Vec<usize>,
}

/// Every list but the first two has an entry for each switch.
pub struct Tiers {
    pub families: Vec<Family>,
    /// Cores that reach only one pod, and that the tree therefore lacks.
    pub stranded: Vec<usize>,
    /// The family in which it is an upper switch.
    pub as_upper: Vec<Option<usize>>,
    /// The family in which it is a lower one.
    pub as_lower: Vec<Option<usize>>,
    /// Its cables to each upper switch of that family.
    pub uplinks: Vec<Vec<(usize, usize)>>,
    /// Switches that share most of their upper ones are a plane, which is known by one of them.
    pub plane: Vec<Option<usize>>,
}

impl Tiers {
    pub fn new(survey: &Survey, layout: &Layout, homes: &[Option<GroupId>]) -> Self {
        let count = survey.switches.len();
        let mut tiers = Self {
            families: Vec::new(),
            stranded: Vec::new(),
            as_upper: vec![None; count],
            as_lower: vec![None; count],
            uplinks: vec![Vec::new(); count],
            plane: vec![None; count],
        };
        let mut present = grouped((0..count).filter_map(|at| Some((homes[at]?, at))));
        let groups = layout.groups.iter();
        let groups =
            groups.filter(|(_, it)| it.kind == GroupKind::Cabled && !it.switches.is_empty());
        let mut family_of = BTreeMap::new();
        for (&id, group) in groups.clone() {
            let uppers = present.remove(&id).unwrap_or_default();
            family_of.insert(id, tiers.add_family(Some(id), group.tier, uppers));
        }
        for (id, group) in groups.filter(|(_, group)| !group.parent_assumed) {
            if let Some(&above) = group.parent.and_then(|parent| family_of.get(&parent)) {
                tiers.hang(survey, above, tiers.families[family_of[id]].uppers.clone());
            }
        }
        // Each new family takes switches that had none, so the list ends.
        let mut next = 0;
        while next < tiers.families.len() {
            tiers.add_neighbours(survey, next);
            next += 1;
        }
        (0..tiers.families.len()).for_each(|family| tiers.find_planes(family));
        tiers
    }

    pub fn tier(&self, switch: usize) -> Option<usize> {
        self.as_upper[switch].map(|family| self.families[family].tier)
    }

    /// How many uplinks a switch has.
    pub fn total(&self, switch: usize) -> usize {
        self.uplinks[switch].iter().map(|uplink| uplink.1).sum()
    }

    /// Whether a cable between these two is an uplink of the first.
    pub fn leads_up(&self, switch: usize, far: usize) -> bool {
        self.as_lower[switch].is_some() && self.as_lower[switch] == self.as_upper[far]
    }

    fn add_family(&mut self, group: Option<GroupId>, tier: usize, uppers: Vec<usize>) -> usize {
        let at = self.families.len();
        uppers.iter().for_each(|&switch| self.as_upper[switch] = Some(at));
        self.families.push(Family { group, tier, uppers, lowers: Vec::new() });
        at
    }

    fn cables_into(&self, survey: &Survey, family: usize, switch: usize) -> Vec<(usize, usize)> {
        let far = survey.neighbours[switch].iter().copied();
        tally(far.filter(|&far| self.as_upper[far] == Some(family)))
    }

    fn hang(&mut self, survey: &Survey, family: usize, lowers: Vec<usize>) {
        for &switch in &lowers {
            self.as_lower[switch] = Some(family);
            self.uplinks[switch] = self.cables_into(survey, family, switch);
        }
        self.families[family].lowers.extend(lowers);
    }

    /// Puts the switches outside the tree that are next to a family below it, or above.
    fn add_neighbours(&mut self, survey: &Survey, at: usize) {
        let Family { tier, ref uppers, .. } = self.families[at];
        let is_top = uppers.iter().all(|&switch| self.as_lower[switch].is_none());
        if tier == 0 && !is_top {
            return;
        }
        let far = uppers.iter().flat_map(|&switch| &survey.neighbours[switch]).copied();
        let loose = tally(far.filter(|&far| self.as_upper[far].is_none())).into_iter();
        let loose = loose.map(|entry| entry.0).filter(|&switch| {
            let families = survey.neighbours[switch].iter().filter_map(|&far| self.as_upper[far]);
            commonest(families).is_some_and(|(family, _)| family == at)
        });
        let (mut below, above): (Vec<_>, Vec<_>) =
            loose.partition(|&switch| !is_top || self.is_like_a_lower(survey, at, switch));
        if !above.is_empty() {
            let lowers = uppers.clone();
            let top = self.add_family(None, tier + 1, above);
            self.hang(survey, top, lowers);
        }
        below.retain(|_| tier > 0);
        let stranded = below.extract_if(.., |switch| self.is_stranded_above(survey, at, *switch));
        for switch in Vec::from_iter(stranded) {
            self.raise(survey, at, switch);
        }
        if !below.is_empty() {
            self.hang(survey, at, below.clone());
            self.add_family(None, tier - 1, below);
        }
    }

    /// A core that has lost its spines in the other pods leads nowhere, so the tree lacks it, and
    /// its last spine seems to have no uplink.
    fn is_stranded_above(&self, survey: &Survey, family: usize, switch: usize) -> bool {
        let lacks_uplinks =
            |&far: &usize| self.as_upper[far] == Some(family) && self.total(far) == 0;
        survey.neighbours[switch].iter().all(lacks_uplinks)
            && !self.is_like_a_lower(survey, family, switch)
    }

    /// Adds a switch to those above a family.
    fn raise(&mut self, survey: &Survey, family: usize, switch: usize) {
        let uppers = self.families[family].uppers.clone();
        let Some(above) = uppers.iter().find_map(|&upper| self.as_lower[upper]) else { return };
        self.as_upper[switch] = Some(above);
        self.families[above].uppers.push(switch);
        self.stranded.push(switch);
        for upper in uppers {
            self.uplinks[upper] = self.cables_into(survey, above, upper);
        }
    }

    /// Under one tier of spines, an empty leaf and a core can have the same neighbours. The leaf
    /// also has its uplinks in the ports that other leaves use.
    fn is_like_a_lower(&self, survey: &Survey, family: usize, switch: usize) -> bool {
        let own = self.cables_into(survey, family, switch);
        let total: usize = own.iter().map(|cables| cables.1).sum();
        let ports = |switch| {
            let up = survey.trunks_of(switch).filter(|end| self.as_upper[end.1] == Some(family));
            up.map(|end| end.0).collect::<Vec<_>>()
        };
        let own_ports = ports(switch);
        let is_like = |&lower: &usize| {
            shared(&own, &self.uplinks[lower]) * 2 > total
                && ports(lower).iter().filter(|port| own_ports.contains(port)).count() * 2 > total
        };
        survey.links_on(switch).count() >= HOSTS_OF_A_LEAF
            || self.families[family].lowers.iter().any(is_like)
    }

    /// The commonest sets of uplinks start the planes, so that a faulty switch starts none.
    fn find_planes(&mut self, family: usize) {
        let lowers = self.families[family].lowers.iter().map(|&at| (&self.uplinks[at], at));
        let mut alike = Vec::from_iter(grouped(lowers.filter(|it| !it.0.is_empty())).into_values());
        alike.sort_by_key(|all| {
            (Reverse((all.len(), self.total(all[0]))), self.uplinks[all[0]].len())
        });
        let mut founders = HashMap::<usize, Vec<usize>>::default();
        for switches in alike {
            let (first, own) = (switches[0], &self.uplinks[switches[0]]);
            let overlaps = own.iter().flat_map(|(upper, cables)| {
                let with = |&founder: &usize| {
                    (founder, count_of(&self.uplinks[founder], upper).min(*cables))
                };
                founders.get(upper).into_iter().flatten().map(with).collect::<Vec<_>>()
            });
            // Of two uplinks, one can be astray.
            let enough = self.total(first) + usize::from(switches.len() > 1);
            let closest = heaviest(sum_by_key(overlaps)).filter(|it| it.1 * 2 >= enough);
            let plane = closest.map_or(first, |it| it.0);
            if plane == first {
                own.iter().for_each(|(upper, _)| founders.entry(*upper).or_default().push(first));
            }
            switches.iter().for_each(|&switch| self.plane[switch] = Some(plane));
        }
    }
}

fn shared(one: &[(usize, usize)], other: &[(usize, usize)]) -> usize {
    one.iter().map(|(upper, cables)| count_of(other, upper).min(*cables)).sum()
}
