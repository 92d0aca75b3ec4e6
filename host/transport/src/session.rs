//! One connection's requests, from a parsed head to a response that is safe to put on the wire.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::FutureExt;
use hostler_core::{Body, Cause, Connection, Exchange, Facts, Failure, Protocol, Reply, Response, Takeover};
use http::header::{ALT_SVC, CONTENT_LENGTH};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Method, StatusCode};
use parking_lot::Mutex;

use crate::download::Download;
use crate::server::{Rules, Shared};
use crate::upload::{Source, Upload};
use crate::watchdog::Activity;
use crate::{head, tunnel};

pub(crate) struct Session {
    pub shared: Arc<Shared>,
    /// As they were when the connection opened.
    pub rules: Arc<Rules>,
    pub connection: Arc<Connection>,
    pub activity: Arc<Activity>,
    /// The last `Host`, parsed, since the next is nearly always the same.
    pub authority: Mutex<Option<Authority>>,
    /// A request body was dropped while the client was still sending it.
    pub has_unread_upload: AtomicBool,
    /// An accepted HTTP/1.1 upgrade, until its head has gone out.
    pub takeover: Mutex<Option<Takeover>>,
    pub has_datagrams: bool,
    alt_svc: Option<HeaderValue>,
}

/// The way to the client before a response's head.
pub(crate) trait Line {
    /// `None` means that it is beyond use.
    async fn interim(&mut self, head: http::Response<()>) -> Option<()>;
    /// Finishes when the client has cancelled the request or lost the connection.
    async fn cancelled(&mut self);
}

impl Session {
    pub fn new(
        shared: Arc<Shared>,
        connection: Connection,
        activity: Arc<Activity>,
        alt_svc: Option<HeaderValue>,
    ) -> Self {
        let (authority, has_unread_upload, takeover) = Default::default();
        Self {
            has_datagrams: false,
            rules: shared.rules(),
            shared,
            connection: Arc::new(connection),
            activity,
            authority,
            has_unread_upload,
            takeover,
            alt_svc,
        }
    }

    /// Dropping the future, or the body before its end, tells the exchange that the client has left.
    pub async fn respond(
        self: Arc<Self>,
        mut request: http::Request<impl Source>,
        line: &mut impl Line,
    ) -> Option<http::Response<Download>> {
        let is_head = request.method() == Method::HEAD;
        let upgrade = head::upgrade(&mut request);
        let exchange =
            Arc::new(Exchange::new(self.connection.clone(), head::capabilities(&request, &self), upgrade));
        let (parts, source) = request.into_parts();
        // The body of an extended CONNECT is the tunnel, which no layer may read and no body limit applies to.
        let is_tunnel = exchange.upgrade.is_some() && exchange.capabilities.extended_connect;
        let (source, tunnel) = if is_tunnel { (None, Some(Body::new(source))) } else { (Some(source), None) };

        let reply = std::panic::catch_unwind(AssertUnwindSafe(|| self.start(parts, source, &exchange)));
        let mut reply =
            AssertUnwindSafe(reply.unwrap_or_else(|_| Failure::from(Cause::Crashed).into())).catch_unwind();
        // Declared after the reply, so that it is dropped first and the handler can see why it is being dropped.
        let visit = Visit::new(self, exchange);
        let outcome = loop {
            let head = tokio::select! {
                biased;
                outcome = &mut reply => break outcome,
                head = poll_fn(|cx| visit.exchange.poll_interim(cx)) => head,
                () = line.cancelled() => return None,
            };
            Box::pin(line.interim(head)).await?;
        };
        visit.exchange.close_interim();
        while let Some(head) = visit.exchange.take_interim() {
            Box::pin(line.interim(head)).await?;
        }
        let response = match (visit.exchange.upload_failure(), outcome) {
            // A layer has made it from that failure, and those outside have added to it.
            (Some(failure), Ok(response))
                if Failure::behind(&response).is_some_and(|own| own.detail == failure.detail) =>
            {
                response
            }
            (Some(failure), _) => failure.clone().into_response(),
            (None, Ok(response)) => response,
            (None, Err(_panic)) => Failure::from(Cause::Crashed).answer(&visit.exchange),
        };
        Some(match visit.exchange.upgrade.is_some() && response.status().is_success() {
            true => Box::pin(visit.upgrade(response, tunnel)).await,
            false => visit.conclude(response, is_head),
        })
    }

