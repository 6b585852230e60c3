//! QUIC for a whole fleet from one task, on quinn's state machines.
//!
//! quinn's own async layer gives each connection a task, a send buffer and a channel, which come to
//! 27 KiB once 32 packets have passed. That is more than all the rest that an agent costs. Here the
//! [`Endpoint`] hands each packet straight to its connection, and all share one buffer and one timer.

mod connection;
mod endpoint;
mod handshake;
mod socket;
mod stream;
#[cfg(test)]
mod tests;

pub use connection::Connection;
pub use endpoint::Endpoint;
pub use handshake::{CHANNEL_BINDING, Handshakes};
pub use socket::Socket;
pub use stream::Stream;
