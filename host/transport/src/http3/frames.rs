//! Reads HTTP/3 frames (RFC 9114 §7) from a QUIC stream. A frame's length is known before any of it is buffered.

use bytes::{Buf, Bytes, BytesMut};
use h3::error::Code;
use h3::proto::varint::{BufMutExt, VarInt};

pub const DATA: u64 = 0x0;
pub const HEADERS: u64 = 0x1;
pub const CANCEL_PUSH: u64 = 0x3;
pub const SETTINGS: u64 = 0x4;
pub const GOAWAY: u64 = 0x7;
pub const MAX_PUSH_ID: u64 = 0xd;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The client reset the stream or lost the connection.
    Gone,
    FieldsTooLarge,
    Stream(Code),
    Connection(Code),
}

const TRUNCATED: Fault = Fault::Connection(Code::H3_FRAME_ERROR);

pub trait Chunks {
    /// Never an empty chunk; `None` at the end.
    async fn next(&mut self) -> Result<Option<Bytes>, Fault>;
}

/// The receiving half of a stream. Dropped early, it asks the client to stop sending, with `stop` as the reason.
pub struct Receive {
    stream: quinn::RecvStream,
    pub stop: Option<Code>,
    /// The code that the client reset it with.
    pub reset: Option<u64>,
}

impl Chunks for Receive {
    async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        let chunk = self.stream.read_chunk(usize::MAX, true).await.map_err(|error| {
            if let quinn::ReadError::Reset(code) = error {
                self.reset = Some(code.into());
            }
            Fault::Gone
        })?;
        if chunk.is_none() {
            self.stop = None;
        }
        Ok(chunk.map(|chunk| chunk.bytes))
    }
}

impl Drop for Receive {
    fn drop(&mut self) {
        if let Some(code) = self.stop {
            _ = self.stream.stop(super::varint(code));
        }
    }
}

pub struct Frames<C = Receive> {
    pub source: C,
    buffer: Bytes,
}

impl From<quinn::RecvStream> for Frames {
    fn from(stream: quinn::RecvStream) -> Self {
        Self::new(Receive { stream, stop: Some(Code::H3_NO_ERROR), reset: None })
    }
}

impl<C: Chunks> Frames<C> {
    pub fn new(source: C) -> Self {
        Self { source, buffer: Bytes::new() }
    }

    /// Waits for a byte or the end. Safe to cancel.
    pub async fn is_at_end(&mut self) -> Result<bool, Fault> {
        if self.buffer.is_empty() {
            self.buffer = self.source.next().await?.unwrap_or_default();
        }
        Ok(self.buffer.is_empty())
    }

    /// At least one byte, and at most `max`.
    pub async fn some(&mut self, max: u64) -> Result<Bytes, Fault> {
        if self.is_at_end().await? {
            return Err(TRUNCATED);
        }
        Ok(self.buffer.split_to(max.min(self.buffer.len() as u64) as usize))
    }

    /// The caller bounds `length`.
    pub async fn exactly(&mut self, length: usize) -> Result<Bytes, Fault> {
        if self.buffer.len() >= length {
            return Ok(self.buffer.split_to(length));
        }
        let mut joined = BytesMut::new();
        while joined.len() < length {
            joined.extend_from_slice(&self.some((length - joined.len()) as u64).await?);
        }
        Ok(joined.freeze())
    }

    pub async fn skip(&mut self, mut length: u64) -> Result<(), Fault> {
        tokio::task::coop::consume_budget().await;
        while length > 0 {
            length -= self.some(length).await?.len() as u64;
        }
        Ok(())
    }

    pub async fn varint(&mut self) -> Result<Option<u64>, Fault> {
        if self.is_at_end().await? {
            return Ok(None);
        }
        let size = VarInt::encoded_size(self.buffer[0]);
        let value = match self.buffer.remaining() >= size {
            true => VarInt::decode(&mut self.buffer),
            false => VarInt::decode(&mut self.exactly(size).await?),
        };
        value.map(|value| Some(value.into_inner())).map_err(|_| TRUNCATED)
    }

    /// The type and length of the next frame that HTTP/3 defines or reserves. Others are skipped, unbuffered.
    pub async fn header(&mut self) -> Result<Option<(u64, u64)>, Fault> {
        let kind = self.varint().await?;
        self.header_from(kind).await
    }

    /// The same, where the next frame's type has been read.
    pub async fn header_from(&mut self, mut next: Option<u64>) -> Result<Option<(u64, u64)>, Fault> {
        while let Some(kind) = next {
            let length = self.varint().await?.ok_or(TRUNCATED)?;
            if kind <= 0x9 || kind == MAX_PUSH_ID {
                return Ok(Some((kind, length)));
            }
            self.skip(length).await?;
            next = self.varint().await?;
        }
        Ok(None)
    }
}

pub fn header(kind: u64, length: usize) -> BytesMut {
    let mut header = BytesMut::with_capacity(2 * VarInt::MAX_SIZE);
    header.write_var(kind);
    header.write_var(length as u64);
    header
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// Hands out its bytes in pieces of random sizes.
    struct Pieces(Bytes, fastrand::Rng);

    impl Chunks for Pieces {
        async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
            Ok((!self.0.is_empty()).then(|| self.0.split_to(self.1.usize(1..9).min(self.0.len()))))
        }
    }

    fn read(wire: Bytes, seed: u64) -> Result<Vec<(u64, Bytes)>, Fault> {
        let mut frames = Frames::new(Pieces(wire, fastrand::Rng::with_seed(seed)));
        let reading = async {
            let mut seen = Vec::new();
            while let Some((kind, length)) = frames.header().await? {
                seen.push((kind, frames.exactly(length as usize).await?));
            }
            Ok(seen)
        };
        reading.now_or_never().unwrap()
    }

    #[test]
    fn frames_survive_any_split_and_no_truncation() {
        let mut rng = fastrand::Rng::with_seed(3);
        for seed in 0..500 {
            let (mut wire, mut known) = (BytesMut::new(), Vec::new());
            for _ in 0..rng.usize(1..6) {
                let kind = rng.choice([DATA, HEADERS, GOAWAY, 0x21, 0x1f * 100_000 + 0x21]).unwrap();
                let payload = Bytes::from(vec![rng.u8(..); rng.usize(..100)]);
                wire.extend([header(kind, payload.len()).freeze(), payload.clone()]);
                known.extend((kind < 0x21).then_some((kind, payload)));
            }
            let wire = wire.freeze();
            assert_eq!(read(wire.slice(..wire.len() - 1), seed), Err(TRUNCATED));
            assert_eq!(read(wire, seed), Ok(known));
        }
    }
}
