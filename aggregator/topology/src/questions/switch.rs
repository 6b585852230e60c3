//! One switch: its cables, the nodes that depend on it, and what they would lose without it.

use std::{cell::LazyCell, collections::BTreeSet};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use topofleet_common::{Guid, NodeName, Rate, natural_order};

use super::{Branches, branches::label};
use crate::{
    collections::grouped,
    infer::TopologyPlan,
    model::{End, ledger::GroupId},
    wording::{counted, list},
};

#[derive(Debug, Clone)]
pub struct SwitchDetail {
    pub name: String,
    pub guid: Guid,
    /// False for one that is only remembered.
    pub in_sight: bool,
    /// Its group's name and tier. A switch of a storage fabric has none.
    pub group: Option<(String, usize)>,
    /// By port.
    pub cables: Vec<SwitchCable>,
    /// The cables to other switches that it had and has no more. The ledger has only their number.
    pub lost_switch_cables: usize,
    /// Each node that depends on it is in one.
    pub losses: Vec<Loss>,
}

/// Its JSON, which is that of a cable that is down, is part of the database's format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SwitchCable {
    pub port: String,
    /// Its device is a GUID where nothing names the host.
    pub far: End,
    pub direction: Direction,
    /// `None` for one that is down.
    #[serde(skip)]
    pub rate: Option<Rate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Host,
    Down,
    Up,
    /// To a switch of the same tier, or one that is not in the tree.
    Across,
}

impl Direction {
    pub fn name(self) -> &'static str {
        ["host", "down", "up", "across"][self as usize]
    }
}

/// What some nodes lose without the switch.
#[derive(Debug, Clone)]
pub struct Loss {
    pub nodes: Vec<NodeName>,
    /// Of their own compute cables, or else of their group's uplink bandwidth. 0 if it is neither.
    pub percent: u8,
    /// Whether they, or one of their rails, can then not reach the other groups.
    pub cut_off: bool,
    /// It completes "they lose".
    pub what: String,
}

/// A [`Loss`] without its nodes, worst first.
type Effect = (std::cmp::Reverse<(bool, u8)>, String);

fn effect(cut_off: bool, part: u64, whole: u64, what: impl FnOnce(u8) -> String) -> Effect {
    let percent = ((part * 100 + whole / 2) / whole.max(1)).min(100) as u8;
    (std::cmp::Reverse((cut_off, percent)), what(percent))
}

impl TopologyPlan {
    /// Those in sight and those that a group remembers, as findings spell them.
    pub fn switches(&self) -> BTreeSet<(String, Guid)> {
        let survey = &self.working.survey;
        let remembered = self.working.layout.groups.values().flat_map(|group| &group.switches);
        let seen =
            survey.switches.iter().zip(0..).map(|(it, at)| (survey.switch_label(at), it.guid));
        seen.chain(remembered.map(|switch| (label(survey, switch), switch.guid))).collect()
    }

    /// The switches of the group that is published under this name, and whether each is in sight.
    pub fn switches_of(&self, group: &str) -> Vec<(String, bool)> {
        let branches = self.branches();
        let own = branches.named.iter().filter(|(_, (id, _))| branches.name(*id) == group);
        let in_sight = |guid| branches.survey.switch(guid).is_some();
        let mut own = Vec::from_iter(own.map(|(name, &(_, guid))| (name.clone(), in_sight(guid))));
        own.sort_by(|a, b| natural_order(&a.0, &b.0));
        own
    }

    /// The nodes that are cabled to any of these switches, or under the group of one above the leaves.
    /// Unlike [`Self::switch`], it is quick for thousands.
    pub fn nodes_under(&self, switches: &BTreeSet<(String, Guid)>) -> BTreeSet<&NodeName> {
        let (branches, survey) = (self.branches(), &*self.working.survey);
        let homes = switches.iter().filter_map(|(name, _)| Some(branches.named.get(name)?.0));
        let below = branches.union(homes.filter(|&id| branches.tier(id) > 0).collect());
        let seen = switches.iter().filter_map(|&(_, guid)| survey.switch(guid));
        let hosts = seen.flat_map(|at| survey.links_on(at)).filter_map(|link| link.host);
        let hosts = hosts.map(|host| &survey.hosts[host]).filter(|host| host.scheduled);
        hosts.map(|host| &host.name).chain(below).collect()
    }

