//! The messages of version 1. Their fields and tags are frozen: a new fact needs a new tag.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CountersReply, CountersRequest, Hardware, Message, TokenSecret};
use crate::{
    Guid, NodeName,
    cabling::{Cabling, SwitchPort},
    counters::Changes,
    report::{Cloud, Host, Lldp, Monitoring, Neighbours, Nvlink, Pci, Rdma},
};

/// Holds a certificate or [`Hardware::MAX_GUIDS`] GUIDs, and is all that a stranger may send.
pub const CONTROL_LIMIT: usize = 4 << 10;
/// Three times the ports of eight adapters with 127 virtual functions each.
pub const SECTION_LIMIT: usize = 256 << 10;

macro_rules! messages {
    ($($tag:literal $message:ty, $limit:expr;)*) => {$(
        impl Message for $message {
            const TAG: u16 = $tag;
            const LIMIT: usize = $limit;
        }
    )*};
}

messages! {
    1 Hello, CONTROL_LIMIT;
    2 Welcome, CONTROL_LIMIT;
    3 Enrol, CONTROL_LIMIT;
    4 Issued, CONTROL_LIMIT;
    5 Renew, CONTROL_LIMIT;
    16 Host, CONTROL_LIMIT;
    17 Nvlink, SECTION_LIMIT;
    18 Rdma, SECTION_LIMIT;
    19 Neighbours, SECTION_LIMIT;
    20 Pci, SECTION_LIMIT;
    21 Lldp, SECTION_LIMIT;
    22 Monitoring, CONTROL_LIMIT;
    24 Cloud, CONTROL_LIMIT;
    32 Ping, 0;
    33 Probe, 0;
    // Four times the host ports of 25,000 nodes on eight rails.
    34 SweepRequest, 1 << 20;
    // Twice the cabling of such a cluster.
    35 SweepReply, 64 << 20;
    48 Changes, SECTION_LIMIT;
    49 CountersRequest, 32 << 10;
    // Every port of as many of the largest switches as a request names, with every counter high.
    50 CountersReply, 1 << 20;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub node: NodeName,
    /// Only asks whether the certificate would be accepted.
    pub trial: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// A span, so that the agent's clock does not matter. `None` for a site's certificate.
    pub renew_after: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrol {
    pub node: NodeName,
    pub secret: TokenSecret,
    /// An uncompressed P-256 point.
    pub public_key: Vec<u8>,
    pub hardware: Hardware,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renew {
    /// As in [`Enrol`].
    pub public_key: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Issued {
    /// In DER.
    pub certificate: Vec<u8>,
    pub renew_after: Duration,
}

/// Asks whether an agent is alive. It sends the same back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ping;

/// Asks an agent to probe everything now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SweepRequest {
    /// The agent's port to sweep from.
    pub port: Guid,
    /// For each switch, the ports to leave alone: agents report their hosts, or they were silent.
    pub skip: Vec<(Guid, Vec<u8>)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SweepResult {
    pub cabling: Cabling,
    /// False if the request's `skip` was not heeded, so that `cabling` has every host.
    pub skipped: bool,
    pub queries: u32,
    /// Why the cabling is partial.
    pub problems: Vec<String>,
    /// The switch ports at or behind which a query went unanswered. A later request can skip them.
    pub silent: Vec<SwitchPort>,
}

pub type SweepReply = Result<SweepResult, String>;
