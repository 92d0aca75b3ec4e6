//! What a request meets first, before any layer: its tenant's budgets, the check of a socket's handshake, and the counts
//! that `hostler apps` shows.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use hostler_core::log::Kind;
use hostler_core::{
    Body, Cause, Exchange, Facts, Failure, Handler, Period, Reply, Request, Response, within,
};
use hostler_realtime::Venue;
use http_body_util::BodyExt;

use super::Ledger;
use crate::builtin;

/// How long a health check waits for layers that may be queueing for an instance.
const HEALTH_WAIT: Period = Period::millis(250);

struct Door {
    inner: Handler,
    ledger: Ledger,
    /// The paths of the app's health routes, which answer however busy it is.
    health: Vec<Arc<str>>,
    /// The live version's.
    venue: Arc<Venue>,
}

/// One request in flight.
struct Pass(Arc<Door>);

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.ledger.account.requests.give(1);
    }
}

pub fn door(inner: Handler, ledger: Ledger, health: Vec<Arc<str>>, venue: Arc<Venue>) -> Handler {
    let door = Arc::new(Door { inner, ledger, health, venue });
    Handler::from_fn(move |request| door.enter(request))
}

impl Door {
    fn enter(self: &Arc<Self>, mut request: Request) -> Reply {
        let Ledger { account, usage, log, .. } = &self.ledger;
        usage.requests.fetch_add(1, Relaxed);
        let is_health = self.health.iter().any(|path| **path == *request.uri().path());
        let exchange = &Facts::of(request.extensions_mut()).exchange;
        if let Some(refusal) = exchange.upgrade.as_ref().and_then(|_| self.venue.refusal(exchange)) {
            return Box::pin(std::future::ready(refusal));
        }
        let budget = if !exchange.connection.seat(&account.connections) {
            "connections"
        } else if !account.requests.try_take(1) {
            "requests"
        } else {
            let (pass, exchange) = (Pass(self.clone()), exchange.clone());
            let reply = self.inner.handle(request);
            let reply = if is_health { Box::pin(check_health(reply)) } else { reply };
            return Box::pin(reply.map(move |response| pass.leave(response, &exchange)));
        };
        if is_health {
            return Box::pin(std::future::ready(builtin::healthy()));
        }
        usage.errors.fetch_add(1, Relaxed);
        log.record(Kind::Fault, "-", Some(exchange), &format!("the tenant is over its `{budget}` budget"));
        Box::pin(std::future::ready(Failure::from(Cause::Overloaded).answer(exchange)))
    }
}

async fn check_health(reply: Reply) -> Response {
    let response = within(HEALTH_WAIT, reply).await;
    response
        .filter(|response| Failure::behind(response).is_none_or(|failure| failure.cause != Cause::Overloaded))
        .unwrap_or_else(builtin::healthy)
}

impl Pass {
    /// A body that is still to come keeps the pass, unless the host holds it as a connection.
    fn leave(self, response: Response, exchange: &Exchange) -> Response {
        let has_failed = response.status().is_server_error();
        if has_failed {
            self.count_error();
        }
        if response.body().as_bytes().is_some() {
            return response;
        }
        let response = self.0.venue.keep_alive(response);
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

    fn count_error(&self) {
        self.0.ledger.usage.errors.fetch_add(1, Relaxed);
    }
}
