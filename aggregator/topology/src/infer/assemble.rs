//! Turns the ledger into the topology to publish, with the configuration's pins and renames.

use std::collections::BTreeMap;

use topofleet_common::{NodeName, SmolStr, natural_order, parallel};

use crate::{
    collections::{grouped, tally},
    infer::survey::Survey,
    model::{
        Block, Finding, Group, Kind, Layout, NodeRecord, Placement, Settings, Severity, Subject,
        Topology, UNPLACED,
        ledger::{BlockId, GroupId},
        naming::Names,
    },
};

/// Moves the pinned hosts to their groups.
pub fn pin(
    places: &mut [Option<GroupId>],
    layout: &Layout,
    survey: &Survey,
    settings: &Settings,
    remarks: &mut Vec<Finding>,
) {
    for (name, nodes) in &settings.pin {
        let called = |own: &SmolStr| {
            own == name || settings.rename.get(own).is_some_and(|new| new.0 == *name)
        };
        match layout.groups.iter().find(|(_, group)| group.tier == 0 && called(&group.name)) {
            Some((&id, _)) => {
                nodes
                    .0
                    .iter()
                    .filter_map(|node| survey.host(node))
                    .for_each(|host| places[host] = Some(id));
            }
            None => remarks.push(ignored_setting(
                &format!("pin.{name}"),
                format!("topology.pin names {name:?}, which is no leaf group"),
            )),
        }
    }
}

pub struct Assembly<'a> {
    pub survey: &'a Survey,
    pub layout: &'a Layout,
    pub records: &'a [NodeRecord],
    pub places: &'a [Option<GroupId>],
    pub order: &'a [Option<BlockId>],
}

impl Assembly<'_> {
    pub fn topology(&self) -> Topology {
        let hosts: Vec<_> =
            (0..self.records.len()).filter(|&host| self.survey.hosts[host].scheduled).collect();
        let ((groups, group_of), (blocks, block_size, seats)) =
            parallel::both(hosts.len(), || self.groups(&hosts), || self.blocks(&hosts));
        let nodes = hosts.iter().map(|&host| {
            let (record, (block, spans)) = (&self.records[host], seats[host]);
            let domain = record.domain.clone();
            let sub_domain = record.chassis.as_ref().filter(|_| spans).cloned();
            let place = Placement { group: group_of[host], block, domain, sub_domain };
            (self.survey.hosts[host].name.clone(), place)
        });
        let (nodes, seed_sizes) = (nodes.collect(), self.layout.seed.sizes.clone());
        Topology { groups, blocks, block_size, seed_sizes, nodes }
    }

    fn names(&self, hosts: &[usize]) -> Vec<NodeName> {
        let mut hosts = hosts.to_vec();
        self.survey.sort_naturally(&mut hosts);
        hosts.into_iter().map(|host| self.survey.hosts[host].name.clone()).collect()
    }

    /// A name for something that only the output has.
    fn spare_name(&self, stem: &str) -> SmolStr {
        let names = Names::new(self.survey.hosts.iter().map(|host| &host.name));
        names.with(self.layout.groups.values().map(|group| &group.name)).take_like(stem)
    }

    /// Also gives each host's leaf.
    fn groups(&self, hosts: &[usize]) -> (Vec<Group>, Vec<usize>) {
        let records = &self.layout.groups;
        let members = grouped(hosts.iter().map(|&host| (self.places[host], host)));
        let used = tally(members.keys().flatten().flat_map(|&leaf| self.layout.path(leaf)));
        let mut children = grouped(used.iter().map(|(id, _)| (records[id].parent, *id)));
        for siblings in children.values_mut() {
            siblings.sort_by(|a, b| natural_order(&records[b].name, &records[a].name));
        }
        let mut pending = children.remove(&None).unwrap_or_default();
        let only_root = pending.first().copied().filter(|_| pending.len() == 1);
        let mut order = Vec::new();
        while let Some(id) = pending.pop() {
            order.push(Some(id));
            pending.extend(children.remove(&Some(id)).unwrap_or_default());
        }
        // `None` stands for the group of the unplaced, last among the leaves.
        order.extend(members.contains_key(&None).then_some(None));
        order.sort_by_key(|id| id.map_or(0, |id| records[&id].tier));

        let index: BTreeMap<_, _> = order.iter().copied().zip(0..).collect();
        let (mut groups, mut group_of) = (Vec::new(), vec![0; self.records.len()]);
        for (at, id) in order.iter().enumerate() {
            let hosts = members.get(id).map_or(&[][..], Vec::as_slice);
            hosts.iter().for_each(|&host| group_of[host] = at);
            let (name, tier, parent) = match id.map(|id| &records[&id]) {
                Some(record) => (record.name.clone(), record.tier, record.parent),
                None => (UNPLACED.into(), 0, only_root.filter(|root| records[root].tier > 0)),
            };
            let parent = parent.map(|parent| index[&Some(parent)]);
            groups.push(Group {
                name,
                tier,
                parent,
                children: Vec::new(),
                nodes: self.names(hosts),
            });
        }
        // A leaf cannot hold a switch, so a cluster of one leaf gets a root for the unplaced.
        if only_root.is_some_and(|root| records[&root].tier == 0) && groups.len() == 2 {
            groups.iter_mut().for_each(|group| group.parent = Some(2));
            groups.push(Group { name: self.spare_name("root"), tier: 1, ..Group::default() });
        }
        for at in 0..groups.len() {
            groups[at].parent.into_iter().for_each(|parent| groups[parent].children.push(at));
        }
        (groups, group_of)
    }

    /// Also gives the base size, and each host's block with whether that spans several chassis.
    fn blocks(&self, hosts: &[usize]) -> (Vec<Block>, usize, Vec<(usize, bool)>) {
        let records = &self.layout.blocks;
        let members = grouped(hosts.iter().map(|&host| (self.records[host].block, host)));
        let mut names = Names::new([].into_iter()).with(records.values().map(|block| &block.name));

        let (mut blocks, mut seats) = (Vec::new(), vec![(0, false); self.records.len()]);
        let mut add = |name, domain, hosts: &[usize]| {
            let mut chassis = hosts.iter().filter_map(|&host| self.records[host].chassis.as_ref());
            let spans = Option::is_some(&domain)
                && chassis.next().is_some_and(|first| chassis.any(|other| other != first));
            hosts.iter().for_each(|&host| seats[host] = (blocks.len(), spans));
            blocks.push(Block { name, domain, nodes: self.names(hosts) });
        };
        for (slot, id) in self.order.iter().enumerate() {
            match id {
                Some(id) => add(
                    records[id].name.clone(),
                    records[id].domain().cloned(),
                    &members[&Some(*id)],
                ),
                None => add(names.take_like(&format!("empty{slot}")), None, &[]),
            }
        }
        members.get(&None).into_iter().for_each(|hosts| add(UNPLACED.into(), None, hosts));

        let peak = |of_domain| {
            let blocks = self.order.iter().flatten().map(|id| &records[id]);
            blocks
                .filter(|block| block.domain().is_some() == of_domain)
                .map(|block| block.peak)
                .max()
        };
        (blocks, peak(true).or_else(|| peak(false)).unwrap_or(hosts.len()).max(1), seats)
    }
}

