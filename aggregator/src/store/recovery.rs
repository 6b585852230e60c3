//! Carries on when the database is damaged, deleted or behind.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode, config::DbConfig};
use topofleet_common::Timestamp;

use super::{DATABASE, LOG, Lock, Role, Store, Witness, checkpoint, connect, lock, write::put};
use crate::{
    clock::wall_time,
    core::{Mishap, Stored},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct FailedCheck(String);

/// Whether the content is at fault, and not the disk, the permissions or the release.
pub fn is_damage(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| match cause.downcast_ref::<rusqlite::Error>() {
        Some(
            rusqlite::Error::SqliteFailure(failure, _)
            | rusqlite::Error::SqlInputError { error: failure, .. },
        ) => {
            // `Unknown` is SQLite's code for a table that is missing.
            matches!(
                failure.code,
                ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown
            )
        }
        Some(_) => true,
        None => {
            cause.is::<FailedCheck>()
                || cause.is::<serde_json::Error>()
                || cause.is::<rusqlite::types::FromSqlError>()
                || cause.is::<topofleet_common::InvalidId>()
        }
    })
}

/// The damaged databases that have been put aside in a state folder.
pub fn damaged_copies(folder: &Path) -> Vec<PathBuf> {
    let prefix = format!("{DATABASE}.corrupt-");
    let is_copy =
        |name: &str| name.strip_prefix(&prefix).is_some_and(|at| at.parse::<u64>().is_ok());
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut copies: Vec<_> = entries
        .filter(|entry| entry.file_name().to_str().is_some_and(is_copy))
        .map(|entry| entry.path())
        .collect();
    copies.sort();
    copies
}

impl Store {
    /// Opens and loads the database for a daemon. A damaged one is put aside for an empty one.
    pub fn open_or_recover(folder: &Path) -> Result<(Self, Stored)> {
        let mut store = Self::open_checked(folder, Role::Daemon)?;
        let start = |store: &mut Self| store.load().and_then(|it| store.start(it, Timestamp(0)));
        let stored = match start(&mut store) {
            Err(error) if is_damage(&error) => {
                store.put_aside(&error)?;
                start(&mut store)
            }
            started => started,
        };
        Ok((store, stored?))
    }

    /// Opens the database for a daemon. One that SQLite or the witness finds fault with is put aside.
    pub fn open_checked(folder: &Path, role: Role) -> Result<Self> {
        let lock = Lock::take(folder, role)?;
        let mut store = Self::new(Connection::open_in_memory()?, folder, Some(lock));
        // This comes first, because opening a backup can rewrite the witness.
        let checked = store.connect_and_check();
        store.witness = Witness::read(folder).unwrap_or_default();
        match checked {
            Err(error) if is_damage(&error) => store.put_aside(&error),
            checked => checked,
        }?;
        Ok(store)
    }

    /// Completes what [`Self::load`] gave, and notes that a daemon goes on from it. The last one is
    /// known to have been running at `alive`.
    pub fn start(&mut self, mut stored: Stored, alive: Timestamp) -> Result<Stored> {
        self.note_start(alive);
        stored.journal = self.open_journal()?;
        let serial = self.single("serial")?;
        let witness = Witness::read(&self.folder).inspect_err(|error| tracing::error!("{error:#}"));
        if stored.published.is_none() {
            let has_run = witness.is_err() || !damaged_copies(&self.folder).is_empty();
            self.recover(&mut stored, has_run);
        }
        // A crash may have come between a commit and its witness.
        let is_behind = self.witness.as_ref().is_none_or(|witness| witness.serial < serial);
        if is_behind || stored.mishap.is_none() {
            let revision = stored.published.as_ref().map(|(revision, _)| revision.number);
            // That there has been a revision must outlast the next restart too.
            let revision = revision.or(stored.mishap.and(Some(0)));
            let witness = Witness { serial, revision, controls: stored.controls.clone() };
            self.witness.insert(witness).write(&self.folder);
        }
        Ok(stored)
    }

