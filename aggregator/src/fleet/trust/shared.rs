//! The part of `trust/` that heads with a standby have in common.
//!
//! Tokens and verdicts merge in any order, so they can be made on any head. Bindings are the leader's.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use topofleet_common::NodeName;

use super::{
    AUTHORITY, Authority, Binding, DATABASE, FOLDER, Key, Store, create_once, folder,
    has_authority, lost_path,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    /// With it, `bindings` are all that there are.
    authority: Option<String>,
    decisions: Option<String>,
    bindings: Vec<(NodeName, Option<Binding>)>,
}

impl Changes {
    pub fn apply(self, state_dir: &Path) -> Result<()> {
        let bindings = self.bindings.into_iter().map(|(node, it)| (Key::of(&node), it)).collect();
        let Some(authority) = &self.authority else {
            let mut store = Store::open(state_dir)?;
            self.decisions.map_or(Ok(()), |json| store.merge(&json))?;
            return store.write_bindings(&Vec::from_iter::<BTreeMap<_, _>>(bindings));
        };
        let (mut store, _, present) = Store::open_or_set_aside(state_dir)?;
        let all = bindings.into_iter().filter_map(|(key, it)| Some((key, it?))).collect();
        store.write_bindings(&difference(&present, &all))?;
        self.decisions.map_or(Ok(()), |json| store.merge(&json))?;
        create_once(&folder(state_dir)?.join(AUTHORITY), authority.as_bytes())?;
        // Every verdict is back.
        let _ = fs::remove_file(lost_path(state_dir));
        Ok(())
    }
}

type Bindings = BTreeMap<Key, Binding>;

fn difference(old: &Bindings, new: &Bindings) -> Vec<(Key, Option<Binding>)> {
    let gone = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), None));
    let changed = new.iter().filter(|(key, binding)| old.get(*key) != Some(binding));
    gone.chain(changed.map(|(key, binding)| (key.clone(), Some(binding.clone())))).collect()
}

/// Finds what has changed since it last looked, whichever process changed it.
#[derive(Debug)]
pub struct Tracker {
    state_dir: PathBuf,
    /// The database's inode and the time of its last change.
    stamp: Option<(u64, i64, i64)>,
    decisions: String,
    bindings: Bindings,
}

impl Tracker {
    /// With all that there is. It makes the authority if there is none.
    pub fn new(state_dir: &Path) -> Result<(Self, Changes)> {
        Authority::open(state_dir)?;
        let (_, rules, _) = Store::open_or_set_aside(state_dir)?;
        ensure!(!rules.lost, "{} says that revocations were lost", lost_path(state_dir).display());
        let (stamp, decisions, bindings) = Default::default();
        let mut tracker = Self { state_dir: state_dir.into(), stamp, decisions, bindings };
        let path = state_dir.join(FOLDER).join(AUTHORITY);
        let pem = fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()));
        let changes = Changes { authority: Some(pem?), ..tracker.changes()?.unwrap_or_default() };
        Ok((tracker, changes))
    }

    /// Cheap, and it can miss a change within the same tick of the file system's clock.
    pub fn may_have_changes(&self) -> bool {
        self.present_stamp() != self.stamp
    }

    /// After changes that could not be passed on, so that they are found again.
    pub fn put_back(&mut self, changes: &Changes) {
        (self.stamp, self.decisions) = Default::default();
        let unknown = changes.bindings.iter().map(|(node, _)| (Key::of(node), Binding::default()));
        self.bindings.extend(unknown);
    }

    fn present_stamp(&self) -> Option<(u64, i64, i64)> {
        let file = fs::metadata(self.state_dir.join(FOLDER).join(DATABASE)).ok()?;
        Some((file.ino(), file.ctime(), file.ctime_nsec()))
    }

    pub fn changes(&mut self) -> Result<Option<Changes>> {
        let stamp = self.present_stamp();
        let store = Store::open_existing(&self.state_dir)?;
        let (decisions, bindings) = (store.decisions()?, store.bindings()?);
        let changed = difference(&self.bindings, &bindings).into_iter();
        let changes = Changes {
            authority: None,
            decisions: (decisions != self.decisions).then(|| decisions.clone()),
            bindings: changed.map(|(key, binding)| (key.name().clone(), binding)).collect(),
        };
        (self.stamp, self.decisions, self.bindings) = (stamp, decisions, bindings);
        Ok(Some(changes).filter(|it| it.decisions.is_some() || !it.bindings.is_empty()))
    }
}

/// The authority's fingerprint, if there is one.
pub fn authority(state_dir: &Path) -> Result<Option<String>> {
    let open = || Ok(Authority::open(state_dir)?.fingerprint().to_string());
    has_authority(state_dir).then(open).transpose()
}

/// Whether no part of the folder is missing.
pub fn is_whole(state_dir: &Path) -> bool {
    let folder = state_dir.join(FOLDER);
    [AUTHORITY, DATABASE].iter().all(|name| folder.join(name).exists())
        && !lost_path(state_dir).exists()
}
