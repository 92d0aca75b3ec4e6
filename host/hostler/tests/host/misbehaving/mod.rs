//! Whatever one tenant's guests or clients do, the host stays up in bounded memory, and another tenant gets 200.

mod clients;
mod guests;
mod wire;

use std::cell::Cell;

use futures_util::future::join_all;

use crate::support::client::Reply;
use crate::support::{Client, Host, app, eventually, ms};

/// In MiB: room for connections, their windows and the allocator's slack, beyond what a test's limits allow.
pub const SLACK: u64 = 64;

/// A host whose tenant `rogue` has an app for each guest, of the same name, and whose tenant `calm` has one app.
pub async fn host(guests: &[&str], options: &str, config: &str) -> Host {
    let apps: Vec<_> = guests.iter().map(|guest| app(guest, guest, options)).collect();
    host_of(&apps, config).await
}

pub async fn host_of(manifests: &[String], config: &str) -> Host {
    let mut apps = vec![format!("tenant = 'calm'\n{}", app("calm", "probe", ""))];
    apps.extend(manifests.iter().map(|manifest| format!("tenant = 'rogue'\n{manifest}")));
    Host::start(&apps, config).await
}

/// Asks `calm` on every protocol before, during and after `abuse`, which may raise the host's peak memory by less
/// than `mib`.
pub async fn withstands(host: &Host, mib: u64, abuse: impl Future<Output = ()>) {
    let ask = async |client: &Client| {
        assert_eq!(client.get("/").await.outcome().await, (200, "hello".into()), "{client}");
    };
    let bystanders = host.clients_of("calm").await;
    join_all(bystanders.iter().map(ask)).await;
    // Start-up may have left a peak that would hide the growth.
    std::fs::write(format!("/proc/{}/clear_refs", host.pid().as_raw_pid()), "5").unwrap();
    let (before, is_over) = (host.status("VmHWM"), Cell::new(false));
    let asking = join_all(bystanders.iter().map(async |client| {
        while !is_over.get() {
            ask(client).await;
            tokio::time::sleep(ms(25)).await;
        }
    }));
    let abusing = async {
        tokio::time::timeout(ms(120_000), abuse).await.expect("the abuse should come to an end");
        is_over.set(true);
    };
    tokio::join!(asking, abusing);
    join_all(host.clients_of("calm").await.iter().map(ask)).await;
    let growth = host.status("VmHWM").saturating_sub(before) / 1024;
    eprintln!("the peak grew by {growth} of {mib} MiB");
    assert!(growth < mib, "the peak grew by {growth} MiB, and the bound is {mib}");
    assert!(!host.log().contains("panicked at host/"), "the host panicked");
}

/// Sends `each` requests at once from every client.
pub async fn crowd(clients: &[Client], each: usize, path: &str) -> Vec<Reply> {
    join_all(clients.iter().flat_map(|client| (0..each).map(|_| client.get(path)))).await
}

/// Asserts that there is no status but `allowed`, and that a 503 says when to come back.
#[track_caller]
pub fn assert_among(replies: &[Reply], allowed: &[u16]) {
    for reply in replies {
        assert!(allowed.contains(&reply.status), "{} is not among {allowed:?}", reply.status);
        assert!(reply.status != 503 || reply.headers.contains_key("retry-after"));
    }
}

/// What the abuse took from the tenant's own budget comes back.
async fn recovers(client: &Client, at_once: usize, path: &str) {
    let is_served = async || {
        crowd(std::slice::from_ref(client), at_once, path).await.iter().all(|reply| reply.status == 200)
    };
    eventually(&format!("{client} is served again"), is_served).await;
}
