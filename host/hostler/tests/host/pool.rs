//! Reuse, admission and fairness.

use std::time::Instant;

use futures_util::future::join_all;

use crate::support::{Client, Host, Scratch, app, eventually, hostler, ms};

async fn counts(client: &Client) -> Vec<String> {
    let mut counts = Vec::new();
    for _ in 0..3 {
        counts.push(client.get("/count").await.text().await);
        // A 0.3 guest is still running when its reply arrives.
        tokio::time::sleep(ms(100)).await;
    }
    counts
}

#[tokio::test]
async fn globals_last_as_long_as_the_reuse_mode_says_and_never_cross_apps() {
    let (kept, fresh) = (["1", "2", "3"], ["1", "1", "1"]);
    let cases = [
        ("probe", "", kept),
        ("probe", "reuse = 'serial'", kept),
        ("probe", "reuse = 'fresh'", fresh),
        ("wasi2", "", fresh),
        ("wasi2", "reuse = 'serial'", kept),
        ("wasi3", "", kept),
        ("wasi3", "reuse = 'fresh'", fresh),
        ("wasi3", "reuse = 'concurrent'", kept),
    ];
    let apps: Vec<_> = cases
        .iter()
        .enumerate()
        .map(|(at, (guest, reuse, _))| app(&format!("a{at}"), guest, reuse))
        .collect();
    let host = Host::start(&apps, "").await;
    for (at, case) in cases.iter().enumerate() {
        assert_eq!(counts(&host.clients_of(&format!("a{at}")).await[at % 3]).await, case.2, "{case:?}");
    }
}

#[tokio::test]
async fn a_concurrent_instance_serves_several_requests_and_is_retired_by_a_fault() {
    let host = Host::with(&app("a", "wasi3", "reuse = 'concurrent'\nlimits.cpu = '300ms'")).await;
    for client in host.clients().await {
        let during = async {
            tokio::time::sleep(ms(200)).await;
            client.get("/count").await.text().await
        };
        let before: u32 = client.get("/count").await.text().await.parse().unwrap();
        let (slept, count) = tokio::join!(client.get("/sleep/600"), during);
        assert_eq!((slept.text().await, count), ("slept".into(), (before + 1).to_string()), "{client}");
        crate::bodies::echoes_with_trailers(&client, "/echo").await;
        assert!(
            join_all((0..100).map(|_| client.get("/sleep/50"))).await.iter().all(|reply| reply.status == 200)
        );
        assert_eq!(client.get("/trap").await.status, 500);
        assert_eq!(client.get("/spin").await.status, 504);
        assert!(client.get("/trap-after-head").await.bytes().await.is_err());
        // The abort can come first, and a request that joins the instance before its trap shares it.
        eventually("a new instance", async || client.get("/count").await.status == 200).await;
        assert!(tokio::time::timeout(ms(100), client.get("/sleep/20000")).await.is_err());
        tokio::time::sleep(ms(200)).await;
    }
    host.logs(&["the client left"]).await;
}

#[tokio::test]
async fn a_full_pool_waits_or_sheds_and_never_fails() {
    let host = Host::start(&[app("a", "probe", "")], "pool = { instances = 8, wait = '300ms' }").await;
    for client in host.clients().await {
        let replies = join_all((0..64).map(|_| client.get("/sleep/500"))).await;
        let shed =
            replies.iter().filter(|reply| reply.status == 503 && reply.header("retry-after") == "1").count();
        let served = replies.iter().filter(|reply| reply.status == 200).count();
        assert!(served >= 8 && shed > 0 && served + shed == 64, "{client}: {served} served, {shed} shed");
    }
}

#[tokio::test]
async fn outer_layers_cannot_starve_their_own_chain() {
    let manifest = "name = 'a'
        layers = [{ component = 'one' }]
        routes = [{ path = '/{*rest}', handler = 'main', layers = [{ component = 'two' }, { component = 'three' }] }]
        components = { main.wasm = '@probe', one.wasm = '@probe', two.wasm = '@wasi3_layer', three.wasm = '@probe' }";
    let host = Host::start(&[manifest.into()], "pool = { instances = 8, wait = '20s' }").await;
    for client in host.clients().await {
        assert!(
            join_all((0..64).map(|_| client.get("/sleep/5"))).await.iter().all(|reply| reply.status == 200),
            "{client}"
        );
    }
}

#[tokio::test]
async fn an_idle_instance_makes_way_for_another_app_and_expires() {
    let apps = ["a", "b", "c"].map(|name| app(name, "probe", ""));
    let host = Host::start(&apps, "pool = { instances = 2, idle = '500ms' }").await;
    for name in ["a", "b", "c"].repeat(3) {
        assert_eq!(host.clients_of(name).await[0].get("/count").await.text().await, "1", "{name}");
    }
    tokio::time::sleep(ms(1500)).await;
    assert_eq!(host.clients_of("c").await[0].get("/count").await.text().await, "1");
}

/// It counts turns and not time: without the gate, each request here would wait for a tick of every spinner.
#[tokio::test]
async fn spinners_share_one_turn() {
    let apps = [
        format!("tenant = 'noisy'\n{}", app("noisy", "probe", "limits.timeout = '2m'")),
        app("calm", "probe", ""),
    ];
    let host = Host::start(&apps, "workers = 1").await;
    let (noisy, calm) = (host.clients_of("noisy").await.remove(1), host.clients_of("calm").await.remove(1));
    let spinners = tokio::spawn(async move { join_all((0..128).map(|_| noisy.get("/spin"))).await.len() });
    tokio::time::sleep(ms(1000)).await;
    let (before, start) = (host.cpu(), Instant::now());
    for _ in 0..20 {
        assert_eq!(calm.get("/").await.text().await, "hello");
    }
    let ticks_each = (host.cpu() - before) * 10 / 20;
    assert!(ticks_each < 32, "{ticks_each} ticks for each request, over {:?}", start.elapsed());
    assert!(!spinners.is_finished());
}

#[tokio::test]
async fn it_serves_on_a_machine_with_little_address_space() {
    let scratch = Scratch::new();
    let apps = ["probe", "wasi3"]
        .map(|guest| scratch.write(&format!("{guest}/hostler.toml"), &app(guest, guest, "")));
    let mut limited = tokio::process::Command::new("sh");
    limited.args(["-c", r#"ulimit -v 2097152 && exec "$@""#, "sh"]).arg(hostler().as_std().get_program());
    let host =
        Host::spawn(scratch, limited.arg("serve").args(Host::FREE_PORTS).args(apps).kill_on_drop(true)).await;
    for client in [host.clients_of("probe").await, host.clients_of("wasi3").await].concat() {
        assert!(
            join_all((0..32).map(|_| client.get("/sleep/20"))).await.iter().all(|reply| reply.status == 200),
            "{client}"
        );
    }
    assert_eq!(host.clients().await[0].get("/allocate/32").await.status, 200);
    host.logs(&["cannot reserve address space"]).await;
}
