//! An axum `Router` as it is, on the Hostler SDK.

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, post};
use hostler_sdk::BoxError;
use hostler_sdk::socket::{self, Event};

fn router() -> Router {
    Router::new()
        .route("/", get(async || "hello from axum"))
        .route("/items/{id}", get(async |Path(id): Path<u32>| format!("item {id}")))
        .route("/room/{name}", get(join))
        .route("/echo", post(async |body: Body| body))
}
hostler_sdk::service!(router);

async fn join(Path(name): Path<String>) -> Result<hostler_sdk::Response, StatusCode> {
    let accept = || {
        let response = socket::accept()?;
        socket::subscribe("room")?;
        socket::set_state(name.as_bytes()).map(|()| response)
    };
    accept().map_err(|_| StatusCode::BAD_REQUEST)
}

fn on(event: Event) -> Result<(), BoxError> {
    if let Event::Text(text) = event {
        socket::publish("room", format!("{}: {text}", String::from_utf8(socket::state()?)?))?;
    }
    Ok(())
}
hostler_sdk::events!(on);
