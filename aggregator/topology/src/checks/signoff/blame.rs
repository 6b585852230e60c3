//! Which racks a finding fails, and which nodes it keeps from being ready.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use topofleet_common::NodeName;

use super::Aspect;
use crate::{
    checks::view::{View, remembered_label},
    collections::grouped,
    model::{
        Finding, Kind, Move, Severity, Subject, Topology, UNPLACED,
        ledger::{GroupId, GroupKind},
    },
};

pub struct Blame<'a> {
    pub topology: &'a Topology,
    /// By label, whether in sight or only remembered.
    switches: HashMap<String, Switch>,
}

struct Switch {
    tier: usize,
    /// The leaf groups beneath it, as the topology numbers them.
    racks: Vec<usize>,
}

/// The racks that a finding fails, each on one aspect, and the nodes that it keeps from being ready.
#[derive(Default)]
pub struct Impact<'a> {
    pub groups: BTreeSet<(usize, Aspect)>,
    pub nodes: Vec<&'a NodeName>,
}

impl<'a> Blame<'a> {
    pub fn new(view: &View<'a>) -> Self {
        let (topology, layout, tiers) = (&view.plan.topology, &view.working.layout, &view.tiers);
        let leaves = view.members.iter().flat_map(|(&leaf, hosts)| {
            let places = hosts.iter().filter_map(|&host| topology.nodes.get(view.name(host)));
            let places = BTreeSet::from_iter(places.map(|place| place.group));
            layout.path(leaf).map(move |up| (up, places.clone()))
        });
        let beneath: BTreeMap<GroupId, Vec<usize>> = (grouped(leaves).into_iter())
            .map(|(id, places)| (id, places.into_iter().flatten().collect()))
            .collect();
        let of_group = |id: &GroupId| beneath.get(id).cloned().unwrap_or_default();
        let mut switches = HashMap::default();
        for (id, group) in layout.groups.iter().filter(|it| it.1.kind == GroupKind::Cabled) {
            let gone = group.switches.iter().filter(|it| view.survey.switch(it.guid).is_none());
            switches.extend(gone.map(|it| {
                (remembered_label(it), Switch { tier: group.tier, racks: of_group(id) })
            }));
        }
        // A family outside the tree comes after those that hang from it.
        let mut of_family = Vec::<Vec<usize>>::new();
        for family in &tiers.families {
            let below =
                BTreeSet::from_iter(family.lowers.iter().filter_map(|&it| tiers.as_upper[it]));
            let below = below.into_iter().filter_map(|at| of_family.get(at)).flatten().copied();
            let leaves = family.group.as_ref().map_or_else(|| below.collect(), of_group);
            let each = |&at: &usize| {
                (view.survey.switch_label(at), Switch { tier: family.tier, racks: leaves.clone() })
            };
            switches.extend(family.uppers.iter().map(each));
            of_family.push(leaves);
        }
        // A leaf with no uplink is in no family, but its hosts show whose it is.
        let survey = view.survey;
        for leaf in (0..survey.switches.len()).filter(|&it| survey.neighbours[it].is_empty()) {
            let hosts = survey.links_on(leaf).filter_map(|link| link.host);
            let places = hosts.filter_map(|host| topology.nodes.get(view.name(host)));
            let groups = BTreeSet::from_iter(places.map(|place| place.group));
            switches
                .entry(survey.switch_label(leaf))
                .or_insert(Switch { tier: 0, racks: Vec::from_iter(groups) });
        }
        Self { topology, switches }
    }

    pub fn is_rack(&self, group: usize) -> bool {
        self.topology.groups[group].name != UNPLACED
    }

    /// The leaf group of a node or of a leaf switch.
    pub fn group_of(&self, device: &str) -> Option<usize> {
        let of_node = self.topology.nodes.get(device).map(|place| place.group);
        of_node
            .or_else(|| self.switches.get(device).filter(|it| it.tier == 0)?.racks.first().copied())
    }

