//! Writes what changed, all of it or none.

use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::{Connection, params};
use serde::Serialize;
use topofleet_topology::Ledger;

use super::{Retention, Store, Witness, deflated, journal, layout, packed};
use crate::core::{Commit, Entry};

impl Store {
    pub fn commit(&mut self, commit: &Commit, keep: Retention) -> Result<()> {
        let written = self.check_files().and_then(|()| self.write(commit, keep));
        if let Some(witness) =
            written.with_context(|| format!("writing {}", self.path().display()))?
        {
            self.witness.insert(witness).write(&self.folder);
        }
        if let Some(ledger) = &commit.ledger {
            self.ledger = ledger.clone();
        }
        if let Some((_, revision)) = &commit.revision {
            self.revision = Some(revision.clone());
        }
        Ok(())
    }

    /// Returns the next witness, unless the commit has only evidence, which would be told again,
    /// and the journal, on which no output rests.
    fn write(&self, commit: &Commit, keep: Retention) -> Result<Option<Witness>> {
        let Commit {
            time,
            evidence,
            journal,
            links,
            ledger,
            controls,
            revision,
            stops,
            recovering: _,
        } = commit;
        let sql = self.connection.unchecked_transaction()?;
        let rows_before = sql.total_changes();
        for (node, agent) in &evidence.agents {
            put(&sql, "agents", node.as_str(), agent.as_ref())?;
        }
        for (source, reading) in &evidence.sources {
            let (name, reading) = (source.to_string(), reading.as_ref());
            put(&sql, "source_times", &name, reading.map(|reading| &reading.said_at))?;
            deflated::write(&sql, &name, reading.map(|it| &it.content))?;
        }
        journal::write(&sql, journal, keep)?;
        if *stops {
            super::outages::note_stop(&sql)?;
        }
        super::links::write(&sql, links)?;
        let rows_with_evidence = sql.total_changes();
        if let Some(ledger) = ledger.as_ref().filter(|ledger| !Arc::ptr_eq(ledger, &self.ledger)) {
            write_ledger(&sql, &self.ledger, ledger)?;
        }
        if let Some(controls) = controls {
            put(&sql, "singles", "controls", Some(controls))?;
        }
        if let Some((entry, revision)) = revision {
            write_entry(&sql, entry, keep)?;
            packed::write(&sql, revision, self.revision.as_deref(), keep.topologies)?;
        }
        let last = self.witness.as_ref().filter(|_| sql.total_changes() > rows_with_evidence);
        let witness = last.map(|last| Witness {
            serial: last.serial + 1,
            revision: revision.as_ref().map(|(entry, _)| entry.number).or(last.revision),
            controls: controls.as_ref().unwrap_or(&last.controls).clone(),
        });
        if let Some(Witness { serial, .. }) = &witness {
            put(&sql, "singles", "serial", Some(serial))?;
        }
        if sql.total_changes() > rows_before || *stops {
            put(&sql, "singles", "time", Some(time))?;
        }
        self.share(&sql, Vec::new())?;
        sql.commit()?;
        Ok(witness)
    }
}

/// Walks both ledgers in order, which is far quicker than looking each node up.
fn write_ledger(sql: &Connection, old: &Ledger, new: &Ledger) -> Result<()> {
    let mut before = old.nodes.iter().peekable();
    for (name, record) in &new.nodes {
        while let Some((gone, _)) = before.next_if(|(other, _)| *other < name) {
            remove(sql, "ledger", gone.as_str())?;
        }
        if before.next_if(|(other, _)| *other == name).is_none_or(|(_, was)| was != record) {
            put(sql, "ledger", name.as_str(), Some(record))?;
        }
    }
    for (gone, _) in before {
        remove(sql, "ledger", gone.as_str())?;
    }
    layout::write(sql, &old.layout, &new.layout)
}

fn write_entry(sql: &Connection, entry: &Entry, keep: Retention) -> Result<()> {
    let number = entry.number.cast_signed();
    // Old rows go first, so that a disk that is nearly full has their space for the new ones.
    sql.execute("DELETE FROM history WHERE number <= ?1", [number - i64::from(keep.entries)])?;
    let diff = serde_json::to_string(&entry.diff)?;
    sql.execute(
        "INSERT INTO history VALUES (?1, ?2, ?3, ?4)",
        params![number, entry.at.0.cast_signed(), entry.cause, diff],
    )?;
    remove(sql, "singles", "restored")
}

/// `None` removes the row.
pub(super) fn put(
    sql: &Connection,
    table: &str,
    name: &str,
    value: Option<&impl Serialize>,
) -> Result<()> {
    let Some(value) = value else { return remove(sql, table, name) };
    let upsert =
        format!("INSERT INTO {table} VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2");
    sql.prepare_cached(&upsert)?.execute([name, &serde_json::to_string(value)?])?;
    Ok(())
}

pub(super) fn remove(sql: &Connection, table: &str, name: &str) -> Result<()> {
    sql.prepare_cached(&format!("DELETE FROM {table} WHERE name = ?1"))?.execute([name])?;
    Ok(())
}
