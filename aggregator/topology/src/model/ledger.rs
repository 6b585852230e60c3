//! What is remembered between plans. It is stored as JSON, so a new field needs a default.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    ops::{Deref, DerefMut},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use topofleet_common::{DomainId, Guid, NodeName, SmolStr, Timestamp, cabling::Port};

use crate::model::seed::{Seed, SeedBlock, SeedSwitch};

/// The two parts are stored apart, so that one changed node is one changed row.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub nodes: BTreeMap<NodeName, NodeRecord>,
    pub layout: Layout,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct GroupId(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct BlockId(pub u32);

/// Shared between plans and ledgers, so that an unchanged one is neither copied nor read to compare
/// it. Any write makes a copy, so a pass over all nodes writes only what differs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeRecord(Arc<NodeFields>);

impl Deref for NodeRecord {
    type Target = NodeFields;

    fn deref(&self) -> &NodeFields {
        &self.0
    }
}

impl DerefMut for NodeRecord {
    fn deref_mut(&mut self) -> &mut NodeFields {
        Arc::make_mut(&mut self.0)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeFields {
    pub(crate) group: Option<GroupId>,
    /// Its compute cables, the dead ones included, by GUID.
    pub(crate) cables: Cables,
    pub(crate) moved_at: Option<Timestamp>,
    /// Since when it has been out of sight, or unknown to the scheduler.
    pub(crate) absent_since: Option<Timestamp>,
    pub(crate) block: Option<BlockId>,
    /// The block of the domain that it was built in, which outlasts a repartition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) home: Option<BlockId>,
    pub(crate) domain: Option<DomainId>,
    pub(crate) chassis: Option<SmolStr>,
    /// The domain that it has said it is no longer in, and since when.
    pub(crate) lost_domain: Option<(DomainId, Timestamp)>,
    /// The ID of the cloud instance that all this is true of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) instance: Option<SmolStr>,
}

/// Shared with the record's earlier copies.
#[derive(Debug, Clone, Default, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Cables(pub Arc<[CableRecord]>);

impl Deref for Cables {
    type Target = [CableRecord];

    fn deref(&self) -> &[CableRecord] {
        &self.0
    }
}

impl PartialEq for Cables {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CableRecord {
    pub guid: Guid,
    pub device: SmolStr,
    pub switch: Guid,
    pub port: Port,
    /// Where the port has no number. Once the cable is dead, nothing else may know its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port_name: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_since: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub(crate) groups: BTreeMap<GroupId, GroupRecord>,
    pub(crate) blocks: BTreeMap<BlockId, BlockRecord>,
    /// With no more nodes than this in blocks, the cluster has not grown and the blocks are in tree order.
    pub(crate) packed_for: usize,
    /// For an adapter, the switch port where a source still shows it and its agent has said it is not.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) refuted: BTreeMap<Guid, (Guid, Port)>,
    /// The switches of storage and management fabrics.
    pub(crate) other_switches: BTreeSet<Guid>,
    /// For a kind of machine, the leaves of compute fabrics that it has only other traffic on.
    pub(crate) passed_over: BTreeMap<SmolStr, BTreeSet<Guid>>,
    /// The version of the rules that those two were decided by.
    pub(crate) compute_rules: u8,
    pub(crate) seed: Arc<Seed>,
    /// The last identifier given to a group or a block.
    pub(crate) last_id: u32,
    pub(crate) moves_held: bool,
    pub(crate) approved: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GroupRecord {
    /// Empty only within the plan that makes the group.
    pub name: SmolStr,
    pub tier: usize,
    pub kind: GroupKind,
    pub parent: Option<GroupId>,
    /// No cable to the parent has been seen.
    pub parent_assumed: bool,
    /// By GUID.
    pub switches: Vec<SwitchRecord>,
    /// For a cloud's group, its scope and then the ID of each tier down to its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<SmolStr>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum GroupKind {
    #[default]
    Cabled,
    /// Nodes plugged into spines. Their switches also belong to a group of a higher tier.
    OnSpines,
    AssumedRoot,
    /// One of a cloud's tiers, which has no switches.
    Cloud,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SwitchRecord {
    pub guid: Guid,
    pub name: SmolStr,
    /// The last that LLDP gave. Only this tells an Ethernet switch from a successor of its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chassis_id: Option<SmolStr>,
    /// When it was last whole: its cables to other switches, and those of them that led to groups
    /// above or beside its own.
    pub trunks: usize,
    pub uplinks: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_since: Option<Timestamp>,
    /// Since when the group has been seen to work without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct BlockRecord {
    /// Empty only within the plan that makes the block.
    pub name: SmolStr,
    pub of: BlockOf,
    /// The domain that it was made for, while most of its trays are in another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own: Option<DomainId>,
    /// The domain that it had before its first new cluster UUID, which is its own again if it returns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<DomainId>,
    /// Its position among the blocks of domains, or among those of leaf groups.
    pub slot: Option<usize>,
    /// Its size as built. 0 while it has no members, and is kept only as some tray's home.
    pub peak: usize,
    /// For a part that a repartition made, its trays' home.
    pub split_from: Option<BlockId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum BlockOf {
    Domain(DomainId),
    Leaf(GroupId),
}

impl NodeRecord {
    pub(crate) fn is_blank(&self) -> bool {
        self.cables.is_empty() && self.domain.is_none() && **self == NodeFields::default()
    }

    pub(crate) fn has_only_a_domain(&self) -> bool {
        self.cables.is_empty() && self.domain.is_some()
    }

    /// All that the survey and the tree read of it. The pattern is whole, so a new field is not missed.
    fn wiring(&self) -> impl PartialEq {
        let NodeFields {
            group,
            cables,
            moved_at,
            absent_since,
            block: _,
            home: _,
            domain: _,
            chassis: _,
            lost_domain: _,
            instance,
        } = &**self;
        (group, cables, moved_at, absent_since, instance, self.is_blank(), self.has_only_a_domain())
    }
}

impl BlockRecord {
    pub fn domain(&self) -> Option<&DomainId> {
        match &self.of {
            BlockOf::Domain(domain) => Some(domain),
            BlockOf::Leaf(_) => None,
        }
    }

    /// `None` for a part, and for a leaf group's block.
    pub fn own_domain(&self) -> Option<&DomainId> {
        self.own.as_ref().or(self.domain()).filter(|_| self.split_from.is_none())
    }
}

impl Layout {
    pub(crate) fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// The plan that adds a block also names, sizes and orders it.
    pub(crate) fn add_block(&mut self, of: BlockOf) -> BlockId {
        let (id, name) = (BlockId(self.next_id()), SmolStr::default());
        let block =
            BlockRecord { name, of, own: None, first: None, slot: None, peak: 0, split_from: None };
        self.blocks.insert(id, block);
        id
    }

    /// As [`NodeRecord::wiring`].
    fn wiring(&self) -> impl PartialEq {
        let Self {
            groups,
            other_switches,
            passed_over,
            compute_rules,
            seed,
            moves_held,
            approved,
            refuted,
            blocks: _,
            packed_for: _,
            last_id: _,
        } = self;
        (groups, other_switches, passed_over, compute_rules, seed, moves_held, approved, refuted)
    }

    /// The key of a node's group, if that is a cloud's.
    pub(crate) fn cloud_key(&self, node: &NodeRecord) -> Option<&[SmolStr]> {
        Some(&self.groups.get(&node.group?)?.key[..]).filter(|key| key.len() > 1)
    }

    /// Whether a node is known to be a cloud's instance.
    pub(crate) fn is_rented(&self, node: &NodeRecord) -> bool {
        node.instance.is_some() || self.cloud_key(node).is_some()
    }

    /// A group and its ancestors, closest first.
    pub(crate) fn path(&self, group: GroupId) -> impl Iterator<Item = GroupId> + Clone {
        std::iter::successors(Some(group), |id| self.groups.get(id)?.parent)
    }

    /// Cuts what a damaged or edited store could hold and no plan writes: a parent that is missing
    /// or not above its child.
    pub(crate) fn sound(&self) -> Cow<'_, Self> {
        let mut layout = Cow::Borrowed(self);
        for (&id, group) in &self.groups {
            let is_above = |up| self.groups.get(&up).is_some_and(|up| up.tier > group.tier);
            if !group.parent.is_none_or(is_above) {
                layout.to_mut().groups.entry(id).and_modify(|group| group.parent = None);
            }
        }
        layout
    }
}

impl Ledger {
    /// How many nodes were scheduled and in sight.
    pub fn present(&self) -> usize {
        self.nodes.values().filter(|record| record.absent_since.is_none()).count()
    }

    /// A ledger whose groups and blocks will take their names from a site's present file.
    pub fn seeded(switches: &[SeedSwitch], blocks: &[SeedBlock]) -> Self {
        let layout = Layout { seed: Seed::new(switches, blocks).into(), ..Layout::default() };
        Self { layout, ..Self::default() }
    }

    /// Keeps a site's own block sizes, unless Slurm would not load them.
    pub fn with_block_sizes(mut self, sizes: &[usize]) -> Self {
        Arc::make_mut(&mut self.layout.seed).sizes = sizes.to_vec().try_into().ok();
        self
    }

    /// Whether it was started without this seed, and so lacks most of its names.
    pub fn missed(&self, seeded: &Self) -> bool {
        let (Layout { groups, blocks, seed, .. }, offered) = (&self.layout, &seeded.layout.seed);
        let given = groups.values().map(|it| &it.name).chain(blocks.values().map(|it| &it.name));
        let known: BTreeSet<_> = given.chain(seed.names()).collect();
        offered.names().filter(|name| known.contains(name)).count() * 2 < offered.names().count()
    }

    /// Whether the two differ in nothing but blocks and domains.
    pub(crate) fn same_wiring(&self, other: &Self) -> bool {
        self.nodes.len() == other.nodes.len()
            && self.layout.wiring() == other.layout.wiring()
            && self
                .nodes
                .iter()
                .zip(&other.nodes)
                .all(|(a, b)| a.0 == b.0 && (a.1 == b.1 || a.1.wiring() == b.1.wiring()))
    }

    /// Lets the next plan pass its hold.
    pub fn approve(&mut self) {
        self.layout.approved = true;
    }

    /// Drops what is remembered of a node, under any spelling that fits no other. False if nothing was.
    pub fn forget(&mut self, node: &NodeName) -> bool {
        if self.nodes.remove(node).is_some() {
            return true;
        }
        let alike: Vec<_> = self.nodes.keys().filter(|name| name.fits(node)).cloned().collect();
        matches!(alike.as_slice(), [only] if self.nodes.remove(only).is_some())
    }

    /// Lets the next plan order the blocks afresh. Their names and sizes stay.
    pub fn repack(&mut self) {
        for block in self.layout.blocks.values_mut() {
            block.slot = None;
        }
    }
}
