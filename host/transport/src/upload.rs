//! A request body under the limits: its size, its declared length, and the client's pace.

#[cfg(test)]
pub(crate) mod fuzz;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use hostler_core::{Body, Cause, Exchange, Failure, Period, Protocol, within};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::{Sleep, sleep};

use crate::session::Session;
use crate::{Limits, head};

/// Less than this is not progress, so a client cannot keep a guest alive with a byte now and then.
const PROGRESS: u64 = 1024;
/// How much of a refused upload is read, for how long, and with how long a pause.
const LINGER_BYTES: usize = 1 << 30;
const LINGER: Period = Period::seconds(10);
const LINGER_PAUSE: Period = Period::seconds(2);

pub(crate) struct Upload<B: Source> {
    /// `None` once it has ended.
    source: Option<B>,
    session: Arc<Session>,
    exchange: Arc<Exchange>,
    tally: Tally,
    /// The client sends nothing until it gets 100 Continue, which the first read asks for.
    is_waiting: bool,
    stall: Option<Pin<Box<Sleep>>>,
}

struct Tally {
    declared: Option<u64>,
    received: u64,
}

pub(crate) trait Source: HttpBody<Data = Bytes, Error = Failure> + Send + Unpin + 'static {}
impl<B: HttpBody<Data = Bytes, Error = Failure> + Send + Unpin + 'static> Source for B {}

type Next = Result<Option<Frame<Bytes>>, Failure>;

impl<B: Source> Upload<B> {
    pub fn body(
        source: B,
        declared: Option<u64>,
        is_waiting: bool,
        session: &Arc<Session>,
        exchange: &Arc<Exchange>,
    ) -> Body {
        // An upload can outlast its response, and the connection is not idle until it ends.
        session.activity.begin();
        let (session, exchange) = (session.clone(), exchange.clone());
        Body::new(Self {
            source: Some(source),
            session,
            exchange,
            tally: Tally { declared, received: 0 },
            is_waiting,
            stall: None,
        })
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        if std::mem::take(&mut self.is_waiting) {
            let mut head = http::Response::new(());
            *head.status_mut() = http::StatusCode::CONTINUE;
            self.exchange.inform(head);
        }
        let Some(source) = &mut self.source else { return Poll::Ready(Ok(None)) };
        let Poll::Ready(frame) = Pin::new(source).poll_frame(cx) else {
            let limit = self.session.rules.timeouts.stall;
            ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(limit.get()))).as_mut().poll(cx));
            return Poll::Ready(Err(Cause::Stalled.because(format!("no part of the body came for {limit}"))));
        };
        self.stall = None;
        Poll::Ready(frame.transpose().and_then(|frame| self.check(frame)))
    }

    fn check(&mut self, mut frame: Option<Frame<Bytes>>) -> Next {
        let is_at_end = self.source.as_ref().is_none_or(B::is_end_stream);
        let is_last = self.tally.admit(&mut frame, is_at_end, &self.session.rules.limits, &self.exchange)?;
        self.source.take_if(|_| is_last);
        Ok(frame)
    }
}

impl Tally {
    /// Says whether the frame is the last. `is_at_end` is what its source knows of that.
    fn admit(
        &mut self,
        frame: &mut Option<Frame<Bytes>>,
        is_at_end: bool,
        limits: &Limits,
        exchange: &Exchange,
    ) -> Result<bool, Failure> {
        let before = self.received;
        self.received += frame.as_ref().and_then(Frame::data_ref).map_or(0, |data| data.len() as u64);
        if self.received / PROGRESS != before / PROGRESS {
            exchange.advance();
        }
        let is_last = is_at_end || !frame.as_ref().is_some_and(Frame::is_data);
        if self.declared.is_some_and(|length| self.received > length || (is_last && self.received < length)) {
            return Err(Cause::Malformed.because("the body's length differs from its Content-Length"));
        }
        if self.received > limits.body.as_u64() {
            return Err(head::too_large(limits.body));
        }
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            head::admit_fields(trailers, limits)?;
        }
        Ok(is_last)
    }
}

impl<B: Source> HttpBody for Upload<B> {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let next = ready!(self.poll_next(cx));
        Poll::Ready(next.inspect_err(|failure| self.exchange.fail_upload(failure.clone())).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.tally.declared.map(|length| length.saturating_sub(self.tally.received));
        left.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl<B: Source> Drop for Upload<B> {
    fn drop(&mut self) {
        self.session.activity.end();
        let Some(mut source) = self.source.take().filter(|_| !self.exchange.is_abandoned()) else { return };
        // A small body that nobody read has usually arrived, and then there is nothing to clear away.
        let mut cx = Context::from_waker(Waker::noop());
        for _ in 0..4 {
            match Pin::new(&mut source).poll_frame(&mut cx) {
                Poll::Ready(None) => return,
                Poll::Ready(Some(Ok(_))) if source.is_end_stream() => return,
                Poll::Ready(Some(Ok(_))) => {}
                _ => break,
            }
        }
        match (self.session.connection.protocol, tokio::runtime::Handle::try_current()) {
            (Protocol::Http1, _) => self.session.has_unread_upload.store(true, Relaxed),
            (_, Ok(runtime)) => drop(runtime.spawn(linger(source))),
            _ => {}
        }
    }
}

/// Reads the rest of a refused upload and throws it away, within bounds. Cutting it off at once is allowed, but
/// then many clients lose the answer that says why.
pub(crate) async fn linger(mut upload: impl HttpBody<Data = Bytes> + Unpin) {
    let discard = async {
        let mut total = 0;
        while total < LINGER_BYTES {
            total += within(LINGER_PAUSE, upload.frame()).await??.ok()?.data_ref().map_or(0, Bytes::len);
            tokio::task::coop::consume_budget().await;
        }
        Some(())
    };
    within(LINGER, discard).await;
}
