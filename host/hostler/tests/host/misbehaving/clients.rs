//! Clients that dawdle, flood or break the framing.

use futures_util::future::join_all;
use h3::error::Code;
use http_body_util::BodyExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::wire::{AUTHORITY, http2, http3};
use super::{SLACK, host, recovers, withstands};
use crate::connections::{plain, talk};
use crate::support::{CONTRACTS, Host, eventually, ms};

/// A request that would outlast the test, so that one that the host fails to cancel keeps its place.
const ENDLESS: &str = "/sleep/600000";
const REQUESTS: usize = 32;

/// Sends `start` and then a byte now and then, until the server cuts it off.
async fn dribble(mut io: impl AsyncWrite + Unpin, start: &[u8]) {
    io.write_all(start).await.unwrap();
    eventually("a head that never ends is cut off", async || {
        tokio::time::sleep(ms(200)).await;
        io.write_all(b"x").await.is_err()
    })
    .await;
}

/// Repeats `piece` for up to 64 MiB, and returns whether the server cut it off first.
async fn is_cut_off(mut io: impl AsyncWrite + Unpin, piece: &[u8]) -> bool {
    for _ in 0..(64 << 20) / piece.len() {
        if io.write_all(piece).await.is_err() {
            return true;
        }
    }
    false
}

async fn withstands_resets(flood: impl AsyncFn(&Host)) {
    let host = host(&["probe"], "limits.timeout = '10m'", &format!("tenants.requests = {REQUESTS}")).await;
    withstands(&host, SLACK, async {
        join_all((0..4).map(|_| flood(&host))).await;
        host.logs(&["app=rogue/probe", "the client left"]).await;
        recovers(&host.clients_of("probe").await[1], REQUESTS, "/sleep/300").await;
    })
    .await;
}

#[tokio::test]
async fn heads_that_never_end_are_cut_off() {
    let host = host(&["probe"], "", "timeouts = { headers = '2s', idle = '3s', stall = '1s' }").await;
    withstands(&host, SLACK, async {
        let quic = host.target.quic(AUTHORITY).await.unwrap();
        let slow = (0..100).map(async |_| {
            let over_http2 = http2::header(http2::HEADERS, 0, 1, 16_000);
            let (over_http3, _receive) = http3::open(&quic, &http3::header(http3::HEADERS, 16_000)).await;
            tokio::join!(
                dribble(plain(&host).await, b"GET / HTTP/1.1\r\nHost: probe.localhost\r\nX: "),
                dribble(http2::connect(&host).await, &over_http2),
                dribble(over_http3, b""),
            );
        });
        join_all(slow).await;
    })
    .await;
}

#[tokio::test]
async fn readers_that_slow_to_a_halt_are_dropped() {
    let host = host(&CONTRACTS, "", "timeouts.stall = '2s'\ntenants.requests = 9").await;
    withstands(&host, SLACK, async {
        let readers = host.matrix().await.into_iter().map(async |client| {
            let mut reply = client.get("/bytes/1000000000").await;
            for _ in 0..10 {
                reply.body.frame().await;
                tokio::time::sleep(ms(50)).await;
            }
            (client, reply)
        });
        let halted = join_all(readers).await;
        recovers(&host.clients_of("probe").await[1], halted.len(), "/sleep/300").await;
        for (client, reply) in halted {
            assert!(reply.bytes().await.is_err(), "{client} saw a clean end");
        }
    })
    .await;
}

#[tokio::test]
async fn an_http2_reset_flood_leaves_nothing_running() {
    withstands_resets(async |host| {
        // Paced, each request reaches a guest before its reset, and the connection is not taken for a flood.
        let mut paced = http2::connect(host).await;
        for round in 0..10 {
            let streams = (0..50).map(|at| (round * 50 + at) * 2 + 1);
            http2::deliver(&mut paced, streams.clone().map(|id| http2::get(id, ENDLESS))).await.unwrap();
            http2::deliver(&mut paced, streams.map(http2::cancel)).await.unwrap();
        }
        let rapid = (1..20_000).step_by(2).flat_map(|id| [http2::get(id, ENDLESS), http2::cancel(id)]);
        http2::deliver(&mut http2::connect(host).await, rapid).await;
    })
    .await;
}

#[tokio::test]
async fn an_http3_reset_flood_leaves_nothing_running() {
    withstands_resets(async |host| {
        let quic = host.target.quic(AUTHORITY).await.unwrap();
        let (request, cancelled) =
            (http3::get(ENDLESS), Code::H3_REQUEST_CANCELLED.value().try_into().unwrap());
        for round in 0..20 {
            let streams = join_all((0..50).map(|_| http3::open(&quic, &request))).await;
            // A reset discards what is unsent, so without a pause the server sees nothing but the reset.
            if round % 2 == 0 {
                tokio::time::sleep(ms(50)).await;
            }
            for (mut send, mut receive) in streams {
                _ = (send.reset(cancelled), receive.stop(cancelled));
            }
        }
        // A close would cancel the requests, whatever became of the resets.
        tokio::spawn(async move { quic.closed().await });
    })
    .await;
}

