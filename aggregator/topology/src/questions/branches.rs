//! From the switches that findings name to the nodes whose traffic crosses them.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use foldhash::HashMap;
use topofleet_common::{Guid, NodeName, Rate, cabling::Port};

use crate::{
    infer::{TopologyPlan, plan::Working, survey::Survey, tree::homes},
    model::{
        End, Finding, Kind, Layout, Severity,
        ledger::{GroupId, GroupKind, SwitchRecord},
    },
};

/// A plan's switches by name. A *branch* is the nodes under one group, which reach all others by
/// that group's uplinks.
pub struct Branches<'a> {
    pub(super) working: &'a Working,
    pub(super) survey: &'a Survey,
    pub(super) layout: &'a Layout,
    /// Each switch of the tree, in sight or not, by its label.
    pub(super) named: HashMap<String, (GroupId, Guid)>,
    /// The group of each switch in sight.
    pub(super) homes: Vec<Option<GroupId>>,
    members: OnceCell<BTreeMap<GroupId, Vec<&'a NodeName>>>,
}

impl TopologyPlan {
    pub fn branches(&self) -> Branches<'_> {
        let working = &self.working;
        let (survey, layout) = (&*working.survey, &working.layout);
        let mut named = HashMap::default();
        for (&id, group) in layout.groups.iter().filter(|(_, g)| g.kind == GroupKind::Cabled) {
            named.extend(group.switches.iter().map(|it| (label(survey, it), (id, it.guid))));
        }
        let homes = homes(layout, survey, |group| group.kind == GroupKind::Cabled);
        Branches { working, survey, layout, named, homes, members: OnceCell::new() }
    }

    /// The nodes under any of these findings.
    pub fn nodes_below<'a>(
        &self,
        findings: impl IntoIterator<Item = &'a Finding>,
    ) -> Vec<&NodeName> {
        let branches = self.branches();
        let groups = findings.into_iter().flat_map(|finding| branches.groups_below(finding));
        branches.union(groups.collect())
    }

    /// The nodes that any of these findings names or is above, and those of the domains that it is about.
    pub fn nodes_concerned<'a>(
        &'a self,
        findings: impl Iterator<Item = &'a Finding> + Clone,
    ) -> BTreeSet<&'a NodeName> {
        let named = findings.clone().flat_map(|finding| &finding.nodes);
        let blocks = self.topology.blocks_about(findings.clone());
        let in_domains = blocks.into_iter().flat_map(|block| &block.nodes);
        named.chain(in_domains).chain(self.nodes_below(findings)).collect()
    }

    /// The nodes whose leaf, or whose whole pod, has no uplink left by one of these findings.
    pub fn nodes_cut_off(&self, findings: &[Finding]) -> Vec<&NodeName> {
        let critical = findings.iter().filter(|finding| finding.severity == Severity::Critical);
        if critical.clone().all(|finding| finding.switches.is_empty()) {
            return Vec::new();
        }
        let branches = self.branches();
        let mut groups: BTreeSet<_> = critical.flat_map(|it| branches.groups_below(it)).collect();
        let is_alone = |switch| branches.uplinks(switch).next().is_none();
        // Traffic goes round a spine, but a node's rail has only one leaf.
        groups.retain(|&id| match branches.tier(id) {
            0 => branches.present(id).any(is_alone),
            _ => branches.present(id).all(is_alone),
        });
        branches.union(groups)
    }
}

pub(super) fn label(survey: &Survey, switch: &SwitchRecord) -> String {
    match survey.switch(switch.guid) {
        Some(seen) => survey.switch_label(seen),
        None if switch.name.is_empty() => switch.guid.to_string(),
        None => switch.name.to_string(),
    }
}

/// Most of its links flap together, or it passes corrupt frames on.
fn blames_a_live_switch(finding: &Finding) -> bool {
    matches!(finding.kind, Kind::LinkErrors | Kind::LinkFlapping)
        && finding.cables().next().is_none()
}

impl<'a> Branches<'a> {
    /// Each branch whose way to the other nodes a finding is on. Under a leaf that is itself unsound,
    /// each node is a branch, since it reaches even its neighbours through that leaf.
    pub fn below(&self, finding: &Finding) -> Vec<&[&'a NodeName]> {
        let groups = self.groups_below(finding).into_iter().map(|id| self.members(id));
        let is_leaf = |name: &String| self.named.get(name).is_some_and(|it| self.tier(it.0) == 0);
        if blames_a_live_switch(finding) && finding.switches.iter().any(is_leaf) {
            return groups.flat_map(|members| members.chunks(1)).collect();
        }
        groups.collect()
    }

