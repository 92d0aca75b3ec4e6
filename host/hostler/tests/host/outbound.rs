//! Guests' requests to other servers.

use std::time::Instant;

use futures_util::future::join_all;

use crate::support::client::unending;
use crate::support::{Client, Host, Upstream, app, eventually, ms, pattern};

const CALLERS: [&str; 3] = ["errand", "wasi2", "wasi3"];

/// Each contract's guest may call the upstream `api`, which has `options`.
async fn callers(api: &Upstream, options: &str) -> Host {
    let more = format!("outbound = ['api']\n[upstreams.api]\nendpoints = ['{}']\n{options}", api.url());
    Host::start(&CALLERS.map(|guest| app(guest, guest, &more)), "").await
}

async fn fetch(client: &Client, url: &str) -> String {
    client.get(&format!("/fetch?{url}")).await.text().await
}

#[tokio::test]
async fn every_contract_reaches_what_is_listed_and_is_told_of_a_denial() {
    let (listed, named, other) = (Upstream::start().await, Upstream::start().await, Upstream::start().await);
    let more =
        format!("outbound = ['{}', 'api']\n[upstreams.api]\nendpoints = ['{}']", listed.url(), named.url());
    let mut apps = Vec::from(CALLERS.map(|guest| app(guest, guest, &more)));
    apps.extend([app("closed", "errand", ""), app("wild", "errand", "outbound = ['http://*:*']")]);
    let host = Host::start(&apps, "").await;
    for guest in CALLERS {
        for client in host.clients_of(guest).await {
            assert_eq!(fetch(&client, &listed.url()).await, "200", "{client}");
            assert_eq!(fetch(&client, "http://api/moved").await, "302", "{client}");
            assert!(fetch(&client, &other.url()).await.contains("Denied"), "{client}");
        }
    }
    for guest in ["closed", "wild"] {
        for url in [other.url(), format!("http://localhost:{}", other.address.port())] {
            assert!(fetch(&host.clients_of(guest).await[0], &url).await.contains("Denied"), "{guest} {url}");
        }
    }
    assert_eq!([listed.requests(), named.requests(), other.connections()], [9, 9, 0]);
}

#[tokio::test]
async fn a_tenant_reaches_a_private_address_only_by_leave_and_on_connections_of_its_own() {
    let (api, host) = (Upstream::start().await, Host::start(&[], "").await);
    host.scratch.write("app/hostler.toml", &app("shop", "errand", &format!("outbound = ['{}']", api.url())));
    host.scratch.refuses(&["deploy", "app", "--tenant", "acme"], &["private address", "networks="]).await;
    let mut ports = Vec::new();
    for tenant in ["acme", "rival"] {
        host.run(&["tenants", "set", tenant, "networks=127.0.0.1/32"]).await;
        host.run(&["deploy", "app", "--tenant", tenant]).await;
        let client = &host.clients_of(&format!("shop.{tenant}")).await[1];
        let report = client.get(&format!("/relay?{}", api.url())).await.text().await;
        ports.push(report.lines().find(|line| line.starts_with("port=")).unwrap().to_owned());
        for _ in 0..50 {
            assert_eq!(
                client.get(&format!("/in-turn/50?{}", api.url())).await.text().await,
                "200".repeat(50)
            );
        }
    }
    assert_ne!(ports[0], ports[1]);
    assert!(api.requests() == 5002 && api.connections() <= 8, "{} connections", api.connections());

    host.run(&["tenants", "set", "acme", "networks="]).await;
    assert!(fetch(&host.clients_of("shop.acme").await[0], &api.url()).await.contains("Denied"));
}

