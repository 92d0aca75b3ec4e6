//! Guests that take all they can, or break the contract.

use std::time::Instant;

use bytes::Bytes;
use futures_util::future::join_all;

use super::{SLACK, assert_among, crowd, host, host_of, recovers, withstands};
use crate::manifests::component;
use crate::support::client::streamed;
use crate::support::{CONTRACTS, Host, app, eventually};

const ROGUES: [&str; 3] = ["rogue", "rogue2", "rogue3"];

/// On every protocol, each path gets a 500 or a broken stream, and its app then serves again.
async fn all_fail(host: &Host, cases: &[(&str, &[&str])]) {
    for (app, paths) in cases {
        for client in host.clients_of(app).await {
            for path in *paths {
                let request = client.request("GET", path).body(Default::default()).unwrap();
                if let Ok(reply) = client.try_send(request).await {
                    let status = reply.status;
                    assert!(status == 500 || reply.bytes().await.is_err(), "{client} {path}: {status}");
                }
            }
            assert_eq!(client.get("/").await.status, 200, "{client}");
        }
    }
}

#[tokio::test]
async fn spinners_end_at_their_budget() {
    let host = host(&CONTRACTS, "limits.cpu = '50ms'", "workers = 2").await;
    withstands(&host, SLACK, async { assert_among(&crowd(&host.matrix().await, 6, "/spin").await, &[504]) })
        .await;
}

#[tokio::test]
async fn sleepers_end_at_their_deadline_or_are_shed() {
    let host = host(&CONTRACTS, "limits.timeout = '1s'", "pool = { instances = 32, queue = 16 }").await;
    withstands(&host, SLACK, async {
        let clients = host.matrix().await;
        assert_among(&crowd(&clients, 12, "/sleep/600000").await, &[503, 504]);
        recovers(&clients[0], 8, "/").await;
    })
    .await;
}

/// Unchecked, they would take over 1 GiB.
#[tokio::test]
async fn instances_that_fill_their_memory_share_one_budget() {
    let host = host(&["rogue"], "limits.memory = '32MiB'", "tenants.memory = '128MiB'").await;
    withstands(&host, 128 + SLACK, async {
        let clients = host.clients_of("rogue").await;
        assert_among(&crowd(&clients, 16, "/fill").await, &[200, 500, 503]);
        recovers(&clients[0], 2, "/fill").await;
    })
    .await;
}

/// One at a time, so that a single instance makes them all and only the replies add up: to 384 MiB, unchecked.
#[tokio::test]
async fn replies_that_nobody_reads_count_against_the_budget() {
    let host = host(&["probe"], "", "tenants.memory = '96MiB'").await;
    withstands(&host, 96 + SLACK, async {
        let path = format!("/whole/{}", 12 << 20);
        for client in host.clients_of("probe").await {
            recovers(&client, 1, &path).await;
            let mut unread = Vec::new();
            for _ in 0..32 {
                unread.push(client.get(&path).await);
            }
            assert_among(&unread, &[200, 500, 503]);
            assert!(unread.iter().any(|reply| reply.status != 200), "{client} was never refused");
        }
    })
    .await;
}

#[tokio::test]
async fn endless_recursion_overflows_only_its_own_stack() {
    let host = host(&["probe"], "", "").await;
    withstands(&host, SLACK, async {
        assert_among(&crowd(&host.clients_of("probe").await, 16, "/recurse").await, &[500]);
    })
    .await;
}

#[tokio::test]
async fn leaked_handles_end_in_a_trap() {
    let host = host(&ROGUES, "limits = { memory = '16MiB', cpu = '30s' }", "").await;
    let leaks = [
        ("rogue", &["/leak-many", "/leak-large", "/leak-trailers"][..]),
        ("rogue2", &["/leak-many", "/leak-fields", "/leak-methods", "/leak-bodies"]),
        ("rogue3", &["/leak-many", "/leak-fields"]),
    ];
    withstands(&host, 16 + SLACK, all_fail(&host, &leaks)).await;
}

