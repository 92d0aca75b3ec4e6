//! Bounds the wait for a response's head, around everything inside it. A streamed body may outlive it.

use std::time::Instant;

use hostler_core::{Cause, Failure, Handler, Period, within};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timeout {
    /// Then 504.
    pub after: Period,
}

/// Tells inner layers when they will be dropped, so that they can count that as a failure.
#[derive(Clone, Copy)]
pub struct Deadline(pub Instant);

impl tower::Layer<Handler> for Timeout {
    type Service = Handler;

    fn layer(&self, inner: Handler) -> Handler {
        let limit = self.after;
        Handler::from_fn(move |mut request| {
            let own = Instant::now() + limit.get();
            let deadline = &mut request.extensions_mut().get_or_insert(Deadline(own)).0;
            *deadline = own.min(*deadline);
            let reply = inner.handle(request);
            let late = move || {
                Failure::into_response(Cause::Timeout.because(format!("there was no answer within {limit}")))
            };
            Box::pin(async move { within(limit, reply).await.unwrap_or_else(late) })
        })
    }
}
