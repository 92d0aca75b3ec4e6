//! What can go wrong, and what a handler may return.

pub use crate::bindings::hostler::http::types::Error;
use crate::{Body, Response};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Finds the host's own error inside any other, so that it keeps its status. The rest are a 500.
pub(crate) fn unwrap(error: impl Into<BoxError>) -> Error {
    let error = error.into();
    let top: &(dyn std::error::Error + 'static) = &*error;
    let own = std::iter::successors(Some(top), |error| error.source())
        .find_map(|error| error.downcast_ref::<Error>());
    own.cloned().unwrap_or_else(|| Error::Other(error.to_string()))
}

#[cfg(any(feature = "json", feature = "forms"))]
pub(crate) fn invalid(why: impl ToString) -> Error {
    Error::Invalid(why.to_string())
}

/// What a handler or a middleware returns: a response, or a `Result` of one.
///
/// An [`Error`] answers with the host's status for it, and any other error with 500. Its text goes to the log.
pub trait Outcome {
    fn into_result(self) -> Result<Response, Error>;
}

impl<B: Into<Body>> Outcome for http::Response<B> {
    fn into_result(self) -> Result<Response, Error> {
        Ok(self.map(Into::into))
    }
}

impl<T: Outcome, E: Into<BoxError>> Outcome for Result<T, E> {
    fn into_result(self) -> Result<Response, Error> {
        self.map_err(unwrap)?.into_result()
    }
}