    /// `None` for a finding that does not bear on a sign-off.
    pub fn impact(&self, finding: &'a Finding) -> Option<Impact<'a>> {
        use Kind::*;
        let serious = finding.severity > Severity::Info;
        let Some(aspect) = Aspect::of(finding.kind) else {
            let doubts = [
                ComputeFabricUnsure,
                PlanConflict,
                PlanUnclear,
                SourceDisagrees,
                SourceFailed,
                SourceStale,
            ];
            return (serious && doubts.contains(&finding.kind)).then(Impact::default);
        };
        if finding.kind == DomainShort {
            return self.short_domain(finding);
        }
        let mut impact = Impact::default();
        // A cable that differs from the plan also fails the rails, unless it is in the right switch.
        let changes_switch =
            |step: &Move| step.from().map(|it| &it.device) != step.to().map(|it| &it.device);
        let in_wrong_switch = aspect == Aspect::Plan
            && finding.moves.iter().any(|it| it.to().is_some() && changes_switch(it));
        for node in &finding.nodes {
            let group = self.topology.nodes.get(node).map(|place| place.group);
            impact.groups.extend(group.map(|group| (group, aspect)));
            // A plan's finding takes the place of the one that says that the node is not there.
            let also =
                |group| (group, if self.is_rack(group) { Aspect::Rails } else { Aspect::Nodes });
            impact.groups.extend(group.filter(|_| in_wrong_switch).map(also));
            impact.nodes.push(node);
        }
        let is_node = |device: &str| self.topology.nodes.contains_key(device);
        let cables = finding.cables().map(|ends| Vec::from_iter(ends.iter().map(|it| &*it.device)));
        let mut parts = Vec::from_iter(cables.filter(|ends| !ends.iter().any(|end| is_node(end))));
        if parts.is_empty() && impact.groups.is_empty() {
            parts.push(finding.switches.iter().map(String::as_str).collect());
        }
        // An absent switch serves what is below it, and not all that is below the switches above it.
        let tier = |device: &&str| Some(self.switches.get(*device)?.tier);
        let bottom = parts.iter().flatten().filter_map(tier).min();
        parts.retain(|devices| {
            let mut tiers = devices.iter().map(tier);
            tiers.clone().all(|it| it.is_some()) || tiers.any(|it| it == bottom)
        });
        // The other branches of a cable's upper switch do not use it.
        for devices in parts {
            let known = Vec::from_iter(devices.iter().filter_map(|&it| self.switches.get(it)));
            let lowest = known.iter().map(|switch| switch.tier).min();
            let is_uplink = known.len() > 1 || aspect == Aspect::Uplinks;
            let above_leaves = lowest > Some(0);
            let aspect = match aspect {
                Aspect::Rails if is_uplink || above_leaves => Aspect::Uplinks,
                other => other,
            };
            let stops_jobs = finding.severity == Severity::Critical || (is_uplink && !above_leaves);
            for &group in known.iter().filter(|it| Some(it.tier) == lowest).flat_map(|it| &it.racks)
            {
                impact
                    .groups
                    .extend((in_wrong_switch && is_uplink).then_some((group, Aspect::Uplinks)));
                if impact.groups.insert((group, aspect)) && stops_jobs {
                    impact.nodes.extend(&self.topology.groups[group].nodes);
                }
            }
        }
        serious.then_some(impact)
    }

    /// A rack that lacks trays fails. One that is partitioned has them all, and a lone server or one
    /// with just half as many is another model.
    fn short_domain(&self, finding: &Finding) -> Option<Impact<'a>> {
        let [Subject::Domain(cluster)] = &finding.subjects[..] else { return None };
        let blocks = self.topology.blocks.iter();
        let own = blocks.filter(|it| it.domain.as_ref().is_some_and(|it| it.cluster == *cluster));
        let trays = Vec::from_iter(own.flat_map(|block| &block.nodes));
        let whole = self.topology.block_size;
        let groups = trays.iter().map(|&node| (self.topology.nodes[node].group, Aspect::Nvlink));
        ((2..whole).contains(&trays.len()) && trays.len() * 2 != whole)
            .then(|| Impact { groups: groups.collect(), nodes: Vec::new() })
    }
}
