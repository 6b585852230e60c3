//! Frames on QUIC streams, and the transport settings that keep a connection small.

use std::time::Duration;

use quinn::{ReadError, RecvStream, SendStream, TransportConfig, WriteError};

use super::{Error, Frame, FrameBuffer, Message, encode};

/// Bounds what a peer can make us hold unread, and still carries 60 MB a second within one site.
const STREAM_WINDOW: u32 = 64 << 10;

/// `streams` is how many the peer may open at once.
pub fn transport(streams: u8, idle_timeout: Duration) -> TransportConfig {
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(streams.into())
        .max_concurrent_uni_streams(0u8.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window((4 * STREAM_WINDOW).into())
        .send_window((4 * STREAM_WINDOW).into())
        // Reports fit the smallest packets, so probing for larger ones is wasted work.
        .mtu_discovery_config(None)
        .max_idle_timeout(idle_timeout.try_into().ok());
    config
}

pub async fn send<M: Message>(stream: &mut SendStream, message: &M) -> Result<(), Error> {
    Ok(stream.write_all(&encode(message)?).await?)
}

#[derive(Debug)]
pub struct FrameReader {
    stream: RecvStream,
    frames: FrameBuffer,
}

impl FrameReader {
    pub fn new(stream: RecvStream) -> Self {
        Self { stream, frames: FrameBuffer::default() }
    }

    /// Safe to cancel.
    pub async fn next(&mut self, limit: usize) -> Result<Frame, Error> {
        loop {
            if let Some(frame) = self.frames.take(limit)? {
                return Ok(frame);
            }
            let chunk = self.stream.read_chunk(usize::MAX, true).await?.ok_or(Error::Ended)?;
            self.frames.extend(&chunk.bytes);
        }
    }

    /// The next frame, which must be an `M`.
    pub async fn expect<M: Message>(&mut self) -> Result<M, Error> {
        self.next(M::LIMIT).await?.decode()
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        if let ReadError::ConnectionLost(cause) = error { Self::Lost(cause) } else { Self::Ended }
    }
}

impl From<WriteError> for Error {
    fn from(error: WriteError) -> Self {
        if let WriteError::ConnectionLost(cause) = error { Self::Lost(cause) } else { Self::Ended }
    }
}
