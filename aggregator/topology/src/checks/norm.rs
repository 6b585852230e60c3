//! How the nodes of a leaf group are usually cabled.

use std::{cmp::Reverse, collections::BTreeMap};

use topofleet_common::{SmolStr, cabling::Port};

use super::view::View;
use crate::{
    collections::{commonest, count_of, grouped, tally, usual},
    infer::survey::{Link, Survey},
    model::ledger::GroupId,
};

/// What identifies a rail on a node. The PCI address is preferred, since names follow boot order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rail {
    Pci(SmolStr),
    Device(SmolStr),
}

pub fn rails_of(survey: &Survey, link: &Link) -> impl Iterator<Item = Rail> {
    let pci = survey.data_port(link).and_then(|port| port.pci_address.clone());
    let device = Some(survey.device(link)).filter(|device| !device.is_empty());
    pci.map(Rail::Pci).into_iter().chain(device.map(Rail::Device))
}

/// Where a group's cables of one rail go.
#[derive(Default)]
pub struct Route {
    /// At least half of the nodes have it, or should.
    pub common: bool,
    /// Most of them are in the group's own leaves. A storage port's need not be.
    pub at_home: bool,
    pub leaf: Option<usize>,
}

/// The cabling that most nodes of one leaf group have, by which each of them is judged.
pub struct Norm {
    pub group: GroupId,
    /// Its hosts that have a live compute cable.
    pub cabled: Vec<usize>,
    /// How many cables a sound node has, and the model of most that have as many.
    pub cables: usize,
    pub model: SmolStr,
    /// The same for each model that the group has several of.
    by_model: BTreeMap<SmolStr, usize>,
    /// How many of those hosts are on each switch.
    pub nodes_on: Vec<(usize, usize)>,
    /// The cables that a node has to each of the group's leaves.
    pub expected: Vec<(usize, usize)>,
    pub rails: BTreeMap<Rail, Route>,
}

impl Norm {
    pub fn rail(&self, survey: &Survey, link: &Link) -> Option<(Rail, usize)> {
        rails_of(survey, link).find_map(|rail| self.rails.get(&rail)?.leaf.map(|leaf| (rail, leaf)))
    }

    pub fn leaf_of(&self, device: &SmolStr) -> Option<usize> {
        self.rails.get(&Rail::Device(device.clone())).filter(|route| route.common)?.leaf
    }

    /// Whether a switch is one of the group's leaves.
    pub fn expects(&self, switch: usize) -> bool {
        count_of(&self.expected, &switch) > 0
    }

    /// The devices that most nodes have on a leaf.
    pub fn devices_on(&self, leaf: usize) -> impl Iterator<Item = &SmolStr> {
        self.common_devices().filter(move |entry| entry.1.leaf == Some(leaf)).map(|entry| entry.0)
    }

    pub fn common_devices(&self) -> impl Iterator<Item = (&SmolStr, &Route)> {
        self.rails.iter().filter_map(|(rail, route)| match rail {
            Rail::Device(device) if route.common => Some((device, route)),
            _ => None,
        })
    }

    /// The devices that most nodes have on the group's own leaves.
    pub fn own_devices(&self) -> impl Iterator<Item = &SmolStr> {
        self.common_devices().filter(|entry| entry.1.at_home).map(|entry| entry.0)
    }

    /// Overrules the majority on where a device belongs.
    pub fn assign(&mut self, view: &View, device: &SmolStr, leaf: usize) {
        let survey = view.survey;
        let links = self.cabled.iter().flat_map(|&host| survey.compute_links(host));
        let named = links.filter(|link| survey.device(link) == *device);
        let pci = commonest(named.filter_map(|link| survey.data_port(link)?.pci_address.as_ref()));
        let pci = pci.map(|(address, _)| Rail::Pci(address.clone()));
        if let Err(at) = self.expected.binary_search_by_key(&leaf, |entry| entry.0) {
            self.expected.insert(at, (leaf, 1));
        }
        for rail in pci.into_iter().chain([Rail::Device(device.clone())]) {
            self.rails.insert(rail, Route { common: true, at_home: true, leaf: Some(leaf) });
        }
    }

    /// Adds a rail that other groups have, and that too few nodes of this one do.
    pub fn add_rail(&mut self, view: &View, device: &SmolStr, leaf: usize) {
        self.assign(view, device, leaf);
        self.cables += 1;
        self.by_model.insert(self.model.clone(), self.cables);
    }

    /// The cables that a host should have.
    pub fn cables_for(&self, view: &View, host: usize) -> usize {
        self.by_model.get(&view.model(host)).copied().unwrap_or(self.cables)
    }

