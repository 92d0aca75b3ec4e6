//! The `next` interface: a middleware's call to the rest of its chain.

use hostler_core::log::Kind;
use hostler_core::{Cause, Failure, Period, within};
use wasmtime::Result;

use super::bindings::hostler::http::next;
use super::{convert, wit};
use crate::state::State;

impl next::Host for State {
    async fn run(
        &mut self,
        request: wit::Request,
        timeout_ms: Option<u32>,
    ) -> Result<Result<wit::Response, wit::Error>> {
        let request = convert::request(request, self);
        let current = self.request()?;
        let response = match (request.and_then(|request| current.forward(request)), timeout_ms) {
            (Ok(reply), None) => reply.await,
            (Ok(reply), Some(limit)) => match within(Period::millis(limit), reply).await {
                Some(response) => response,
                None => Failure::from(Cause::Timeout).answer(&current.call.exchange),
            },
            (Err(failure), _) => {
                current.call.log(Kind::Fault, &failure.detail);
                failure.answer(&current.call.exchange)
            }
        };
        if let Some(error) = Failure::behind(&response).and_then(convert::chain_error) {
            current.handles.failure = Some(Box::new(response));
            return Ok(Err(error));
        }
        convert::wit_response(response, self).map(Ok)
    }

    fn answer(&mut self, error: wit::Error) -> Result<wit::Response> {
        let current = self.request()?;
        let response = current.handles.take_failure(&error);
        let response = response
            .unwrap_or_else(|| Failure::from(convert::failure(error).cause).answer(&current.call.exchange));
        convert::wit_response(response, self)
    }
}
