//! One request stream (RFC 9114 §4.1).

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
use super::{Link, fields, varint, webtransport};
use crate::head;
use crate::multiplex::{self, Sink};
use crate::session::Line;
use crate::tunnel::Connect;

const UNEXPECTED: Fault = Fault::Connection(Code::H3_FRAME_UNEXPECTED);

pub async fn serve(send: SendStream, receive: RecvStream, link: Arc<Link>) {
    if respond(send, receive, link.clone()).await.is_none() {
        link.broken_streams.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    }
}

async fn respond(send: SendStream, receive: RecvStream, link: Arc<Link>) -> Option<()> {
    let session = link.session.clone();
    let timeouts = &session.rules.timeouts;
    let mut incoming = Incoming { frames: receive.into(), link, left: 0, has_trailers: false };
    let head = within(timeouts.headers, incoming.head()).await;
    let Some(head) = head.unwrap_or(Err(Fault::Stream(Code::H3_REQUEST_INCOMPLETE))).transpose() else {
        return Box::pin(incoming.link.sessions.adopt(incoming.frames, Some(send))).await;
    };
    let mut sink = Outgoing { stream: send, stall: timeouts.stall, reset: Some(Code::H3_INTERNAL_ERROR) };
    match head {
        Ok(mut request) => {
            if let Some(connect) = request.extensions_mut().get_mut::<Connect>()
                && connect.protocol == "webtransport"
            {
                connect.streams =
                    Some(incoming.link.sessions.open(&incoming.link.quic, sink.stream.id().into()));
            }
            multiplex::send(
                session.respond(request.map(|()| incoming.into_body()), &mut sink).await?,
                &mut sink,
            )
            .await
        }
        Err(fault) => {
            let failure = incoming.fail(fault);
            sink.reset =
                Some(if let Fault::Stream(code) = fault { code } else { Code::H3_REQUEST_INCOMPLETE });
            drop(incoming);
            (fault == Fault::FieldsTooLarge).then_some(())?;
            Box::pin(multiplex::send(session.refuse(failure), &mut sink)).await
        }
    }
}

struct Incoming {
    frames: Frames,
    link: Arc<Link>,
    /// Of the current DATA frame.
    left: u64,
    has_trailers: bool,
}

impl Incoming {
    /// `None` for a stream that belongs to a WebTransport session.
    async fn head(&mut self) -> Result<Option<http::Request<()>>, Fault> {
        let first = self.frames.varint().await?;
        if first == Some(webtransport::BIDIRECTIONAL) {
            return Ok(None);
        }
        match self.frames.header_from(first).await? {
            Some((HEADERS, length)) => fields::request(&self.section(length).await?).map(Some),
            Some(_) => Err(UNEXPECTED),
            None => Err(Fault::Stream(Code::H3_REQUEST_INCOMPLETE)),
        }
    }

    async fn section(&mut self, length: u64) -> Result<Vec<HeaderField>, Fault> {
        let limit = self.link.session.rules.limits.head();
        if length > limit.into() {
            return Err(Fault::FieldsTooLarge);
        }
        fields::decode(self.frames.exactly(length as usize).await?, limit)
    }

    fn into_body(mut self) -> Body {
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

    fn fail(&mut self, fault: Fault) -> Failure {
        match fault {
            Fault::Gone => return Cause::Closed.because("the body ended early"),
            Fault::FieldsTooLarge => return head::too_many_fields(&self.link.session.rules.limits),
            Fault::Stream(code) => self.frames.source.stop = Some(code),
            Fault::Connection(code) => self.link.close(code),
        }
        Cause::Malformed.because("the stream breaks HTTP/3's framing")
    }
}

struct Outgoing {
    stream: SendStream,
    stall: Period,
    /// What the stream is reset with if it is dropped now. quinn would end it cleanly.
    reset: Option<Code>,
}

impl Outgoing {
    async fn write(&mut self, mut chunks: [Bytes; 2], is_last: bool) -> Option<()> {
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
        self.write(fields::encode(Some(head.status), &head.headers)?, is_last).await
    }

    async fn data(&mut self, data: Bytes, is_last: bool) -> Option<()> {
        // Some clients take an empty DATA frame for the end of the body.
        let header = if data.is_empty() { Bytes::new() } else { frames::header(DATA, data.len()).freeze() };
        self.write([header, data], is_last).await
    }

    async fn end(&mut self, trailers: Option<HeaderMap>) -> Option<()> {
        let frame = trailers.map_or(Some(Default::default()), |trailers| fields::encode(None, &trailers))?;
        self.write(frame, true).await
    }
}

impl Line for Outgoing {
    async fn interim(&mut self, head: http::Response<()>) -> Option<()> {
        self.write(fields::encode(Some(head.status()), head.headers())?, false).await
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
