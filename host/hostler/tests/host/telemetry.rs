//! Probes, metrics, trace context and the JSON log.

use rustix::process::Signal;

use crate::support::{CONTRACTS, Host, Scratch, Upstream, app, eventually};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

fn metered(name: &str, with: &str) -> String {
    format!(
        "name = '{name}'\ncomponents.main.wasm = '@probe'\nroutes = [{{ path = '/{{verb}}/{{*rest}}', handler = 'main' }}, \
         {{ path = '/metrics', builtin = 'metrics', with = {{ {with} }} }}]"
    )
}

#[tokio::test]
async fn an_app_sees_its_own_metrics_by_version_route_and_protocol() {
    let host = Host::start(&[metered("shop", ""), metered("watch", "server = true")], "").await;
    let clients = host.clients_of("shop").await;
    for client in &clients {
        for path in ["/drip/1", "/status/404", "/trap/now"] {
            client.get(path).await.bytes().await.unwrap();
        }
        assert_eq!(client.get("/tally/orders?a%22b").await.text().await, "Ok(())");
    }
    for name in ["Orders", "orders_count", "9"] {
        assert!(clients[0].get(&format!("/tally/{name}")).await.text().await.starts_with("Err"), "{name}");
    }
    let (own, version) = (r#"{tenant="default",app="shop""#, r#",version="1""#);
    let text = clients[1].get("/metrics").await.shows(&[
        &format!(r#"hostler_requests_total{own}{version},route="/{{verb}}/{{*rest}}",protocol="3",status="2xx"}} 2"#),
        &format!(r#"hostler_requests_total{own}{version},route="/{{verb}}/{{*rest}}",protocol="2",status="5xx"}} 1"#),
        &format!(r#"hostler_request_duration_seconds_count{own}{version},route="/{{verb}}/{{*rest}}",protocol="3"}} 4"#),
        &format!("hostler_traps_total{own}}} 3"),
        &format!(r#"app_orders_total{own}{version},kind="a%22b"}} 6"#),
        &format!(r#"app_orders_sum{own}{version},kind="a%22b"}} 15.0"#),
    ]).await;
    assert!(!text.contains("watch") && !text.contains("hostler_pool"), "{text}");
    let all = host.clients_of("watch").await[0].get("/metrics").await.text().await;
    assert!(all.contains(own) && all.contains("hostler_pool_slots_busy"), "{all}");
    host.scratch.refuses(&["deploy", "app1", "--tenant", "acme"], &["only the operator"]).await;

    host.scratch.write("next/hostler.toml", &format!("config.v = 2\n{}", metered("shop", "")));
    host.run(&["deploy", "next"]).await;
    for number in 0..501 {
        let answer = clients[1].get(&format!("/tally/many?{number}")).await.text().await;
        assert_eq!(answer == "Ok(())", number < 500, "{number}: {answer}");
    }
    let text = clients[1].get("/metrics").await.text().await;
    assert!(text.contains(r#"version="2""#) && !text.contains(version));
}

#[tokio::test]
async fn readiness_names_what_fails_and_turns_false_for_a_shutdown() {
    let api = Upstream::start().await;
    let manifest = format!(
        "name = 'main'\nupstreams.api.endpoints = ['{}']\nroutes = [{{ path = '/{{*rest}}', proxy = 'api' }}, \
         {{ path = '/live', builtin = 'health' }}, {{ path = '/ready', builtin = 'ready', with.checks.api = '/fine' }}, \
         {{ path = '/never', builtin = 'ready', with = {{ timeout = '300ms', checks = {{ a = '/busy', b = '/fine', c = '/hang', d = '/never' }} }} }}]",
        api.url()
    );
    let mut host = Host::start(&[manifest], "timeouts.notice = '3s'").await;
    for client in host.clients().await {
        assert_eq!(client.get("/ready").await.status, 200);
        assert_eq!(client.get("/never").await.outcome().await, (503, "not ready: a, c, d\n".into()));
    }
    host.signal(Signal::TERM);
    host.logs(&["draining"]).await;
    for client in host.clients().await {
        assert_eq!(
            client.get("/ready").await.outcome().await,
            (503, "not ready: draining\n".into()),
            "{client}"
        );
        assert_eq!(client.get("/live").await.status, 200);
    }
    assert!(host.exit().await.success());
}

#[tokio::test]
async fn a_trace_is_passed_on_and_a_collector_that_hangs_or_is_gone_fails_no_request() {
    let (api, mut collector) = (Upstream::start().await, Upstream::start().await);
    let front = format!(
        "name = 'front'\nupstreams.api.endpoints = ['{}']\nroutes = [{{ path = '/{{*rest}}', proxy = 'api' }}]",
        api.url()
    );
    let apps = [vec![front], CONTRACTS.map(|guest| app(guest, guest, "")).into()].concat();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    collector.kill().await;
    let parent = format!("00-{TRACE}-b7ad6b7169203331-01");
    for otlp in [None, Some(collector.url()), Some(format!("http://{}", silent.local_addr().unwrap()))] {
        let config = otlp.as_ref().map(|url| format!("telemetry = {{ otlp = '{url}', interval = '100ms' }}"));
        let mut host = Host::start(&apps, &config.unwrap_or_default()).await;
        for client in host.clients().await {
            let reply = client.get_with("/", &[("traceparent", &parent), ("tracestate", "a=1")]).await;
            let report = reply.shows(&["header:tracestate=a=1"]).await;
            assert!(
                report.contains(TRACE) && report.contains(&parent) == otlp.is_none(),
                "{client} {report}"
            );
        }
        for client in host.matrix().await {
            assert_eq!(client.get("/bytes/100000").await.bytes().await.unwrap().len(), 100_000);
        }
        if otlp == Some(collector.url()) {
            host.logs(&["telemetry for", "was dropped"]).await;
        }
        host.signal(Signal::TERM);
        assert!(host.exit().await.success());
    }
}

#[tokio::test]
async fn the_json_log_has_the_trace_of_guests_lines_and_of_faults() {
    let scratch = Scratch::new();
    scratch.write("app/hostler.toml", &app("shop", "probe", ""));
    let host = Host::serve(&scratch, &["app", "--log", "json"]).await;
    let parent = format!("00-{TRACE}-b7ad6b7169203331-00");
    for path in ["/print", "/trap"] {
        host.clients().await[2].get_with(path, &[("traceparent", &parent)]).await;
    }
    let has = |level: &str, text: &str| {
        let log = host.log();
        let mut entries = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        entries.any(|entry| {
            entry["app"] == "shop"
                && entry["trace"] == TRACE
                && entry["level"] == level
                && entry["message"].as_str().unwrap().contains(text)
        })
    };
    eventually("both are logged", async || has("INFO", "stdout: one") && has("ERROR", "unreachable")).await;
    assert!(host.run(&["logs", "shop"]).await.contains(&format!("trace={TRACE}")));
}
