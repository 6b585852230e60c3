//! The history of findings and of replacements. Its times are the wall clock's.
//!
//! Its tables are an addition to format 1, which a release that lacks them leaves alone.

use std::ops::{ControlFlow, RangeInclusive};

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Serialize, de::DeserializeOwned};
use topofleet_common::{Guid, Timestamp};
use topofleet_topology::{Replacement, SwitchCable};

use super::{Retention, Store, write::put};
use crate::{
    clock::wall_time,
    core::{Episode, JournalChanges, StoredJournal},
};

/// The end of an episode that has none yet.
const OPEN: Timestamp = Timestamp(i64::MAX as u64);
/// The single that says from when on nothing has been dropped.
const WHOLE_SINCE: &str = "journal-since";
/// Each table's sixty-fourths of the limit, so that no storm of findings ousts the rest, and whether
/// the history is no longer whole once it has dropped a row.
const SHARES: [(&str, i64, bool); 4] = [
    ("episodes", 56, true),
    ("replacements", 4, true),
    ("outages", 1, true),
    ("last_cables", 3, false),
];

/// Each index has all that pruning reads.
pub(super) fn schema() -> String {
    let timed = SHARES.map(|(table, ..)| {
        format!(
            "CREATE TABLE IF NOT EXISTS {table} (number INTEGER PRIMARY KEY, began INTEGER NOT NULL,
                 ended INTEGER NOT NULL, bytes INTEGER NOT NULL, value TEXT NOT NULL) STRICT;
             CREATE INDEX IF NOT EXISTS {table}_by_end ON {table} (ended, bytes);"
        )
    });
    timed.concat()
        + "CREATE TABLE IF NOT EXISTS missing_parts (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;"
}

fn column(time: Timestamp) -> i64 {
    time.min(OPEN).0.cast_signed()
}

pub(super) fn write(sql: &Connection, changes: &JournalChanges, keep: Retention) -> Result<()> {
    // Only the daemon has changes, and only it knows the configured limits.
    if changes.is_empty() {
        return Ok(());
    }
    for episode in changes.episodes.values() {
        let times = episode.began..=episode.ended.unwrap_or(OPEN);
        insert(sql, "episodes", Some(episode.number), times, episode)?;
    }
    for (at, replacement) in &changes.replacements {
        insert(sql, "replacements", None, *at..=*at, replacement)?;
    }
    for (node, parts) in &changes.missing_parts {
        put(sql, "missing_parts", node.as_str(), parts.as_ref())?;
    }
    for (switch, (at, cables)) in &changes.last_cables {
        insert(sql, "last_cables", Some(switch.0), *at..=*at, cables)?;
    }
    let expired = column(wall_time()).saturating_sub(column(Timestamp(0) + keep.findings));
    let share = (i64::from(keep.findings_limit_mib) << 20) / 64;
    for (table, shares, is_history) in SHARES {
        if let Some(ended) = prune(sql, table, expired, shares * share)?.filter(|_| is_history) {
            let later = "UPDATE singles SET value = CAST(max(CAST(value AS INTEGER), ?2) AS TEXT)";
            sql.execute(&format!("{later} WHERE name = ?1"), params![WHOLE_SINCE, ended])?;
        }
    }
    Ok(())
}

pub(super) fn insert(
    sql: &Connection,
    table: &str,
    number: Option<u64>,
    times: RangeInclusive<Timestamp>,
    value: &impl Serialize,
) -> Result<()> {
    let (number, value) = (number.map(u64::cast_signed), serde_json::to_string(value)?);
    let row =
        params![number, column(*times.start()), column(*times.end()), value.len() as i64, value];
    sql.prepare_cached(&format!("INSERT OR REPLACE INTO {table} VALUES (?1, ?2, ?3, ?4, ?5)"))?
        .execute(row)?;
    Ok(())
}

/// Drops what has `expired`, and then what ended first until the rest fits. Returns the last end.
fn prune(sql: &Connection, table: &str, expired: i64, limit: i64) -> Result<Option<i64>> {
    let total = format!("SELECT coalesce(sum(bytes), 0) FROM {table}");
    let mut size: i64 = sql.query_row(&total, [], |row| row.get(0))?;
    let oldest =
        format!("SELECT number, ended, bytes FROM {table} WHERE ended < ?1 ORDER BY ended");
    let (mut oldest, mut dropped) = (sql.prepare(&oldest)?, Vec::new());
    for row in oldest.query_map([column(OPEN)], |row| <(i64, i64, i64)>::try_from(row))? {
        let (number, ended, bytes) = row?;
        if ended >= expired && size <= limit {
            break;
        }
        size -= bytes;
        dropped.push((number, ended));
    }
    for (number, _) in &dropped {
        sql.prepare_cached(&format!("DELETE FROM {table} WHERE number = ?1"))?.execute([number])?;
    }
    Ok(dropped.last().map(|&(_, ended)| ended))
}

