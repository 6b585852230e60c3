//! When the aggregator was not running, so that no fault in the history is not read as no fault.

use std::ops::{ControlFlow, RangeInclusive};

use anyhow::Result;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use topofleet_common::Timestamp;

use super::{Store, journal, write::put};
use crate::clock::wall_time;

/// The single with the daemon's latest start or stop.
const LATEST: &str = "daemon";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Latest {
    Started(Timestamp),
    Stopped(Timestamp),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outage {
    pub began: Timestamp,
    pub ended: Timestamp,
    /// An idle aggregator writes nothing, so then `began` is only its last write.
    pub crashed: bool,
}

pub(super) fn note_stop(sql: &Connection) -> Result<()> {
    put(sql, "singles", LATEST, Some(&Latest::Stopped(wall_time())))
}

impl Store {
    /// A full disk must not stop the start. A standby knows until when the last leader was `alive`.
    pub(super) fn note_start(&self, alive: Timestamp) {
        let note = || {
            let (sql, now) = (self.connection.unchecked_transaction()?, wall_time());
            if let Some(latest) = self.single::<Option<Latest>>(LATEST)? {
                let (began, crashed) = match latest {
                    Latest::Started(at) => (at.max(self.single("time")?).max(alive), true),
                    Latest::Stopped(at) => (at, false),
                };
                let outage = Outage { began: began.min(now), ended: now, crashed };
                journal::insert(&sql, "outages", None, outage.began..=now, &outage)?;
            }
            put(&sql, "singles", LATEST, Some(&Latest::Started(now)))?;
            anyhow::Ok(sql.commit()?)
        };
        if let Err(error) = note() {
            tracing::warn!("writing {}: {error:#}", self.path().display());
        }
    }

    /// Those that lasted into these times, the latest first.
    pub fn outages(&self, times: RangeInclusive<Timestamp>) -> Result<Vec<Outage>> {
        let mut all = Vec::new();
        self.scan("outages", times, |_, outage| {
            all.push(outage);
            ControlFlow::Continue(())
        })?;
        Ok(all)
    }
}
