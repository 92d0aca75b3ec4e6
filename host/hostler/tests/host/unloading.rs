//! Scale to zero: code that is idle, or that has to make way, goes and comes back.

use crate::support::{Host, Scratch, app, eventually};

/// How many components have their code mapped.
fn loaded(host: &Host) -> usize {
    let maps = host.proc("maps");
    maps.lines().filter(|line| line.contains("/cache/") && line.contains("r-xp")).count()
}

async fn count(host: &Host, app: &str) -> String {
    host.clients_of(app).await[1].get("/count").await.text().await
}

#[tokio::test]
async fn idle_code_is_unloaded_and_comes_back_from_the_cache_or_the_store() {
    let host = Host::start_in(Scratch::cold(), &[app("a", "probe", "")], "pool.idle = '300ms'").await;
    for compiles in [1, 2] {
        eventually("the code is unloaded", async || loaded(&host) == 0).await;
        assert!(host.run(&["apps", "--json"]).await.contains(r#""instances": 0"#));
        if compiles == 2 {
            std::fs::remove_dir_all(host.scratch.path(".hostler/cache")).unwrap();
        }
        let replies =
            futures_util::future::join_all(host.clients().await.iter().map(|client| client.get("/"))).await;
        assert!(replies.iter().all(|reply| reply.status == 200));
        eventually("one compile at most", async || host.log().matches("compiled").count() == compiles).await;
    }
}

#[tokio::test]
async fn tenants_share_identical_code_and_never_memory() {
    let host =
        Host::start(&["a", "b"].map(|name| format!("tenant = '{name}'\n{}", app(name, "probe", ""))), "")
            .await;
    assert_eq!([count(&host, "a").await, count(&host, "a").await, count(&host, "b").await], ["1", "2", "1"]);
    assert_eq!(loaded(&host), 1);
}

#[tokio::test]
async fn the_least_recently_used_code_makes_way() {
    let host = Host::contracts("reuse = 'serial'", "pool.components = 2").await;
    for app in ["probe", "wasi2", "wasi3"].repeat(3) {
        count(&host, app).await;
        eventually("room is made", async || loaded(&host) <= 2).await;
    }
    let first: u32 = count(&host, "probe").await.parse().unwrap();
    assert_eq!(count(&host, "probe").await, (first + 1).to_string());
}
