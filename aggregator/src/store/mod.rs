//! The state folder: a SQLite database with the evidence, the ledger and the history.
//!
//! Each row holds one JSON value, and a commit writes only the rows that changed.

mod checkpoint;
mod connect;
mod deflated;
mod journal;
mod layout;
mod links;
mod lock;
mod migrate;
mod outages;
mod packed;
mod read;
mod recovery;
mod replica;
mod rows;
#[cfg(test)]
mod tests;
mod witness;
mod write;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
pub use checkpoint::write_checkpoint;
use lock::Lock;
pub use lock::{Role, Served, is_served, is_served_with_standby};
pub use outages::Outage;
pub use recovery::{damaged_copies, is_damage};
use replica::Sharing;
pub use replica::{Origin, Replica, SharedStore};
pub use rows::beside;
use rusqlite::Connection;
use serde::Deserialize;
use topofleet_topology::Ledger;
use witness::Witness;

pub const DATABASE: &str = "topofleet.db";
const LOG: &str = "topofleet.db-wal";
const FORMAT: i32 = 2;

/// The `[history]` table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Retention {
    pub entries: u32,
    /// Fewer, because each can take 40 bytes a node.
    pub topologies: u32,
    /// How long a finding is kept once it has ended, and a replacement.
    #[serde(with = "humantime_serde")]
    pub findings: Duration,
    /// For both together. A finding takes about 600 bytes.
    pub findings_limit_mib: u16,
}

impl Default for Retention {
    fn default() -> Self {
        let findings = Duration::from_hours(90 * 24);
        Self { entries: 1000, topologies: 30, findings, findings_limit_mib: 64 }
    }
}

impl Retention {
    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.topologies >= 2,
            "`topologies` is under 2, which leaves nothing to roll back to"
        );
        ensure!(self.entries >= self.topologies, "`entries` is less than `topologies`");
        ensure!(self.findings_limit_mib > 0, "`findings-limit-mib` is 0");
        Ok(())
    }
}

#[derive(Debug)]
pub struct Store {
    connection: Connection,
    folder: PathBuf,
    /// What the database holds, which the next commit is compared with.
    ledger: Arc<Ledger>,
    /// The last that was written, with which the next shares its unchanged parts.
    revision: Option<Arc<crate::core::Revision>>,
    /// Only the daemon keeps one. A command's commits leave the log as it closes the database.
    witness: Option<Witness>,
    /// Of the database and its log, as the daemon opened them.
    inodes: Option<[u64; 2]>,
    sharing: Sharing,
    /// Last, so that it outlives the connection.
    lock: Option<Lock>,
}

impl Store {
    fn new(connection: Connection, folder: &Path, lock: Option<Lock>) -> Self {
        let (ledger, revision, witness, inodes, sharing) = Default::default();
        Self { connection, folder: folder.into(), ledger, revision, witness, inodes, sharing, lock }
    }

    /// Locks the folder and opens its database, creating both if need be.
    pub fn open(folder: &Path, role: Role) -> Result<Self> {
        let lock = Lock::take(folder, role)?;
        let mut store = Self::new(connect::to_write(folder)?, folder, Some(lock));
        store.note_mark().with_context(|| format!("reading {}", store.path().display()))?;
        Ok(store)
    }

    /// Safe beside a running daemon, and in a folder that cannot be written.
    pub fn read_only(folder: &Path) -> Result<Self> {
        Ok(Self::new(connect::to_read(folder)?, folder, None))
    }

    /// Writes the database as it is at one moment into another folder.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        self.check_serial().with_context(|| format!("reading {}", self.path().display()))?;
        let path = folder.join(DATABASE);
        let file = lock::create_owned(&path)?;
        let copy = || {
            let target = path.to_str().context("the path is not UTF-8")?;
            self.connection.execute("VACUUM INTO ?1", [target])?;
            anyhow::Ok(file.sync_all()?)
        };
        copy().with_context(|| format!("copying the database to {}", path.display()))?;
        // When the copy is put over a state folder, this replaces the log that a crash left there,
        // which SQLite would otherwise replay into the restored database.
        lock::create_owned(&folder.join(LOG)).map(drop)
    }

    fn path(&self) -> PathBuf {
        self.folder.join(DATABASE)
    }
}

/// Whether the store gives a file of the state folder this name.
pub fn uses_name(name: &str) -> bool {
    name.starts_with(DATABASE)
        || checkpoint::FILES.contains(&name)
        || [lock::FILE, witness::WITNESS].contains(&name)
}
