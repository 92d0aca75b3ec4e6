//! The one mapping from what went wrong to what the client is told.

use std::borrow::Cow;
use std::fmt;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode};

use crate::{BoxError, Exchange, Response};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    Malformed,
    Unauthenticated,
    Denied,
    NotFound,
    WrongMethod,
    /// The client stopped sending or reading.
    Stalled,
    BodyTooLarge,
    UriTooLong,
    HeadersTooLarge,
    RateLimited,
    /// The other end has gone.
    Closed,
    /// A trap, a memory limit, a panic or an invalid response.
    Crashed,
    Unsupported,
    Overloaded,
    /// A CPU or wall-clock limit.
    Timeout,
    /// A write broke a constraint of the app's database.
    Conflict,
    /// The tenant's data is at its budget.
    Full,
    /// An outbound request that the app may not make.
    Prohibited,
    /// An outbound request that was never sent, since no connection could be made.
    Unreachable,
    /// An outbound request that may have been sent, and got no whole answer.
    Upstream,
}

impl Cause {
    pub fn status(self) -> StatusCode {
        match self {
            Self::Malformed | Self::Closed => StatusCode::BAD_REQUEST,
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Self::Denied => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::Stalled => StatusCode::REQUEST_TIMEOUT,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::UriTooLong => StatusCode::URI_TOO_LONG,
            Self::HeadersTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::Crashed => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Unsupported => StatusCode::NOT_IMPLEMENTED,
            Self::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            Self::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Self::Conflict => StatusCode::CONFLICT,
            Self::Full => StatusCode::INSUFFICIENT_STORAGE,
            Self::Prohibited | Self::Unreachable | Self::Upstream => StatusCode::BAD_GATEWAY,
        }
    }

    pub fn because(self, detail: impl Into<Cow<'static, str>>) -> Failure {
        Failure { cause: self, detail: detail.into() }
    }
}

/// Why a request or a body failed. The response made from one carries it as an extension, so that an
/// outer layer can tell a failure from a status that a handler chose.
#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    /// Shown to the client only when the fault is the client's.
    pub detail: Cow<'static, str>,
}

impl Failure {
    pub fn into_response(self) -> Response {
        let status = self.cause.status();
        let text =
            if status.is_client_error() { format!("{self}\n") } else { format!("{}\n", self.reason()) };
        let mut response = Response::new(text.into());
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        if self.cause == Cause::Overloaded {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response.extensions_mut().insert(self);
        response
    }

    /// The failure that a response was made from, if it was.
    pub fn behind<B>(response: &http::Response<B>) -> Option<&Self> {
        response.extensions().get()
    }

    /// The response, with the id under which the log has the cause.
    pub fn answer(self, exchange: &Exchange) -> Response {
        let mut response = self.into_response();
        if let Ok(id) = HeaderValue::from_str(exchange.id()) {
            response.headers_mut().insert("x-request-id", id);
        }
        response
    }

    fn reason(&self) -> &'static str {
        self.cause.status().canonical_reason().unwrap_or_default()
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        cause.because("")
    }
}

impl From<BoxError> for Failure {
    /// Finds a `Failure` that other libraries have wrapped in errors of their own.
    fn from(error: BoxError) -> Self {
        let top: &(dyn std::error::Error + 'static) = &*error;
        let own =
            std::iter::successors(Some(top), |error| error.source()).find_map(|e| e.downcast_ref::<Self>());
        own.cloned().unwrap_or_else(|| Cause::Crashed.because(error.to_string()))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.detail {
            "" => f.write_str(self.reason()),
            detail => write!(f, "{}: {detail}", self.reason()),
        }
    }
}

impl std::error::Error for Failure {}
