//! The groups of a cloud's tiers. Each is known by its whole path, so nothing is voted on: a node is
//! where its cloud last said.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use topofleet_common::{Guid, SmolStr, report::Instance};

use super::{MOST_TIERS, Tree};
use crate::{
    collections::grouped,
    infer::survey::Survey,
    model::{
        Layout, NodeRecord,
        ledger::{GroupId, GroupKind, GroupRecord},
    },
};

/// A scope, and then the ID of each tier from the widest. One that is not known is empty.
pub type Key = Vec<SmolStr>;

/// A longer ID is shown by its last words, or else by its end, as Oracle's labels show it.
const WHOLE_ID: usize = 16;
const END_OF_ID: usize = 11;

/// The key of each host that a cloud places, by host. A record loses what was true only of an
/// earlier run of its instance.
pub fn locate(
    survey: &Survey,
    layout: &Layout,
    records: &mut [NodeRecord],
) -> BTreeMap<usize, Key> {
    let is_cloud = |group: &GroupRecord| !group.key.is_empty();
    if survey.instances.all().next().is_none() && !layout.groups.values().any(is_cloud) {
        return BTreeMap::new();
    }
    let mut said: HashMap<_, _> = (survey.instances.all())
        .filter(|(_, seen)| !seen.instance.path.is_empty())
        .map(|(host, seen)| (host, key_of(&seen.instance)))
        .collect();
    fill_gaps(&mut said);

    let mut keys = BTreeMap::new();
    for (host, record) in records.iter_mut().enumerate() {
        let seen = survey.instances.of(host);
        let in_sight = survey.instances.is_listed(host) || survey.live_agent(host).is_some();
        let mut remembered = layout.cloud_key(record).map(known_part);
        // The site no longer asks its cloud, which is not the same as getting no answer.
        let goes_by_cables = || {
            seen.is_none()
                && survey.agent(host).is_none_or(|agent| agent.cloud().is_none())
                && survey.compute_links(host).next().is_some()
        };
        // A silent agent's report serves only a node that has no place yet.
        if !survey.hosts[host].scheduled || (!in_sight && remembered.is_some()) {
            keys.extend(remembered.filter(|_| !goes_by_cables()).map(|key| (host, key.to_vec())));
            continue;
        }
        let (id, said) = (seen.and_then(|seen| seen.instance.id.as_ref()), said.remove(&host));
        let replaced = id.zip(record.instance.as_ref()).is_some_and(|(new, old)| new != old);
        let moved = said.as_ref().zip(remembered).is_some_and(|(new, old)| !agree(new, old));
        if replaced || (moved && said.as_ref().map(|key| &key[0]) == remembered.map(|key| &key[0]))
        {
            let cables = std::mem::take(record).cables.clone();
            (record.cables, remembered) = (cables, None);
        }
        if id.is_some() && id != record.instance.as_ref() {
            record.instance = id.cloned();
        }
        let key = match (said, remembered) {
            (Some(new), Some(old)) if agree(&new, old) => Some(combine(&new, old)),
            (Some(new), _) => Some(new),
            (None, _) if goes_by_cables() => None,
            (None, old) => old.map(<[_]>::to_vec),
        };
        keys.extend(key.map(|key| (host, key)));
    }
    keys
}

fn key_of(instance: &Instance) -> Key {
    let tiers = instance.path.iter().take(MOST_TIERS);
    known_part(&[&instance.scope].into_iter().chain(tiers).cloned().collect::<Key>()).to_vec()
}

/// Without the unknown tiers at its end, and with at least one tier.
fn known_part(key: &[SmolStr]) -> &[SmolStr] {
    let last = key.iter().rposition(|id| !id.is_empty()).unwrap_or(0);
    &key[..key.len().min(last.max(1) + 1)]
}

/// Whether the two can be one place.
fn agree(a: &[SmolStr], b: &[SmolStr]) -> bool {
    a.iter().zip(b).all(|(a, b)| a == b || a.is_empty() || b.is_empty())
}

fn combine(a: &[SmolStr], b: &[SmolStr]) -> Key {
    let tier = |at| a.get(at).filter(|id: &&SmolStr| !id.is_empty()).or(b.get(at));
    (0..a.len().max(b.len())).map(|at| tier(at).cloned().unwrap_or_default()).collect()
}

