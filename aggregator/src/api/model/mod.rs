//! The JSON of `/api/v1`, which `--json` prints too. These types only ever gain fields, and are
//! apart from the inner ones so that those are free to change.
//!
//! In a reply, `nodes` is an array of names or a count, and `hostlist` is names folded into one text.

mod finding;
mod history;
mod link;
mod node;
mod quarantine;
mod signoff;
mod standby;
mod status;
mod switch;
mod topology;

use std::{
    fmt,
    time::{Duration, SystemTime},
};

pub use finding::*;
pub use history::*;
pub use link::*;
pub use node::*;
pub use quarantine::*;
use serde::{Deserialize, Serialize};
pub use signoff::*;
pub use standby::*;
pub use status::*;
pub use switch::*;
use topofleet_common::Timestamp;
pub use topology::*;
use utoipa::ToSchema;

/// RFC 3339, in UTC and whole seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(#[serde(with = "humantime_serde")] SystemTime);

impl Time {
    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).unwrap_or_default()
    }

    pub fn unix_seconds(self) -> u64 {
        self.since(Self(SystemTime::UNIX_EPOCH)).as_secs()
    }
}

impl From<Timestamp> for Time {
    fn from(Timestamp(milliseconds): Timestamp) -> Self {
        // RFC 3339 ends with the year 9999.
        let seconds = (milliseconds / 1000).min(253_402_300_799);
        Self(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(self.0).fmt(out)
    }
}

impl Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Error {
    /// One line.
    pub error: String,
}

/// The answer to a command.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Done {
    pub message: String,
    /// The published revision afterwards.
    pub revision: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForgetRequest {
    /// A hostlist.
    pub nodes: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FreezeRequest {
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {
    /// By default, the one before the published one.
    pub revision: Option<u64>,
}

fn strings(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}
