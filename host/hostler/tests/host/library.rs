//! Native services and layers in the same chains as guests.

use std::convert::Infallible;

use hostler::{Address, Body, Config, Facts, Natives, Request, Response, Server};
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::service_fn;
use tower::util::MapRequestLayer;

use crate::support::client::Target;
use crate::support::raw::Raw;
use crate::support::{Client, Scratch, eventually, ms};

#[derive(Clone)]
struct User(&'static str);

async fn native(mut request: Request) -> Result<Response, Infallible> {
    let exchange = Facts::of(request.extensions_mut()).exchange.clone();
    Ok(Response::new(match request.uri().path().rsplit('/').next().unwrap() {
        "user" => request.extensions().get::<User>().unwrap().0.into(),
        "panic" => panic!("a native service gives up"),
        "plain" => "no upgrade".into(),
        _ => Body::upgrade(&exchange, async |mut tunnel| {
            let mut word = [0; 4];
            tunnel.read_exact(&mut word).await.unwrap();
            tunnel.write_all(&word.to_ascii_uppercase()).await.unwrap();
            tunnel.shutdown().await.unwrap();
        })
        .unwrap(),
    }))
}

async fn start() -> (hostler::Host, Server, Target, Scratch) {
    let scratch = Scratch::new();
    let manifest = "name = 'a'
        layers = [{ use = 'login' }, { component = 'probe' }, { component = 'layer3' }]
        components = { probe.wasm = '@probe', layer3.wasm = '@wasi3_layer' }
        routes = [
            { path = '/native/{what}', service = 'native' },
            { path = '/guarded', service = 'native', layers = [{ component = 'probe', with.mode = 'deny' }] },
            { path = '/{*rest}', handler = 'probe' },
        ]";
    let login = MapRequestLayer::new(|mut request: Request| {
        request.extensions_mut().insert(User("ada"));
        request
    });
    let mut config = Config::default();
    (config.http, config.https) =
        (vec!["127.0.0.1:0".parse().unwrap()], vec!["127.0.0.1:0".parse().unwrap()]);
    config.state = scratch.path(".hostler");
    config.pool.instances = 64.try_into().unwrap();
    let natives = Natives::default().service("native", service_fn(native)).layer("login", login);
    let host = hostler::Host::new(config, natives).await.unwrap();
    host.load(scratch.write("hostler.toml", manifest)).await.unwrap();
    let bound = host.listen().unwrap();
    let [Address::Ip(http), Address::Ip(https)] = [0, 1].map(|at| bound.addresses[at].address.clone()) else {
        panic!()
    };
    let server = bound.serve();
    (host, server, Target { http, https, ca: scratch.path(".hostler/ca.pem"), identity: None }, scratch)
}

#[tokio::test(flavor = "multi_thread")]
async fn extensions_pass_through_guests_and_a_panic_is_a_500() {
    let (host, server, target, _scratch) = start().await;
    for client in target.clients("localhost").await {
        assert_eq!(client.get("/native/panic").await.status, 500, "{client}");
        assert_eq!(client.get("/native/user").await.text().await, "ada");
        assert!(tokio::time::timeout(ms(200), client.get("/sleep/20000")).await.is_err());
    }
    eventually("every slot is free", async || host.sandbox().busy_slots() == 0).await;
    let direct =
        host.handler().handle(http::Request::get("//native/user").body(Body::empty()).unwrap()).await;
    assert_eq!(direct.into_body().collect().await.unwrap().to_bytes(), "ada");
    assert!(server.drain().await);
}

/// The status, and what came back for `ping`.
async fn upgrade(client: &Client, path: &str) -> String {
    let (mut raw, mut word) = (Raw::start(client, path, Some("shout"), &[]), [0; 4]);
    raw.io.write_all(b"ping").await.unwrap();
    let (status, _) = raw.head().await;
    raw.io.read_exact(&mut word).await.unwrap();
    format!("{status} {}", word.escape_ascii())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_passes_through_every_layer_on_every_protocol() {
    let (_host, _server, target, _scratch) = start().await;
    let clients = target.clients("localhost").await;
    let all = async |path| {
        [upgrade(&clients[0], path).await, upgrade(&clients[1], path).await, upgrade(&clients[2], path).await]
    };
    assert_eq!(all("/native/shout").await, ["101 PING", "200 PING", "200 PING"]);
    assert_eq!(all("/guarded").await.map(|outcome| outcome[..3].to_owned()), ["403"; 3]);
    assert_eq!(all("/native/plain").await.map(|outcome| outcome[..3].to_owned()), ["200", "400", "400"]);
}

#[test]
fn the_defaults_that_are_too_large_to_reach_are_as_documented() {
    let Config { limits, timeouts, .. } = Config::default();
    assert_eq!((limits.requests.get(), timeouts.drain.get()), (10_000, ms(30_000)));
}