/// A group whose wider tiers are not given has those of its namesake, if it has just one.
fn fill_gaps(keys: &mut HashMap<usize, Key>) {
    let has_gap = |key: &[SmolStr]| key.iter().any(SmolStr::is_empty);
    if !keys.values().any(|key| has_gap(key)) {
        return;
    }
    let starts = keys.values().flat_map(|key| (2..=key.len()).map(|end| &key[..end]));
    let whole: BTreeSet<_> = starts.filter(|start| !has_gap(start)).collect();
    let whole =
        whole.into_iter().map(|key| ((key.len(), key[key.len() - 1].clone()), key.to_vec()));
    let whole = grouped(whole);
    for key in keys.values_mut() {
        for end in 3..=key.len() {
            let namesakes =
                whole.get(&(end, key[end - 1].clone())).filter(|_| has_gap(&key[..end]));
            let fitting: Vec<_> =
                namesakes.into_iter().flatten().filter(|it| agree(it, key)).collect();
            if let [only] = fitting[..] {
                key[..end].clone_from_slice(only);
            }
        }
    }
}

/// The end of the group's own ID, by which the cloud's console finds it, and a hash of its whole key.
/// It depends on nothing else, so a group that empties and fills again has the same name.
pub(super) fn name(key: &[SmolStr]) -> String {
    let hash = Guid::of_name(&key.join("\n")).0;
    let id: Vec<_> = key.last().map_or("", SmolStr::as_str).chars().collect();
    let starts_a_word = |at: &usize| *at == 0 || !id[at - 1].is_alphanumeric();
    let words = (id.len().saturating_sub(WHOLE_ID)..id.len()).find(starts_a_word);
    let start = words.unwrap_or(id.len().saturating_sub(END_OF_ID));
    let stem = match id[start..].iter().collect::<String>() {
        stem if !stem.is_empty() => stem,
        _ if key.len() == 2 => "root".into(),
        _ => "unknown".into(),
    };
    format!("{stem}-{:06x}", (hash ^ (hash >> 24)) & 0xff_ffff)
}

impl Tree<'_> {
    /// Adds a group for each start of each key. Those of `before` keep their numbers and names.
    pub(super) fn add_clouds(&mut self, before: &Layout) {
        let keys = self.clouds;
        let leaves: BTreeSet<_> = keys.values().map(Vec::as_slice).collect();
        let uppers: BTreeSet<_> =
            leaves.iter().flat_map(|key| (2..key.len()).map(|end| &key[..end])).collect();
        let mut depths = BTreeMap::new();
        for key in &leaves {
            let depth = depths.entry(&key[0]).or_insert(0);
            *depth = key.len().max(*depth);
        }
        // A group holds nodes or groups, so nodes that are known no closer get a leaf of their own.
        let leaf = |key: &[SmolStr]| {
            let mut key = key.to_vec();
            while uppers.contains(&key[..]) {
                key.push(SmolStr::default());
            }
            key
        };
        // Tiers count down from the root, so that a short path does not lower its wider groups.
        let mut tiers: BTreeMap<Key, _> =
            uppers.iter().map(|key| (key.to_vec(), depths[&key[0]] - key.len())).collect();
        tiers.extend(leaves.iter().map(|key| (leaf(key), 0)));

        let known = before.groups.iter().filter(|(_, group)| group.kind == GroupKind::Cloud);
        let known: HashMap<_, _> =
            known.map(|(id, group)| (&group.key, (*id, &group.name))).collect();
        let mut ids = HashMap::<&[SmolStr], GroupId>::default();
        // A key sorts after its own starts, so parents come first.
        for (key, &tier) in &tiers {
            let (id, name) = match known.get(key) {
                Some(&(id, name)) => (id, name.clone()),
                None => (GroupId(self.layout.next_id()), SmolStr::default()),
            };
            let (kind, parent) = (GroupKind::Cloud, ids.get(&key[..key.len() - 1]).copied());
            let group = GroupRecord {
                name,
                tier,
                kind,
                parent,
                key: key.clone(),
                ..GroupRecord::default()
            };
            self.layout.groups.insert(id, group);
            ids.insert(key, id);
        }
        for (&host, key) in keys {
            self.places[host] = Some(ids[&leaf(key)[..]]);
        }
    }
}