    /// A login or storage node among GPU nodes has fewer ports by design.
    pub fn is_smaller_machine(&self, view: &View, host: usize) -> bool {
        view.survey.compute_links(host).count() * 2 <= self.cables && view.model(host) != self.model
    }

    /// A rail-optimised node has the same port on each of its leaves, next to its neighbours'.
    pub fn usual_port(&self, view: &View, host: usize) -> Option<Port> {
        let own = |host: usize| {
            let ports = view.survey.compute_links(host).map(|link| link.port);
            commonest(ports.clone()).filter(|it| it.1 * 2 > ports.count()).map(|it| it.0)
        };
        let beside = |step: i32| {
            let at = self.cabled.binary_search(&host).ok()?.checked_add_signed(step as isize)?;
            own(*self.cabled.get(at)?)?.number()?.checked_add_signed(-step).map(Port)
        };
        let is_own = |port: &Port| view.survey.compute_links(host).any(|link| link.port == *port);
        own(host).or_else(|| [-1, 1].into_iter().filter_map(beside).find(is_own))
    }
}

/// The number of cables of a sound node: one that a third of the nodes have, since faults only take
/// cables away. If most have half of that or less, the third are larger machines, and the median counts.
fn whole_count(mut totals: Vec<usize>) -> usize {
    totals.sort_unstable_by(|a, b| b.cmp(a));
    let at = |position| totals.get(position).copied().unwrap_or(0);
    let (high, middle) =
        (at(totals.len().saturating_sub(1) / 3), at(totals.len().saturating_sub(1) / 2));
    if middle * 2 <= high { middle } else { high }
}

pub fn norm_of(view: &View, group: GroupId) -> Norm {
    let survey = view.survey;
    let cabled = view.cabled(group);
    let totals = cabled.iter().map(|&host| (view.model(host), survey.compute_links(host).count()));
    let by_model = grouped(totals);
    let whole = whole_count(by_model.values().flatten().copied().collect());
    let with_all = |totals: &[usize]| totals.iter().filter(|&&total| total == whole).count();
    let model = by_model.iter().max_by_key(|(_, totals)| with_all(totals));
    let model = model.map(|it| it.0.clone()).unwrap_or_default();
    let several = by_model.into_iter().filter(|(_, totals)| totals.len() > 1);
    let per_host =
        cabled.iter().flat_map(|&host| tally(survey.compute_links(host).map(|l| l.switch)));
    let per_switch = grouped(per_host);
    let expected = per_switch.iter().filter_map(|(&switch, counts)| {
        let own = view.homes[switch] == Some(group) && counts.len() * 3 >= cabled.len();
        Some((switch, usual(counts.iter().copied()).filter(|_| own)?))
    });
    let expected: Vec<_> = expected.collect();
    Norm {
        group,
        cables: whole,
        model,
        by_model: several.map(|(model, totals)| (model, whole_count(totals))).collect(),
        nodes_on: per_switch.iter().map(|(&switch, counts)| (switch, counts.len())).collect(),
        rails: routes(view, group, &cabled, &expected),
        expected,
        cabled,
    }
}

/// Each rail gets the leaf that takes half of its cables. The clearest choose first, so that two
/// rails that are split evenly between two leaves get one each.
fn routes(
    view: &View,
    group: GroupId,
    cabled: &[usize],
    expected: &[(usize, usize)],
) -> BTreeMap<Rail, Route> {
    let survey = view.survey;
    let links = cabled.iter().flat_map(|&host| survey.compute_links(host));
    let links = links.flat_map(|link| rails_of(survey, link).map(|rail| (rail, link.switch)));
    let (mut routes, mut claims) = (BTreeMap::new(), Vec::new());
    for (rail, switches) in grouped(links) {
        let own = switches.iter().copied().filter(|&leaf| view.homes[leaf] == Some(group));
        let (common, at_home) =
            (switches.len() * 2 >= cabled.len(), own.clone().count() * 2 >= switches.len());
        let most = tally(own).into_iter().filter(|it| it.1 > 1 && it.1 * 2 >= switches.len());
        claims.extend(most.map(|(leaf, links)| (Reverse(links), rail.clone(), leaf)));
        routes.insert(rail, Route { common, at_home, leaf: None });
    }
    claims.sort();
    let mut taken = BTreeMap::<_, usize>::new();
    for (_, rail, leaf) in claims {
        let taken = taken.entry((matches!(rail, Rail::Pci(_)), leaf)).or_default();
        if let Some(route) = routes.get_mut(&rail).filter(|route| route.leaf.is_none())
            && (!route.common || *taken < count_of(expected, &leaf).max(1))
        {
            *taken += usize::from(route.common);
            route.leaf = Some(leaf);
        }
    }
    routes
}
