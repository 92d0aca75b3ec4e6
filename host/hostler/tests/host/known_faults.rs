//! Faults that users of other wasm hosts have reported, where no test of a feature already rules them out.

use std::cell::Cell;

use bytes::Bytes;
use futures_util::future::join_all;
use hostler::Body;
use http_body_util::BodyExt;

use crate::misbehaving::{SLACK, assert_among, crowd, host, host_of, withstands};
use crate::support::client::streamed;
use crate::support::{CONTRACTS, Host, Protocol, Scratch, app, eventually, guests, ms, pattern};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn a_tenant_that_exhausts_the_pool_leaves_room_for_another() {
    let host = host(&["probe"], "", "pool.instances = 8").await;
    withstands(&host, SLACK, async {
        for client in host.clients_of("probe").await {
            // They outlast `pool.wait`, so a bystander that had to queue behind them would be shed.
            let replies = crowd(&[client], 64, "/sleep/1500").await;
            assert_among(&replies, &[200, 503]);
            assert!([200, 503].iter().all(|status| replies.iter().any(|reply| reply.status == *status)));
        }
    })
    .await;
}

/// Two chains fill the pool, and the handler's sleep sets their pace whatever the machine's load.
#[tokio::test]
async fn a_crowd_behind_three_layers_keeps_the_throughput_of_a_full_pool() {
    let layers = "layers = [{ component = 'main' }, { component = 'main' }, { component = 'main' }]";
    let host = Host::start(&[format!("{layers}\n{}", app("a", "probe", ""))], "pool.instances = 8").await;
    let client = host.clients().await.remove(1);
    let served_among = async |clients| {
        let served = Cell::new(0);
        let asking = join_all((0..clients).map(async |_| {
            loop {
                let is_served = client.get("/sleep/200").await.status == 200;
                served.update(|count| count + u32::from(is_served));
            }
        }));
        _ = tokio::time::timeout(ms(2000), asking).await;
        served.get()
    };
    let (peak, crowded) = (served_among(2).await, served_among(64).await);
    assert!(peak > 0 && crowded * 3 >= peak * 2, "{crowded} served in a crowd, and {peak} at the peak");
}

#[tokio::test]
async fn a_guest_with_a_table_of_50_000_elements_runs() {
    let host = Host::with(&app("a", "rogue", "")).await;
    for client in host.clients().await {
        assert!(client.get("/table").await.text().await.parse::<u32>().unwrap() >= 50_000);
    }
}

#[tokio::test]
async fn more_spinners_than_workers_stall_no_health_check_or_timer_and_add_no_thread() {
    let manifest = "name = 'busy'
        routes = [{ path = '/spin', handler = 'main' }, { path = '/healthz', builtin = 'health' }]
        components.main = { wasm = '@probe', limits = { cpu = '10m', timeout = '10m' } }";
    let host = host_of(&[manifest.into()], "workers = 2").await;
    withstands(&host, SLACK, async {
        let (busy, calm) = (host.clients_of("busy").await, host.clients_of("calm").await);
        let (threads, cpu) = (host.status("Threads"), host.cpu());
        let checking = async {
            while host.cpu() < cpu + 150 {
                assert_among(&crowd(&busy, 1, "/healthz").await, &[200]);
                assert_among(&crowd(&calm, 1, "/sleep/50").await, &[200]);
                assert!(host.status("Threads") <= threads + 2, "it began with {threads} threads");
            }
        };
        tokio::select! {
            _ = crowd(&busy, 16, "/spin") => panic!("the spinners ended"),
            () = checking => {}
        }
    })
    .await;
}

#[tokio::test]
async fn globals_never_cross_versions_of_the_same_code() {
    let host = Host::serve(&Scratch::new(), &[]).await;
    for v in [1, 2] {
        host.deploy(v, &[]).await;
        let client = host.clients_of("shop").await.remove(v);
        for count in ["1", "2"] {
            assert_eq!(client.get("/count").await.text().await, count, "version {v}");
        }
    }
}

/// Each contract takes one protocol, since all nine pairs would take minutes.
#[tokio::test]
async fn a_reply_of_256_mib_reaches_a_slow_reader_intact_in_flat_memory() {
    let host = Host::contracts("", "").await;
    let (expected, before) = (pattern(4 * MIB), host.status("VmHWM"));
    for (at, app) in CONTRACTS.iter().enumerate() {
        let client = host.clients_of(app).await.remove(at);
        let (mut body, mut length) = (client.get(&format!("/bytes/{}", 256 * MIB)).await.body, 0);
        while let Some(frame) = body.frame().await {
            let data = frame.unwrap().into_data().unwrap();
            assert!(data == expected[length % 251..][..data.len()], "{client} differs after {length}");
            if length % (64 * MIB) + data.len() >= 64 * MIB {
                tokio::time::sleep(ms(200)).await;
            }
            length += data.len();
        }
        assert_eq!(length, 256 * MIB, "{client}");
        assert!(host.status("VmHWM").saturating_sub(before) < 48 * 1024, "{client}");
    }
}