    /// Of a cable's two ends the lower counts, since the upper switch's other branches do not use it.
    pub(super) fn groups_below(&self, finding: &Finding) -> BTreeSet<GroupId> {
        if finding.cables().next().is_some() {
            let ends = self.cables_between_switches(finding);
            return ends.flat_map(|ends| self.lowest(ends.iter().map(|it| &*it.device))).collect();
        }
        if !finding.nodes.is_empty() {
            return BTreeSet::new();
        }
        let names = finding.switches.iter().map(String::as_str);
        let lowest = self.lowest(names.clone());
        let of_one_tier =
            names.filter_map(|it| self.named.get(it)).all(|(id, _)| lowest.contains(id));
        // A fault of a spine itself is on the uplinks of every group under it.
        let of_spine = |id: GroupId| {
            self.tier(id) > 0
                && of_one_tier
                && (finding.cause() == Kind::MissingSwitch
                    || blames_a_live_switch(finding)
                    || self.layout.groups[&id].parent.is_none())
        };
        let each = lowest.iter().map(|&id| if of_spine(id) { self.children(id) } else { vec![id] });
        each.flatten().collect()
    }

    pub(super) fn cables_between_switches<'f>(
        &self,
        finding: &'f Finding,
    ) -> impl Iterator<Item = &'f [End]> {
        finding.cables().filter(|ends| ends.iter().all(|end| self.named.contains_key(&*end.device)))
    }

    pub(super) fn lowest<'n>(&self, switches: impl Iterator<Item = &'n str>) -> BTreeSet<GroupId> {
        let mut groups: BTreeSet<_> =
            switches.filter_map(|name| Some(self.named.get(name)?.0)).collect();
        let lowest = groups.iter().map(|&id| self.tier(id)).min();
        groups.retain(|&id| Some(self.tier(id)) == lowest);
        groups
    }

    pub(super) fn tier(&self, id: GroupId) -> usize {
        self.layout.groups[&id].tier
    }

    /// As it is published.
    pub(super) fn name(&self, id: GroupId) -> String {
        let name = &self.layout.groups[&id].name;
        self.working.renamed.get(name).unwrap_or(name).to_string()
    }

    pub(super) fn children(&self, id: GroupId) -> Vec<GroupId> {
        let groups = self.layout.groups.iter();
        groups.filter(|(_, group)| group.parent == Some(id)).map(|(child, _)| *child).collect()
    }

    pub(super) fn present(&self, id: GroupId) -> impl Iterator<Item = usize> {
        self.layout.groups[&id].switches.iter().filter_map(|it| self.survey.switch(it.guid))
    }

    /// Whether `far` is above or beside the group of `switch`.
    pub(super) fn leads_out(&self, switch: usize, far: usize) -> bool {
        let homes = self.homes[switch].zip(self.homes[far]);
        homes.is_some_and(|(own, theirs)| self.layout.path(theirs).all(|id| id != own))
    }

    pub(super) fn uplinks(&self, switch: usize) -> impl Iterator<Item = (Port, usize, Rate)> {
        self.survey.trunks_of(switch).filter(move |&(_, far, _)| self.leads_out(switch, far))
    }

    /// By their cables, and not by any pin.
    pub(super) fn members(&self, id: GroupId) -> &[&'a NodeName] {
        let members = self.members.get_or_init(|| {
            let mut members = BTreeMap::<_, Vec<_>>::new();
            for (host, record) in self.survey.hosts.iter().zip(&self.working.records) {
                let leaf = record.group.filter(|_| host.scheduled);
                for id in leaf.into_iter().flat_map(|leaf| self.layout.path(leaf)) {
                    members.entry(id).or_default().push(&host.name);
                }
            }
            members
        });
        members.get(&id).map_or(&[], Vec::as_slice)
    }

    pub(super) fn union(&self, groups: BTreeSet<GroupId>) -> Vec<&'a NodeName> {
        let nodes: BTreeSet<_> = groups.into_iter().flat_map(|id| self.members(id)).collect();
        nodes.into_iter().copied().collect()
    }
}
