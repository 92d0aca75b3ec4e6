//! Answers 503 at once, for a while, for a service that mostly fails. A 5xx is a failure.

use std::sync::Arc;
use std::time::Instant;

use hostler_core::{Cause, Failure, Handler, Period, Request, Response};
use parking_lot::Mutex;
use serde::Deserialize;

use super::timeout::Deadline;
use crate::circuit::{Circuit, Pass, Trip};

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Breaker {
    /// By default at 10 failures of the last 20, for 5 s.
    #[serde(default = "usual")]
    pub trip: Trip,
}

fn usual() -> Trip {
    const { Trip::new(10, 20, Period::seconds(5)).unwrap() }
}

impl Default for Breaker {
    fn default() -> Self {
        Self { trip: usual() }
    }
}

pub struct Watched {
    pub circuit: Mutex<Circuit>,
    pub trip: Trip,
}

/// One call through a circuit, which is told how it went even if it is dropped.
pub struct Trial {
    pub watched: Arc<Watched>,
    pass: Pass,
    deadline: Option<Deadline>,
    has_failed: Option<Option<bool>>,
}

impl Trial {
    pub fn new(watched: Arc<Watched>, pass: Pass, request: &Request) -> Self {
        Self { watched, pass, deadline: request.extensions().get().copied(), has_failed: None }
    }

    /// What this side has refused says nothing of the other.
    pub fn judge(&mut self, response: &Response, is_failure: impl Fn(u16) -> bool) {
        self.has_failed = Some(match Failure::behind(response) {
            Some(failure) => {
                matches!(failure.cause, Cause::Unreachable | Cause::Upstream | Cause::Timeout).then_some(true)
            }
            None => Some(is_failure(response.status().as_u16())),
        });
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let is_late = || self.deadline.is_some_and(|deadline| Instant::now() >= deadline.0).then_some(true);
        self.watched.circuit.lock().record(
            self.pass,
            self.has_failed.unwrap_or_else(is_late),
            &self.watched.trip,
            Instant::now,
        );
    }
}

impl tower::Layer<Handler> for Breaker {
    type Service = Handler;

    fn layer(&self, inner: Handler) -> Handler {
        let watched = Arc::new(Watched { circuit: Mutex::default(), trip: self.trip });
        Handler::from_fn(move |request| {
            let Some(pass) = watched.circuit.lock().admit(Instant::now) else {
                return Cause::Overloaded.because("the circuit breaker is open").into();
            };
            let mut trial = Trial::new(watched.clone(), pass, &request);
            let reply = inner.handle(request);
            Box::pin(async move {
                let response = reply.await;
                trial.judge(&response, |status| status >= 500);
                response
            })
        })
    }
}