/// The guest is parked on a full buffer by then, so a failed write tells it, and it may return as if all were well.
#[tokio::test]
async fn a_client_that_stops_reading_is_logged_as_gone() {
    let host = Host::contracts("", "timeouts.stall = '2s'").await;
    let unread = crowd(&host.matrix().await, 1, "/bytes/1000000000").await;
    let are_logged = async || host.log().matches("the client left").count() == unread.len();
    eventually("every reader is logged as gone", are_logged).await;
}

#[tokio::test]
async fn a_chunked_upload_meets_the_cap_without_being_buffered() {
    let host = Host::start(&[app("a", "rogue", "")], "limits.body = '40MiB'").await;
    for client in host.clients().await {
        let before = host.status("VmHWM");
        let upload = streamed(std::iter::repeat_n(Bytes::from(vec![7; MIB / 16]), 16 * 41), None);
        assert_eq!(client.post("/discard", upload).await.status, 413, "{client}");
        assert!(host.status("VmHWM").saturating_sub(before) < 24 * 1024, "{client}");
    }
}

#[tokio::test]
async fn a_middleware_may_pass_on_every_header_and_hop_by_hop_ones_stay_behind() {
    let gate = "[components.gate]\nwasm = '@rogue'";
    let apps =
        CONTRACTS.map(|guest| format!("layers = [{{ component = 'gate' }}]\n{}", app(guest, guest, gate)));
    let host = Host::start(&apps, "").await;
    for client in host.matrix().await {
        let mut head = client.request("GET", "/inspect").header("x-mine", "1");
        // Only HTTP/1.1 lets a client send them.
        if client.protocol == Protocol::Http1 {
            head = head.header("connection", "x-hop").header("x-hop", "1").header("keep-alive", "timeout=5");
        }
        let authority = format!("authority={}", client.host);
        let report = client.send(head, Body::empty()).await.shows(&["header:x-mine=1", &authority]).await;
        for name in ["host", "connection", "x-hop", "keep-alive"] {
            assert!(!report.contains(&format!("header:{name}=")), "{client}: {report}");
        }
    }
}

#[tokio::test]
async fn a_client_cannot_choose_its_address() {
    let host = Host::contracts("", "").await;
    for client in host.matrix().await {
        let head = client.request("GET", "/inspect").header("x-forwarded-for", "192.0.2.1");
        let head = head.header("x-real-ip", "192.0.2.1").header("forwarded", "for=192.0.2.1");
        let report = client.send(head, Body::empty()).await.text().await;
        assert!(report.contains("peer=127.0.0.1:") && !report.contains("peer=192."), "{client}: {report}");
    }
}

/// The guest, with `version` written over the start of the version in each of its `wasi:http` names.
fn relabelled(guest: &str, version: &str) -> Vec<u8> {
    let mut wasm = std::fs::read(guests::wasm(guest)).unwrap();
    for name in ["types", "incoming-handler", "handler"].map(|interface| format!("wasi:http/{interface}@")) {
        for at in 0..wasm.len() {
            if wasm[at..].starts_with(name.as_bytes()) {
                wasm[at + name.len()..][..version.len()].copy_from_slice(version.as_bytes());
            }
        }
    }
    wasm
}

#[tokio::test]
async fn any_patch_of_a_known_version_serves_and_another_version_is_refused() {
    let scratch = Scratch::new();
    scratch.write_bytes("two.wasm", &relabelled("rogue2", "0.2.9"));
    scratch.write_bytes("three.wasm", &relabelled("rogue3", "0.3.9"));
    let host = Host::serve(&scratch, &["two.wasm", "three.wasm"]).await;
    for app in ["two", "three"] {
        assert_among(&crowd(&host.clients_of(app).await, 1, "/").await, &[200]);
    }
    for version in ["0.4.0", "1.3.0"] {
        scratch.write_bytes("other.wasm", &relabelled("rogue3", version));
        let found = format!("exports wasi:http/handler@{version}");
        scratch.refuses(&["check", "other.wasm"], &[&found, "at 0.3.x", "a current SDK"]).await;
    }
}
