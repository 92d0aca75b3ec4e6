//! Traffic split between two versions.

use std::collections::BTreeSet;

use hostler::Body;

use crate::support::{Client, Host, Scratch, eventually};

async fn share(client: &Client) -> usize {
    let mut canary = 0;
    for _ in 0..400 {
        canary += usize::from(client.get("/config/v").await.text().await == "2");
    }
    canary / 4
}

#[tokio::test]
async fn a_canary_gets_its_share_across_a_restart_until_it_is_promoted() {
    let scratch = Scratch::new();
    let host = Host::serve(&scratch, &[]).await;
    scratch.version("next", 1, "");
    scratch.refuses(&["deploy", "next", "--canary", "10"], &["no live version"]).await;
    host.deploy(1, &[]).await;
    scratch.refuses(&["deploy", "next", "--canary", "10", "--sticky", "user"], &["header:NAME"]).await;
    scratch.version("moved", 2, "mount = '/x'");
    scratch.refuses(&["deploy", "moved", "--canary", "10"], &["same hosts and mount"]).await;
    assert!(host.deploy(2, &["--canary", "20"]).await.contains("2 at 20%"));
    // Six standard deviations on each side.
    assert!((8..=32).contains(&share(&host.clients().await[1]).await));
    host.kill().await;

    let host = Host::serve(&scratch, &[]).await;
    assert!((8..=32).contains(&share(&host.clients().await[2]).await));
    host.run(&["promote", "shop"]).await;
    assert_eq!(share(&host.clients().await[1]).await, 100);
    host.deploy(3, &["--canary", "50"]).await;
    host.run(&["rollback", "shop"]).await;
    assert_eq!(share(&host.clients().await[1]).await, 100);
}

#[tokio::test]
async fn a_sticky_client_stays_on_one_version_on_every_protocol() {
    let host = Host::serve(&Scratch::new(), &[]).await;
    host.deploy(1, &[]).await;
    let clients = host.clients().await;
    for (key, field, value, versions) in [
        ("header:X-User", "x-user", "N", 2),
        ("cookie:id", "cookie", "x=R; id=N", 2),
        ("ip", "x-user", "N", 1),
    ] {
        host.deploy(2, &["--canary", "50", "--sticky", key]).await;
        let mut all = BTreeSet::new();
        for user in 0..24 {
            let mut seen = BTreeSet::new();
            for client in &clients {
                let value = value.replace('N', &user.to_string()).replace('R', &client.to_string());
                seen.insert(
                    client
                        .send(client.request("GET", "/config/v").header(field, value), Body::empty())
                        .await
                        .text()
                        .await,
                );
            }
            assert_eq!(seen.len(), 1, "{key} {user}");
            all.extend(seen);
        }
        assert_eq!(all.len(), versions, "{key}");
    }
}

#[tokio::test]
async fn a_failing_canary_rolls_itself_back_and_a_shared_fault_does_not_count() {
    let host = Host::serve(&Scratch::new(), &[]).await;
    host.deploy(1, &[]).await;
    host.deploy(2, &["--canary", "30"]).await;
    let client = host.clients().await.remove(1);
    for _ in 0..100 {
        assert_eq!(client.get("/error").await.status, 500);
    }
    assert!(host.run(&["apps"]).await.contains("2 at 30%"));

    host.deploy(3, &["--canary", "30"]).await;
    let mut failures = 0;
    for _ in 0..300 {
        failures += usize::from(client.get("/fail-in/3").await.status == 500);
    }
    assert!((5..40).contains(&failures), "{failures}");
    eventually("it is stored", async || {
        host.run(&["apps"]).await.contains("version 3 is rejected: it failed")
    })
    .await;
    assert!(host.run(&["logs", "shop"]).await.contains("the canary, version 3, is stopped"));
    assert_eq!(host.version().await, "1");
}