/// Each instance may hold more than the whole tenant, so only the tenant's budget can stop them.
#[tokio::test]
async fn leaks_of_many_instances_share_one_budget() {
    let host = host(&ROGUES, "limits.cpu = '30s'", "tenants.memory = '32MiB'").await;
    withstands(&host, 32 + SLACK, async {
        for (app, path) in [("rogue", "/leak-large"), ("rogue2", "/leak-bodies"), ("rogue3", "/leak-fields")]
        {
            let clients = host.clients_of(app).await;
            assert_among(&crowd(&clients, 4, path).await, &[500, 503]);
            recovers(&clients[0], 1, "/").await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_flood_of_output_is_cut_and_crowds_out_no_other_log() {
    let (start, host) = (Instant::now(), host(&["rogue"], "", "tenants.log = '64KiB'").await);
    withstands(&host, SLACK, async {
        let clients = host.clients_of("rogue").await;
        eventually("the log says what it dropped", async || {
            for path in ["/flood", "/flood-one-line"] {
                assert_among(&crowd(&clients, 1, path).await, &[200]);
            }
            host.log().contains("were dropped")
        })
        .await;
        host.clients_of("calm").await[0].get("/print").await.text().await;
        host.logs(&["app=calm/calm", "stdout: one"]).await;
    })
    .await;
    let (logged, seconds) = (host.log().len() as u64 / 1024, start.elapsed().as_secs() + 1);
    assert!(logged < 2 * 64 * seconds, "{logged} KiB in {seconds} s");
}

#[tokio::test]
async fn huge_and_invalid_fields_never_reach_the_client() {
    let host = host(&["probe", "rogue", "rogue2", "rogue3"], "", "").await;
    let cases = [
        ("probe", &["/huge-header", "/bad-header"][..]),
        ("rogue", &["/many-headers", "/many-trailers", "/bad-name", "/cut-header"]),
        ("rogue2", &["/huge-header"]),
        ("rogue3", &["/huge-header"]),
    ];
    withstands(&host, SLACK, all_fail(&host, &cases)).await;
}

#[tokio::test]
async fn a_false_length_never_looks_whole() {
    let host = host(&["probe", "rogue", "wasi2", "wasi3"], "", "").await;
    let cases = [
        ("probe", &["/lie", "/short"][..]),
        ("rogue", &["/overlong", "/vast", "/two-lengths"]),
        ("wasi2", &["/short"]),
        ("wasi3", &["/short"]),
    ];
    withstands(&host, SLACK, all_fail(&host, &cases)).await;
}

/// Buffered, the uploads would take 144 MiB.
#[tokio::test]
async fn an_upload_that_the_guest_never_reads_stays_with_the_client() {
    let host = host(&CONTRACTS, "", "").await;
    withstands(&host, SLACK, async {
        let uploads = host.matrix().await.into_iter().map(async |client| {
            let upload = streamed(std::iter::repeat_n(Bytes::from(vec![7; 1 << 16]), 255), None);
            assert_eq!(client.post("/sleep/2000", upload).await.text().await, "slept", "{client}");
        });
        join_all(uploads).await;
    })
    .await;
}

#[tokio::test]
async fn a_trap_at_any_stage_costs_one_request() {
    let layered = |guest| {
        format!(
            "layers = [{{ component = 'gate' }}]\n{}",
            app(guest, guest, "[components.gate]\nwasm = '@rogue'")
        )
    };
    let host = host_of(&CONTRACTS.map(layered), "pool.instances = 16").await;
    // The last leaves a handler in mid-stream, with nobody to read from it.
    let paths =
        ["/trap", "/trap-after-head", "/?trap-before", "/?trap-after", "/bytes/1000000000?trap-after"];
    withstands(&host, SLACK, all_fail(&host, &CONTRACTS.map(|app| (app, &paths[..])))).await;
}

/// A component that always fails to start is refused, so this one tosses a coin.
#[tokio::test]
async fn a_trap_at_start_up_costs_one_request() {
    let toss = r#"
        (import "wasi:random/random@0.2.0" (instance $random (export "get-random-u64" (func (result u64)))))
        (core func $toss (canon lower (func $random "get-random-u64")))
        (core module $coin (import "" "toss" (func $toss (result i64)))
          (func $start (if (i64.lt_s (call $toss) (i64.const 0)) (then unreachable))) (start $start))
        (core instance (instantiate $coin (with "" (instance (export "toss" (func $toss))))))"#;
    let host = host(&[], "", "pool.instances = 16").await;
    host.scratch.write_bytes("coin/coin.wasm", &component("0.2.0", toss, ""));
    let manifest = app("coin", "coin", "").replace("@coin", "coin.wasm");
    host.scratch.write("coin/hostler.toml", &format!("tenant = 'rogue'\n{manifest}"));
    while let Err(error) = host.scratch.run(&["deploy", "coin"]).await {
        assert!(error.contains("failed to start"), "{error}");
    }
    withstands(&host, SLACK, async {
        let clients = host.clients_of("coin").await;
        for _ in 0..20 {
            assert_among(&crowd(&clients, 1, "/").await, &[500]);
        }
        host.logs(&["app=rogue/coin", "failed to start"]).await;
    })
    .await;
}
