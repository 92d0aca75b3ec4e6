//! A `wasi:http` 0.3 middleware that marks the request and the response, and refuses a request with `x-deny`.
//!
//! It uses spin-sdk, because the wasip3 crate has no bindings for the imported `handler`.

use spin_sdk::http::{HeaderValue, IntoResponse, Request, Result, StatusCode, next};
use spin_sdk::http_service;

const MARK: &str = "x-wasi3-layer";

#[http_service]
async fn layer(mut request: Request) -> Result<impl IntoResponse> {
    if request.headers().contains_key("x-deny") {
        return Ok(StatusCode::FORBIDDEN.into_response()?);
    }
    request.headers_mut().append(MARK, HeaderValue::from_static("in"));
    let mut response = next(request).await?;
    response.headers_mut().append(MARK, HeaderValue::from_static("out"));
    Ok(response.into_response()?)
}
