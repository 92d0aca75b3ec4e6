//! Tells the handler and the client the id that the log files a request under.

use futures_util::FutureExt;
use hostler_core::{Around, Facts};
use http::{HeaderName, HeaderValue};
use serde::Deserialize;

use crate::option::Parsed;
use crate::{Build, Setting};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RequestId {
    header: Parsed<HeaderName>,
    /// Whether a client's own id is used.
    inbound: bool,
}

impl Default for RequestId {
    fn default() -> Self {
        Self { header: Parsed(HeaderName::from_static("x-request-id")), inbound: true }
    }
}

/// An id goes into log lines unquoted, so it has no space and no `=`.
fn is_plain(id: &&str) -> bool {
    (1..=128).contains(&id.len()) && id.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.:".contains(&c))
}

impl Build for RequestId {
    fn build(self, _: &Setting) -> Result<Around, String> {
        let Self { header: Parsed(header), inbound } = self;
        Ok(Around::new(move |mut request, next| {
            let offered = request.headers().get(&header).filter(|_| inbound).cloned();
            let exchange = &Facts::of(request.extensions_mut()).exchange;
            if let Some(id) = offered.as_ref().and_then(|id| id.to_str().ok()).filter(is_plain) {
                exchange.offer_id(id);
            }
            let (header, Ok(id)) = (header.clone(), HeaderValue::from_str(exchange.id())) else {
                return next.handle(request);
            };
            _ = request.headers_mut().try_insert(&header, id.clone());
            Box::pin(next.handle(request).map(move |mut response| {
                _ = response.headers_mut().try_insert(header, id);
                response
            }))
        }))
    }
}
