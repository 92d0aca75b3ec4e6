//! A component as a Spin user writes it.

use spin_sdk::http::{IntoResponse, Method, Request, Response, StatusCode};
use spin_sdk::http_service;

#[http_service]
async fn handle(request: Request) -> impl IntoResponse {
    match (request.method(), request.uri().path()) {
        (_, "/") => "hello from spin".into_response(),
        (&Method::POST, "/echo") => Response::new(request.into_body()).into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}
