//! What happens when a tenant uses all that it may.

use futures_util::future::join_all;
use hostler::Report;
use http_body_util::BodyExt;

use crate::support::{Client, Host, Protocol, Scratch, app, eventually, guests};

/// The tenants `busy` and `calm`, each with an app of its name.
async fn pair(config: &str) -> (Host, Client) {
    let manifest = |name| {
        let routes = "routes = [{ path = '/healthz', builtin = 'health' }, ";
        format!(
            "tenant = '{name}'\n{}",
            app(name, "probe", "limits.cpu = '30s'").replace("routes = [", routes)
        )
    };
    let host = Host::start(&["busy", "calm"].map(manifest), config).await;
    let calm = host.clients_of("calm").await.remove(1);
    (host, calm)
}

async fn is_shed(client: &Client, path: &str) -> bool {
    let reply = client.get(path).await;
    reply.status == 503 && reply.header("retry-after") == "1"
}

async fn usage(host: &Host) -> serde_json::Value {
    let reports: Vec<Report> = serde_json::from_str(&host.run(&["apps", "--json"]).await).unwrap();
    serde_json::to_value(&reports[0].usage).unwrap()
}

#[tokio::test]
async fn a_request_counts_until_its_body_ends_and_health_checks_pass_the_shed() {
    let (host, calm) = pair("tenants.requests = 3").await;
    for busy in host.clients_of("busy").await {
        let streams = join_all((0..3).map(|_| busy.get("/drip/600"))).await;
        assert!(is_shed(&busy, "/").await, "{busy}");
        assert_eq!(busy.get("/healthz").await.text().await, "ok\n");
        assert_eq!(calm.get("/").await.status, 200);
        drop(streams);
        eventually("the streams end", async || host.run(&["tenants"]).await.matches(" 0 of 3 ").count() == 2)
            .await;
    }
    host.logs(&["app=busy/busy", "over its `requests` budget"]).await;
}

#[tokio::test]
async fn a_connection_over_the_budget_is_refused_and_closed() {
    let (host, calm) = pair("tenants.connections = 2").await;
    let connect = async |protocol| host.target.connect(protocol, "busy.localhost").await.unwrap();
    let held = [connect(Protocol::Http2).await, connect(Protocol::Http3).await];
    assert!(
        join_all(held.iter().map(|client| client.get("/"))).await.iter().all(|reply| reply.status == 200)
    );
    for protocol in Protocol::ALL {
        let extra = connect(protocol).await;
        let reply = extra.get("/").await;
        assert_eq!(reply.status, 503, "{extra}");
        let again =
            async || extra.try_send(extra.request("GET", "/").body(Default::default()).unwrap()).await;
        eventually("it closes", async || reply.header("connection") == "close" || again().await.is_err())
            .await;
    }
    assert_eq!([held[0].get("/").await.status, calm.get("/").await.status], [200, 200]);
    drop(held);
    eventually("there is room", async || connect(Protocol::Http1).await.get("/").await.status == 200).await;
}

#[tokio::test]
async fn a_reply_that_nobody_reads_counts_as_memory_and_idle_instances_make_way() {
    let (host, calm) = pair("tenants.memory = '100MiB'").await;
    let busy = host.clients_of("busy").await.remove(0);
    let mut unread = Vec::new();
    while unread.last().is_none_or(|reply: &crate::support::client::Reply| reply.status == 200) {
        assert!(unread.len() < 8, "five replies of 20 MB are the whole budget");
        unread.push(busy.get("/whole/20000000").await);
    }
    assert!(unread.len() > 1 && unread.pop().unwrap().status == 503);
    assert_eq!(calm.get("/allocate/90").await.status, 200);
    drop(unread);
    let fill = async || {
        join_all((0..20).map(|_| busy.get("/sleep/300"))).await.iter().all(|reply| reply.status == 200)
    };
    eventually("the memory is back", fill).await;
    eventually("idle instances make way", async || busy.get("/allocate/90").await.status == 200).await;
}

#[tokio::test]
async fn a_long_queue_for_the_cpu_or_the_pool_is_shed_at_once() {
    for (pool, path) in [("instances = 8, wait = '1m'", "/sleep/25000"), ("wait = '1m'", "/spin")] {
        let (host, calm) = pair(&format!("workers = 1\npool = {{ queue = 4, {pool} }}")).await;
        let busy = host.clients_of("busy").await.remove(1);
        let mut requests = Vec::new();
        // Each round adds a request, until one is refused though it could have waited for a minute.
        let add = async || {
            let busy = busy.clone();
            requests.push(tokio::spawn(async move { is_shed(&busy, path).await }));
            requests.iter().any(|request| request.is_finished())
        };
        eventually("a request is shed", add).await;
        assert!(requests.into_iter().find(|request| request.is_finished()).unwrap().await.unwrap());
        assert_eq!([calm.get("/").await.status, busy.get("/healthz").await.status], [200, 200]);
        host.run(&["apps"]).await;
    }
}

#[tokio::test]
async fn apps_shows_what_each_uses() {
    let (host, _) = pair("").await;
    let busy = host.clients_of("busy").await.remove(1);
    busy.get("/trap").await;
    assert!(busy.get("/trap-after-head").await.body.collect().await.is_err());
    busy.get("/allocate/8").await.text().await;
    let usage = usage(&host).await;
    let [requests, errors, instances, memory, cpu] =
        ["requests", "errors", "instances", "memory", "cpu_nanos"].map(|key| usage[key].as_u64().unwrap());
    assert_eq!([requests, errors, instances, memory >> 22], [3, 2, 1, 2], "{usage}");
    assert!(cpu > 100_000, "{usage}");
    assert!(host.run(&["apps"]).await.contains("REQUESTS  ERRORS  CPU"));
}

#[tokio::test]
async fn storage_is_refused_past_its_budget_and_freed_by_removal() {
    let host = Host::start(&[], "tenants.storage = '1MiB'").await;
    host.deploy(1, &["--tenant", "acme"]).await;
    host.scratch.write("big/hostler.toml", &format!("name = 'big'\n#{}", "x".repeat(1_000_000)));
    host.scratch
        .refuses(&["deploy", "big", "--tenant", "acme"], &["`storage` budget", "remove an app"])
        .await;
    host.run(&["deploy", "big", "--tenant", "other"]).await;
    host.run(&["remove", "shop"]).await;
    host.run(&["deploy", "big", "--tenant", "acme"]).await;
}

#[tokio::test]
async fn one_tenants_compiles_do_not_hold_up_anothers() {
    let host = Host::start_in(Scratch::cold(), &[], "compile.jobs = 1").await;
    let deploy = async |tenant: &str, at: u8| {
        let name = format!("{tenant}{at}.wasm");
        // A custom section makes each a component of its own.
        host.scratch.write_bytes(
            &name,
            &[&std::fs::read(guests::wasm("probe")).unwrap()[..], &[0, 3, 1, b'x', at]].concat(),
        );
        host.run(&["deploy", &name, "--tenant", tenant]).await;
    };
    let late = async {
        host.logs(&["compiled"]).await;
        deploy("late", 9).await;
        host.log().matches("app=early/").count()
    };
    let (_, before) = tokio::join!(join_all((0..6).map(|at| deploy("early", at))), late);
    assert!(before <= 4, "{before} of 6 went first");
}
