//! Requests, responses and bodies on their way into and out of a `wasi:http` guest.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hostler_core::{Body, Cause, Facts, Failure, Request, Response, fields};
use http::{Extensions, HeaderName, HeaderValue};
use http_body::{Body as HttpBody, Frame};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use wasmtime_wasi_http::Error;

use crate::state::MAX_HEAD;

const PEER: HeaderName = HeaderName::from_static("hostler-peer");
const MOUNT: HeaderName = HeaderName::from_static("hostler-mount");
const CLIENT_CERT: HeaderName = HeaderName::from_static("hostler-client-cert");
const CLAIMS: HeaderName = HeaderName::from_static("hostler-claims");
const SESSION: HeaderName = HeaderName::from_static("hostler-session");
/// The one reserved field that a guest may write. Nobody can send it to the guest, so copying fields never sets it.
pub const SET_SESSION: HeaderName = HeaderName::from_static("hostler-set-session");

/// Carries that field from the response to its call.
#[derive(Clone)]
pub struct SetSession(pub String);

/// A body in a guest's hands. `None` inside means that it was taken back; `None` outside, that it is empty.
pub struct Lent(Option<Arc<Mutex<Option<Body>>>>);

/// Takes the body back when it is dropped, so a handle that is kept past the call is closed.
pub struct Loan(Weak<Mutex<Option<Body>>>);

impl Lent {
    pub fn new(body: Body) -> (Self, Loan) {
        let shared = (!body.is_end_stream()).then(|| Arc::new(Mutex::new(Some(body))));
        let loan = Loan(shared.as_ref().map(Arc::downgrade).unwrap_or_default());
        (Self(shared), loan)
    }
}

impl Loan {
    pub fn is_out(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.upgrade().map(|body| body.lock().take());
    }
}

/// Adds the facts that these guests read from reserved headers, and takes off the extensions that they would lose.
pub fn lend(request: &mut Request) -> (http::Request<Lent>, Extensions, Loan) {
    let (mut parts, body) = std::mem::take(request).into_parts();
    let mut extensions = std::mem::take(&mut parts.extensions);
    let facts = Facts::of(&mut extensions);
    let connection = &facts.exchange.connection;
    let mut tell = |name, value: Option<String>| {
        if let Some(value) = value.and_then(|value| HeaderValue::try_from(value).ok()) {
            _ = parts.headers.try_insert(name, value);
        }
    };
    tell(MOUNT, facts.mount.as_deref().map(Into::into));
    tell(CLIENT_CERT, connection.certificate.as_ref().map(|der| BASE64_STANDARD.encode(der)));
    tell(SESSION, facts.session.as_ref().and_then(|session| session.get()));
    facts.identity.as_ref().map(|identity| parts.headers.try_insert(CLAIMS, identity.claims.clone()));
    facts.trace.iter().for_each(|context| context.inject(&mut parts.headers));
    _ = parts.headers.try_insert(PEER, facts.client().peer_field().clone());

    let (body, loan) = Lent::new(body);
    (http::Request::from_parts(parts, body), extensions, loan)
}

impl HttpBody for Lent {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(shared) = &self.0 else { return Poll::Ready(None) };
        match &mut *shared.lock() {
            Some(body) => Pin::new(body).poll_frame(cx).map_err(to_wasi),
            None => Poll::Ready(Some(Err(Error::ConnectionTerminated))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|shared| shared.lock().as_ref().is_some_and(Body::is_end_stream))
    }
}

fn to_wasi(failure: Failure) -> Error {
    match failure.cause {
        Cause::BodyTooLarge => Error::HttpRequestBodySize(None),
        Cause::Stalled => Error::ConnectionReadTimeout,
        Cause::Closed => Error::ConnectionTerminated,
        _ => Error::HttpProtocolError,
    }
}

/// A body from a guest, with its trailers held to the same rules as its head.
pub fn body(body: impl HttpBody<Data = Bytes, Error = Error> + Send + 'static) -> Body {
    let body = body.map_frame(|mut frame| {
        frame.trailers_mut().map(fields::strip);
        frame
    });
    Body::new(body.map_err(|error| match error {
        Error::HttpResponseBodySize(_) => {
            Cause::Crashed.because("its length differs from its Content-Length")
        }
        error => Cause::Crashed.because(format!("the guest did not finish it ({error:?})")),
    }))
}

pub fn response(
    response: http::Response<impl HttpBody<Data = Bytes, Error = Error> + Send + 'static>,
) -> Result<Response, Failure> {
    let mut response = response.map(body);
    if fields::has(response.headers(), &SET_SESSION) {
        let text = String::from_utf8_lossy(response.headers()[SET_SESSION].as_bytes()).into();
        response.extensions_mut().insert(SetSession(text));
    }
    fields::strip(response.headers_mut());
    match fields::size(response.headers()) {
        ..=MAX_HEAD => Ok(response),
        _ => Err(Cause::Crashed
            .because(format!("invalid response: its fields are over the limit of {MAX_HEAD} bytes"))),
    }
}

pub fn refusal(code: impl std::fmt::Debug) -> Failure {
    Cause::Crashed.because(format!("it returned an error: {code:?}"))
}
