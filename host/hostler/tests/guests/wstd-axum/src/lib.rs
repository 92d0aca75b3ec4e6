//! An axum `Router` as a wstd user writes it.

use axum::Router;
use axum::body::Body;
use axum::routing::{get, post};

#[wstd_axum::http_server]
fn main() -> Router {
    Router::new().route("/", get(async || "hello from wstd")).route("/echo", post(async |body: Body| body))
}
