//! Replies that are written over time, interim responses, and files.

use futures_util::future::join_all;
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::raw::Raw;
use crate::support::{Host, Protocol, Scratch, app, eventually, pattern};
use crate::topics::event;
use crate::websockets::live;

#[tokio::test]
async fn a_chunk_passes_middleware_when_it_is_written_and_the_guest_learns_that_its_client_has_left() {
    let host = live("layers = [{ component = 'gate' }]\ncomponents.gate.wasm = '@probe'", "").await;
    for (client, round) in host.clients().await.iter().zip(1..) {
        assert_eq!(event(&mut client.get("/slow/25000").await).await, "data: tick\n\n");
        eventually("the guest sees it", async || {
            host.log().matches("the guest saw Error::Closed").count() == round
        })
        .await;
    }
}

#[tokio::test]
async fn no_line_break_injects_an_event_whoever_writes_it() {
    let (host, text) = (live("", "").await, "a\r\rid: 1\r\nb\nc");
    let data = "data: a\ndata: \ndata: id: 1\ndata: b\ndata: c\n\n";
    for client in host.clients().await {
        // The id says that the same text was refused as a name.
        assert_eq!(client.post("/event", text).await.text().await, format!("id: true\n{data}"), "{client}");
        let mut held = client.get("/subscribe/news").await;
        event(&mut held).await;
        client.post("/publish/news", text).await;
        assert_eq!(event(&mut held).await, data, "{client}");
    }
}

#[tokio::test]
async fn a_stream_that_moves_outlives_the_cpu_limit_and_ends_with_its_trailers() {
    let host = live("", "limits.cpu = '300ms'").await;
    for client in &host.clients().await[1..] {
        let body = client.get("/work").await.body.collect().await.unwrap();
        assert_eq!(body.trailers().unwrap()["x-sum"], "10");
        assert_eq!(body.to_bytes(), "xxxxxxxxxx");
    }
}

#[tokio::test]
async fn ordinary_requests_go_on_beside_a_thousand_slow_streams() {
    let host = Host::with(&format!("tenant = 't'\n{}", app("live", "live", ""))).await;
    let mut streams = Vec::new();
    for protocol in [Protocol::Http2, Protocol::Http3].repeat(4) {
        let client = host.target.connect(protocol, "localhost").await.unwrap();
        streams.extend(join_all((0..125).map(|_| client.get("/slow/1000"))).await);
    }
    for client in host.clients().await {
        assert_eq!(client.get("/").await.text().await, "plain");
    }
    for _ in 0..2 {
        assert!(
            join_all(streams.iter_mut().map(event)).await.iter().all(|text| text.starts_with("data: tick"))
        );
    }
}

#[tokio::test]
async fn hints_leave_at_once_and_continue_when_the_body_is_first_read() {
    let manifest = "routes = [{ path = '/no', handler = 'main', layers = [{ component = 'gate', with = { mode = 'deny' } }] }, ";
    let host = Host::with(&format!(
        "components.gate.wasm = '@probe'\n{}",
        app("a", "live", "").replace("routes = [", manifest)
    ))
    .await;
    let waiting = [("expect", "100-continue"), ("content-length", "4")];
    for client in host.clients().await {
        let mut raw = Raw::start(&client, "/hints", None, &waiting);
        let mut heads = Vec::new();
        for _ in 0..3 {
            let (status, headers) = raw.head().await;
            heads.push(format!("{status} {:?}", headers.get("link")));
        }
        assert_eq!(
            heads,
            [r#"103 Some("</a.css>; rel=preload")"#, r#"103 Some("</b.js>; rel=preload")"#, "100 None"],
            "{client}"
        );
        raw.io.write_all(b"body").await.unwrap();
        raw.io.shutdown().await.unwrap();
        let mut text = [0; 17];
        assert_eq!(raw.head().await.0, 200);
        raw.io.read_exact(&mut text).await.unwrap();
        assert_eq!(&text, b"[true, true] body");
        assert_eq!(Raw::start(&client, "/no", None, &waiting).head().await.0, 403, "{client}");
        let can = client.get("/can").await.text().await;
        assert!(
            can.contains("EARLY_HINTS") && can.contains("DATAGRAMS") == (client.protocol == Protocol::Http3),
            "{can}"
        );
    }

    // Between pipelined responses, and never to HTTP/1.0.
    let (mut io, mut wire) = (tokio::net::TcpStream::connect(host.target.http).await.unwrap(), String::new());
    io.write_all(
        ("GET /hints HTTP/1.1\r\nhost: a\r\n\r\n".repeat(2) + "GET /hints HTTP/1.0\r\n\r\n").as_bytes(),
    )
    .await
    .unwrap();
    io.read_to_string(&mut wire).await.unwrap();
    let statuses: Vec<&str> = wire.split("HTTP/1.").skip(1).map(|head| &head[2..5]).collect();
    assert_eq!(statuses, ["103", "103", "200", "103", "103", "200", "200"]);
    assert!(wire.ends_with("[false, false] "), "{wire}");
}

#[tokio::test]
async fn a_file_larger_than_the_guests_memory_is_served_whole_or_in_part() {
    let scratch = Scratch::new();
    scratch.write_bytes("app/public/deep/big.bin", &pattern(6_000_000));
    for name in ["public/page.html", "public/.env", "publicity.txt"] {
        scratch.write(&format!("app/{name}"), "text");
    }
    scratch.write(
        "app/hostler.toml",
        &format!("files = ['./public/']\n{}", app("a", "live", "limits.memory = '4MiB'")),
    );
    let host = Host::serve(&scratch, &[]).await;
    host.run(&["deploy", "app"]).await;
    for client in host.clients().await {
        let get = async |fields: &[(&str, &str)]| {
            let head = fields
                .iter()
                .fold(client.request("GET", "/file/public/deep/big.bin"), |head, (name, value)| {
                    head.header(*name, *value)
                });
            client.send(head, Default::default()).await
        };
        let whole = get(&[]).await;
        let tag = whole.header("etag");
        assert!(whole.bytes().await.unwrap() == pattern(6_000_000));
        let part = get(&[("range", "bytes=251-253"), ("if-range", &tag)]).await;
        assert_eq!((part.status, part.header("content-range")), (206, "bytes 251-253/6000000".into()));
        assert_eq!(part.bytes().await.unwrap(), pattern(3));
        assert_eq!(get(&[("range", "bytes=0-0"), ("if-range", "\"old\"")]).await.status, 200);
        assert_eq!(get(&[("range", "bytes=6000000-")]).await.header("content-range"), "bytes */6000000");
        assert_eq!(get(&[("if-none-match", &format!("W/{tag}"))]).await.status, 304);
        assert_eq!(
            client.get("/file/public/page.html").await.header("content-type"),
            "text/html; charset=utf-8"
        );
        for path in ["public/.env", "publicity.txt", "hostler.toml", "public"] {
            assert_eq!(client.get(&format!("/file/{path}")).await.status, 404, "{path}");
        }
    }
    std::os::unix::fs::symlink(scratch.path("log"), scratch.path("app/public/leak")).unwrap();
    scratch.refuses(&["deploy", "app"], &["hostler.toml:1:", "leak is a link"]).await;
}
