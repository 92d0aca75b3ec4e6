use hostler_sdk::http::HeaderValue;
use hostler_sdk::{Next, Request, Response};

fn call(request: Request, next: Next) -> Response {
    let mut response = next.run(request);
    response.headers_mut().insert("x-hello", HeaderValue::from_static("from the middleware"));
    response
}
hostler_sdk::middleware!(call);
