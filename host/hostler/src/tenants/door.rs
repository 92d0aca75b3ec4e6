//! What a request meets first, before any layer: its tenant's budgets, the check of a socket's handshake, its counts and
//! its span.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures_util::FutureExt;
use hostler_core::log::Kind;
use hostler_core::metrics::Meter;
use hostler_core::trace::{self, Role, Span, Tracer};
use hostler_core::{
    Body, Cause, Exchange, Facts, Failure, Handler, Period, Reply, Request, Response, at_once, within,
};
use hostler_layers::probes::healthy;
use hostler_realtime::Venue;
use http_body_util::BodyExt;

use super::{AppId, Ledger};

/// How long a health check waits for layers that may be queueing for an instance.
const HEALTH_WAIT: Period = Period::millis(250);

pub(crate) struct Door {
    pub inner: Handler,
    pub ledger: Ledger,
    pub id: Option<AppId>,
    /// The paths of the app's health routes, which answer however busy it is.
    pub health: Vec<Arc<str>>,
    /// The live version's.
    pub venue: Arc<Venue>,
    /// The live version's, and the canary's.
    pub meters: [Arc<Meter>; 2],
    pub tracer: Option<Tracer>,
}

/// One request in flight.
struct Pass {
    door: Arc<Door>,
    is_admitted: bool,
    start: Instant,
    span: Option<Span>,
    /// The marks of an app whose native code has passed the request on to this one.
    outer: (u16, bool),
}

impl Drop for Pass {
    fn drop(&mut self) {
        if self.is_admitted {
            self.door.ledger.account.requests.give(1);
        }
    }
}

impl From<Door> for Handler {
    fn from(door: Door) -> Self {
        let door = Arc::new(door);
        Self::from_fn(move |request| door.enter(request))
    }
}

impl Door {
    fn enter(self: &Arc<Self>, mut request: Request) -> Reply {
        let Ledger { account, usage, log, .. } = &self.ledger;
        usage.requests.fetch_add(1, Relaxed);
        let is_health = self.health.iter().any(|path| **path == *request.uri().path());
        let span = trace::Context::enter(&mut request, self.tracer.as_ref())
            .then(|| self.span(&mut request))
            .flatten();
        let exchange = Facts::of(request.extensions_mut()).exchange.clone();
        let outer = exchange.marks.replace((0, false));
        let mut pass = Pass { door: self.clone(), is_admitted: false, start: Instant::now(), span, outer };
        if let Some(refusal) = exchange.upgrade.as_ref().and_then(|_| self.venue.refusal(&exchange)) {
            return at_once(pass.leave(refusal, &exchange));
        }
        let budget = if !exchange.connection.seat(&account.connections) {
            "connections"
        } else if !account.requests.try_take(1) {
            "requests"
        } else {
            pass.is_admitted = true;
            let reply = self.inner.handle(request);
            let reply = if is_health { Box::pin(check_health(reply)) } else { reply };
            return Box::pin(reply.map(move |response| pass.leave(response, &exchange)));
        };
        if is_health {
            return at_once(pass.leave(healthy(), &exchange));
        }
        log.record(Kind::Fault, "-", Some(&exchange), &format!("the tenant is over its `{budget}` budget"));
        at_once(pass.leave(Failure::from(Cause::Overloaded).answer(&exchange), &exchange))
    }

    fn span(&self, request: &mut Request) -> Option<Span> {
        let mut span = Span::of_request(request, Role::Server)?;
        let connection = &Facts::of(request.extensions_mut()).exchange.connection;
        span.text("network.protocol.version", connection.protocol.version());
        span.text("network.peer.address", connection.address_field().to_str().unwrap_or_default());
        if let Some(id) = &self.id {
            span.text("hostler.tenant", &id.tenant);
            span.text("hostler.app", &id.name);
        }
        Some(span)
    }
}

async fn check_health(reply: Reply) -> Response {
    let response = within(HEALTH_WAIT, reply).await;
    response
        .filter(|response| Failure::behind(response).is_none_or(|failure| failure.cause != Cause::Overloaded))
        .unwrap_or_else(healthy)
}

impl Pass {
    /// A body that is still to come keeps the pass, unless the host holds it as a connection.
    fn leave(mut self, response: Response, exchange: &Exchange) -> Response {
        let (route, is_canary) = exchange.marks.replace(self.outer);
        let meter = &self.door.meters[usize::from(is_canary)];
        let status = exchange.upload_failure().map_or(response.status(), |failure| failure.cause.status());
        meter.record(route, exchange.connection.protocol, status, self.start.elapsed());
        if let Some(span) = &mut self.span {
            span.answered(status);
            span.text("hostler.request_id", exchange.id());
            if let Some(path) = meter.path(route) {
                span.extend_name(path);
                span.text("http.route", path);
            }
        }
        let has_failed = status.is_server_error();
        if has_failed {
            self.count_error();
        }
        if response.body().as_bytes().is_some() {
            return response;
        }
        let response = self.door.venue.keep_alive(response);
        if exchange.is_session() {
            return response;
        }
        response.map(|body| {
            Body::new(body.map_err(move |failure| {
                if !has_failed {
                    self.count_error();
                }
                failure
            }))
        })
    }

    fn count_error(&mut self) {
        self.door.ledger.usage.errors.fetch_add(1, Relaxed);
        self.span.iter_mut().for_each(Span::fail);
    }
}
