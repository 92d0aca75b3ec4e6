//! `hostler dev`.

use crate::support::{Host, Scratch, eventually, hostler, ms};

const MANIFEST: &str = r#"name = 'shop'
    routes = [{ path = '/{*rest}', handler = 'c' }]
    components.c = { wasm = 'out/c.wasm', build = 'sh src/make.sh' }
    config.v = 'one'"#;

fn make(guest: &str) -> String {
    format!(
        "mkdir -p out && cp '@{guest}' out/c.wasm && echo same > generated.txt && echo built >> ../builds"
    )
}

#[tokio::test]
async fn dev_rebuilds_and_swaps_and_keeps_the_last_good_version_and_its_own_state() {
    let scratch = Scratch::new();
    let production = Host::serve(&scratch, &[]).await;
    production.deploy("deployed", &[]).await;
    scratch.write("app/hostler.toml", MANIFEST);
    scratch.write("app/src/make.sh", &make("probe"));
    let host = Host::spawn(scratch.clone(), hostler().args(["dev", "app"]).args(Host::FREE_PORTS)).await;
    let client = host.clients().await.remove(1);
    assert_eq!(host.version().await, "one");
    client.get("/print").await.text().await;
    host.logs(&["stdout: one"]).await;
    let mut counts = Vec::new();
    for _ in 0..4 {
        counts.push(client.get("/count").await.text().await);
    }
    assert_eq!(counts, ["1", "1", "2", "2"], "two instances take turns");

    scratch.write("app/hostler.toml", &MANIFEST.replace("'one'", "'two'"));
    eventually("the config is swapped", async || client.get("/config/v").await.text().await == "two").await;
    scratch.write("app/src/make.sh", "echo 'expected a semicolon' >&2; exit 1");
    host.logs(&["expected a semicolon"]).await;
    host.logs(&["the last good version"]).await;
    assert_eq!(host.version().await, "two");
    scratch.write("app/src/make.sh", &make("wasi2"));
    eventually("the code is swapped", async || {
        client.get("/inspect").await.text().await.contains("hostler-peer")
    })
    .await;

    let builds = || std::fs::read_to_string(scratch.path("builds")).unwrap().lines().count();
    tokio::time::sleep(ms(700)).await;
    let settled = builds();
    scratch.write("app/target/noise", "x");
    tokio::time::sleep(ms(700)).await;
    assert_eq!(builds(), settled);
    scratch.write("app/hostler.toml", &MANIFEST.replace("'one'", "'renamed'").replace("shop", "store"));
    eventually("the new name takes over", async || {
        client.get("/config/v").await.outcome().await.1 == "renamed"
    })
    .await;
    assert_eq!(production.version().await, "deployed");
}
