//! An axum `Router` as it is, on the Hostler SDK.

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::{get, post};

fn router() -> Router {
    Router::new()
        .route("/", get(async || "hello from axum"))
        .route("/items/{id}", get(async |Path(id): Path<u32>| format!("item {id}")))
        .route("/echo", post(async |body: Body| body))
}
hostler_sdk::service!(router);
