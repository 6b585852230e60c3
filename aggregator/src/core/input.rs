//! What the core is told, and what it asks for.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use topofleet_common::{NodeName, Timestamp, report::NodeReport};
use topofleet_topology::{
    Finding,
    slurm::{Cluster, Version},
};

use super::{
    Checkpoint, Command, Commit, Content, Counters, EngineId, Episode, Outcome, Revision,
    Scheduler, Settings, SourceId, drains::Services,
};

#[derive(Debug)]
pub enum Input {
    Event(Event),
    Command(Command),
    /// [`super::State::wake_at`] has come.
    Tick,
    Reload(Arc<Settings>),
    /// All that a part of the daemon has to report, in place of what it had.
    Findings(Reporter, Vec<Finding>),
    /// A snapshot has been taken. What came and went in it is now stored and told.
    Observed,
    /// The latest damaged database that is kept in the state folder.
    DamagedCopy(Option<PathBuf>),
    /// The database is no longer in its folder, which the next commit puts right.
    DatabaseGone,
    /// The last input: what is pending is stored.
    Stop,
    /// The answer to [`Effect::Store`], which must come before any other input.
    Stored(Result<(), StoreFailure>),
    /// The answer to [`Effect::Load`].
    Loaded(u64, Result<Option<Revision>, String>),
    /// The answer to [`Effect::RunHook`], whenever it comes.
    HookEnded(Vec<NodeName>, Result<(), String>),
}

/// From an agent, a source or an engine.
#[derive(Debug)]
pub enum Event {
    AgentConnected {
        node: NodeName,
        address: SocketAddr,
    },
    /// Holds only the sections that arrived.
    AgentReported(NodeReport),
    AgentDisconnected(NodeName),
    /// They are no evidence, and cause no plan.
    Counted(Counters),
    /// `at` is when it was true. A task gives the wall clock's time, which the daemon converts.
    SourceRead {
        source: SourceId,
        content: Content,
        at: Timestamp,
    },
    SourceFailed {
        source: SourceId,
        error: String,
    },
    /// What a command printed in the failure just told. It is no evidence, and may hold a secret.
    SourceComplained {
        source: SourceId,
        text: String,
    },
    /// A source that was made at run time no longer exists.
    SourceRemoved(SourceId),
    Engine {
        engine: EngineId,
        status: EngineStatus,
    },
    /// Which of a scheduler's nodes are in service, in place of its last word on that.
    Services(Scheduler, Services),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reporter {
    Fleet,
    Configuration,
    FindingHook,
    Webhook,
    Standby,
}

#[derive(Debug)]
pub struct StoreFailure {
    pub cause: String,
    /// The database was damaged, and an empty one has taken its place.
    pub emptied: bool,
}

/// An engine's latest result, which replaces its previous one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EngineStatus {
    /// The last revision known to have taken effect.
    pub applied: Option<u64>,
    /// False if the latest attempt failed.
    pub ok: bool,
    /// One line for `topofleet status`.
    pub summary: String,
    pub findings: Vec<Finding>,
    /// From an engine that writes Slurm's files.
    pub slurm: Option<Arc<SlurmTarget>>,
}

/// What a file was written for, beyond the configuration's options.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SlurmTarget {
    pub version: Version,
    pub cluster: Option<Cluster>,
}

#[derive(Debug)]
pub enum Effect {
    /// Write all of it or none.
    Store(Box<Commit>),
    /// Read an earlier revision.
    Load(u64),
    /// Give the engines a revision, which has been stored.
    Publish(Arc<Revision>),
    /// Make each engine check its scheduler.
    WakeEngines,
    /// Ask every source and agent to look again.
    Rescan,
    Probe(Vec<NodeName>),
    /// Tell the sweeps of a connected agent's whole report, or with `None` that it has gone.
    Ports(NodeName, Option<NodeReport>),
    /// Run the left-domain hook.
    RunHook(Vec<NodeName>),
    /// Tell the site's hooks that these were raised, or have cleared.
    Notify(Vec<Arc<Episode>>),
    /// Write a copy beside the database. Nothing waits for it.
    Checkpoint(Box<Checkpoint>),
    /// The end of a command.
    Reply(Outcome),
}
