//! The messages of version 1. Their fields and tags are frozen: a new fact needs a new tag.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Error, Frame, Message, TokenSecret, encode};
use crate::{
    Guid, NodeName, SmolStr,
    cabling::Cabling,
    report::{Host, Neighbours, NodeReport, Nvlink, PortRole, Rdma},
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
    32 Ping, 0;
    33 Probe, 0;
    // Four times the host ports of 25,000 nodes on eight rails.
    34 SweepRequest, 1 << 20;
    // Twice the cabling of such a cluster.
    35 SweepReply, 64 << 20;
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
    /// For each switch, the ports whose hosts agents already report.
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
}

pub type SweepReply = Result<SweepResult, String>;

/// What tells one machine from another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    pub guids: Vec<Guid>,
    pub dmi_uuid: Option<SmolStr>,
}

impl Hardware {
    /// Eight times the node and port GUIDs of a 16-port server.
    pub const MAX_GUIDS: usize = 256;

    pub fn of(report: &NodeReport) -> Self {
        let ports = report.rdma.iter().flat_map(|rdma| &rdma.ports);
        let guids = ports
            .filter(|port| port.role == PortRole::Data)
            .flat_map(|port| port.port_guid.into_iter().chain(port.node_guid));
        Self::new(guids, report.host.as_ref().and_then(|host| host.dmi_uuid.as_deref()))
    }

    /// Sorts and bounds the GUIDs, and drops values that identify nothing.
    pub fn new(guids: impl IntoIterator<Item = Guid>, dmi_uuid: Option<&str>) -> Self {
        let mut guids: Vec<_> = guids.into_iter().filter(|guid| guid.0 != 0).collect();
        guids.sort_unstable();
        guids.dedup();
        guids.truncate(Self::MAX_GUIDS);
        guids.shrink_to_fit();
        let dmi_uuid = dmi_uuid
            .map(str::to_ascii_lowercase)
            .filter(|uuid| uuid.len() <= 64 && !uuid.bytes().all(|byte| b"0f-".contains(&byte)));
        Self { guids, dmi_uuid: dmi_uuid.map(SmolStr::from) }
    }

    /// GUIDs decide where both have some, because firmware repeats DMI UUIDs.
    pub fn is_same_machine(&self, other: &Self) -> bool {
        if !self.guids.is_empty() && !other.guids.is_empty() {
            self.guids.iter().any(|guid| other.guids.contains(guid))
        } else if self.dmi_uuid.is_some() {
            self.dmi_uuid == other.dmi_uuid
        } else {
            self == other
        }
    }
}

/// The frames of the sections that differ from those `sent`, which is brought up to date. A section
/// that cannot be encoded is left out, with its error, so that the others still go.
pub fn encode_changes(report: &NodeReport, sent: &mut NodeReport) -> (Vec<u8>, Vec<Error>) {
    fn change<M: Message + Eq>(
        new: &Option<Arc<M>>,
        old: &mut Option<Arc<M>>,
    ) -> Option<Result<Vec<u8>, Error>> {
        let new = new.as_ref()?;
        (old.replace(new.clone()).as_ref() != Some(new)).then(|| encode(&**new))
    }

    let changes = [
        change(&report.host, &mut sent.host),
        change(&report.nvlink, &mut sent.nvlink),
        change(&report.rdma, &mut sent.rdma),
        change(&report.neighbours, &mut sent.neighbours),
    ];
    let (mut bytes, mut errors) = (Vec::new(), Vec::new());
    for change in changes.into_iter().flatten() {
        match change {
            Ok(frame) => bytes.extend(frame),
            Err(error) => errors.push(error),
        }
    }
    (bytes, errors)
}

/// Puts a section in its place. False if this release knows no section by the frame's tag.
pub fn apply_section(frame: &Frame, report: &mut NodeReport) -> Result<bool, Error> {
    match frame.tag {
        Host::TAG => report.host = Some(Arc::new(frame.decode()?)),
        Nvlink::TAG => report.nvlink = Some(Arc::new(frame.decode()?)),
        Rdma::TAG => report.rdma = Some(Arc::new(frame.decode()?)),
        Neighbours::TAG => report.neighbours = Some(Arc::new(frame.decode()?)),
        _ => return Ok(false),
    }
    Ok(true)
}
