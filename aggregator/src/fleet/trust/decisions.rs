//! A second copy of what the operator has decided, which no agent could tell again.
//!
//! It is merged into whichever database is in place, so one that is new, or restored from a backup,
//! forgets no revocation.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use rusqlite::{Connection, Params, Row};
use serde::{Deserialize, Serialize};
use topofleet_common::service::{PRIVATE, write_if_changed};

use super::create_once;

const FILE: &str = "decisions.json";

type TokenRow = (Vec<u8>, i64, Option<i64>, Option<String>, Option<String>, bool);

/// The rows of the tables of these names.
#[derive(Serialize, Deserialize)]
pub(super) struct Decisions {
    tokens: Vec<TokenRow>,
    verdicts: Vec<(String, bool, i64)>,
    machines: Vec<(String, Option<String>, Vec<u8>)>,
}

impl Decisions {
    /// `None` if it is missing or damaged.
    pub(super) fn beside(database: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(database.with_file_name(FILE)).ok()?).ok()
    }

    /// Writes nothing that the database has already, so that it also works on a full disk.
    pub(super) fn merge_into(self, database: &Connection) -> Result<()> {
        insert(
            database,
            "INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET revoked = 1 WHERE excluded.revoked > revoked",
            self.tokens,
        )?;
        insert(
            database,
            "INSERT INTO verdicts VALUES (?, ?, ?)
             ON CONFLICT DO UPDATE SET revoked = excluded.revoked, through = excluded.through
             WHERE excluded.through > through
                OR (excluded.through = through AND excluded.revoked != revoked)",
            self.verdicts,
        )?;
        insert(database, "INSERT OR IGNORE INTO machines VALUES (?, ?, ?)", self.machines)
    }

    pub(super) fn json(database: &Connection) -> Result<String> {
        let has_machines = database.table_exists(None, "machines")?;
        Ok(serde_json::to_string(&Self {
            tokens: rows(database, "tokens")?,
            verdicts: rows(database, "verdicts")?,
            machines: if has_machines { rows(database, "machines")? } else { Vec::new() },
        })?)
    }

    /// The caller's write transaction keeps other writers of the file out.
    pub(super) fn save(database: &Connection, beside: &Path) -> Result<()> {
        let json = Self::json(database)?.into_bytes();
        let path = beside.with_file_name(FILE);
        // Only this gives a new file to the folder's owner.
        create_once(&path, &json)?;
        write_if_changed(&path, &json, PRIVATE).map(drop)
    }
}

fn insert(database: &Connection, sql: &str, rows: Vec<impl Params>) -> Result<()> {
    let merge = || {
        let mut statement = database.prepare(sql)?;
        rows.into_iter().try_for_each(|row| statement.execute(row).map(drop))
    };
    merge().with_context(|| format!("merging {FILE}"))
}

fn rows<T>(database: &Connection, table: &str) -> Result<Vec<T>>
where
    T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
{
    let mut statement = database.prepare(&format!("SELECT * FROM {table}"))?;
    Ok(statement.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
}
