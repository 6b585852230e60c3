//! Frames: a 16-bit tag, a 32-bit length (both big-endian) and the bincode bytes of one message.
//! No other module knows bincode.

use std::io::{self, Write};

use serde::{Serialize, de::DeserializeOwned};

use super::Error;

const HEADER: usize = 6;

pub trait Message: Serialize + DeserializeOwned {
    const TAG: u16;
    /// The most bytes that its body may have.
    const LIMIT: usize;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    pub tag: u16,
    pub body: Vec<u8>,
}

fn check_length(tag: u16, length: usize, limit: usize) -> Result<(), Error> {
    if length > limit { Err(Error::TooLong { tag, length, limit }) } else { Ok(()) }
}

/// One whole frame.
pub fn encode<M: Message>(message: &M) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; HEADER];
    let header = write_body(message, &mut bytes)?;
    bytes[..HEADER].copy_from_slice(&header);
    Ok(bytes)
}

/// The same bytes, which it never holds. A message that is too long writes none.
pub(super) fn write<M: Message>(message: &M, out: &mut impl Write) -> Result<(), Error> {
    out.write_all(&write_body(message, &mut io::sink())?).map_err(|_| Error::Ended)?;
    write_body(message, out).map(drop)
}

/// Returns the header that goes before it.
fn write_body<M: Message>(message: &M, out: &mut impl Write) -> Result<[u8; HEADER], Error> {
    let length = bincode::serde::encode_into_std_write(message, out, bincode::config::standard())
        .map_err(|cause| Error::Malformed { tag: M::TAG, cause: cause.to_string() })?;
    check_length(M::TAG, length, M::LIMIT)?;
    let ([high, low], [a, b, c, d]) = (M::TAG.to_be_bytes(), (length as u32).to_be_bytes());
    Ok([high, low, a, b, c, d])
}

impl Frame {
    /// The frame at the start of `bytes` and its size, once all of it is there. The header alone is
    /// enough to refuse one that is too long.
    pub fn split(bytes: &[u8], limit: usize) -> Result<Option<(Self, usize)>, Error> {
        let Some((&[high, low, a, b, c, d], rest)) = bytes.split_first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let tag = u16::from_be_bytes([high, low]);
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        check_length(tag, length, limit)?;
        Ok(rest.get(..length).map(|body| (Self { tag, body: body.to_vec() }, HEADER + length)))
    }

    pub fn decode<M: Message>(&self) -> Result<M, Error> {
        if self.tag != M::TAG {
            return Err(Error::Unexpected(self.tag));
        }
        check_length(self.tag, self.body.len(), M::LIMIT)?;
        // The limit keeps a false length inside the body from reserving memory. bincode counts
        // decoded sizes, which are up to eight times the encoded ones.
        let standard = bincode::config::standard();
        let decoded = if M::LIMIT <= 1 << 20 {
            bincode::serde::borrow_decode_from_slice(
                &self.body,
                standard.with_limit::<{ 8 << 20 }>(),
            )
        } else {
            bincode::serde::borrow_decode_from_slice(
                &self.body,
                standard.with_limit::<{ 512 << 20 }>(),
            )
        };
        let cause = match decoded {
            Ok((message, used)) if used == self.body.len() => return Ok(message),
            Ok((_, used)) => format!("{} bytes follow its end", self.body.len() - used),
            Err(cause) => cause.to_string(),
        };
        Err(Error::Malformed { tag: self.tag, cause })
    }
}

/// Cuts a stream into frames. It holds memory only for the bytes that have in fact arrived.
#[derive(Debug, Default)]
pub struct FrameBuffer {
    bytes: Vec<u8>,
    used: usize,
}

impl FrameBuffer {
    pub fn extend(&mut self, arrived: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.used));
        self.bytes.extend_from_slice(arrived);
    }

    /// The next frame, if all of it has arrived.
    pub fn take(&mut self, limit: usize) -> Result<Option<Frame>, Error> {
        let Some((frame, size)) = Frame::split(&self.bytes[self.used..], limit)? else {
            return Ok(None);
        };
        self.used += size;
        if self.used == self.bytes.len() {
            *self = Self::default();
        }
        Ok(Some(frame))
    }
}
