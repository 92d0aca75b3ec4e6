//! Deploys, rollbacks and removals on a running server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;

use crate::manifests::{component, wrong_components};
use crate::support::{Host, Scratch, app, guests, ms};

/// The same code under another digest, by a custom section.
pub fn distinct(mut wasm: Vec<u8>, number: u32) -> Vec<u8> {
    wasm.extend([0, 6, 1, b'v']);
    wasm.extend(number.to_le_bytes());
    wasm
}

#[tokio::test]
async fn a_deploy_swaps_and_a_rollback_returns() {
    let host = Host::serve(&Scratch::new(), &[]).await;
    assert_eq!(host.clients().await[0].get("/").await.status, 404);
    let first = host.deploy(1, &[]).await;
    assert!(
        first.contains("KiB")
            && first.contains(&format!("http://shop.localhost:{}/", host.target.http.port())),
        "{first}"
    );
    assert_eq!(host.version().await, "1");
    assert!(!host.deploy(2, &[]).await.contains("KiB"), "the component was sent again");
    assert_eq!(host.version().await, "2");
    host.deploy(3, &[]).await;
    for wanted in ["2", "1"] {
        host.run(&["rollback", "shop"]).await;
        assert_eq!(host.version().await, wanted);
    }
    host.scratch.refuses(&["rollback", "shop"], &["no earlier version"]).await;
    host.scratch.refuses(&["promote", "shop"], &["no canary"]).await;
    host.scratch.refuses(&["rollback", "shpo"], &[r#"the apps are "shop""#]).await;
    let apps: serde_json::Value = host.run(&["apps", "--json"]).await.parse().unwrap();
    let statuses: Vec<_> =
        apps[0]["versions"].as_array().unwrap().iter().map(|version| &version["status"]).collect();
    assert_eq!(statuses, ["live", "rejected", "rejected"]);
    host.run(&["remove", "shop"]).await;
    assert_eq!(host.clients_of("shop").await[0].get("/").await.status, 404);
    assert_eq!(host.run(&["apps", "--json"]).await.trim(), "[]");
}

#[tokio::test]
async fn requests_and_streams_finish_on_the_version_that_they_began_on() {
    let host = Host::serve(&Scratch::new(), &[]).await;
    host.deploy(1, &[]).await;
    let clients = host.clients().await;
    let streams = join_all(clients.iter().map(|client| client.get("/drip/30"))).await;
    let slow = join_all(clients.iter().map(async |client| client.get("/late-config/v").await.text().await));
    let change = async {
        tokio::time::sleep(ms(300)).await;
        host.deploy(2, &[]).await;
        assert_eq!(host.version().await, "2");
        host.run(&["remove", "shop"]).await;
    };
    assert_eq!(tokio::join!(slow, change).0, ["1"; 3]);
    assert_eq!(join_all(streams.into_iter().map(|reply| reply.text())).await, vec!["drop".repeat(30); 3]);
}

#[tokio::test]
async fn a_refused_deploy_names_its_cause_and_leaves_the_old_version_serving() {
    let host = Host::serve(&Scratch::new(), &[]).await;
    let scratch = &host.scratch;
    host.deploy(1, &[]).await;
    scratch.write(
        "bad/hostler.toml",
        "name = 'shop'\ncomponents.c = { wasm = 'c.wasm', build = 'touch built' }",
    );
    let cache = scratch
        .path(".hostler/cache")
        .read_dir()
        .unwrap()
        .flat_map(|folder| folder.unwrap().path().read_dir().unwrap());
    let precompiled = cache
        .filter_map(|entry| std::fs::read(entry.ok()?.path()).ok())
        .find(|code| code.starts_with(b"\x7fELF"));
    for (wasm, wanted) in wrong_components()
        .into_iter()
        .chain([(precompiled.unwrap(), ["not a WebAssembly file", "your build"])])
    {
        scratch.write_bytes("bad/c.wasm", &wasm);
        scratch.refuses(&["deploy", "bad"], &["hostler.toml:2:", wanted[0], wanted[1]]).await;
    }
    assert!(!scratch.path("built").exists() && !scratch.path("bad/built").exists());
    scratch.write("bad/hostler.toml", &format!("hosts = ['shop.localhost']\n{}", app("thief", "probe", "")));
    scratch.refuses(&["deploy", "bad"], &[r#"the app "shop" already answers"#]).await;
    scratch.version("bad", 2, "tenant = 'other'");
    scratch.refuses(&["deploy", "bad"], &["already answers at shop.localhost", "with --tenant"]).await;
    assert_eq!(host.version().await, "1");
    assert!(!host.run(&["apps"]).await.contains("thief"));
}

#[tokio::test]
async fn a_compile_past_its_limits_is_killed_and_the_old_version_serves() {
    let heavy = component(
        "0.2.0",
        "",
        &"(func (param i32) (result i32) local.get 0 i32.const 3 i32.mul)".repeat(100_000),
    );
    for (limit, wanted) in
        [("timeout = '300ms'", "raise compile.timeout"), ("memory = '128MiB'", "raise compile.memory")]
    {
        let scratch = Scratch::new();
        let warm = Host::serve(&scratch, &[]).await;
        warm.deploy(1, &[]).await;
        warm.kill().await;
        scratch.write("server.toml", &format!("compile.{limit}"));
        let host = Host::serve(&scratch, &["--config", "server.toml"]).await;
        scratch.write_bytes("shop.wasm", &heavy);
        scratch.refuses(&["deploy", "shop.wasm"], &[wanted]).await;
        assert_eq!(host.version().await, "1");
        if limit.starts_with("memory") {
            scratch.write_bytes("light.wasm", &distinct(component("0.2.0", "", ""), fastrand::u32(..)));
            host.run(&["deploy", "light.wasm"]).await;
        }
        crate::support::eventually("the compiler is gone", async || !host.is_compiling()).await;
    }
}

#[tokio::test]
async fn only_what_changed_is_compiled_and_a_burst_leaves_the_server_answering() {
    let scratch = Scratch::cold();
    let host = Host::serve(&scratch, &[]).await;
    let compiles = || host.log().matches("compiled ").count();
    let main = app("shop", "probe", "[components.gate]\nwasm = 'gate.wasm'");
    scratch.write("app/hostler.toml", &format!("config.v = 1\nlayers = [{{ component = 'gate' }}]\n{main}"));
    for (number, total) in [(1, 2), (2, 3)] {
        scratch
            .write_bytes("app/gate.wasm", &distinct(std::fs::read(guests::wasm("probe")).unwrap(), number));
        host.run(&["deploy", "app"]).await;
        host.logs(&[&format!("version {number} is live")]).await;
        assert_eq!(compiles(), total);
    }
    host.run(&["rollback", "shop"]).await;

    let burst = join_all((0..8).map(async |number| {
        let file = format!("app{number}.wasm");
        scratch.write_bytes(&file, &distinct(component("0.2.0", "", &"(func)".repeat(300)), number));
        host.run(&["deploy", &file]).await
    }));
    let asking = async {
        loop {
            assert_eq!(host.version().await, "1");
            tokio::time::sleep(ms(50)).await;
        }
    };
    tokio::select! { _ = burst => {}, () = asking => {} }
    crate::support::eventually("each was compiled once", async || compiles() == 11).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_deploys_under_load_fail_no_request_and_leak_nothing() {
    let host = Host::serve(&Scratch::cold(), &[]).await;
    let scratch = &host.scratch;
    // Each version has new code of its own, in a component that is small enough to compile 200 times.
    let deploy = async |number: u32| {
        let own = distinct(component("0.2.0", "", "(memory 1) (data (i32.const 0) \"own\")"), number);
        scratch.write_bytes("app/own.wasm", &own);
        let manifest = format!("{}[components.own]\nwasm = 'own.wasm'", app("shop", "probe", ""));
        scratch.write("app/hostler.toml", &manifest);
        host.run(&["deploy", "app"]).await;
    };
    deploy(0).await;
    let stop = Arc::new(AtomicBool::new(false));
    let load = host.clients().await.into_iter().flat_map(|client| [client.clone(), client]).map(|client| {
        let stop = stop.clone();
        tokio::spawn(async move {
            let mut served = 0;
            while !stop.load(Relaxed) {
                assert_eq!(client.get("/sleep/20").await.text().await, "slept");
                served += 1;
            }
            served
        })
    });
    let load: Vec<_> = load.collect();
    let mut readings = Vec::new();
    for number in 1..=200 {
        deploy(number).await;
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", host.pid().as_raw_pid())).unwrap().count();
        readings.push([host.status("RssAnon") as usize, host.proc("maps").lines().count(), descriptors]);
    }
    stop.store(true, Relaxed);
    assert!(join_all(load).await.into_iter().all(|served| served.unwrap() > 50));
    assert_eq!(host.log().matches("compiled ").count(), 202);
    let least =
        |from: usize, at: usize| readings[from..from + 20].iter().map(|reading| reading[at]).min().unwrap();
    for (at, (name, slack)) in
        [("KiB", 16 * 1024), ("mappings", 60), ("descriptors", 8)].into_iter().enumerate()
    {
        eprintln!("{name}: {} after 80 deploys, {} after 180", least(80, at), least(180, at));
        assert!(least(180, at) < least(80, at) + slack, "{name} grew");
    }
    let apps: serde_json::Value = host.run(&["apps", "--json"]).await.parse().unwrap();
    assert_eq!(apps[0]["versions"].as_array().unwrap().len(), 11);
}

#[tokio::test]
async fn a_slow_deploy_never_undoes_a_later_one() {
    let host = Host::serve(&Scratch::cold(), &[]).await;
    host.deploy(1, &[]).await;
    host.scratch.write_bytes("shop.wasm", &component("0.2.0", "", &"(func)".repeat(15_000)));
    let later = async {
        crate::support::eventually("the slow deploy is compiling", async || host.is_compiling()).await;
        host.deploy(2, &[]).await;
    };
    tokio::join!(host.scratch.refuses(&["deploy", "shop.wasm"], &["overtook this deploy"]), later);
    assert_eq!(host.version().await, "2");
}