    /// Takes what the checkpoint and the witness have, for a database with no revision.
    fn recover(&self, stored: &mut Stored, has_run: bool) {
        let mut checkpoint = checkpoint::read(&self.folder);
        let is_forgotten = match (&self.witness, &mut checkpoint) {
            (Some(Witness { revision: Some(last), .. }), Some(checkpoint)) => {
                // An older one still has most names, and the numbers go on from the last.
                let number = &mut Arc::make_mut(&mut checkpoint.revision).number;
                std::mem::replace(number, *last) != *last
            }
            (Some(witness), None) => witness.revision.is_some(),
            (None, None) => has_run,
            (_, Some(_)) => false,
        };
        if let Some(checkpoint) = checkpoint {
            tracing::warn!("the database has no revision; going on from the checkpoint");
            stored.recover(checkpoint);
        }
        if let Some(witness) = &self.witness {
            stored.recovering |= stored.controls != witness.controls;
            stored.controls.clone_from(&witness.controls);
        }
        stored.mishap = is_forgotten.then_some(Mishap::Forgotten);
    }

    fn connect_and_check(&mut self) -> Result<()> {
        self.connection = connect::to_write(&self.folder)?;
        let check = || {
            let verdict: String =
                self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            if verdict == "ok" { anyhow::Ok(()) } else { Err(FailedCheck(verdict).into()) }
        };
        check().with_context(|| format!("checking {}", self.path().display()))?;
        self.inodes = self.present_inodes();
        let read = self.check_serial().and_then(|()| self.note_mark());
        read.with_context(|| format!("reading {}", self.path().display()))
    }

    /// Fails if the database has lost a commit that its witness saw.
    pub(super) fn check_serial(&self) -> Result<()> {
        // A checkpoint's rows, in memory, have no witness.
        if self.connection.path().is_none_or(str::is_empty) {
            return Ok(());
        }
        // This is read first, because a running daemon writes it last.
        let Ok(Some(witness)) = Witness::read(&self.folder) else { return Ok(()) };
        let is_behind = self.single::<u64>("serial")? < witness.serial;
        ensure!(
            !is_behind || connect::is_backup(&self.path()),
            FailedCheck(format!(
                "it lacks its latest changes; was it or {LOG} deleted or damaged?"
            ))
        );
        Ok(())
    }

    /// SQLite goes on writing to a file that has been deleted, and says nothing.
    pub fn check_files(&self) -> Result<()> {
        ensure!(
            self.inodes.is_none() || self.present_inodes() == self.inodes,
            FailedCheck("it or its log has been deleted, emptied or replaced".into())
        );
        Ok(())
    }

    fn present_inodes(&self) -> Option<[u64; 2]> {
        let database = fs::metadata(self.path()).ok().filter(|file| file.len() > 0)?;
        Some([database.ino(), fs::metadata(self.folder.join(LOG)).ok()?.ino()])
    }

    /// [`Self::put_aside`], for a daemon that is running.
    pub fn start_over(&mut self, damage: &anyhow::Error) -> Result<()> {
        self.put_aside(damage)?;
        self.note_start(Timestamp(0));
        self.open_journal().map(drop)
    }

    /// Moves the database aside as it is, and makes an empty one.
    pub fn put_aside(&mut self, damage: &anyhow::Error) -> Result<()> {
        let aside = format!("{DATABASE}.corrupt-{}", wall_time().0);
        // Even with nothing to keep, a copy stands for the loss. A folder that is gone fails here,
        // and the connection is kept for when it is mounted again.
        if damaged_copies(&self.folder).is_empty() {
            lock::create_owned(&self.folder.join(&aside))?;
        }
        if !self.folder.join(lock::FILE).exists() {
            let role = self.lock.as_ref().map_or(Role::Daemon, |lock| lock.1);
            self.lock = Some(Lock::take(&self.folder, role)?);
        }
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        self.connection = Connection::open_in_memory()?;
        tracing::error!("the database is damaged ({damage:#}); keeping it as {aside}");
        // The log goes first: beside a new database it would be replayed into that.
        for suffix in ["-wal", "-shm", ""] {
            let from = self.folder.join(format!("{DATABASE}{suffix}"));
            if fs::metadata(&from).is_ok_and(|file| file.len() > 0) {
                fs::rename(&from, self.folder.join(format!("{aside}{suffix}")))
                    .with_context(|| format!("moving {} aside", from.display()))?;
            }
            let _ = fs::remove_file(&from);
        }
        self.connection = connect::to_write(&self.folder)?;
        self.ledger = Arc::default();
        let serial = self.witness.as_ref().map(|witness| &witness.serial);
        put(&self.connection, "singles", "serial", serial)?;
        self.inodes = self.present_inodes();
        Ok(())
    }
}
