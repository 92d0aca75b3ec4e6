//! Listeners, wire-level HTTP/1.1, timeouts, caps and the drain.

use std::os::fd::OwnedFd;

use futures_util::future::join_all;
use http_body_util::BodyExt;
use rustix::process::Signal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use crate::support::client::unending;
use crate::support::{Host, Protocol, Scratch, app, eventually, guests, hostler, ms};

const GET: &str = "GET /inspect HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";

/// Sends `request`, and reads until the server closes or resets.
pub async fn talk(mut io: impl AsyncRead + AsyncWrite + Unpin, request: &str) -> String {
    _ = io.write_all(request.as_bytes()).await;
    let mut reply = Vec::new();
    _ = tokio::time::timeout(ms(8000), io.read_to_end(&mut reply)).await.expect("the server should close");
    String::from_utf8_lossy(&reply).into()
}

pub async fn plain(host: &Host) -> TcpStream {
    TcpStream::connect(host.target.http).await.unwrap()
}

#[tokio::test]
async fn it_listens_on_ipv6_unix_and_inherited_sockets() {
    let (scratch, probe) = (Scratch::new(), guests::wasm("probe"));
    drop(std::os::unix::net::UnixListener::bind(scratch.path("stale.sock")).unwrap());
    let inherited = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = inherited.local_addr().unwrap();
    let mut command = tokio::process::Command::new("sh");
    command
        .args(["-c", r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0"#, "sh"])
        .arg(hostler().as_std().get_program());
    command.args(["serve", "--http", "fd:3", "--http", "unix:stale.sock", "--https", "[::1]:0"]).arg(probe);
    let host = Host::spawn(scratch, command.stdin(OwnedFd::from(inherited)).kill_on_drop(true)).await;

    assert_eq!(host.target.http, address);
    assert!(talk(plain(&host).await, GET).await.contains("scheme=http\n"));
    assert!(
        talk(UnixStream::connect(host.scratch.path("stale.sock")).await.unwrap(), GET)
            .await
            .contains("peer=unix")
    );
    for client in host.clients().await {
        assert!(client.get("/inspect").await.text().await.contains("peer=[::1]:"), "{client}");
    }
}

#[tokio::test]
async fn the_plain_port_speaks_h2c() {
    let host = Host::with(&app("a", "probe", "")).await;
    let (mut sender, connection) = h2::client::handshake(plain(&host).await).await.unwrap();
    tokio::spawn(connection);
    let (response, _) =
        sender.send_request(http::Request::get("https://a/inspect").body(()).unwrap(), true).unwrap();
    let report = response.await.unwrap().into_body().data().await.unwrap().unwrap();
    assert!(str::from_utf8(&report).unwrap().contains("scheme=http\n"), "the client cannot claim TLS");
}

#[tokio::test]
async fn http1_is_held_to_its_rules() {
    let host = Host::with(&app("a", "probe", "")).await;
    let close = "Connection: close\r\n";
    for (request, wanted) in [
        ("GET / HTTP/1.0\r\n\r\n".into(), "HTTP/1.0 200"),
        (format!("GET / HTTP/1.1\r\nHost: a\r\n\r\n{GET}"), "helloHTTP/1.1 200"),
        (format!("GET http://b/inspect HTTP/1.1\r\nHost: a\r\n{close}\r\n"), "authority=b\n"),
        (format!("OPTIONS * HTTP/1.1\r\nHost: a\r\n{close}\r\n"), "HTTP/1.1 204"),
        (
            "POST /echo HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 99999999\r\n\r\n"
                .into(),
            "HTTP/1.1 413",
        ),
        ("nonsense\r\n\r\n".into(), "HTTP/1.1 400"),
        (format!("GET / HTTP/1.1\r\n{close}\r\n"), "no Host"),
        (format!("GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n{close}\r\n"), "more than one Host"),
        (format!("GET / HTTP/1.1\r\nHost: a/b\r\n{close}\r\n"), "not a host name"),
        (format!("CONNECT a:1 HTTP/1.1\r\nHost: a\r\n{close}\r\n"), "HTTP/1.1 501"),
        (
            "POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab".into(),
            "HTTP/1.1 400",
        ),
        (
            "POST /length HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n".into(),
            "HTTP/1.1 400",
        ),
        (
            format!(
                "POST /echo HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked\r\n{close}\r\n0\r\n\r\n"
            ),
            "HTTP/1.1 501",
        ),
        (format!("GET / HTTP/1.1\r\nHost: a\r\nX: {}\r\n\r\n", "x".repeat(4 << 20)), "HTTP/1.1 431"),
        (
            format!(
                "POST /length HTTP/1.1\r\nHost: a\r\nContent-Length: 20000000\r\n\r\n{}",
                "x".repeat(20_000_000)
            ),
            "HTTP/1.1 413",
        ),
    ] {
        let mut io = plain(&host).await;
        io.write_all(request.as_bytes()).await.expect("a refused request is still read");
        let reply = talk(io, "").await;
        assert!(reply.contains(wanted), "{:?} got {reply:?}", &request[..request.len().min(80)]);
    }
    let both = format!(
        "POST /length HTTP/1.1\r\nHost: a\r\nContent-Length: 60\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n{GET}"
    );
    assert_eq!(
        talk(plain(&host).await, &both).await.matches("HTTP/1.1 ").count(),
        1,
        "a smuggled request was served"
    );

    let mut old = plain(&host).await;
    old.write_all(b"GET /trap-after-head HTTP/1.0\r\n\r\n").await.unwrap();
    assert!(
        old.read_to_end(&mut Vec::new()).await.is_err(),
        "only a reset tells HTTP/1.0 that the body broke"
    );
}

#[tokio::test]
async fn slow_silent_and_idle_connections_are_closed() {
    let timeouts = "timeouts = { handshake = '500ms', headers = '500ms', idle = '1s', stall = '500ms' }";
    let host = Host::start(&[app("a", "probe", "")], timeouts).await;
    let dribble = async {
        let mut io = plain(&host).await;
        io.write_all(b"GET / HTTP/1.1\r\nX: ").await.unwrap();
        eventually("slow headers are cut", async || io.write_all(b"x").await.is_err()).await;
    };
    let idle_http2 = async {
        let (_sender, connection) = h2::client::handshake(plain(&host).await).await.unwrap();
        tokio::time::timeout(ms(8000), connection).await.unwrap().unwrap();
    };
    let idle_http3 = async {
        tokio::time::timeout(ms(8000), host.target.quic("localhost").await.unwrap().closed()).await.unwrap()
    };
    let (silent, silent_tls, idle, (), (), closed) = tokio::join!(
        talk(plain(&host).await, ""),
        talk(TcpStream::connect(host.target.https).await.unwrap(), ""),
        talk(plain(&host).await, "GET /sleep/1500 HTTP/1.1\r\nHost: a\r\n\r\n"),
        dribble,
        idle_http2,
        idle_http3,
    );
    assert_eq!((&*silent, &*silent_tls, idle.ends_with("slept")), ("", "", true));
    assert!(matches!(closed, quinn::ConnectionError::ApplicationClosed(_)), "{closed}");

    for protocol in Protocol::ALL {
        let client = host.target.connect(protocol, "localhost").await.unwrap();
        assert_eq!(client.post("/length", unending("start")).await.status, 408, "{client}");
        let unread = client.get("/bytes/1000000000").await;
        let before = host.log().matches("the client left").count();
        eventually("a reader that stalls is dropped", async || {
            host.log().matches("the client left").count() > before
        })
        .await;
        assert!(unread.bytes().await.is_err(), "{client}");
    }
}

#[tokio::test]
async fn a_handshake_that_stalls_holds_up_no_other() {
    let host = Host::start(&[app("a", "probe", "")], "workers = 1\ntimeouts.handshake = '10m'").await;
    let mut stalled = TcpStream::connect(host.target.https).await.unwrap();
    // The start of a TLS record.
    stalled.write_all(b"\x16\x03\x01").await.unwrap();
    let others = async {
        for client in host.clients().await {
            assert_eq!(client.get("/").await.text().await, "hello");
        }
    };
    tokio::time::timeout(ms(8000), others).await.unwrap();
}

#[tokio::test]
async fn connections_and_requests_are_capped() {
    let host = Host::start(&[app("a", "probe", "")], "limits.connections = 2").await;
    let held = (plain(&host).await, plain(&host).await);
    assert_eq!(talk(plain(&host).await, GET).await, "");
    assert!(host.target.quic("localhost").await.is_err());
    drop(held);
    eventually("there is room again", async || talk(plain(&host).await, GET).await.contains("200 OK")).await;

    let host = Host::start(&[app("a", "probe", "")], "limits.requests = 2").await;
    for client in host.clients().await {
        let replies = join_all((0..4).map(|_| client.get("/sleep/1000"))).await;
        assert_eq!(replies.iter().filter(|reply| reply.status == 503).count(), 2, "{client}");
    }
}

#[tokio::test]
async fn sigterm_finishes_requests_in_flight_and_takes_no_more() {
    let mut host = Host::with(&app("a", "probe", "")).await;
    let (clients, _silent) = (host.clients().await, plain(&host).await);
    let streams = join_all(clients.iter().map(|client| client.get("/drip/10"))).await;
    let waiting = join_all(clients.iter().map(async |client| client.get("/sleep/1500").await.text().await));
    let stop = async {
        tokio::time::sleep(ms(500)).await;
        host.signal(Signal::TERM);
        eventually("the port is closed", async || TcpStream::connect(host.target.http).await.is_err()).await;
        join_all(streams.into_iter().map(|reply| reply.text())).await
    };
    let (waited, streamed) = tokio::join!(waiting, stop);
    assert_eq!((waited, streamed), (vec!["slept".into(); 3], vec!["drop".repeat(10); 3]));
    assert!(host.exit().await.success());
    assert!(!host.log().contains("were cut"));
}

#[tokio::test]
async fn a_drain_closes_idle_connections_while_a_request_runs() {
    let host = Host::with(&app("a", "probe", "")).await;
    let mut running = host.clients().await[1].get("/drip/1000").await;
    let mut http1 = plain(&host).await;
    http1.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    http1.read_u8().await.unwrap();
    let (mut sender, http2) = h2::client::handshake(plain(&host).await).await.unwrap();
    let http2 = tokio::spawn(http2);
    let request = http::Request::get("http://a/").body(()).unwrap();
    sender.send_request(request, true).unwrap().0.await.unwrap();
    let http3 = host.target.quic("localhost").await.unwrap();
    // The server's control stream shows that it has taken the connection.
    let _control = http3.accept_uni().await.unwrap();

    host.signal(Signal::TERM);
    let closing = async { tokio::join!(talk(http1, ""), http2, http3.closed()) };
    _ = tokio::time::timeout(ms(8000), closing).await.expect("idle connections should close");
    assert!(running.body.frame().await.unwrap().is_ok() && !host.log().contains("were cut"));
}

#[tokio::test]
async fn a_drain_has_a_limit() {
    let mut host = Host::start(&[app("a", "probe", "")], "timeouts.drain = '300ms'").await;
    let endless = host.clients().await[1].get("/drip/1000").await;
    host.signal(Signal::TERM);
    assert!(host.exit().await.success());
    assert!(endless.bytes().await.is_err() && host.log().contains("were cut"));
}
