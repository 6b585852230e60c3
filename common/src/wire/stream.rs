//! Frames on QUIC streams, and the transport settings that keep a connection small.

use std::time::Duration;

use quinn::{ReadError, RecvStream, SendStream, TransportConfig, WriteError};

use super::{Error, Frame, Message, encode};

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

/// Holds memory only for the bytes of a frame that have in fact arrived.
#[derive(Debug)]
pub struct FrameReader {
    stream: RecvStream,
    buffer: Vec<u8>,
    used: usize,
}

impl FrameReader {
    pub fn new(stream: RecvStream) -> Self {
        Self { stream, buffer: Vec::new(), used: 0 }
    }

    /// The next frame, if it has already been read from the stream.
    pub fn buffered(&mut self, limit: usize) -> Result<Option<Frame>, Error> {
        let Some((frame, size)) = Frame::split(&self.buffer[self.used..], limit)? else {
            return Ok(None);
        };
        self.used += size;
        if self.used == self.buffer.len() {
            (self.buffer, self.used) = (Vec::new(), 0);
        }
        Ok(Some(frame))
    }

    /// Safe to cancel.
    pub async fn next(&mut self, limit: usize) -> Result<Frame, Error> {
        loop {
            if let Some(frame) = self.buffered(limit)? {
                return Ok(frame);
            }
            let chunk = self.stream.read_chunk(usize::MAX, true).await?.ok_or(Error::Ended)?;
            self.buffer.drain(..std::mem::take(&mut self.used));
            self.buffer.extend_from_slice(&chunk.bytes);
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
