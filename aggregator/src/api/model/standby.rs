//! The heads of a cluster that has a standby.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Time;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Standby {
    /// The head that the caller is connected to.
    pub asked: String,
    /// Null while none answers. The rest of the status is then the last stored state.
    pub leader: Option<String>,
    pub leader_since: Option<Time>,
    /// Why none answers, or what keeps the leader from etcd.
    pub problem: Option<String>,
    pub heads: Vec<Head>,
    /// What the history lacks because of the last takeover, and whether etcd was filled then.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Head {
    pub name: String,
    pub role: HeadRole,
    pub version: Option<String>,
    /// The latest that it has stored.
    pub revision: Option<u64>,
    /// Why it could not take over.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HeadRole {
    Leader,
    Standby,
    /// It runs, and could not take over.
    Blocked,
    /// It has been seen before, and is not in touch with etcd now.
    Absent,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HandoverRequest {
    /// By default, any standby that is ready.
    pub to: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Handover {
    pub from: String,
    pub to: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeepStateRequest {
    pub state: KeptState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum KeptState {
    /// This head's replaces etcd's, and this head leads
    Local,
    /// etcd's replaces this head's, of which a copy is kept
    Etcd,
}