#[tokio::test]
async fn bodies_stream_both_ways_to_upstreams_of_every_protocol() {
    let api = Host::with(&app("api", "probe", "")).await;
    for (protocol, seen) in [("http1", "Http1"), ("http2", "Http2"), ("http3", "Http3"), ("auto", "Http2")] {
        let (port, ca) = (api.target.https.port(), std::fs::read(&api.target.ca).unwrap());
        let scratch = crate::support::Scratch::new();
        scratch.write_bytes("app0/ca.pem", &ca);
        let more = format!(
            "outbound = ['api']\n[upstreams.api]\nendpoints = ['https://127.0.0.1:{port}']\nca = 'ca.pem'\nprotocol = '{protocol}'"
        );
        let host = Host::start_in(scratch, &[app("shop", "errand", &more)], "").await;
        for client in host.clients().await {
            let report = client.get("/relay?http://api/inspect").await.shows(&["target=/inspect"]).await;
            assert!(report.contains(seen), "{protocol}: {report}");
            for length in [0, 5, 3_000_000] {
                let reply = client.post("/relay?http://api/echo", pattern(length)).await;
                assert!(reply.bytes().await.unwrap() == pattern(length), "{client} to {protocol}");
            }
        }
    }
}

#[tokio::test]
async fn a_server_with_an_unknown_certificate_is_not_spoken_to() {
    let api = Host::with(&app("api", "probe", "")).await;
    let url = format!("https://{}", api.target.https);
    let host = Host::with(&app("shop", "errand", &format!("outbound = ['{url}']"))).await;
    let answer = fetch(&host.clients().await[0], &url).await;
    assert!(answer.contains("Upstream") && answer.contains("certificate"), "{answer}");
}

#[tokio::test]
async fn calls_overlap_up_to_a_limit_and_time_out() {
    let api = Upstream::start().await;
    let host = callers(&api, "").await;
    let (client, start) = (&host.clients().await[0], Instant::now());
    assert_eq!(client.get("/at-once/40?http://api/slow").await.text().await, "200".repeat(40));
    assert!(start.elapsed() < ms(10_000), "in turn they would take 20 s");
    assert!(client.get("/at-once/65?http://api/slow").await.text().await.contains("Unavailable"));
    assert!(client.get("/hurry?http://api/hang").await.text().await.contains("Timeout"));
}

#[tokio::test]
async fn a_client_that_leaves_closes_the_guests_connection() {
    let api = Upstream::start().await;
    let host = callers(&api, "").await;
    for guest in CALLERS {
        for client in host.clients_of(guest).await {
            let before = api.requests();
            tokio::select! {
                answer = fetch(&client, "http://api/hang") => panic!("{client}: {answer}"),
                () = eventually("the call arrives", async || api.requests() > before) => {}
            }
            let name = client.to_string();
            drop(client);
            eventually(&format!("{name} hangs up"), async || api.open() == 0).await;
        }
    }
}

#[tokio::test]
async fn retry_repeats_only_what_is_safe_and_waits_as_long_as_it_is_asked() {
    let api = Upstream::start().await;
    let host = callers(&api, "layers = [{ use = 'retry' }]").await;
    let (client, start) = (&host.clients().await[0], Instant::now());
    assert_eq!(fetch(client, "http://api/flaky").await, "200");
    assert!(start.elapsed() >= ms(1000) && api.requests() == 2);
    assert_eq!((client.post("/relay?http://api/busy", "pay").await.status, api.requests()), (503, 3));
    assert_eq!((fetch(client, "http://api/busy").await, api.requests()), ("503".into(), 6));
}

#[tokio::test]
async fn a_streamed_upload_is_never_sent_twice() {
    let api = Upstream::start().await;
    let host = callers(&api, "layers = [{ use = 'retry' }]").await;
    for client in host.clients().await {
        let (before, put) = (api.requests(), client.request("PUT", "/relay?http://api/busy"));
        client.send(put, unending("start")).await;
        assert_eq!(api.requests(), before + 1, "{client}");
        fetch(&client, "http://api/busy").await;
        assert_eq!(api.requests(), before + 4, "{client}");
    }
}

#[tokio::test]
async fn a_timeout_spans_the_retries_inside_it_and_a_streamed_body_outlives_it() {
    let api = Host::with(&app("api", "probe", "")).await;
    let layers = "[{ use = 'timeout', after = '1s' }, { use = 'retry', times = 200, backoff = '200ms', max_wait = '200ms' }]";
    let more = format!(
        "outbound = ['api']\n[upstreams.api]\nendpoints = ['http://{}']\nlayers = {layers}",
        api.target.http
    );
    let host = Host::with(&app("shop", "errand", &more)).await;
    let checks = host.clients().await.into_iter().map(async |client| {
        assert!(fetch(&client, "http://api/status/503").await.contains("Timeout"), "{client}");
        assert_eq!(client.get("/relay?http://api/drip/15").await.text().await, "drop".repeat(15));
    });
    join_all(checks).await;
}

