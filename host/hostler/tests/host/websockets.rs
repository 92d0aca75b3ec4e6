//! One guest's WebSockets, on every protocol.

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use yawc::{Frame, OpCode};

use crate::support::raw::Raw;
use crate::support::{Host, app, eventually, ms, pattern};

pub async fn live(top: &str, options: &str) -> Host {
    Host::with(&format!("{top}\n{}", app("live", "live", options))).await
}

#[tokio::test]
async fn messages_of_every_kind_and_size_come_back_with_and_without_deflate() {
    let host = live("", "").await;
    for client in host.clients().await {
        for offer in [&[][..], &[("sec-websocket-extensions", "permessage-deflate; client_max_window_bits")]]
        {
            let mut socket = client.try_socket("/socket", offer).await.unwrap();
            assert_eq!(socket.headers.contains_key("sec-websocket-extensions"), !offer.is_empty());
            for length in [0, 1, 125, 126, 65_535, 65_536, 1_000_000] {
                let text = "é".repeat(length / 2);
                assert_eq!(socket.ask(&text).await, text, "{client}");
                socket.send(Frame::binary(pattern(length))).await;
                assert!(
                    socket.next().await.into_parts() == (OpCode::Binary, true, pattern(length).into()),
                    "{client} {length}"
                );
            }
            // A character is split between fragments, and a ping comes between them.
            for frame in [
                Frame::text(&b"caf\xc3"[..]).with_fin(false),
                Frame::ping("hi"),
                Frame::continuation(&b"\xa9"[..]),
            ] {
                socket.send(frame).await;
            }
            assert_eq!([socket.hear().await, socket.hear().await], ["Pong", "café"], "{client}");
            for number in 0..200 {
                socket.send(Frame::text(number.to_string())).await;
            }
            for number in 0..200 {
                assert_eq!(socket.hear().await, number.to_string(), "{client}");
            }
        }
    }
}