/// Returns the renames made. One that would clash is left out, and reported.
pub fn rename(
    topology: &mut Topology,
    settings: &Settings,
    remarks: &mut Vec<Finding>,
) -> BTreeMap<SmolStr, SmolStr> {
    let mut made = BTreeMap::new();
    if settings.rename.is_empty() {
        return made;
    }
    let taken = Names::new(topology.nodes.keys());
    let groups: Vec<_> = topology.groups.iter_mut().map(|group| &mut group.name).collect();
    let blocks: Vec<_> = topology.blocks.iter_mut().map(|block| &mut block.name).collect();
    let mut unused: BTreeMap<_, _> =
        settings.rename.keys().map(|old| (old.clone(), None)).collect();
    for names in [groups, blocks] {
        let mut taken = taken.clone().with(names.iter().map(|name| &**name));
        for name in names.into_iter().filter(|name| **name != UNPLACED) {
            let Some(new) = settings.rename.get(name) else { continue };
            if new.0.eq_ignore_ascii_case(name) || taken.take(&new.0) {
                unused.remove(name);
                made.insert(std::mem::replace(name, new.0.clone()), new.0.clone());
            } else {
                unused.insert(name.clone(), Some(&new.0));
            }
        }
    }
    remarks.extend(unused.into_iter().map(|(old, clash)| {
        ignored_setting(
            &format!("rename.{old}"),
            match clash {
                Some(new) => format!(
                    "topology.rename cannot call {old} {new}: a node or another group has that name"
                ),
                None => format!("topology.rename names {old:?}, which is no group or block"),
            },
        )
    }));
    made
}

fn ignored_setting(key: &str, message: String) -> Finding {
    let remedy = "Correct or remove the entry; `topofleet render --format tree` lists the names.";
    Finding::new(Kind::SettingIgnored, Severity::Warning, message, remedy)
        .about([Subject::Setting(key.into())])
}