#[tokio::test]
async fn an_upstreams_header_is_only_a_default() {
    let api = Upstream::start().await;
    let host = callers(&api, "headers = { x-a = 'usual', x-b = 'usual' }").await;
    for client in host.clients().await {
        let reply = client.get_with("/relay?http://api/", &[("x-b", "own")]).await;
        let report = reply.shows(&["header:x-a=usual", "header:x-b=own"]).await;
        assert!(!report.contains("x-b=usual"), "{client}: {report}");
    }
}

#[tokio::test]
async fn a_breaker_opens_by_default_at_ten_failures_of_twenty() {
    let api = Upstream::start().await;
    let host = callers(&api, "layers = [{ use = 'breaker' }]").await;
    for client in host.clients().await.iter().cycle().take(10) {
        assert_eq!(
            [fetch(client, "http://api/").await, fetch(client, "http://api/busy").await],
            ["200", "503"]
        );
    }
    assert!(fetch(&host.clients().await[0], "http://api/").await.contains("Unavailable"));
}

#[tokio::test]
async fn a_breaker_spares_a_failing_upstream_and_a_concurrency_limit_a_slow_one() {
    let api = Upstream::start().await;
    let layers = "layers = [{ use = 'concurrency', max = 2, queue = 0 }, { use = 'breaker', trip = { failures = 3, pause = '1h' } }]";
    let host = callers(&api, layers).await;
    let client = &host.clients().await[1];
    let answers = join_all([(); 5].map(|()| fetch(client, "http://api/slow"))).await;
    assert_eq!(answers.iter().filter(|answer| *answer == "200").count(), api.requests());
    assert!(answers.iter().any(|answer| answer.contains("Unavailable")), "{answers:?}");
    let before = api.requests();
    for round in 0..6 {
        assert_eq!(fetch(client, "http://api/busy").await == "503", round < 3);
    }
    assert_eq!(api.requests(), before + 3);
}

#[tokio::test]
async fn a_wasm_layer_sees_each_call_but_cannot_send_it_elsewhere() {
    let (api, other) = (Upstream::start().await, Upstream::start().await);
    let layer = |with: &str| {
        format!(
            "layers = [{{ component = 'layer', with = {{ {with} }} }}]\n[components.layer]\nwasm = '@probe'"
        )
    };
    let host = callers(&api, &layer("name = 'out'")).await;
    let reply = host.clients().await[0].get("/relay?http://api/").await;
    assert_eq!(reply.header("x-trail"), "out");
    reply.shows(&["header:x-trail=out"]).await;
    for guest in CALLERS {
        assert_eq!(fetch(&host.clients_of(guest).await[0], "http://api/").await, "200");
    }
    let host = callers(&api, &layer(&format!("mode = 'rewrite', name = '{}/x'", other.url()))).await;
    fetch(&host.clients().await[0], "http://api/").await;
    assert_eq!(other.connections(), 0);
}

#[tokio::test]
async fn cookies_are_kept_only_by_a_jar_and_never_for_a_proxy_route() {
    let api = Upstream::start().await;
    for (layers, is_kept) in [("", false), ("{ use = 'cookies' }", true)] {
        let host = Host::with(&format!(
            "name = 'shop'\nroutes = [{{ path = '/relay', handler = 'main' }}, {{ path = '/{{*rest}}', proxy = 'api' }}]
             components.main = {{ wasm = '@errand', outbound = ['api'] }}
             upstreams.api = {{ endpoints = ['{}'], layers = [{layers}] }}",
            api.url()
        ))
        .await;
        let client = &host.clients().await[0];
        let has_cookie = async |path| client.get(path).await.text().await.contains("header:cookie=");
        assert!(!has_cookie("/cookies").await && !has_cookie("/relay?http://api/cookies").await);
        assert_eq!([has_cookie("/relay?http://api/").await, has_cookie("/").await], [is_kept, false]);
    }
}
