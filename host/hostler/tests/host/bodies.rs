//! Bodies stream both ways, under limits, in flat memory.

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;

use crate::support::client::{streamed, unending};
use crate::support::{Client, Host, Protocol, app, ms, pattern};

const MIB: usize = 1 << 20;

fn chunks(data: Vec<u8>) -> Vec<Bytes> {
    data.chunks(50_000).map(Bytes::copy_from_slice).collect()
}

pub async fn echoes_with_trailers(client: &Client, path: &str) {
    let (data, trailers) = (pattern(10 * MIB), HeaderMap::from_iter([("x-sum".parse().unwrap(), 42.into())]));
    let head = client.request("POST", path).header("te", "trailers").header("trailer", "x-sum");
    let echo = client
        .send(head, streamed(chunks(data.clone()), Some(trailers.clone())))
        .await
        .body
        .collect()
        .await
        .unwrap();
    assert_eq!(echo.trailers(), Some(&trailers), "{client} {path}");
    assert!(echo.to_bytes() == data, "{client} {path}");
}

#[tokio::test]
async fn an_echo_keeps_the_body_and_its_trailers() {
    let host = Host::contracts("", "").await;
    for client in host.matrix().await {
        echoes_with_trailers(&client, "/echo").await;
        for length in [0, 1, 65_536, 65_537] {
            assert!(
                client.post("/echo", pattern(length)).await.bytes().await.unwrap() == pattern(length),
                "{client}"
            );
        }
    }
    for client in host.clients_of("probe").await {
        echoes_with_trailers(&client, "/copy").await;
    }
}

#[tokio::test]
async fn a_chunk_arrives_before_the_body_ends() {
    let host = Host::contracts("", "").await;
    for client in host.matrix().await {
        let mut reply = client.post("/echo", unending("first")).await;
        assert_eq!(reply.body.frame().await.unwrap().unwrap().into_data().unwrap(), "first", "{client}");
    }
}

#[tokio::test]
async fn a_slow_reader_holds_the_guest_back() {
    let host = Host::contracts("", "").await;
    for client in host.matrix().await {
        assert!(
            client.get("/bytes/2097153").await.bytes().await.unwrap() == pattern(2 * MIB + 1),
            "{client}"
        );
        let before = host.status("RssAnon");
        let reply = client.get(&format!("/bytes/{}", 256 * MIB)).await;
        tokio::time::sleep(ms(400)).await;
        assert!(host.status("RssAnon").saturating_sub(before) < 24 * 1024, "{client}");
        drop(reply);
    }
}

#[tokio::test]
async fn a_long_echo_takes_flat_memory() {
    let host = Host::start(&[app("a", "probe", "")], "limits.body = '1GiB'").await;
    for client in host.clients().await {
        let before = host.status("VmHWM");
        let mut reply = client
            .post("/copy", streamed(std::iter::repeat_n(Bytes::from(vec![7; MIB / 16]), 16 * 128), None))
            .await;
        let mut length = 0;
        while let Some(frame) = reply.body.frame().await {
            length += frame.unwrap().into_data().unwrap().len();
        }
        assert_eq!(length, 128 * MIB, "{client}");
        assert!(host.status("VmHWM").saturating_sub(before) < 32 * 1024, "{client}");
    }
}

#[tokio::test]
async fn a_body_over_the_cap_gets_413_and_its_siblings_live() {
    let host = Host::start(&[app("a", "probe", "")], "limits.body = '1MiB'").await;
    for client in host.clients().await {
        let sibling = client.get("/drip/3").await;
        assert_eq!(client.post("/length", pattern(MIB)).await.text().await, MIB.to_string());
        for body in [pattern(MIB + 1).into(), streamed(chunks(pattern(8 * MIB)), None)] {
            let (status, text) = client.post("/length", body).await.outcome().await;
            assert!(status == 413 && text.contains("1.0 MiB"), "{client}: {status} {text}");
        }
        assert_eq!(sibling.text().await, "drop".repeat(3));
    }
    assert!(!host.log().contains("ERROR"), "{}", host.log());
}

#[tokio::test]
async fn a_stream_that_moves_outlives_the_time_limit() {
    let host = Host::with(&app("a", "probe", "limits.timeout = '600ms'")).await;
    let texts =
        host.clients().await.into_iter().map(async |client| client.get("/drip/15").await.text().await);
    assert_eq!(futures_util::future::join_all(texts).await, vec!["drop".repeat(15); 3]);
}

#[tokio::test]
async fn a_kept_handle_dies_with_its_request() {
    let host = Host::contracts("reuse = 'serial'", "").await;
    for app in ["probe", "wasi2"] {
        let client = host.target.connect(Protocol::Http2, &format!("{app}.localhost")).await.unwrap();
        assert_eq!(client.post("/keep", unending("first")).await.text().await, "kept");
        assert_eq!(client.post("/kept", unending("second")).await.text().await, "error", "{client}");
    }
}

#[tokio::test]
async fn an_echo_of_a_body_that_breaks_never_ends_cleanly() {
    let host = Host::contracts("", "limits.body = '1MiB'").await;
    for client in host.matrix().await {
        let request = client.request("POST", "/echo").body(streamed(chunks(pattern(4 * MIB)), None)).unwrap();
        if let Ok(reply) = client.try_send(request).await {
            assert!(reply.status == 413 || reply.bytes().await.is_err(), "{client}");
        }
    }
}

#[tokio::test]
async fn a_pause_of_the_reader_is_not_held_against_the_guest() {
    let host = Host::contracts("limits.timeout = '1s'", "").await;
    let downloads = host.matrix().await.into_iter().map(async |client| {
        let reply = client.get(&format!("/bytes/{}", 24 * MIB)).await;
        tokio::time::sleep(ms(3000)).await;
        assert_eq!(reply.bytes().await.unwrap().len(), 24 * MIB, "{client}");
    });
    futures_util::future::join_all(downloads).await;
}
