//! Sends an agent's reply as it is encoded, since a sweep's takes megabytes.

use std::io::{self, BufWriter, Write};

use quinn::SendStream;
use tokio::sync::mpsc;

use super::{Error, Message, codec};

const PIECE: usize = 16 << 10;

/// A reply that is over its limit is replaced by an error that says so.
pub async fn send_reply<T>(stream: &mut SendStream, reply: Result<T, String>) -> Result<(), Error>
where
    Result<T, String>: Message + Send + 'static,
{
    let mut pieces = pieces(reply);
    while let Some(piece) = pieces.recv().await {
        stream.write_all(&piece).await?;
    }
    Ok(())
}

/// The encoding ends when the receiver is dropped.
fn pieces<T>(reply: Result<T, String>) -> mpsc::Receiver<Vec<u8>>
where
    Result<T, String>: Message + Send + 'static,
{
    let (sender, pieces) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(PIECE, Pieces(sender));
        if let Err(error @ Error::TooLong { .. }) = codec::write(&reply, &mut out) {
            let _ = codec::write(&Err::<T, String>(error.to_string()), &mut out);
        }
        let _ = out.flush();
    });
    pieces
}

struct Pieces(mpsc::Sender<Vec<u8>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(bytes.into()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Frame, SweepReply, SweepResult, encode};

    async fn sent(reply: SweepReply) -> Vec<Vec<u8>> {
        let (mut pieces, mut all) = (pieces(reply), Vec::new());
        while let Some(piece) = pieces.recv().await {
            all.push(piece);
        }
        all
    }

    #[tokio::test]
    async fn the_pieces_make_the_frame_unless_it_is_too_long() {
        let reply = || Ok(SweepResult { problems: vec!["x".into(); PIECE], ..Default::default() });
        let (all, whole) = (sent(reply()).await, encode::<SweepReply>(&reply()).unwrap());
        assert!(all.len() > 1 && all.concat() == whole);

        let refusal = sent(Err("x".repeat(SweepReply::LIMIT))).await.concat();
        let (frame, _) = Frame::split(&refusal, 1024).unwrap().unwrap();
        assert!(matches!(frame.decode::<SweepReply>(), Ok(Err(why)) if why.contains("limit")));
    }
}