impl Store {
    /// For the daemon, which also notes that the history starts now, if there is none.
    pub(super) fn open_journal(&self) -> Result<StoredJournal> {
        let first = "INSERT OR IGNORE INTO singles VALUES (?1, ?2)";
        // A full disk must not stop the start.
        if let Err(error) =
            self.connection.execute(first, [WHOLE_SINCE, &wall_time().0.to_string()])
        {
            tracing::warn!("writing {}: {error}", self.path().display());
        }
        let read = || {
            let mut open = Vec::new();
            self.episodes(OPEN..=OPEN, |episode| {
                open.push(episode);
                ControlFlow::Continue(())
            })?;
            open.sort_by_key(|episode| episode.number);
            let last = "SELECT coalesce(max(number), 0) FROM episodes";
            let last: i64 = self.connection.query_row(last, [], |row| row.get(0))?;
            let missing_parts = self.rows("missing_parts")?;
            anyhow::Ok(StoredJournal { open, last_number: last.cast_unsigned(), missing_parts })
        };
        read().with_context(|| format!("reading {}", self.path().display()))
    }

    /// Since when the history lacks nothing that the aggregator saw.
    pub fn journal_since(&self) -> Result<Option<Timestamp>> {
        self.single(WHOLE_SINCE)
    }

    /// Those that were open at any of these times, the last to end first.
    pub fn episodes(
        &self,
        times: RangeInclusive<Timestamp>,
        mut visit: impl FnMut(Episode) -> ControlFlow<()>,
    ) -> Result<()> {
        self.scan("episodes", times, |_, episode| visit(episode))
    }

    /// The latest first.
    pub fn replacements(
        &self,
        times: RangeInclusive<Timestamp>,
        visit: impl FnMut(Timestamp, Replacement) -> ControlFlow<()>,
    ) -> Result<()> {
        self.scan("replacements", times, visit)
    }

    /// The cables to other switches that a switch had when it last went out of sight.
    pub fn last_cables(&self, switch: Guid) -> Result<Vec<SwitchCable>> {
        let query = "SELECT value FROM last_cables WHERE number = ?1";
        Ok(self.value(query, &switch.0.cast_signed())?.unwrap_or_default())
    }

    pub(super) fn scan<T: DeserializeOwned>(
        &self,
        table: &str,
        times: RangeInclusive<Timestamp>,
        mut visit: impl FnMut(Timestamp, T) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut query = self.connection.prepare(&format!(
            "SELECT began, value FROM {table} WHERE ended >= ?1 AND began <= ?2 ORDER BY ended DESC"
        ))?;
        let mut rows = query.query([column(*times.start()), column(*times.end())])?;
        while let Some(row) = rows.next()? {
            // A later release may have stored a kind that this one does not know.
            let Ok(value) = serde_json::from_slice(row.get_ref(1)?.as_bytes()?) else { continue };
            if visit(Timestamp(row.get::<_, i64>(0)?.cast_unsigned()), value).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// The number of the revision that was published at a time, if the history goes back so far.
    pub fn revision_at(&self, time: Timestamp) -> Result<Option<u64>> {
        let query = "SELECT number FROM history WHERE at <= ?1 ORDER BY number DESC LIMIT 1";
        let number = self.connection.query_row(query, [column(time)], |row| row.get(0));
        Ok(number.optional()?.map(i64::cast_unsigned))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use topofleet_topology::{Finding, Kind, Severity};

    use super::*;
    use crate::core::Commit;

    const DAY: u64 = 86_400_000;

    fn add(store: &mut Store, number: u64, ended: Option<u64>, bytes: usize, keep: Retention) {
        let finding = Finding::new(Kind::SlowLink, Severity::Warning, "x".repeat(bytes), "");
        let (began, ended, branches) = (Timestamp(0), ended.map(Timestamp), Vec::new());
        let mut commit = Commit::default();
        let episode = Episode { number, began, ended, finding, branches, told: None };
        commit.journal.episodes.insert(number, episode.into());
        store.commit(&commit, keep).unwrap();
    }

    fn numbers(store: &Store) -> Vec<u64> {
        let mut numbers = Vec::new();
        let all = store.episodes(Timestamp(0)..=OPEN, |episode| {
            numbers.push(episode.number);
            ControlFlow::Continue(())
        });
        all.map(|()| numbers).unwrap()
    }

    #[test]
    fn what_ended_first_goes_by_age_or_by_size_and_what_is_open_stays() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open_or_recover(folder.path()).unwrap();
        let (now, usual) = (wall_time().0, Retention::default());
        for (number, ended) in [(1, None), (2, Some(now - 91 * DAY)), (3, Some(now - 89 * DAY))] {
            add(&mut store, number, ended, 10, usual);
        }
        assert_eq!(numbers(&store), [1, 3]);
        let hasty = Retention { findings: Duration::ZERO, ..usual };
        store.commit(&Commit::default(), hasty).unwrap();
        assert_eq!(numbers(&store), [1, 3], "a command's commit prunes nothing");

        for number in 4..8 {
            let small = Retention { findings_limit_mib: 1, ..usual };
            add(&mut store, number, Some(now + number * DAY), 400_000, small);
        }
        assert_eq!(numbers(&store), [1, 7, 6]);
        assert_eq!(store.journal_since().unwrap(), Some(Timestamp(now + 5 * DAY)));
    }

    #[test]
    fn a_kind_of_a_later_release_is_no_damage() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open_or_recover(folder.path()).unwrap();
        (1..=2).for_each(|number| add(&mut store, number, None, 10, Retention::default()));
        let later =
            "UPDATE episodes SET value = replace(value, 'slow-link', 'new') WHERE number = 2";
        store.connection.execute(later, []).unwrap();
        drop(store);
        let journal = Store::open_or_recover(folder.path()).unwrap().1.journal;
        assert_eq!((journal.open.len(), journal.last_number), (1, 2));
    }
}
