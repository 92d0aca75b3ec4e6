//! What a request meets first, before any layer: its tenant's budgets, and the counts that `hostler apps` shows.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use hostler_core::log::Kind;
use hostler_core::{Body, Cause, Facts, Failure, Handler, Period, Reply, Request, Response, within};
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
}

/// One request in flight.
struct Pass(Arc<Door>);

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.ledger.account.requests.give(1);
    }
}

pub fn door(inner: Handler, ledger: Ledger, health: Vec<Arc<str>>) -> Handler {
    let door = Arc::new(Door { inner, ledger, health });
    Handler::from_fn(move |request| door.enter(request))
}

impl Door {
    fn enter(self: &Arc<Self>, mut request: Request) -> Reply {
        let Ledger { account, usage, log } = &self.ledger;
        usage.requests.fetch_add(1, Relaxed);
        let is_health = self.health.iter().any(|path| **path == *request.uri().path());
        let exchange = &Facts::of(request.extensions_mut()).exchange;
        let budget = if !exchange.connection.seat(&account.connections) {
            "connections"
        } else if !account.requests.try_take(1) {
            "requests"
        } else {
            let pass = Pass(self.clone());
            let reply = self.inner.handle(request);
            let reply = if is_health { Box::pin(check_health(reply)) } else { reply };
            return Box::pin(reply.map(|response| pass.leave(response)));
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
        .filter(|response| response.extensions().get() != Some(&Cause::Overloaded))
        .unwrap_or_else(builtin::healthy)
}

impl Pass {
    /// A body that is still to come keeps the pass.
    fn leave(self, response: Response) -> Response {
        let has_failed = response.status().is_server_error();
        if has_failed {
            self.count_error();
        }
        if response.body().as_bytes().is_some() {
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
