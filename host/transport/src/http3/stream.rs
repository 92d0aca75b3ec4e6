//! The two halves of a request stream (RFC 9114 §4.1), on either side of a connection.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::try_unfold;
use h3::error::Code;
use hostler_core::{Body, Cause, Failure, Period, within};
use http::HeaderMap;
use http::response::Parts;
use http_body::Frame;
use http_body_util::StreamBody;
use qpack::HeaderField;
use quinn::{RecvStream, SendStream};

use super::frames::{self, DATA, Fault, Frames, HEADERS};
use super::{fields, varint};
use crate::multiplex::Sink;
use crate::session::Line;
use crate::{Limits, head};

pub const UNEXPECTED: Fault = Fault::Connection(Code::H3_FRAME_UNEXPECTED);

/// The connection that a stream is on.
pub trait Side: Send + Sync + 'static {
    fn limits(&self) -> &Limits;
    fn quic(&self) -> &quinn::Connection;
}

pub struct Incoming<S> {
    pub frames: Frames,
    pub link: Arc<S>,
    /// Of the current DATA frame.
    left: u64,
    has_trailers: bool,
}

impl<S: Side> Incoming<S> {
    pub fn new(stream: RecvStream, link: Arc<S>) -> Self {
        Self { frames: stream.into(), link, left: 0, has_trailers: false }
    }

    pub async fn section(&mut self, length: u64) -> Result<Vec<HeaderField>, Fault> {
        let limit = self.link.limits().head();
        if length > limit.into() {
            return Err(Fault::FieldsTooLarge);
        }
        fields::decode(self.frames.exactly(length as usize).await?, limit)
    }

    pub fn into_body(mut self) -> Body {
        match self.frames.is_at_end().now_or_never() {
            Some(Ok(true)) => return Body::empty(),
            // quinn reports a reset once, and a clean end from then on.
            Some(Err(fault)) => {
                return Body::new(StreamBody::new(futures_util::stream::iter([Err(self.fail(fault))])));
            }
            _ => {}
        }
        Body::new(StreamBody::new(try_unfold(self, |mut incoming| async move {
            match incoming.next().await {
                Ok(frame) => Ok(frame.map(|frame| (frame, incoming))),
                Err(fault) => Err(incoming.fail(fault)),
            }
        })))
    }

    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Fault> {
        let mut trailers = None;
        while self.left == 0 {
            tokio::task::coop::consume_budget().await;
            match self.frames.header().await? {
                None => return Ok(trailers),
                Some(_) if self.has_trailers => return Err(UNEXPECTED),
                Some((DATA, length)) => self.left = length,
                Some((HEADERS, length)) => {
                    trailers = Some(Frame::trailers(fields::headers(&self.section(length).await?)?));
                    self.has_trailers = true;
                }
                Some(_) => return Err(UNEXPECTED),
            }
        }
        let data = self.frames.some(self.left).await?;
        self.left -= data.len() as u64;
        Ok(Some(Frame::data(data)))
    }

    pub fn fail(&mut self, fault: Fault) -> Failure {
        match fault {
            Fault::Gone => return Cause::Closed.because("the body ended early"),
            Fault::FieldsTooLarge => return head::too_many_fields(self.link.limits()),
            Fault::Stream(code) => self.frames.source.stop = Some(code),
            Fault::Connection(code) => self.link.quic().close(varint(code), b""),
        }
        Cause::Malformed.because("the stream breaks HTTP/3's framing")
    }
}

pub struct Outgoing {
    pub stream: SendStream,
    pub stall: Period,
    /// What the stream is reset with if it is dropped now. quinn would end it cleanly.
    pub reset: Option<Code>,
}

impl Outgoing {
    pub async fn write(&mut self, mut chunks: [Bytes; 2], is_last: bool) -> Option<()> {
        while chunks.iter().any(|chunk| !chunk.is_empty()) {
            within(self.stall, self.stream.write_chunks(&mut chunks)).await?.ok()?;
        }
        if is_last {
            self.stream.finish().ok()?;
            self.reset = None;
        }
        Some(())
    }
}

impl Sink for Outgoing {
    async fn head(&mut self, head: Parts, is_last: bool) -> Option<()> {
        self.write(fields::encode([(":status", head.status.as_str())], &head.headers)?, is_last).await
    }

    async fn data(&mut self, data: Bytes, is_last: bool) -> Option<()> {
        // Some clients take an empty DATA frame for the end of the body.
        let header = if data.is_empty() { Bytes::new() } else { frames::header(DATA, data.len()).freeze() };
        self.write([header, data], is_last).await
    }

    async fn end(&mut self, trailers: Option<HeaderMap>) -> Option<()> {
        let frame = trailers.map_or(Some(Default::default()), |trailers| fields::encode([], &trailers))?;
        self.write(frame, true).await
    }
}

impl Line for Outgoing {
    async fn interim(&mut self, head: http::Response<()>) -> Option<()> {
        self.write(fields::encode([(":status", head.status().as_str())], head.headers())?, false).await
    }

    async fn cancelled(&mut self) {
        _ = self.stream.stopped().await;
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        if let Some(code) = self.reset {
            _ = self.stream.reset(varint(code));
        }
    }
}
