//! Topics, and the event streams that the host holds.

use futures_util::future::join_all;
use http_body_util::BodyExt;

use crate::support::client::Reply;
use crate::support::{Host, app, eventually};
use crate::websockets::live;

/// Up to the end of an event.
pub async fn event(reply: &mut Reply) -> String {
    let mut text = String::new();
    while !text.ends_with("\n\n") {
        text += str::from_utf8(reply.body.frame().await.unwrap().unwrap().data_ref().unwrap()).unwrap();
    }
    text
}

#[tokio::test]
async fn a_message_reaches_every_kind_of_subscriber_of_its_app_only() {
    let host = Host::start(&["a", "b"].map(|name| app(name, "live", "")), "").await;
    let (clients, mut sockets, mut streams) = (host.clients_of("a").await, Vec::new(), Vec::new());
    for client in &clients {
        let mut socket = client.socket().await;
        assert_eq!(socket.ask("!join news").await, "joined");
        let mut stream = client
            .send(client.request("GET", "/subscribe/news").header("last-event-id", 6), Default::default())
            .await;
        assert_eq!(stream.header("content-type"), "text/event-stream");
        assert_eq!(event(&mut stream).await, "event: backlog\nid: 7\nretry: 2000\ndata: since\ndata: 6\n\n");
        sockets.push(socket);
        streams.push(stream);
    }
    assert_eq!(host.clients_of("b").await[0].post("/publish/news", "astray").await.text().await, "0");
    assert_eq!(clients[0].post("/publish/news", "one\n\nid: 2").await.text().await, "6");
    for (socket, stream) in sockets.iter_mut().zip(&mut streams) {
        assert_eq!(socket.hear().await, "one\n\nid: 2");
        assert_eq!(event(stream).await, "data: one\ndata: \ndata: id: 2\n\n");
    }
    assert_eq!(sockets[0].ask("!part news").await, "parted");
    sockets.truncate(1);
    drop(streams);
    eventually("all have left", async || clients[0].post("/publish/news", "").await.text().await == "0")
        .await;
}

#[tokio::test]
async fn a_slow_subscriber_is_disconnected_and_never_skipped() {
    let host = live("sockets.queue = '512KiB'", "").await;
    for client in host.clients().await {
        let (mut quick, mut slow) = (client.socket().await, client.socket().await);
        assert_eq!([quick.ask("!join flood").await, slow.ask("!join flood").await], ["joined"; 2]);
        let mut batches = 0;
        // Until the buffers on the way, and then the queue, are full.
        while batches < 500 && client.get("/flood/200").await.text().await == "2" {
            batches += 1;
            for number in 0..200 {
                assert_eq!(quick.hear().await.parse(), Ok(number), "{client}");
            }
        }
        for number in (0..200).cycle().take(200 * batches + 200) {
            match slow.hear().await {
                ending if ending.starts_with("close") => {
                    assert_eq!(ending, "close 1013");
                    break;
                }
                text => assert_eq!(text.parse(), Ok(number), "{client}"),
            }
        }
        drop(quick);
        eventually("both have left", async || client.get("/flood/1").await.text().await == "0").await;
    }
    assert_eq!(host.log().matches("closed with 1013").count(), 3);
}

#[tokio::test]
async fn a_silent_event_stream_gets_keep_alives_whoever_writes_it() {
    let host = live("sockets.keep_alive = '100ms'", "limits.timeout = '1s'").await;
    let check = async |(client, path): (&crate::support::Client, &str)| {
        let mut reply = client.get(path).await;
        event(&mut reply).await;
        // They outlast the guest's timeout.
        for _ in 0..15 {
            assert_eq!(
                reply.body.frame().await.unwrap().unwrap().into_data().unwrap()[..2],
                *b":\n",
                "{client} {path}"
            );
        }
    };
    let clients = host.clients().await;
    join_all(
        clients.iter().flat_map(|client| [(client, "/subscribe/x"), (client, "/slow/60000")]).map(check),
    )
    .await;
}
