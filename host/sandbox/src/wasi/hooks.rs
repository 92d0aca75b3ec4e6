//! Where `wasi:http` asks the host: which fields are forbidden, how much is buffered, and how a request goes out.

use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use hostler_core::{Cause, Facts, Failure, Period, Request, fields, within};
use http::{HeaderName, Method};
use http_body_util::BodyExt;
use tokio_util::task::AbortOnDropHandle;
use wasmtime_wasi_http::{Error, ForbiddenHeaderFilter, RequestOptions, WasiBody, WasiHttpHooks};

use super::{CHUNK, CHUNKS_AHEAD, message};
use crate::call::{Call, INLINE};
use crate::outbound::Outbound;

/// One instance's requests that may be waiting for their heads.
const MAX_OUTBOUND: usize = 256;
/// How long a request waits for a body that should be small, so that it can go as a whole one, which can be retried.
const SETTLE: Period = Period::millis(50);

type Completion = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub struct Hooks {
    /// Each request in flight holds a reference.
    pub outbound: Arc<Outbound>,
    pub call: Option<Arc<Call>>,
}

async fn settle(request: &mut Request) {
    let is_small = match fields::content_length(request.headers()) {
        Ok(Some(length)) => length <= INLINE as u64,
        _ => matches!(*request.method(), Method::GET | Method::HEAD | Method::DELETE | Method::OPTIONS),
    };
    let body = request.body_mut();
    let whole = poll_fn(|cx| {
        body.gather(cx, INLINE);
        if !is_small || body.as_bytes().is_some() { Poll::Ready(()) } else { Poll::Pending }
    });
    within(SETTLE, whole).await;
}

fn refusal(failure: Failure) -> Error {
    match failure.cause {
        Cause::Prohibited | Cause::Denied => Error::HttpRequestDenied,
        Cause::Unreachable => Error::ConnectionRefused,
        Cause::Upstream => Error::ConnectionTerminated,
        Cause::Timeout => Error::HttpResponseTimeout,
        Cause::Overloaded => Error::ConnectionLimitReached,
        _ => Error::InternalError(Some(failure.to_string())),
    }
}

impl WasiHttpHooks for Hooks {
    /// Guests commonly treat a refused field as fatal, so a copy of every header would trap on `Connection`.
    /// They may set any, and the host drops the private ones from what they send.
    fn is_forbidden_header(&mut self, _: &HeaderName) -> bool {
        false
    }

    fn forbidden_header_filter(&mut self) -> ForbiddenHeaderFilter {
        static FILTER: LazyLock<ForbiddenHeaderFilter> =
            LazyLock::new(|| Arc::new(|name| fields::is_private(name) && name != message::SET_SESSION));
        FILTER.clone()
    }

    fn set_host_header(&mut self) -> bool {
        false
    }

    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Completion,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Completion), Error>> + Send> {
        let (outbound, mut facts) = (self.outbound.clone(), Facts::default());
        if let Some(call) = &self.call {
            (facts.exchange, facts.trace) = (call.exchange.clone(), call.trace.clone());
        }
        let limit = options.and_then(|options| {
            Some(options.first_byte_timeout?.saturating_add(options.connect_timeout.unwrap_or_default()))
        });
        let limit = limit.map(|limit| Period::millis(limit.as_millis().try_into().unwrap_or(u32::MAX)));
        // In a task, since wasmtime cannot run an outbound layer's event loop inside this store's.
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            if Arc::strong_count(&outbound) > MAX_OUTBOUND {
                return Err(Cause::Overloaded.into());
            }
            let mut request = request.map(message::body);
            settle(&mut request).await;
            Outbound::clone(&outbound).send(request, facts, limit).await
        }));
        Box::new(async move {
            let response = task.await.unwrap_or(Err(Cause::Crashed.into())).map_err(refusal)?;
            Ok((
                response.map(|body| body.map_err(refusal).boxed_unsync()),
                Box::new(async { Ok(()) }) as Completion,
            ))
        })
    }

    fn p2_outgoing_body_buffer_chunks(&mut self) -> usize {
        CHUNKS_AHEAD
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        CHUNK
    }

    fn p3_outgoing_body_chunk_size(&mut self) -> usize {
        CHUNK
    }
}
