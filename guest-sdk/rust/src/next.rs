//! The rest of a middleware's chain.

use std::time::Duration;

use http::Uri;

use crate::bindings::hostler::http::next;
use crate::{Error, Outcome, Request, Response, wire};

/// It may be run any number of times, or not at all.
pub struct Next {
    chain: Chain,
    timeout_ms: Option<u32>,
}

enum Chain {
    Host(Uri),
    Function(Box<dyn Fn(Request) -> Result<Response, Error>>),
}

impl Next {
    pub(crate) fn host(own: Uri) -> Self {
        Self { chain: Chain::Host(own), timeout_ms: None }
    }

    /// A chain that is just `handler`, for tests. To [`Next::run`], any error from it is a 500.
    pub fn from_fn<O: Outcome>(handler: impl Fn(Request) -> O + 'static) -> Self {
        Self {
            chain: Chain::Function(Box::new(move |request| handler(request).into_result())),
            timeout_ms: None,
        }
    }

    /// Gives up, with [`Error::Timeout`], on a response whose head takes longer than `limit`.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout_ms: Some(wire::millis(limit)), ..self }
    }

    /// A failure further along comes back as the host's response for it, such as a 500 or a 504.
    pub fn run(&self, request: Request) -> Response {
        let answer = |error| match self.chain {
            Chain::Host(_) => wire::response(next::answer(&error)).ok(),
            Chain::Function(_) => None,
        };
        self.try_run(request).or_else(|error| answer(error).ok_or(())).unwrap_or_else(|()| {
            let mut response = Response::default();
            *response.status_mut() = http::StatusCode::INTERNAL_SERVER_ERROR;
            response
        })
    }

    /// A failure further along comes back as an error. Returning it keeps the host's status.
    pub fn try_run(&self, request: Request) -> Result<Response, Error> {
        match &self.chain {
            Chain::Host(own) => {
                wire::response(next::run(wire::send_request(request, own)?, self.timeout_ms)?)
            }
            Chain::Function(handler) => handler(request),
        }
    }
}
