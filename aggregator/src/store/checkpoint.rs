//! The checkpoint in the state folder, from which a lost database is made again.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use topofleet_common::service::{PRIVATE, write_if_changed};

use super::{FORMAT, Retention, Store, connect, rows};
use crate::core::{Checkpoint, Commit, Entry, Stored};

/// It is the later of the two files if it is there.
pub(super) const OF_FORMAT_1: &str = "spare.json";
pub(super) const FILES: [&str; 2] = ["checkpoint", OF_FORMAT_1];

/// Its rows come from memory, so that damage to the database is not copied into it.
pub fn write_checkpoint(folder: &Path, checkpoint: Checkpoint) -> Result<()> {
    let Checkpoint { time, revision, ledger, controls } = checkpoint;
    let (cause, diff) = Default::default();
    let entry = Entry { number: revision.number, at: time, cause, diff, kept: true };
    let (ledger, controls, revision) = (Some(ledger), Some(controls), Some((entry, revision)));
    let mut store = Store::new(connect::in_memory()?, folder, None);
    let commit = Commit { time, ledger, controls, revision, ..Commit::default() };
    store.commit(&commit, Retention::default())?;
    write_if_changed(&folder.join(FILES[0]), &rows::whole(&store.connection)?, PRIVATE)?;
    remove(&folder.join(OF_FORMAT_1))
}

/// `None` if there is none that can be used.
pub(super) fn read(folder: &Path) -> Option<Checkpoint> {
    let read = |name, parse: &dyn Fn(&[u8]) -> Result<Checkpoint>| {
        let path = folder.join(name);
        let parsed = parse(&fs::read(&path).ok()?);
        parsed.inspect_err(|error| tracing::error!("reading {}: {error:#}", path.display())).ok()
    };
    read(OF_FORMAT_1, &from_json).or_else(|| read(FILES[0], &|bytes| from_rows(folder, bytes)))
}

fn from_rows(folder: &Path, bytes: &[u8]) -> Result<Checkpoint> {
    let mut store = Store::new(connect::in_memory()?, folder, None);
    rows::apply(&store.connection, bytes)?;
    let Stored { time, published, ledger, controls, .. } = store.load()?;
    let (revision, _) = published.context("it has no revision")?;
    Ok(Checkpoint { time, revision, ledger, controls })
}

fn from_json(json: &[u8]) -> Result<Checkpoint> {
    #[derive(Deserialize)]
    struct Header {
        format: i32,
    }
    let Header { format } = serde_json::from_slice(json)?;
    ensure!(format <= FORMAT, "format {format} is from a newer topofleet");
    Ok(serde_json::from_slice(json)?)
}

pub(super) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("removing {}", path.display())),
    }
}
