//! Guests that fail, and what the client and the log are told.

use std::time::Instant;

use crate::support::{Host, app, ms};

#[tokio::test]
async fn a_trap_is_a_plain_500_with_its_cause_in_the_log() {
    let host = Host::contracts("reuse = 'serial'", "").await;
    for client in host.matrix().await {
        client.get("/count").await.text().await;
        let reply = client.get("/trap").await;
        host.logs(&["ERROR", &format!("request={} ", reply.header("x-request-id")), "unreachable"]).await;
        assert_eq!(reply.outcome().await, (500, "Internal Server Error\n".into()), "{client}");
        assert_eq!(client.get("/count").await.text().await, "1", "{client} reused a trapped instance");
    }
    host.logs(&["stderr: the probe gives up"]).await;
}

#[tokio::test]
async fn a_trap_mid_body_aborts_the_stream() {
    let host = Host::contracts("", "").await;
    for client in host.matrix().await {
        let reply = client.get("/trap-after-head").await;
        assert_eq!(reply.status, 200);
        assert!(reply.bytes().await.is_err(), "{client} saw a clean end");
    }
}

#[tokio::test]
async fn an_unfinished_body_never_looks_whole() {
    let host = Host::contracts("reuse = 'serial'", "").await;
    let short = host.matrix().await.into_iter().map(|client| (client, "/short"));
    for (client, path) in
        short.chain(host.clients_of("wasi2").await.into_iter().map(|client| (client, "/leak-body")))
    {
        if let Ok(reply) =
            client.try_send(client.request("GET", path).body(Default::default()).unwrap()).await
        {
            assert!(reply.status == 500 || reply.bytes().await.is_err(), "{client} {path}");
        }
        assert_eq!(client.get("/").await.text().await, "hello");
    }
    host.logs(&["app=probe", "the response was aborted", "Content-Length"]).await;
}

#[tokio::test]
async fn an_invalid_response_is_a_500() {
    let host = Host::contracts("", "").await;
    for (app, path, cause) in [
        ("probe", "/lie", "Content-Length is 10"),
        ("probe", "/status/101", "the status is 101"),
        ("probe", "/huge-header", "over the limit"),
        ("probe", "/bad-header", "control character"),
        ("probe", "/error", "a secret reason"),
        ("probe", "/recurse", "wasm trap"),
        ("wasi2", "/no-response", "no response"),
    ] {
        for client in host.clients_of(app).await {
            let reply = client.get(path).await;
            host.logs(&[&format!("request={} ", reply.header("x-request-id")), cause]).await;
            assert_eq!(reply.outcome().await, (500, "Internal Server Error\n".into()), "{client} {path}");
        }
    }
    assert_eq!(host.clients().await[0].get("/denied").await.outcome().await, (403, "Forbidden\n".into()));
}

#[tokio::test]
async fn an_endless_loop_ends_at_its_budget_and_leaves_the_cpu_idle() {
    let host = Host::contracts("limits.cpu = '100ms'", "").await;
    for client in host.matrix().await {
        assert_eq!(client.get("/spin").await.status, 504, "{client}");
    }
    host.logs(&["limits.cpu of 100ms"]).await;
    let before = host.cpu();
    tokio::time::sleep(ms(1000)).await;
    assert!(host.cpu() - before < 10);
}

#[tokio::test]
async fn waiting_costs_no_cpu_budget_and_ends_at_the_deadline() {
    let host = Host::contracts("limits = { cpu = '200ms', timeout = '1s' }", "").await;
    let waits = host.matrix().await.into_iter().map(async |client| {
        assert_eq!(client.get("/sleep/400").await.text().await, "slept");
        assert_eq!(client.get("/sleep/60000").await.status, 504, "{client}");
    });
    futures_util::future::join_all(waits).await;
    assert_eq!(host.clients_of("wasi2").await[0].get("/body-before-head").await.status, 504);
    host.logs(&["limits.timeout of 1s", "before it sets the response"]).await;
}

#[tokio::test]
async fn a_memory_cap_fails_only_the_request_that_passes_it() {
    let apps = [app("small", "probe", "limits.memory = '16MiB'"), app("large", "probe", "")];
    let host = Host::start(&apps, "").await;
    for (small, large) in host.clients_of("small").await.iter().zip(host.clients_of("large").await) {
        assert_eq!(small.get("/allocate/64").await.status, 500);
        assert_eq!(large.get("/allocate/64").await.status, 200);
        assert_eq!(small.get("/allocate/4").await.status, 200);
    }
    host.logs(&["app=small", "limits.memory of 16.0 MiB"]).await;
}

#[tokio::test]
async fn a_guest_that_leaks_is_replaced_before_a_request_fails() {
    let host = Host::start(&[app("leaky", "probe", "limits.memory = '16MiB'")], "").await;
    for client in host.clients_of("leaky").await {
        for _ in 0..40 {
            assert_eq!(client.get("/leak").await.status, 200, "{client}");
        }
    }
}

#[tokio::test]
async fn a_client_that_leaves_stops_its_guest_and_frees_the_slot() {
    let host = Host::contracts("", "pool = { instances = 1, wait = '10s' }").await;
    for client in host.matrix().await {
        let departures = || host.log().matches("the client left").count();
        let (before, start) = (departures(), Instant::now());
        assert!(tokio::time::timeout(ms(300), client.get("/sleep/25000")).await.is_err());
        drop(client.get("/bytes/1000000000").await);
        assert_eq!(client.get("/").await.text().await, "hello");
        assert!(start.elapsed() < ms(10_000));
        crate::support::eventually(&format!("{client} is logged as gone"), async || departures() > before)
            .await;
    }
    assert!(!host.log().contains("ERROR"), "{}", host.log());
}

#[tokio::test]
async fn a_guest_reaches_nothing_that_it_was_not_given() {
    let host = Host::contracts("env = { MODE = 'live' }", "").await;
    let reach = host.clients_of("probe").await[0].get("/reach").await.text().await;
    assert_eq!(reach, r#"files=false socket=false env=[("MODE", "live")]"#);

    let target = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    target.set_nonblocking(true).unwrap();
    for app in ["wasi2", "wasi3"] {
        let path = format!("/fetch?http://{}/", target.local_addr().unwrap());
        assert!(host.clients_of(app).await[0].get(&path).await.text().await.contains("HttpRequestDenied"));
    }
    assert!(target.accept().is_err());
}

#[tokio::test]
async fn what_a_guest_prints_stays_text() {
    let host = Host::with(&app("a", "probe", "")).await;
    host.clients().await[0].get("/print").await.text().await;
    host.logs(&["INFO app=a component=main request=", "stdout: one"]).await;
    assert!(!host.log().contains('\x1b') && host.log().lines().all(|line| !line.starts_with("ERROR")));
}