#[tokio::test]
async fn oversized_http2_frames_end_the_connection() {
    let host = host(&["probe"], "", "").await;
    withstands(&host, SLACK, async {
        for (kind, stream) in [(http2::DATA, 1), (http2::HEADERS, 1), (http2::SETTINGS, 0), (0xff, 0)] {
            let mut io = http2::connect(&host).await;
            io.write_all(&http2::header(kind, 0, stream, (1 << 24) - 1)).await.unwrap();
            let farewell = http2::next(&mut io, http2::GOAWAY).await.expect("a GOAWAY");
            assert_eq!(farewell[4..8], u32::from(h2::Reason::FRAME_SIZE_ERROR).to_be_bytes(), "type {kind}");
        }
        // A head that grows without end, in frames that are each within the limit.
        let field = [&[0, 1, b'x', 100][..], &[b'v'; 100]].concat();
        for fields in [field.repeat(150), Vec::new()] {
            let mut io = http2::connect(&host).await;
            io.write_all(&http2::frame(http2::HEADERS, 0, 1, &field)).await.unwrap();
            assert!(is_cut_off(io, &http2::frame(http2::CONTINUATION, 0, 1, &fields).repeat(64)).await);
        }
    })
    .await;
}

#[tokio::test]
async fn oversized_http3_frames_are_refused_unbuffered() {
    let host = host(&["probe"], "", "limits.body = '1MiB'").await;
    withstands(&host, SLACK, async {
        let quic = host.target.quic(AUTHORITY).await.unwrap();
        let vast = |kind| http3::header(kind, 1 << 30);
        for (start, limit) in [
            (vast(http3::HEADERS), "64.0 KiB"),
            ([http3::get("/length"), vast(http3::DATA)].concat(), "1.0 MiB"),
            ([http3::get("/length"), vast(http3::HEADERS)].concat(), "64.0 KiB"),
        ] {
            let (mut send, mut receive) = http3::open(&quic, &start).await;
            _ = send.write_all(&vec![0; 2 << 20]).await;
            let reply = receive.read_to_end(4096).await.unwrap();
            // Dropped, the stream would end in mid-frame, which is an error of the whole connection.
            _ = send.reset(0u32.into());
            let reply = String::from_utf8_lossy(&reply);
            assert!(reply.contains(&format!("the limit is {limit}")), "{reply}");
        }
        let mut control = quic.open_uni().await.unwrap();
        control.write_all(&[vec![0], vast(http3::SETTINGS)].concat()).await.unwrap();
        assert!(is_cut_off(control, &[0; 1 << 16]).await);
        let quinn::ConnectionError::ApplicationClosed(close) = quic.closed().await else {
            panic!("no close")
        };
        assert_eq!(close.error_code.into_inner(), Code::H3_EXCESSIVE_LOAD.value());
    })
    .await;
}

#[tokio::test]
async fn ambiguous_http1_framing_never_makes_two_requests_of_one() {
    let host = host(&["probe"], "", "").await;
    let hidden = format!("GET / HTTP/1.1\r\nHost: {AUTHORITY}\r\nConnection: close\r\n\r\n");
    let (length, chunked) = (hidden.len(), "Transfer-Encoding: chunked\r\n");
    // To some parser, each of these makes `hidden` a part of the body, and to another a request.
    let framings = [
        format!("Content-Length: {}\r\n{chunked}\r\n0\r\n\r\n", length + 5),
        format!("{chunked}Content-Length: {}\r\n\r\n0\r\n\r\n", length + 5),
        format!("Content-Length: 0\r\nContent-Length: {length}\r\n\r\n"),
        format!("Content-Length: {length}\r\nContent-Length: 0\r\n\r\n"),
        format!("Content-Length: 0, {length}\r\n\r\n"),
        format!("Content-Length: +{length}\r\n\r\n"),
        format!("Content-Length : {length}\r\n\r\n"),
        format!("X: folded\r\n Content-Length: {length}\r\n\r\n"),
        format!("X: bare\rContent-Length: {length}\r\n\r\n"),
        "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n".into(),
        "Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n".into(),
        "Transfer-Encoding: chunked, identity\r\n\r\n0\r\n\r\n".into(),
        format!("{chunked}\r\n10000000000000000\r\n\r\n"),
        format!("{chunked}\r\n0x{length:x}\r\n\r\n"),
        format!("{chunked}\r\n-0\r\n\r\n"),
        format!("{chunked}\r\n\r\n\r\n"),
        format!("{chunked}\r\n0\n\n"),
        format!("{chunked}\r\n1;a\nb\r\nx\r\n0\r\n\r\n"),
        format!("{chunked}\r\n1\r\nxyz0\r\n\r\n"),
    ];
    withstands(&host, SLACK, async {
        // One route reads the body, and the other leaves it to the host.
        for path in ["/length", "/"] {
            for framing in &framings {
                let request = format!("POST {path} HTTP/1.1\r\nHost: {AUTHORITY}\r\n{framing}{hidden}");
                let reply = talk(plain(&host).await, &request).await;
                assert_eq!(reply.matches("HTTP/1.1 ").count(), 1, "{request:?} got {reply:?}");
            }
        }
    })
    .await;
}
