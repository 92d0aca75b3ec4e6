//! Hostler as a library: a native axum service and a native tower layer, in the same chains as wasm.
//!
//! ```sh
//! cargo run -- build examples/hello
//! cargo run --example embed
//! curl -i http://127.0.0.1:8080/native/sum/2/3
//! ```

use axum::extract::Path;
use axum::routing::get;
use hostler::{Config, Host, Natives};
use http::{HeaderName, HeaderValue};
use tower_http::set_header::SetResponseHeaderLayer;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sum = async |Path((a, b)): Path<(i32, i32)>| (i64::from(a) + i64::from(b)).to_string();
    let mark = SetResponseHeaderLayer::overriding(
        HeaderName::from_static("x-embedded"),
        HeaderValue::from_static("yes"),
    );
    let natives = Natives::default()
        .service("maths", axum::Router::new().route("/native/sum/{a}/{b}", get(sum)))
        .layer("mark", mark);

    let mut config = Config::default();
    config.https.clear();
    if let Some(address) = std::env::args().nth(1) {
        config.http = vec![address.parse()?];
    }
    let host = Host::new(config, natives).await?;
    host.load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/embed")).await?;

    let bound = host.listen()?;
    println!("listening on {}", bound.addresses[0]);
    let server = bound.serve();
    tokio::signal::ctrl_c().await?;
    server.drain().await;
    Ok(())
}