    /// Answers a request whose head could not be read.
    pub fn refuse(self: Arc<Self>, failure: Failure) -> http::Response<Download> {
        Visit::new(self, Arc::default()).conclude(failure.into_response(), false)
    }

    fn start(
        self: &Arc<Self>,
        mut parts: Parts,
        source: Option<impl Source>,
        exchange: &Arc<Exchange>,
    ) -> Reply {
        let length = head::admit(&mut parts, self);
        let declared = length.as_ref().map_or(None, |length| *length);
        let source = source.filter(|source| !source.is_end_stream() || declared.unwrap_or(0) > 0);
        let is_waiting = source.is_some() && head::expects_continue(&parts);
        let mut body = source
            .map_or_else(Body::empty, |source| Upload::body(source, declared, is_waiting, self, exchange));
        if self.connection.protocol == Protocol::Http3 && !is_waiting {
            // hyper and h2 check framing as bytes arrive. QUIC streams are checked as they are read.
            body.gather(&mut std::task::Context::from_waker(std::task::Waker::noop()), 16 * 1024);
        }
        if let Some(failure) = length.err().or_else(|| exchange.upload_failure().cloned()) {
            return failure.into();
        }
        if self.shared.requests.load(Relaxed) >= self.rules.limits.requests.get() {
            return Failure::from(Cause::Overloaded).into();
        }
        if parts.uri.path() == "*" {
            let mut response = Response::new(Body::empty());
            *response.status_mut() = StatusCode::NO_CONTENT;
            return Box::pin(std::future::ready(response));
        }
        parts.extensions.insert(Facts::new(exchange.clone()));
        self.shared.handler.handle(http::Request::from_parts(parts, body))
    }
}

/// A request in flight, until its response has been handed to the protocol in full.
pub(crate) struct Visit {
    pub session: Arc<Session>,
    pub exchange: Arc<Exchange>,
    pub is_over: bool,
    /// It counts against `limits.requests`.
    is_request: bool,
}

impl Visit {
    fn new(session: Arc<Session>, exchange: Arc<Exchange>) -> Self {
        session.activity.begin();
        session.shared.requests.fetch_add(1, Relaxed);
        Self { session, exchange, is_over: false, is_request: true }
    }

    async fn upgrade(self, mut response: Response, tunnel: Option<Body>) -> http::Response<Download> {
        let takeover = match &self.exchange.upgrade {
            Some(upgrade) => upgrade.accepted(response.body_mut()).await,
            None => None,
        };
        match (takeover, tunnel) {
            (Some(takeover), Some(incoming)) => {
                response.headers_mut().remove(CONTENT_LENGTH);
                *response.body_mut() = tunnel::open(takeover, incoming);
            }
            (Some(takeover), None) => {
                *response.body_mut() = Body::empty();
                *self.session.takeover.lock() = Some(takeover);
            }
            // To the client, any 2xx to a CONNECT would mean that the tunnel is open.
            (None, Some(_)) => {
                response = Cause::Malformed.because("this route does not upgrade").into_response()
            }
            (None, None) => {}
        }
        self.conclude(response, false)
    }

    fn uncount(&mut self) {
        if std::mem::take(&mut self.is_request) {
            self.session.shared.requests.fetch_sub(1, Relaxed);
        }
    }

    fn conclude(mut self, response: Response, is_head: bool) -> http::Response<Download> {
        if self.exchange.is_session() {
            self.uncount();
        }
        let mut response = Download::response(response, is_head, self);
        if let Some(alt_svc) = response.body().visit().session.alt_svc.clone() {
            _ = response.headers_mut().try_entry(ALT_SVC).map(|entry| entry.or_try_insert(alt_svc));
        }
        response
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if !self.is_over {
            self.exchange.abandon();
        }
        self.exchange.set_client_behind(false);
        self.session.activity.end();
        self.uncount();
    }
}
