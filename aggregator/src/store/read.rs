//! Reads the database.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rusqlite::OptionalExtension;
use serde::de::DeserializeOwned;
use topofleet_common::{NodeName, Timestamp};
use topofleet_topology::{Agent, Ledger};

use super::{Store, deflated, packed};
use crate::core::{Entry, Mishap, Reading, Revision, SourceId, Stored};

impl Store {
    /// A revision's time is the wall clock's.
    pub fn load(&mut self) -> Result<Stored> {
        self.load_with(|store, stored| {
            for (node, agent) in store.rows::<NodeName, Agent>("agents")? {
                stored.inventory.restore_agent(node, agent);
            }
            let times = store.rows::<SourceId, Timestamp>("source_times")?;
            for (source, content) in deflated::read(&store.connection)? {
                let said_at = times.get(&source).copied().unwrap_or_default();
                stored.inventory.restore_source(source, Reading { content, said_at });
            }
            stored.controls = store.single("controls")?;
            stored.links = super::links::read(&store.connection)?;
            if let Some(Entry { number, at, .. }) = store.history(1, None)?.pop() {
                stored.published = store.revision(number)?.map(|revision| (revision.into(), at));
            }
            let is_restored = stored.published.is_some() && store.single("restored")?;
            stored.mishap = is_restored.then_some(Mishap::Restored);
            Ok(())
        })
    }

    /// Only the ledger and the time.
    pub fn load_ledger(&mut self) -> Result<Stored> {
        self.load_with(|_, _| Ok(()))
    }

    fn load_with(&mut self, more: impl Fn(&Self, &mut Stored) -> Result<()>) -> Result<Stored> {
        let load = || {
            self.check_serial()?;
            let _one_moment = self.connection.unchecked_transaction()?;
            let layout = super::layout::read(&self.connection)?;
            let ledger = Ledger { nodes: self.rows("ledger")?, layout };
            let mut stored =
                Stored { ledger: ledger.into(), time: self.single("time")?, ..Stored::default() };
            more(self, &mut stored).map(|()| stored)
        };
        let stored = load().with_context(|| format!("reading {}", self.path().display()))?;
        (self.ledger, self.revision) = (stored.ledger.clone(), None);
        Ok(stored)
    }

    /// Newest first.
    pub fn history(&self, limit: usize, before: Option<u64>) -> Result<Vec<Entry>> {
        let mut query = self.connection.prepare(
            "SELECT number, at, cause, diff, number IN (SELECT number FROM topologies)
             FROM history WHERE number < ?1 ORDER BY number DESC LIMIT ?2",
        )?;
        let before = before.and_then(|number| number.try_into().ok()).unwrap_or(i64::MAX);
        let entries =
            query.query_and_then([before, limit.try_into().unwrap_or(i64::MAX)], |row| {
                Ok(Entry {
                    number: row.get::<_, i64>(0)?.cast_unsigned(),
                    at: Timestamp(row.get::<_, i64>(1)?.cast_unsigned()),
                    cause: row.get(2)?,
                    diff: serde_json::from_slice(row.get_ref(3)?.as_bytes()?)?,
                    kept: row.get(4)?,
                })
            })?;
        entries.collect()
    }

    pub fn revision(&self, number: u64) -> Result<Option<Revision>> {
        Ok(packed::read(&self.connection, number)?.map(|topology| Revision { number, topology }))
    }

    pub(super) fn single<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        Ok(self.value("SELECT value FROM singles WHERE name = ?1", &name)?.unwrap_or_default())
    }

    pub(super) fn value<T: DeserializeOwned>(
        &self,
        query: &str,
        key: &dyn rusqlite::ToSql,
    ) -> Result<Option<T>> {
        let text: Option<String> =
            self.connection.query_row(query, [key], |row| row.get(0)).optional()?;
        Ok(text.map(|text| serde_json::from_str(&text)).transpose()?)
    }

    pub(super) fn rows<K, V>(&self, table: &str) -> Result<BTreeMap<K, V>>
    where
        K: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static> + Ord,
        V: DeserializeOwned,
    {
        let mut query = self.connection.prepare(&format!("SELECT name, value FROM {table}"))?;
        let rows = query.query_and_then([], |row| {
            let name = row.get_ref(0)?.as_str()?;
            let value = serde_json::from_slice(row.get_ref(1)?.as_bytes()?);
            Ok((name.parse()?, value.with_context(|| format!("row {name} of {table}"))?))
        })?;
        rows.collect()
    }
}
