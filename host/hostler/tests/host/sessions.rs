//! What deploys, removals, shutdowns and expiring credentials do to open connections.

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::support::raw::Socket;
use crate::support::{Host, Scratch, app};

async fn deploy(host: &Host, v: u32, sockets: &str) {
    host.scratch.write(
        "app/hostler.toml",
        &format!("config.v = {v}\nsockets = {{ {sockets} }}\n{}", app("live", "live", "")),
    );
    host.run(&["deploy", "app"]).await;
}

async fn start(sockets: &str) -> (Host, Vec<Socket>) {
    let host = Host::serve(&Scratch::new(), &[]).await;
    deploy(&host, 1, sockets).await;
    let mut sockets = join_all(host.clients().await.iter().map(|client| client.socket())).await;
    assert_eq!(ask(&mut sockets, "!join news").await, ["joined"; 3]);
    assert_eq!(ask(&mut sockets, "!count").await, ["1 on 1"; 3]);
    (host, sockets)
}

async fn ask(sockets: &mut [Socket], text: &str) -> Vec<String> {
    join_all(sockets.iter_mut().map(|socket| socket.ask(text))).await
}

async fn hear(sockets: &mut [Socket]) -> Vec<String> {
    join_all(sockets.iter_mut().map(Socket::hear)).await
}

#[tokio::test]
async fn a_connection_stays_on_its_version_or_moves_with_its_state_and_topics() {
    let (host, mut sockets) = start("").await;
    for (v, options, answer) in [(2, "", "2 on 1"), (3, "on_deploy = 'move'", "3 on 3"), (4, "", "4 on 3")] {
        deploy(&host, v, options).await;
        assert_eq!(ask(&mut sockets, "!count").await, [answer; 3]);
        host.clients().await[0].post("/publish/news", "news").await;
        assert_eq!(hear(&mut sockets).await, ["news"; 3]);
    }
    let stream = host.clients().await[1].get("/subscribe/news").await;
    host.run(&["remove", "live"]).await;
    assert_eq!(hear(&mut sockets).await, ["close 1001"; 3]);
    assert!(stream.text().await.contains("backlog"));
}

#[tokio::test]
async fn a_retired_version_drains_for_only_so_long() {
    let (host, mut sockets) = start("drain = '2s'").await;
    let written = host.clients().await[2].get("/slow/100").await;
    deploy(&host, 2, "").await;
    let mut newer = host.clients().await[0].socket().await;
    assert_eq!(hear(&mut sockets).await, ["close 1012"; 3]);
    assert!(written.bytes().await.is_err());
    assert_eq!(newer.ask("!count").await, "1 on 2");
}

#[tokio::test]
async fn credentials_that_expire_end_sockets_and_streams() {
    let (host, mut sockets) = start("").await;
    let check = async |client: &crate::support::Client| {
        let mut socket = client.try_socket("/socket", &[("x-expires-in", "3")]).await.unwrap();
        let get = async |path| {
            client.send(client.request("GET", path).header("x-expires-in", 3), Default::default()).await
        };
        let (held, written) = (get("/subscribe/x").await, get("/slow/100").await);
        assert_eq!([socket.ask("hi").await, socket.hear().await], ["hi", "close 1008"]);
        assert!(held.bytes().await.is_ok() && written.bytes().await.is_err());
    };
    join_all(host.clients().await.iter().map(check)).await;
    assert_eq!(ask(&mut sockets, "!count").await, ["2 on 1"; 3]);
}

#[tokio::test]
async fn a_shutdown_says_goodbye_and_does_not_wait_for_its_limit() {
    let (mut host, mut sockets) = start("").await;
    host.signal(Signal::TERM);
    assert_eq!(hear(&mut sockets).await, ["close 1001"; 3]);
    drop(sockets);
    assert!(host.exit().await.success());
    assert_eq!(host.log().matches("closed with 1001").count(), 3);
}