#[tokio::test]
async fn a_broken_frame_gets_its_close_code() {
    let host = live("sockets.max_message = '200B'", "").await;
    // With a mask of zeros, a payload stays as it is.
    let frame =
        |first: u8, payload: &[u8]| [&[first, 0x80 | payload.len() as u8, 0, 0, 0, 0], payload].concat();
    for client in host.clients().await {
        for (wire, code) in [
            (frame(0x81, b"\xff"), 1007u16),
            (frame(0x80, b"no start"), 1002),
            ([frame(0x01, b"a"), frame(0x81, b"b")].concat(), 1002),
            (frame(0xa1, b"reserved bit"), 1002),
            (frame(0x83, b"reserved opcode"), 1002),
            ([&b"\x88\xfe\0\x7e\0\0\0\0\x03\xe8"[..], &[b'*'; 124]].concat(), 1002),
            (frame(0xc1, b"not deflated"), 1002),
            (frame(0x09, b"split ping"), 1002),
            (b"\x81\x02no".into(), 1002),
            (frame(0x88, &1005u16.to_be_bytes()), 1002),
            ([frame(0x02, &[0; 120]), frame(0x80, &[0; 81])].concat(), 1009),
            (b"\x82\xff\x7f\0\0\0\0\0\0\0\0\0\0\0".into(), 1009),
            (frame(0x88, b"\x0f\xa1bye"), 4001),
        ] {
            let (mut raw, mut answer) = (
                Raw::start(&client, "/socket", Some("websocket"), &[("sec-websocket-version", "13")]),
                Vec::new(),
            );
            raw.head().await;
            raw.io.write_all(&wire).await.unwrap();
            raw.io.read_to_end(&mut answer).await.unwrap();
            assert_eq!(
                (answer[0], &answer[2..4]),
                (0x88, &code.to_be_bytes()[..]),
                "{client}: {}",
                wire.escape_ascii()
            );
        }
    }
    host.logs(&[r#"closed with 4001 "bye""#]).await;
}

#[tokio::test]
async fn the_first_usable_offer_of_deflate_is_taken_and_a_message_must_inflate() {
    let host = live("", "").await;
    let offers = "x-other, permessage-deflate; server_max_window_bits=8, permessage-deflate; server_max_window_bits=10";
    let fields = [("sec-websocket-version", "13"), ("sec-websocket-extensions", offers)];
    for client in host.clients().await {
        let (mut raw, mut answer) = (Raw::start(&client, "/socket", Some("websocket"), &fields), Vec::new());
        let (_, headers) = raw.head().await;
        assert!(headers["sec-websocket-extensions"].to_str().unwrap().contains("server_max_window_bits=10"));
        raw.io.write_all(b"\xc1\x82\0\0\0\0\xff\xff").await.unwrap();
        raw.io.read_to_end(&mut answer).await.unwrap();
        assert_eq!(answer[2..4], 1002u16.to_be_bytes(), "{client}");
    }
}

#[tokio::test]
async fn the_handshake_passes_through_layers_and_is_checked_before_them() {
    let manifest = "name = 'a'
        sockets.origins = ['https://friend.example']
        components = { main.wasm = '@live', gate.wasm = '@probe', wasi.wasm = '@wasi3_layer' }
        routes = [
            { path = '/socket', methods = ['GET'], handler = 'main', layers = [{ component = 'wasi' }, { component = 'gate', with = { name = 'seen' } }] },
            { path = '/socket/guarded', handler = 'main', layers = [{ component = 'gate', with = { mode = 'deny' } }] },
        ]";
    let host = Host::with(manifest).await;
    for client in host.clients().await {
        let mut socket =
            client.try_socket("/socket", &[("sec-websocket-protocol", "other, good, best")]).await.unwrap();
        assert_eq!(socket.headers["sec-websocket-protocol"], "best");
        assert!(socket.headers.get_all("x-trail").iter().any(|name| name == "seen"));
        assert_eq!(socket.ask("hi").await, "hi");
        assert_eq!(client.try_socket("/socket/guarded", &[]).await.err(), Some(403));
        for (origin, refusal) in [
            ("https://localhost", None),
            ("https://friend.example", None),
            ("https://evil.example", Some(403)),
            ("null", Some(403)),
        ] {
            assert_eq!(
                client.try_socket("/socket", &[("origin", origin)]).await.err(),
                refusal,
                "{client} {origin}"
            );
        }
        let (status, headers) =
            Raw::start(&client, "/socket", Some("websocket"), &[("sec-websocket-version", "8")]).head().await;
        assert_eq!((status, headers["sec-websocket-version"].to_str().unwrap()), (426, "13"));
        assert_eq!(client.get("/socket").await.status, 400);
    }
}

#[tokio::test]
async fn state_belongs_to_the_connection_and_a_fault_closes_only_its_own() {
    let host = live("", "reuse = 'fresh'").await;
    for client in host.clients().await {
        let mut bystander = client.socket().await;
        for (round, (order, answer)) in [
            ("!trap", "close 1011"),
            ("!deny", "close 1008"),
            ("!close 4000", "last"),
            ("!close 1006", "last"),
        ]
        .into_iter()
        .enumerate()
        {
            let mut socket = client.socket().await;
            assert_eq!([socket.ask("!count").await, socket.ask(order).await], ["1 on ", answer], "{client}");
            assert_eq!(bystander.ask("!count").await, format!("{} on ", round + 1));
            if answer == "last" {
                assert_eq!(
                    socket.hear().await,
                    if order.ends_with("4000") { "close 4000" } else { "close 1008" }
                );
            }
        }
    }
    host.logs(&["the guest gives up"]).await;
    let has_paired = async || {
        host.log().matches("stdout: open").count() == host.log().matches("stdout: closed with").count()
    };
    eventually("every open has its close", has_paired).await;
}

#[tokio::test]
async fn a_silent_client_is_pinged_and_then_closed() {
    let host = live("sockets.ping = '300ms'", "").await;
    let check = async |client| {
        let mut answering = crate::support::Client::socket(client).await;
        for _ in 0..3 {
            assert_eq!(answering.hear().await, "Ping");
        }
        let (mut silent, mut wire) =
            (Raw::start(client, "/socket", Some("websocket"), &[("sec-websocket-version", "13")]), [0; 6]);
        silent.io.read_exact(&mut wire).await.unwrap();
        assert_eq!([wire[0], wire[2], wire[4], wire[5]], [0x89, 0x88, 0x03, 0xe9]);
    };
    join_all(host.clients().await.iter().map(check)).await;
}

#[tokio::test]
async fn a_slow_reader_holds_the_guest_back_until_it_leaves() {
    let host = live("", "").await;
    for (client, round) in host.clients().await.iter().zip(1..) {
        let (mut socket, before) = (client.socket().await, host.status("VmRSS"));
        assert_eq!(socket.ask("!pour").await, "Binary");
        tokio::time::sleep(ms(1000)).await;
        assert!(host.status("VmRSS").saturating_sub(before) < 24 * 1024, "{client}");
        drop(socket);
        eventually("the guest sees it", async || {
            host.log().matches("the guest saw Error::Closed").count() == round
        })
        .await;
    }
}

#[tokio::test]
async fn idle_sockets_hold_no_instance_and_count_as_connections_and_not_requests() {
    let manifest = format!("tenant = 't'\n{}", app("live", "live", ""));
    let host =
        Host::start(&[manifest], "pool.instances = 4\ntenants = { requests = 4, connections = 70 }").await;
    let (clients, mut sockets) = (host.clients().await, Vec::new());
    for client in clients.iter().cycle().take(30) {
        sockets.push(client.socket().await);
    }
    assert!(
        join_all(sockets.iter_mut().map(|socket| socket.ask("hi"))).await.iter().all(|answer| answer == "hi")
    );
    let mut streams = Vec::new();
    while let reply = clients[1].get("/subscribe/x").await
        && reply.status == 200
    {
        streams.push(reply);
    }
    // A socket on HTTP/2 or HTTP/3 counts beside its connection, and so does each stream.
    assert_eq!(streams.len(), 70 - 10 - 2 * 20 - 1);
}
