//! A product that runs its customers' plugins, from upload to call. Each customer is a tenant, and each plugin a private
//! app that only this program can call.
//!
//! ```sh
//! cargo run -- build examples/bench
//! cargo run --example saas
//! curl -H 'x-api-key: acme-key' -T examples/bench/bench.wasm http://127.0.0.1:8080/plugins/mirror
//! curl -H 'x-api-key: acme-key' -d '[1, 2]' http://127.0.0.1:8080/plugins/mirror/echo -i
//! ```

use std::path::{Path as FilePath, PathBuf};
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, put};
use hostler::{AppId, Body, Bundle, Caller, Config, Control, Host, Natives, Origin, Problem};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tower_http::set_header::SetResponseHeaderLayer;

/// Stands in for the product's own accounts.
const CUSTOMERS: [(&str, &str); 2] = [("acme-key", "acme"), ("globex-key", "globex")];

/// The routes are made before the host that they call.
type Product = State<Arc<OnceLock<(Arc<Host>, Arc<Control>)>>>;

fn customer(headers: &HeaderMap) -> Result<&'static str, StatusCode> {
    let known = CUSTOMERS.iter().find(|(key, _)| headers.get("x-api-key").is_some_and(|sent| sent == key));
    known.map(|(_, customer)| *customer).ok_or(StatusCode::UNAUTHORIZED)
}

async fn upload(
    product: Product,
    Path(name): Path<String>,
    headers: HeaderMap,
    wasm: Bytes,
) -> axum::response::Result<Response> {
    let (_, control) = product.get().ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    let caller = Caller::tenant(customer(&headers)?)?;
    // A refusal says what is wrong with the plugin, and what to do about it.
    let report = control.deploy(&caller, &Bundle::component(&name, wasm)?, Origin::Deploy(None)).await?;
    Ok(format!("{} is ready\n", report.app.name).into_response())
}

async fn call(
    product: Product,
    Path((name, _)): Path<(String, String)>,
    request: Request,
) -> axum::response::Result<Response> {
    let (host, _) = product.get().ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    let plugin = host.app(AppId::new(customer(request.headers())?, &name));
    let (mut head, body) = request.into_parts();
    // The plugin gets neither the customer's key nor the product's prefix.
    head.headers.remove("x-api-key");
    let rest = head.uri.path_and_query().and_then(|target| target.as_str().splitn(4, '/').nth(3));
    head.uri = format!("/{}", rest.unwrap_or_default()).parse().map_err(|_| StatusCode::BAD_REQUEST)?;
    Ok(plugin.handle(http::Request::from_parts(head, Body::new(body))).await.into_response())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Plugins compile in a child process, which is this program again.
    let compiler = hostler::act_as_compiler()?;
    Ok(tokio::runtime::Runtime::new()?.block_on(serve(compiler))?)
}

async fn serve(compiler: PathBuf) -> Result<(), Problem> {
    let folder = FilePath::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/saas");
    let mut config = Config::load(&folder.join("server.toml"))?;
    config.compile.program = Some(compiler);
    config.state.push("saas");
    if let Some(address) = std::env::args().nth(1) {
        config.http = vec![address.parse().map_err(Problem::new)?];
    }

    let (product, state) = (Arc::new(OnceLock::new()), config.state.clone());
    let api = Router::new()
        .route("/plugins/{name}", put(upload).layer(DefaultBodyLimit::disable()))
        .route("/plugins/{name}/{*rest}", any(call))
        .with_state(product.clone());
    let brand = SetResponseHeaderLayer::overriding(
        HeaderName::from_static("x-powered-by"),
        HeaderValue::from_static("saas"),
    );
    let host =
        Arc::new(Host::new(config, Natives::default().service("api", api).layer("brand", brand)).await?);
    host.load(&folder).await?;
    let control = Control::open(host.clone(), &state).await?;
    for (_, customer) in CUSTOMERS {
        control.set_tenant(customer, []).await?;
    }
    // Plugins from earlier runs come back.
    control.start(&[]).await?;
    product.get_or_init(|| (host.clone(), control));

    let bound = host.listen()?;
    println!("listening on {}", bound.addresses[0]);
    let server = bound.serve();
    _ = tokio::signal::ctrl_c().await;
    server.drain().await;
    Ok(())
}
