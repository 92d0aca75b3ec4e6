//! The outermost layer. It begins the trail, so a client cannot.

use hostler_sdk::http::HeaderValue;
use hostler_sdk::{Next, Request, Response};

const NAME: HeaderValue = HeaderValue::from_static("rust");

fn sign(mut request: Request, next: Next) -> Response {
    request.headers_mut().insert("x-seen-by", NAME);
    let mut response = next.run(request);
    response.headers_mut().append("x-seen-by", NAME);
    response
}
hostler_sdk::middleware!(sign);
