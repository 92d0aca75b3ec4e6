//! Adds a field to each request.

use hostler_sdk::http::{HeaderName, HeaderValue};
use hostler_sdk::{Next, Request, Response};

const SIGNED: HeaderName = HeaderName::from_static("x-signed");

fn sign(mut request: Request, next: Next) -> Response {
    request.headers_mut().insert(SIGNED, HeaderValue::from_static("yes"));
    next.run(request)
}
hostler_sdk::middleware!(sign);
