//! A small file that says how far the database has got. It is written after a commit, and before
//! anything is published or confirmed.
//!
//! SQLite takes a write-ahead log that is lost, cut short or damaged for one that a crash ended, and
//! opens the state before it without a word. Only a record outside the database shows that.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use topofleet_common::service::{PRIVATE, write_if_changed};

use super::checkpoint;
use crate::core::Controls;

pub(super) const WITNESS: &str = "last-commit";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Witness {
    /// Counts the daemon's commits that changed the ledger, the controls or the revision. The
    /// database holds the same count.
    pub serial: u64,
    pub revision: Option<u64>,
    pub controls: Controls,
}

impl Witness {
    /// `None` where no daemon of a release that writes one has run, or 0.1 has run since.
    pub(super) fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(WITNESS);
        let written = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        if written(&folder.join(checkpoint::OF_FORMAT_1)) > written(&path) {
            return Ok(None);
        }
        let read = || match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(None),
            json => Ok(Some(serde_json::from_slice(&json?)?)),
        };
        read().with_context(|| format!("reading {}", path.display()))
    }

    /// A failure cannot undo the commit, and does harm only if the database is lost too.
    pub(super) fn write(&self, folder: &Path) {
        let write = || write_if_changed(&folder.join(WITNESS), &serde_json::to_vec(self)?, PRIVATE);
        if let Err(error) = write() {
            tracing::warn!("{error:#}");
        }
    }
}
