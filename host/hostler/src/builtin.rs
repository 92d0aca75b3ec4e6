//! Hostler's own handlers and layers, by the names that manifests use.

use hostler_client::{Breaker, Concurrency, Cookies, Retry, Timeout};
use hostler_core::{Handler, Response};
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use tower::Layer;

use crate::Problem;
use crate::manifest::Target;

pub const HEALTH: &str = "health";
/// So many of an app's health routes answer while it is overloaded. Every request is compared with them.
pub const MAX_HEALTH_ROUTES: usize = 8;

pub const COOKIES: &str = "cookies";
pub const OUTBOUND_LAYERS: &[&str] = &["timeout", "retry", "breaker", "concurrency", COOKIES];

pub fn layer(target: &Target, inner: Handler) -> Result<Handler, Problem> {
    Ok(match &*target.name {
        "timeout" => target.options::<Timeout>()?.layer(inner),
        "retry" => target.options::<Retry>()?.layer(inner),
        "breaker" => target.options::<Breaker>()?.layer(inner),
        "concurrency" => target.options::<Concurrency>()?.layer(inner),
        COOKIES => target.options::<Cookies>()?.layer(inner),
        name => return Err(target.place.problem(format!("no built-in layer is named {name:?}"))),
    })
}

pub fn handler(target: &Target) -> Result<Handler, Problem> {
    match &*target.name {
        HEALTH => Ok(Handler::from_fn(|_| Box::pin(std::future::ready(healthy())))),
        name => Err(target
            .place
            .problem(format!("no built-in handler is named {name:?}"))
            .remedy(format!("there is {HEALTH:?}"))),
    }
}

pub fn healthy() -> Response {
    let mut response = Response::new("ok\n".into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
