//! The protocol between agents and the aggregator: tagged frames on QUIC streams, under TLS 1.3.
//!
//! An agent opens one stream. Without a certificate it may only send [`Enrol`], and gets
//! [`Issued`]. With one it sends [`Hello`], gets [`Welcome`], and then sends its report's sections
//! and its counters as they change. The aggregator opens a stream for each request, and reads the answer from it.
//! Either side ends a connection with a [`Refusal`].

mod codec;
mod counters;
mod hardware;
mod message;
mod refusal;
mod reply;
mod sections;
mod stream;
#[cfg(test)]
mod tests;
pub mod tls;
mod token;

pub use codec::{Frame, FrameBuffer, Message, encode};
pub use counters::{CountersReply, CountersRequest, SwitchCounters, SwitchToRead};
pub use hardware::Hardware;
pub use message::{
    CONTROL_LIMIT, Enrol, Hello, Issued, Ping, Probe, Renew, SECTION_LIMIT, SweepReply,
    SweepRequest, SweepResult, Welcome,
};
pub use refusal::Refusal;
pub use reply::send_reply;
pub use sections::{apply_section, encode_changes};
pub use stream::{FrameReader, send, transport};
pub use token::{Fingerprint, InvalidToken, JoinToken, TokenSecret};

/// Names the major version. Frames are only ever added within one.
pub const ALPN: &[u8] = b"topofleet/1";
pub const DEFAULT_PORT: u16 = 7421;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a frame with tag {tag} has {length} bytes, over the limit of {limit}")]
    TooLong { tag: u16, length: usize, limit: usize },
    #[error("a frame with tag {tag} is malformed: {cause}")]
    Malformed { tag: u16, cause: String },
    #[error("a frame with tag {0} is out of turn")]
    Unexpected(u16),
    #[error("the stream ended early")]
    Ended,
    #[error(transparent)]
    Lost(#[from] quinn::ConnectionError),
}
