//! Binds each name to one machine and each GUID to one name. No I/O and no clock.
//!
//! Each enrolment starts a generation, which its certificates carry. A later generation voids the
//! earlier ones, and a binding that a crash or an old backup lacks is made again from a certificate.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use topofleet_common::{
    Guid, NodeName, Timestamp,
    report::{NodeReport, PortRole, Rdma, RdmaPort},
    wire::{Hardware, Refusal},
};

use super::{Key, Rules};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Credential {
    Enrolled { generation: u64 },
    Site,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// The time of enrolment in milliseconds, or one more than the last if the clock went back.
    pub generation: u64,
    /// When its latest certificate does.
    pub expires: Timestamp,
    /// As the node last reported it.
    pub hardware: Hardware,
    /// Those of its GUIDs that no other node had first.
    pub held: Vec<Guid>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conflict {
    pub guid: Guid,
    pub holder: Key,
}

struct Entry {
    binding: Binding,
    /// Monotonic, and counted anew from a restart: neither a jump of the date nor the aggregator's
    /// own absence frees a name.
    silent_since: Option<Instant>,
    /// It is a cloud's instance, whose name and hardware autoscaling passes on within minutes. From
    /// this time on, they do not wait for `replace_after`.
    rented: Option<Instant>,
}

impl Entry {
    fn is_rented(&self, at: Instant) -> bool {
        self.rented.is_some_and(|from| from <= at)
    }
}

pub struct Registry {
    entries: BTreeMap<Key, Entry>,
    holders: HashMap<Guid, Key>,
    rules: Rules,
    /// Those of [`Rules::machines`].
    revoked_guids: HashSet<Guid>,
    changed: BTreeSet<Key>,
    replace_after: Duration,
    capacity: usize,
}

impl Registry {
    pub fn new(
        bindings: BTreeMap<Key, Binding>,
        replace_after: Duration,
        capacity: usize,
        at: Instant,
    ) -> Self {
        let held = |(key, binding): (&Key, &Binding)| -> Vec<_> {
            binding.held.iter().map(|&guid| (guid, key.clone())).collect()
        };
        let entry = |(key, binding)| (key, Entry { binding, silent_since: Some(at), rented: None });
        Self {
            holders: bindings.iter().flat_map(held).collect(),
            entries: bindings.into_iter().map(entry).collect(),
            rules: Rules::default(),
            revoked_guids: HashSet::new(),
            changed: BTreeSet::new(),
            replace_after,
            capacity,
        }
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn set_rules(&mut self, rules: Rules) {
        for (name, verdict) in &rules.verdicts {
            let void = name
                .matches(&self.entries)
                .filter(|(_, entry)| entry.binding.generation <= verdict.through);
            for key in void.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                self.remove(&key);
            }
        }
        self.revoked_guids = rules.machines.values().flat_map(|one| one.guids.clone()).collect();
        self.rules = rules;
    }

    fn is_revoked(&self, hardware: &Hardware) -> bool {
        let by_uuid = |other: &Hardware| {
            other.dmi_uuid == hardware.dmi_uuid && other.is_same_machine(hardware)
        };
        hardware.guids.iter().any(|guid| self.revoked_guids.contains(guid))
            || (hardware.dmi_uuid.is_some() && self.rules.machines.values().any(by_uuid))
    }

    /// The spelling under which a node is bound, or would be.
    pub fn key(&self, node: &NodeName) -> Key {
        let key = Key::of(node);
        key.matches(&self.entries).next().map_or(key, |(bound, _)| bound.clone())
    }

    fn is_replaceable(&self, key: &Key, at: Instant) -> bool {
        let lapsed = |since| at.saturating_duration_since(since) >= self.replace_after;
        self.entries.get(key).is_none_or(|entry| {
            entry.silent_since.is_some_and(|since| entry.is_rented(at) || lapsed(since))
        })
    }

    fn generation(&self, key: &Key) -> u64 {
        self.entries.get(key).map_or(0, |entry| entry.binding.generation)
    }

    fn next_generation(&self, key: &Key, now: Timestamp) -> u64 {
        now.0.max(self.generation(key).max(self.rules.verdict(key).through).saturating_add(1))
    }

    /// Whether a verified certificate still speaks for `node`.
    pub fn check(&self, node: &NodeName, credential: Credential) -> Result<(), Refusal> {
        let bound = self.entries.get(&self.key(node));
        self.check_machine(node, credential, bound.map(|entry| &entry.binding.hardware))
    }

    fn check_machine(
        &self,
        node: &NodeName,
        credential: Credential,
        hardware: Option<&Hardware>,
    ) -> Result<(), Refusal> {
        let (key, verdict) = (self.key(node), self.rules.verdict(&Key::of(node)));
        if self.rules.lost {
            Err(Refusal::TrustLost)
        } else if verdict.revoked {
            Err(Refusal::Revoked)
        } else if let Credential::Enrolled { generation } = credential
            && (generation <= verdict.through || generation < self.generation(&key))
        {
            Err(Refusal::Superseded)
        } else if hardware.is_some_and(|hardware| self.is_revoked(hardware)) {
            Err(Refusal::RevokedMachine)
        } else if self.entries.len() >= self.capacity && !self.entries.contains_key(&key) {
            Err(Refusal::Full)
        } else {
            Ok(())
        }
    }

    /// [`Self::check`], for a connection that must also still have its binding.
    pub fn check_connected(
        &self,
        key: &Key,
        node: &NodeName,
        credential: Credential,
    ) -> Result<(), Refusal> {
        self.check(node, credential)?;
        if self.entries.contains_key(key) { Ok(()) } else { Err(Refusal::Superseded) }
    }

    pub fn may_enrol(
        &self,
        node: &NodeName,
        hardware: &Hardware,
        at: Instant,
    ) -> Result<(), Refusal> {
        self.check_machine(node, Credential::Enrolled { generation: u64::MAX }, Some(hardware))?;
        let taken = Key::of(node).matches(&self.entries).any(|(key, entry)| {
            // An instance that was terminated still seems connected, until it is challenged.
            !entry.is_rented(at)
                && !entry.binding.hardware.is_same_machine(hardware)
                && !self.is_replaceable(key, at)
        });
        if taken { Err(Refusal::NameTaken) } else { Ok(()) }
    }

    /// Returns the new generation.
    pub fn enrol(
        &mut self,
        node: &NodeName,
        mut hardware: Hardware,
        lifetime: Duration,
        now: Timestamp,
        at: Instant,
    ) -> Result<u64, Refusal> {
        self.may_enrol(node, &hardware, at)?;
        let key = self.key(node);
        let through = self.rules.verdict(&Key::of(node)).through;
        let generation = self.next_generation(&key, now).max(through.saturating_add(1));
        if let Some(former) = self.former_name(&hardware).filter(|former| *former != key) {
            self.remove(&former);
        }
        let entry = self.entry(&key);
        if !entry.binding.hardware.is_same_machine(&hardware) {
            entry.rented = None;
        } else if hardware.guids.is_empty() {
            // Its drivers are not loaded yet.
            hardware.guids.clone_from(&entry.binding.hardware.guids);
        }
        entry.silent_since = Some(at);
        entry.binding.generation = generation;
        entry.binding.expires = now + lifetime;
        entry.binding.hardware.dmi_uuid = hardware.dmi_uuid;
        self.changed.insert(key.clone());
        self.hold(&key, hardware.guids, at);
        Ok(generation)
    }

    /// The silent name that this very machine was bound to. Whoever may enrol with its hardware
    /// could take that name too, so passing on its GUIDs gives nothing more away.
    fn former_name(&self, hardware: &Hardware) -> Option<Key> {
        let holder = self.holders.get(hardware.guids.first()?)?;
        let entry = self.entries.get(holder)?;
        (entry.silent_since.is_some() && entry.binding.hardware == *hardware)
            .then(|| holder.clone())
    }

    pub fn connect(
        &mut self,
        node: &NodeName,
        credential: Credential,
        expires: Timestamp,
        now: Timestamp,
    ) -> Result<Key, Refusal> {
        self.check(node, credential)?;
        let key = self.key(node);
        let before = self.generation(&key);
        let generation = match credential {
            Credential::Enrolled { generation } => generation,
            Credential::Site if before == 0 => self.next_generation(&key, now),
            Credential::Site => before,
        };
        let entry = self.entry(&key);
        entry.silent_since = None;
        entry.binding.generation = generation;
        if generation != before {
            self.changed.insert(key.clone());
        }
        self.extend(&key, expires);
        Ok(key)
    }

    pub fn disconnect(&mut self, key: &Key, at: Instant) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.silent_since = Some(at);
        }
    }

    /// Notes a certificate that lasts until `expires`.
    pub fn extend(&mut self, key: &Key, expires: Timestamp) {
        if let Some(entry) = self.entries.get_mut(key).filter(|old| old.binding.expires < expires) {
            entry.binding.expires = expires;
            self.changed.insert(key.clone());
        }
    }

    pub fn set_rented(&mut self, key: &Key, from: Option<Instant>) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.rented = from;
        }
    }

    pub fn set_dmi_uuid(&mut self, key: &Key, uuid: Option<&str>) {
        let uuid = Hardware::new([], uuid).dmi_uuid;
        if let Some(entry) = self.entries.get_mut(key)
            && uuid.is_some()
            && entry.binding.hardware.dmi_uuid != uuid
        {
            entry.binding.hardware.dmi_uuid = uuid;
            self.changed.insert(key.clone());
        }
    }

    /// Takes the GUIDs that are free, and returns the section without the ports that bear another
    /// node's: the very same `Arc` if there are none.
    pub fn claim(
        &mut self,
        key: &Key,
        rdma: &Arc<Rdma>,
        at: Instant,
    ) -> (Arc<Rdma>, Vec<Conflict>) {
        let report = NodeReport { rdma: Some(rdma.clone()), ..NodeReport::new(key.name().clone()) };
        let mut guids = Hardware::of(&report).guids;
        if let Some(entry) = self.entries.get(key) {
            if guids.is_empty() || !rdma.errors.is_empty() {
                // A driver that is unloaded or unreadable has not given its adapters away.
                guids.extend(&entry.binding.hardware.guids);
            }
            self.hold(key, Hardware::new(guids, None).guids, at);
        }

        let conflict = |port: &RdmaPort| {
            port.port_guid.into_iter().chain(port.node_guid).find_map(|guid| {
                let holder = self.holders.get(&guid).filter(|&holder| holder != key)?;
                Some(Conflict { guid, holder: holder.clone() })
            })
        };
        if rdma.ports.iter().all(|port| conflict(port).is_none()) {
            return (rdma.clone(), Vec::new());
        }
        let ports = rdma.ports.iter().filter(|port| conflict(port).is_none()).cloned().collect();
        // A host and its guest both see a virtual function, which is no fault.
        let data = rdma.ports.iter().filter(|port| port.role == PortRole::Data);
        let conflicts = data.filter_map(conflict).take(Hardware::MAX_GUIDS).collect();
        (Arc::new(Rdma { ports, errors: rdma.errors.clone() }), conflicts)
    }

    /// Makes `guids` the node's hardware: gives up its others, and takes those that it may.
    fn hold(&mut self, key: &Key, guids: Vec<Guid>, at: Instant) {
        let may_have = |guid: &Guid| {
            self.holders
                .get(guid)
                .is_none_or(|other| other == key || self.is_replaceable(other, at))
        };
        let held: Vec<_> = guids.iter().copied().filter(may_have).collect();
        let binding = &mut self.entry(key).binding;
        if binding.held == held && binding.hardware.guids == guids {
            return;
        }
        binding.hardware.guids = guids;
        for guid in std::mem::replace(&mut binding.held, held.clone()) {
            self.holders.remove(&guid);
        }
        for guid in held {
            if let Some(former) = self.holders.insert(guid, key.clone()) {
                self.entry(&former).binding.held.retain(|&other| other != guid);
                self.changed.insert(former);
            }
        }
        self.changed.insert(key.clone());
    }

    fn entry(&mut self, key: &Key) -> &mut Entry {
        let unbound = || Entry { binding: Binding::default(), silent_since: None, rented: None };
        self.entries.entry(key.clone()).or_insert_with(unbound)
    }

    fn remove(&mut self, key: &Key) {
        for guid in self.entries.remove(key).into_iter().flat_map(|entry| entry.binding.held) {
            self.holders.remove(&guid);
        }
        self.changed.insert(key.clone());
    }

    /// Forgets silent nodes whose certificates have all expired.
    pub fn prune(&mut self, now: Timestamp, at: Instant) {
        let lapsed = self
            .entries
            .iter()
            .filter(|(key, entry)| entry.binding.expires < now && self.is_replaceable(key, at));
        for key in lapsed.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.remove(&key);
        }
    }

    /// The bindings that changed since the last call. `None` is one that is gone.
    pub fn take_changes(&mut self) -> Vec<(Key, Option<Binding>)> {
        let current = |key: Key| {
            let binding = self.entries.get(&key).map(|entry| entry.binding.clone());
            (key, binding)
        };
        std::mem::take(&mut self.changed).into_iter().map(current).collect()
    }

    pub fn mark_changed(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.changed.extend(keys);
    }
}
