//! What the tasks around the reconcile loop tell it.

use std::{net::SocketAddr, sync::Arc};

use tokio::sync::mpsc;
use topofleet_common::{NodeName, Timestamp, report::NodeReport};
use topofleet_topology::{ScheduledNode, SourceData};

use crate::{engines::EngineStatus, known::Input};

pub type Events = mpsc::Sender<Event>;

/// Times are the wall clock's.
#[derive(Debug)]
pub enum Event {
    AgentConnected {
        node: NodeName,
        address: SocketAddr,
    },
    /// Holds only the sections that arrived.
    AgentReported(NodeReport),
    AgentDisconnected(NodeName),
    SourceRead {
        source: String,
        data: Arc<SourceData>,
        observed_at: Timestamp,
    },
    /// Like `SourceRead`, for the files that may hold something else.
    FileRead {
        source: String,
        input: Input,
        observed_at: Timestamp,
    },
    SourceFailed {
        source: String,
        error: String,
    },
    /// A source that was made at run time no longer exists.
    SourceRemoved(String),
    /// The whole list of one engine's nodes. Several engines' lists add up.
    SchedulerNodes {
        engine: String,
        nodes: Vec<ScheduledNode>,
    },
    Engine {
        engine: String,
        status: EngineStatus,
    },
}
