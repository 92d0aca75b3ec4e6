//! A response whose framing can be trusted: it has the length that it declares, or it ends in an error.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hostler_core::{Body, Cause, Exchange, Failure, Period, Protocol, Response, fields, within};
use http::header::CONTENT_LENGTH;
use http::{StatusCode, Version};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;

use crate::session::Visit;

pub(crate) struct Download {
    // Dropped before the body, so that a guest whose write fails can already see that the client has left.
    visit: Visit,
    body: Body,
    left: Option<u64>,
    failure: Option<Failure>,
    /// The response was made while the request's body was sound, so it may depend on the rest of it.
    trusts_upload: bool,
    /// The client's only sign of the end is the connection closing, so a failure has to reset it.
    pub ends_by_close: bool,
}

impl Download {
    pub fn response(response: Response, is_head: bool, mut visit: Visit) -> http::Response<Self> {
        let declared = match fields::check_response(&response, is_head) {
            Ok(declared) => declared,
            Err(failure) => {
                visit.exchange.report(&failure);
                return Self::response(failure.answer(&visit.exchange), is_head, visit);
            }
        };
        let (mut parts, mut body) = response.into_parts();
        // A proxied response still has the version of its upstream.
        parts.version = Version::HTTP_11;
        fields::strip(&mut parts.headers);
        let mut left = declared.or_else(|| body.size_hint().exact());
        let has_no_length = matches!(parts.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        // An empty answer to HEAD says nothing of the length that GET would have.
        let is_unknown = is_head && declared.is_none() && left == Some(0);
        // hyper writes the length of an HTTP/1 body itself, without allocating.
        let is_left_to_hyper =
            declared.is_none() && !is_head && visit.session.connection.protocol == Protocol::Http1;
        if has_no_length {
            parts.headers.remove(CONTENT_LENGTH);
        } else if let Some(length) = left.filter(|_| !is_unknown && !is_left_to_hyper) {
            _ = parts.headers.try_insert(CONTENT_LENGTH, length.into());
        }
        if is_head || has_no_length {
            discard(std::mem::take(&mut body), &visit.exchange);
            left = Some(0);
        }
        visit.is_over = left == Some(0) || body.is_end_stream();
        let trusts_upload = visit.exchange.upload_failure().is_none();
        http::Response::from_parts(
            parts,
            Self { body, visit, left, failure: None, trusts_upload, ends_by_close: false },
        )
    }

    pub fn visit(&self) -> &Visit {
        &self.visit
    }

    fn check(&mut self, mut frame: Option<Frame<Bytes>>) -> Result<Option<Frame<Bytes>>, Failure> {
        let length = frame.as_ref().and_then(Frame::data_ref).map(|data| data.len() as u64);
        let is_last = length.is_none() || self.body.is_end_stream();
        if let Some(failure) = self.visit.exchange.upload_failure().filter(|_| self.trusts_upload) {
            return Err(failure.clone());
        }
        if let Some(left) = &mut self.left {
            let after = left.checked_sub(length.unwrap_or(0)).filter(|after| *after == 0 || !is_last);
            *left =
                after.ok_or_else(|| Cause::Crashed.because("its length differs from its Content-Length"))?;
        }
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            fields::strip(trailers);
        }
        self.visit.is_over = is_last || self.left == Some(0);
        if !self.visit.is_over && length > Some(0) {
            self.visit.exchange.advance();
            self.visit.exchange.set_client_behind(true);
        }
        Ok(frame)
    }
}

/// Lets a healthy guest finish a body that nobody wants, since many treat a failed write as fatal.
/// One that is still going after a second is stopped, as if its client had left.
fn discard(mut body: Body, exchange: &Arc<Exchange>) {
    if body.as_bytes().is_some() {
        return;
    }
    let exchange = exchange.clone();
    tokio::spawn(async move {
        let reading = async {
            while let Some(Ok(_)) = body.frame().await {
                tokio::task::coop::consume_budget().await;
            }
        };
        if within(Period::seconds(1), reading).await.is_none() {
            exchange.abandon();
        }
    });
}

impl HttpBody for Download {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        self.visit.exchange.set_client_behind(false);
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match frame.transpose().and_then(|frame| self.check(frame)) {
            Ok(frame) => Poll::Ready(frame.map(Ok)),
            // Waiting one turn lets the protocol flush what came before the failure.
            Err(failure) => {
                self.visit.is_over = true;
                self.visit.exchange.report(&failure);
                self.failure = Some(failure);
                if self.ends_by_close {
                    self.visit.session.activity.reset();
                }
                _ = std::pin::pin!(tokio::task::yield_now()).poll(cx);
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