    /// The nodes with a live cable to a switch. Once most of its cables are dead, the switch is the
    /// cause, and the nodes that it had count too.
    pub fn nodes_cabled_to(&self, guid: Guid) -> Vec<&NodeName> {
        let (survey, records) = (&self.working.survey, &self.working.records);
        let links = survey.switch(guid).into_iter().flat_map(|switch| survey.links_on(switch));
        let mut hosts: BTreeSet<_> = links.filter_map(|link| link.host).collect();
        let had = |host: &usize| records[*host].cables.iter().any(|cable| cable.switch == guid);
        let lost: Vec<_> =
            (0..records.len()).filter(had).filter(|it| !hosts.contains(it)).collect();
        if hosts.is_empty() || (lost.len() > 2 && lost.len() > hosts.len()) {
            hosts.extend(lost);
        }
        let hosts = hosts.into_iter().map(|host| &survey.hosts[host]);
        hosts.filter(|host| host.scheduled).map(|host| &host.name).collect()
    }

    /// Each switch of the tree that a later plan does not see, with its cables to other switches.
    pub fn switches_gone_in(&self, later: &Self) -> Vec<(Guid, Vec<SwitchCable>)> {
        let branches = LazyCell::new(|| self.branches());
        let all = self.working.survey.switches.iter().map(|switch| switch.guid).enumerate();
        let gone = all.filter(|&(at, guid)| {
            later.working.survey.switch(guid).is_none() && branches.homes[at].is_some()
        });
        gone.map(|(at, guid)| (guid, branches.switch_cables(at).collect())).collect()
    }

    /// One of [`Self::switches`].
    pub fn switch(&self, name: String, guid: Guid) -> SwitchDetail {
        let branches = self.branches();
        let (survey, seen) = (branches.survey, branches.survey.switch(guid));
        let home = branches.named.values().find(|it| it.1 == guid).map(|it| it.0);
        let mut cables = branches.host_cables(guid);
        cables.extend(seen.into_iter().flat_map(|switch| branches.switch_cables(switch)));
        cables.sort_by(|a, b| natural_order(&a.port, &b.port));
        let mut records = home.into_iter().flat_map(|id| &branches.layout.groups[&id].switches);
        let had = records.find(|record| record.guid == guid).map_or(0, |record| record.trunks);

        let mut effects: HashMap<_, _> =
            home.into_iter().flat_map(|id| branches.losses_below(id, guid)).collect();
        let cabled = self.nodes_cabled_to(guid).into_iter();
        effects.extend(cabled.filter_map(|node| Some((node, branches.loss_of(node, guid)?))));
        if let Some(switch) = seen.filter(|_| home.is_none() && effects.is_empty()) {
            effects.extend(branches.losses_outside_the_tree(switch));
        }
        let losses = grouped(effects.into_iter().map(|(node, effect)| (effect, node.clone())));
        let losses = losses.into_iter().map(|((std::cmp::Reverse(worst), what), mut nodes)| {
            nodes.sort();
            Loss { nodes, percent: worst.1, cut_off: worst.0, what }
        });
        SwitchDetail {
            name,
            guid,
            in_sight: seen.is_some(),
            group: home.map(|id| (branches.name(id), branches.tier(id))),
            cables,
            lost_switch_cables: had
                .saturating_sub(seen.map_or(0, |at| survey.neighbours[at].len())),
            losses: losses.collect(),
        }
    }
}

impl<'a> Branches<'a> {
    fn host_cables(&self, guid: Guid) -> Vec<SwitchCable> {
        let (survey, direction) = (self.survey, Direction::Host);
        let links = survey.switch(guid).into_iter().flat_map(|switch| survey.links_on(switch));
        let mut cables = Vec::from_iter(links.clone().map(|link| {
            let named = link.host.map(|host| survey.hosts[host].name.to_string());
            let far = End::new(named.unwrap_or_else(|| link.guid.to_string()), survey.device(link));
            let port = survey.port_name(link.port).into();
            SwitchCable { port, far, direction, rate: Some(link.rate) }
        }));
        for (host, record) in survey.hosts.iter().zip(&self.working.records) {
            let had = record.cables.iter().filter(|cable| cable.switch == guid);
            for cable in had.filter(|cable| links.clone().all(|link| link.port != cable.port)) {
                let named = cable.port_name.as_deref().map(String::from);
                let port = named.unwrap_or_else(|| survey.port_name(cable.port).into());
                let far = End::new(&host.name, cable.device.clone());
                cables.push(SwitchCable { port, far, direction, rate: None });
            }
        }
        cables
    }

