//! One entry in the log for each request, when its response has ended or its client has left.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use hostler_core::log::{Kind, Log};
use hostler_core::{Around, Body, Exchange, Facts, Response};
use http::header::USER_AGENT;
use http_body_util::BodyExt;
use serde::Deserialize;

use crate::{Build, Setting};

/// Of each text that the client chose, so that none pushes the rest out of the entry.
const MAX_TEXT: usize = 1024;
/// What nginx logs for a client that left before the head.
const LEFT: u16 = 499;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AccessLog {
    /// Off by default, since queries often hold tokens.
    query: bool,
}

struct Line {
    log: Arc<Log>,
    exchange: Arc<Exchange>,
    request: String,
    start: Instant,
    status: u16,
    bytes: usize,
    /// Its body is not sent.
    is_head: bool,
}

impl Build for AccessLog {
    fn build(self, setting: &Setting) -> Result<Around, String> {
        let log = setting.log.clone();
        Ok(Around::new(move |mut request, next| {
            let facts = Facts::of(request.extensions_mut());
            let (exchange, mount) = (facts.exchange.clone(), facts.mount.clone());
            let client = facts.client().address_field().to_str().unwrap_or_default();
            let mut text = format!("client={client} http={}", exchange.connection.protocol.version());
            let uri = request.uri();
            let target =
                uri.path_and_query().filter(|_| self.query).map_or(uri.path(), |target| target.as_str());
            let agent =
                request.headers().get(USER_AGENT).map(|agent| String::from_utf8_lossy(agent.as_bytes()));
            _ = write!(text, " method={:.32}", request.method().as_str());
            for (key, value) in [
                ("host", uri.host().unwrap_or_default()),
                ("path", &[mount.as_deref().unwrap_or_default(), target].concat()),
                ("agent", &agent.unwrap_or_default()),
            ] {
                _ = write!(text, " {key}={:?}", &value[..value.floor_char_boundary(MAX_TEXT)]);
            }
            let line = Line {
                log: log.clone(),
                exchange,
                request: text,
                start: Instant::now(),
                status: LEFT,
                bytes: 0,
                is_head: request.method() == http::Method::HEAD,
            };
            Box::pin(next.handle(request).map(|response| line.follow(response)))
        }))
    }
}

impl Line {
    fn follow(mut self, response: Response) -> Response {
        let failure = self.exchange.upload_failure();
        self.status = failure.map_or(response.status(), |failure| failure.cause.status()).as_u16();
        if let Some(bytes) = response.body().as_bytes() {
            self.add(bytes.len());
            return response;
        }
        response.map(|body| {
            Body::new(
                body.inspect_frame(move |frame| self.add(frame.data_ref().map_or(0, bytes::Bytes::len))),
            )
        })
    }

    fn add(&mut self, bytes: usize) {
        self.bytes += if self.is_head { 0 } else { bytes };
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let (Self { status, bytes, request, .. }, millis) =
            (&*self, self.start.elapsed().as_secs_f64() * 1e3);
        let text = format!("status={status} bytes={bytes} ms={millis:.3} {request}");
        self.log.record(Kind::Access, "access-log", Some(&self.exchange), &text);
    }
}
