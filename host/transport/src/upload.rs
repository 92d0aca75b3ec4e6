//! A request body under the limits: its size, its declared length, and the client's pace.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use hostler_core::{Body, Cause, Exchange, Failure};
use http_body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::{Sleep, sleep};

use crate::head;
use crate::session::Session;

/// Less than this is not progress, so a client cannot keep a guest alive with a byte now and then.
const PROGRESS: u64 = 1024;

pub(crate) struct Upload<B: Source> {
    source: B,
    session: Arc<Session>,
    exchange: Arc<Exchange>,
    declared: Option<u64>,
    received: u64,
    stall: Option<Pin<Box<Sleep>>>,
    is_over: bool,
}

pub(crate) trait Source: HttpBody<Data = Bytes, Error = Failure> + Send + Unpin + 'static {}
impl<B: HttpBody<Data = Bytes, Error = Failure> + Send + Unpin + 'static> Source for B {}

type Next = Result<Option<Frame<Bytes>>, Failure>;

impl<B: Source> Upload<B> {
    pub fn body(source: B, declared: Option<u64>, session: &Arc<Session>, exchange: &Arc<Exchange>) -> Body {
        if source.is_end_stream() && declared.unwrap_or(0) == 0 {
            return Body::empty();
        }
        let (session, exchange) = (session.clone(), exchange.clone());
        Body::new(Self { source, session, exchange, declared, received: 0, stall: None, is_over: false })
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let Poll::Ready(frame) = Pin::new(&mut self.source).poll_frame(cx) else {
            let limit = self.session.shared.timeouts.stall;
            ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(limit.get()))).as_mut().poll(cx));
            return Poll::Ready(Err(Cause::Stalled.because(format!("no part of the body came for {limit}"))));
        };
        self.stall = None;
        Poll::Ready(frame.transpose().and_then(|frame| self.check(frame)))
    }

    fn check(&mut self, mut frame: Option<Frame<Bytes>>) -> Next {
        let limits = &self.session.shared.limits;
        let before = self.received;
        self.received += frame.as_ref().and_then(Frame::data_ref).map_or(0, |data| data.len() as u64);
        if self.received / PROGRESS != before / PROGRESS {
            self.exchange.advance();
        }
        let is_last = self.source.is_end_stream() || !frame.as_ref().is_some_and(Frame::is_data);
        if self.declared.is_some_and(|length| self.received > length || (is_last && self.received < length)) {
            return Err(Cause::Malformed.because("the body's length differs from its Content-Length"));
        }
        if self.received > limits.body.as_u64() {
            return Err(head::too_large(limits.body));
        }
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            head::admit_fields(trailers, limits)?;
        }
        self.is_over = is_last;
        Ok(frame)
    }
}

impl<B: Source> HttpBody for Upload<B> {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if self.is_over {
            return Poll::Ready(None);
        }
        let next = ready!(self.poll_next(cx));
        Poll::Ready(next.inspect_err(|failure| self.exchange.fail_upload(failure.clone())).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.is_over
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.declared.map(|length| length.saturating_sub(self.received));
        left.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl<B: Source> Drop for Upload<B> {
    /// A small body that nobody read has usually arrived, and then the connection can be used again.
    fn drop(&mut self) {
        let mut cx = Context::from_waker(Waker::noop());
        for _ in 0..4 {
            if self.is_over || self.source.is_end_stream() {
                return;
            }
            match Pin::new(&mut self.source).poll_frame(&mut cx) {
                Poll::Ready(None) => return,
                Poll::Ready(Some(Ok(_))) => {}
                _ => break,
            }
        }
        self.session.has_unread_upload.store(true, Relaxed);
    }
}