    fn switch_cables(&self, switch: usize) -> impl Iterator<Item = SwitchCable> {
        let survey = self.survey;
        survey.trunks_at(switch).map(move |trunk| {
            let near = usize::from(trunk.switches[1] == switch);
            let (far, port) = (trunk.switches[1 - near], trunk.ports[1 - near]);
            SwitchCable {
                port: survey.port_name(trunk.ports[near]).into(),
                far: End::new(survey.switch_label(far), survey.port_name(port)),
                direction: self.direction([switch, far].map(|at| self.homes[at])),
                rate: Some(trunk.rate),
            }
        })
    }

    /// From a switch of the first group to one of the second.
    fn direction(&self, homes: [Option<GroupId>; 2]) -> Direction {
        match homes.map(|home| home.map(|id| self.tier(id))) {
            [Some(own), Some(theirs)] if theirs < own => Direction::Down,
            [Some(own), Some(theirs)] if theirs > own => Direction::Up,
            _ => Direction::Across,
        }
    }

    pub(super) fn direction_by_name(&self, switch: &str, far: &str) -> Direction {
        match far.parse().ok().and_then(|node| self.survey.host(&node)) {
            Some(_) => Direction::Host,
            None => self.direction([switch, far].map(|name| Some(self.named.get(name)?.0))),
        }
    }

    /// For a node that is cabled to the switch, or was.
    fn loss_of(&self, node: &NodeName, guid: Guid) -> Option<Effect> {
        let host = self.survey.host(node)?;
        let live =
            self.survey.compute_links(host).map(|link| self.survey.switches[link.switch].guid);
        let (live, others) = (live.clone().count(), live.filter(|it| *it != guid).count());
        let had = self.working.records[host].cables.iter().filter(|it| it.switch == guid).count();
        let lost = had.max(live - others);
        Some(effect(others == 0 && lost > 0, lost as u64, (lost + others) as u64, |_| {
            match (lost, others) {
                (0, _) => "a cable to a fabric that the GPUs do not use".into(),
                (_, 0) => "every compute cable".into(),
                _ => format!("{lost} of {}", counted(lost + others, "compute cable")),
            }
        }))
    }

    /// For a spine of a storage fabric, or one over a cluster's only leaf group.
    fn losses_outside_the_tree(&self, switch: usize) -> Vec<(&'a NodeName, Effect)> {
        let (survey, own) = (self.survey, &self.survey.switches[switch]);
        let links = survey.links.iter().filter(|link| match own.compute {
            true => survey.neighbours[switch].contains(&link.switch),
            false => survey.switches[link.switch].fabric == own.fabric,
        });
        let hosts = links.filter_map(|link| Some(&survey.hosts[link.host?]));
        let effect = effect(false, 0, 0, |_| "some paths between the leaves of its fabric".into());
        hosts.filter(|host| host.scheduled).map(|host| (&host.name, effect.clone())).collect()
    }

    /// For each node under a switch of an upper tier.
    fn losses_below(&self, home: GroupId, guid: Guid) -> Vec<(&'a NodeName, Effect)> {
        let (seen, mut rates) = (self.survey.switch(guid), HashMap::default());
        let missing = self.layout.groups[&home].switches.len() - self.present(home).count();
        let mut losses = Vec::new();
        for child in self.children(home) {
            let uplinks = self.bandwidth(child, &HashSet::default(), &mut rates);
            let stranded = self.present(child).filter(|&switch| {
                let far: Vec<_> = self.uplinks(switch).map(|(_, far, _)| Some(far)).collect();
                far.iter().all(|far| *far == seen) && far.is_empty() == seen.is_none()
            });
            let stranded = Vec::from_iter(stranded.map(|switch| self.survey.switch_label(switch)));
            let left = uplinks.sum(|_, _| true);
            // A dead switch's cables are not remembered, so it gets its share of all that is gone.
            let (part, whole) = match seen {
                Some(switch) => (uplinks.sum(|_, far| far == switch), left),
                None => (uplinks.built - left, uplinks.built * missing.max(1) as u64),
            };
            let is_leaf = self.tier(child) == 0;
            let cut_off = (is_leaf && !stranded.is_empty()) || (part == whole && part > 0);
            let effect = effect(cut_off, part, whole, |percent| {
                let share = format!("{percent}% of their group's uplink bandwidth");
                match cut_off && !stranded.is_empty() {
                    true => format!("{share}, and the last uplink of {}", list(&stranded)),
                    false => share,
                }
            });
            let nodes = self.members(child).iter().filter(|_| part > 0 || seen.is_none());
            losses.extend(nodes.map(|&node| (node, effect.clone())));
        }
        losses
    }
}
