//! The `streaming` interface: a reply that is written over time, or that the host writes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hostler_core::{Body, Cause, Failure, Period, within};
use http_body::Frame;
use tokio::sync::mpsc;
use wasmtime::component::Resource;
use wasmtime::{Result, format_err};

use super::bindings::hostler::http::streaming::{self, Writer};
use super::{convert, wit};
use crate::state::State;

/// A writer may be this many chunks of this size ahead of its client.
const CHUNKS_AHEAD: usize = 8;
const CHUNK: usize = 64 * 1024;

/// `None` is the clean end. A channel that closes without it aborts the stream.
pub type Sender = mpsc::Sender<Option<Frame<Bytes>>>;

struct Written(mpsc::Receiver<Option<Frame<Bytes>>>);

impl http_body::Body for Written {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = ready!(self.0.poll_recv(cx));
        Poll::Ready(frame.ok_or(Cause::Crashed.because("the guest did not finish it")).transpose())
    }
}

impl State {
    /// While somebody is reading.
    fn writer(&self, handle: &Resource<Writer>) -> Result<Sender, wit::Error> {
        let writer = self.current.as_ref().and_then(|current| current.handles.writer.as_ref());
        let open = writer.filter(|(number, sender)| *number == handle.rep() && !sender.is_closed());
        open.map(|(_, sender)| sender.clone()).ok_or(wit::Error::Closed)
    }

    fn take_writer(&mut self, handle: &Resource<Writer>) -> Option<Sender> {
        self.current
            .as_mut()?
            .handles
            .writer
            .take_if(|(number, _)| *number == handle.rep())
            .map(|(_, sender)| sender)
    }
}

/// An invalid head traps, so that the guest's mistake is a 500 and cannot be passed on as the client's.
fn fatal(failure: Failure) -> wasmtime::Error {
    format_err!("{}", failure.detail)
}

impl streaming::Host for State {
    fn respond(
        &mut self,
        status: u16,
        headers: wit::Headers,
    ) -> Result<Result<Resource<Writer>, wit::Error>> {
        let handle = self.new_handle()?;
        let current = self.request()?;
        if current.call.exchange.is_abandoned() {
            return Ok(Err(wit::Error::Closed));
        }
        let (sender, receiver) = mpsc::channel(CHUNKS_AHEAD);
        let head = convert::headers(headers)
            .and_then(|headers| convert::head(status, headers, Body::new(Written(receiver))));
        head.and_then(|head| current.call.send_head(head)).map_err(fatal)?;
        current.handles.writer = Some((handle, sender));
        Ok(Ok(Resource::new_own(handle)))
    }

    async fn early_hints(&mut self, headers: wit::Headers) -> Result<Result<bool, wit::Error>> {
        let mut head = convert::headers(headers)
            .and_then(|headers| convert::head(103, headers, Body::empty()))
            .map_err(fatal)?
            .map(drop);
        head.headers_mut().remove(http::header::CONTENT_LENGTH);
        let is_sent = self.request()?.call.exchange.inform(head);
        // The point is that they leave before the guest does its work.
        tokio::task::yield_now().await;
        Ok(Ok(is_sent))
    }

    fn file(&mut self, path: String, request: wit::Headers) -> Result<Result<wit::Response, wit::Error>> {
        let Some(reply) = &self.app().files else { return Ok(Err(wit::Error::Denied)) };
        let response = reply(&path, &convert::headers(request).map_err(fatal)?);
        convert::wit_response(response, self).map(Ok)
    }
}

impl streaming::HostWriter for State {
    async fn write(&mut self, handle: Resource<Writer>, chunk: Vec<u8>) -> Result<Result<(), wit::Error>> {
        let Ok(sender) = self.writer(&handle) else { return Ok(Err(wit::Error::Closed)) };
        let Ok(mut chunk) = self.memory.adopt(chunk) else { return Ok(Err(wit::Error::Unavailable)) };
        while !chunk.is_empty() {
            if sender.send(Some(Frame::data(chunk.split_to(chunk.len().min(CHUNK))))).await.is_err() {
                return Ok(Err(wit::Error::Closed));
            }
        }
        Ok(Ok(()))
    }

    async fn pause(&mut self, handle: Resource<Writer>, milliseconds: u32) -> Result<Result<(), wit::Error>> {
        let Ok(sender) = self.writer(&handle) else { return Ok(Err(wit::Error::Closed)) };
        Ok(within(Period::millis(milliseconds), sender.closed())
            .await
            .map_or(Ok(()), |()| Err(wit::Error::Closed)))
    }

    async fn finish(
        &mut self,
        handle: Resource<Writer>,
        trailers: wit::Headers,
    ) -> Result<Result<(), wit::Error>> {
        let Some(sender) = self.take_writer(&handle) else { return Ok(Err(wit::Error::Closed)) };
        let trailers = convert::headers(trailers).map_err(fatal)?;
        // A reader that was told the length stops at the last byte, which is no failure of the guest's.
        _ = sender.send((!trailers.is_empty()).then(|| Frame::trailers(trailers))).await;
        Ok(Ok(()))
    }

    fn drop(&mut self, handle: Resource<Writer>) -> Result<()> {
        self.take_writer(&handle);
        Ok(())
    }
}
