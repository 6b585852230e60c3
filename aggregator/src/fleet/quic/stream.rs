//! Frames in both directions of one QUIC stream.

use quinn_proto::{Dir, FinishError, ReadError, StreamId, VarInt, WriteError};
use topofleet_common::wire::{self, Error, Frame, FrameBuffer, Message};

use super::Connection;

/// Dropping it ends our side, and tells the peer to stop sending.
pub struct Stream {
    connection: Connection,
    id: StreamId,
    frames: FrameBuffer,
}

impl Stream {
    /// Waits while the peer has as many open as it allows.
    pub async fn open(connection: &Connection) -> Result<Self, Error> {
        let id = connection.until(|state| state.protocol.streams().open(Dir::Bi)).await?;
        Ok(Self::new(connection, id))
    }

    /// The next that the peer opens.
    pub async fn accept(connection: &Connection) -> Result<Self, Error> {
        let id = connection.until(|state| state.protocol.streams().accept(Dir::Bi)).await?;
        Ok(Self::new(connection, id))
    }

    fn new(connection: &Connection, id: StreamId) -> Self {
        Self { connection: connection.clone(), id, frames: FrameBuffer::default() }
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub async fn send(&self, message: &impl Message) -> Result<(), Error> {
        self.write(&wire::encode(message)?).await
    }

    pub async fn write(&self, mut rest: &[u8]) -> Result<(), Error> {
        while !rest.is_empty() {
            let written = self.connection.until(|state| {
                let written = state.protocol.send_stream(self.id).write(rest);
                (written != Err(WriteError::Blocked)).then_some(written)
            });
            let written = written.await?.map_err(|_| Error::Ended)?;
            rest = &rest[written..];
        }
        Ok(())
    }

    /// Ends our side. What was sent still arrives, unless the peer has stopped reading.
    pub fn finish(&self) {
        self.connection.change(|state| {
            let mut ours = state.protocol.send_stream(self.id);
            if let Err(FinishError::Stopped(code)) = ours.finish() {
                let _ = ours.reset(code);
            }
        });
    }

    /// The next frame, if it has already been read from the stream.
    pub fn buffered(&mut self, limit: usize) -> Result<Option<Frame>, Error> {
        self.frames.take(limit)
    }

    /// Safe to cancel.
    pub async fn next(&mut self, limit: usize) -> Result<Frame, Error> {
        loop {
            if let Some(frame) = self.frames.take(limit)? {
                return Ok(frame);
            }
            let chunk = self.connection.until(|state| {
                let mut theirs = state.protocol.recv_stream(self.id);
                match theirs.read(true).map(|mut chunks| chunks.next(usize::MAX)) {
                    Ok(Err(ReadError::Blocked)) => None,
                    Ok(Ok(chunk)) => Some(chunk),
                    Ok(Err(ReadError::Reset(_))) | Err(_) => Some(None),
                }
            });
            self.frames.extend(&chunk.await?.ok_or(Error::Ended)?.bytes);
        }
    }

    /// The next frame, which must be an `M`.
    pub async fn expect<M: Message>(&mut self) -> Result<M, Error> {
        self.next(M::LIMIT).await?.decode()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.finish();
        // It fails if the peer's side has ended already.
        let _ = self
            .connection
            .change(|state| state.protocol.recv_stream(self.id).stop(VarInt::from_u32(0)));
    }
}
