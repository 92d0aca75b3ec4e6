//! Routes that pass requests to an upstream.

use std::cell::Cell;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use hostler::{Body, Failure};
use http_body::Frame;
use http_body_util::StreamBody;

use crate::support::client::streamed;
use crate::support::{Host, Upstream, eventually, ms, pattern};
use crate::websockets::live;

async fn proxy(urls: &[String], with: &str, options: &str) -> Host {
    let routes = format!("routes = [{{ path = '/{{*rest}}', proxy = 'pool', with = {{ {with} }} }}]");
    Host::with(&format!("name = 'front'\n{routes}\n[upstreams.pool]\nendpoints = {urls:?}\n{options}")).await
}

#[tokio::test]
async fn fields_are_forwarded_as_a_proxy_should() {
    let api = Upstream::start().await;
    let host = proxy(&[api.url()], "strip = '/api'", "").await;
    for client in host.clients().await {
        let forged = client
            .request("GET", "/api/cookies?q=%20")
            .header("x-forwarded-for", "forged")
            .header("forwarded", "for=forged");
        let reply = client.send(forged, Body::empty()).await;
        assert_eq!([reply.header("set-cookie"), reply.header("x-hop")], ["a=1,b=2", ""], "{client}");
        let lines = [
            "target=/cookies?q=%20",
            &format!("header:host={}", api.address),
            "header:x-forwarded-for=127.0.0.1",
            "header:x-forwarded-host=localhost",
            "header:x-forwarded-proto=https",
            "header:x-forwarded-prefix=/api",
        ];
        let report = reply.shows(&lines).await;
        assert!(
            report.matches("header:host=").count() == 1
                && !report.contains("forged")
                && !report.contains("hostler-"),
            "{report}"
        );
        let chunks = pattern(3_000_000).chunks(50_000).map(Bytes::copy_from_slice).collect::<Vec<_>>();
        assert!(
            client.post("/echo", streamed(chunks, None)).await.bytes().await.unwrap() == pattern(3_000_000)
        );
        assert_eq!(client.call("HEAD", "/").await.outcome().await, (200, String::new()));
    }
    let host = proxy(&[api.url() + "/base"], "preserve_host = true", "").await;
    host.clients().await[0].get("/../x").await.shows(&["target=/base/x", "header:host=localhost"]).await;
}

#[tokio::test]
async fn no_answer_is_a_502_or_a_504_that_hides_the_address() {
    let mut api = Upstream::start().await;
    let host = proxy(&[api.url()], "", "read_timeout = '300ms'").await;
    for client in host.clients().await {
        assert_eq!(client.get("/hang").await.status, 504, "{client}");
    }
    api.kill().await;
    for client in host.clients().await {
        let (status, text) = client.get("/").await.outcome().await;
        assert!(status == 502 && !text.contains("127.0.0.1"), "{client}: {status} {text}");
    }
    host.logs(&["pool", &api.address.to_string()]).await;
}

#[tokio::test]
async fn websockets_pass_through_from_every_protocol() {
    let api = live("", "").await;
    let host = proxy(&[format!("http://{}", api.target.http)], "", "").await;
    for client in host.clients().await {
        let mut socket = client.try_socket("/socket", &[("sec-websocket-protocol", "good")]).await.unwrap();
        assert_eq!(socket.headers["sec-websocket-protocol"], "good");
        for text in ["hi".into(), "long".repeat(100_000)] {
            assert!(socket.ask(&text).await == text, "{client}");
        }
    }
}

#[tokio::test]
async fn a_get_that_ends_late_is_still_retried() {
    let api = Upstream::start().await;
    let host = proxy(&[api.url()], "", "layers = [{ use = 'retry' }]").await;
    for client in host.clients().await {
        let late =
            stream::once(tokio::time::sleep(ms(200))).map(|()| Ok::<_, Failure>(Frame::data(Bytes::new())));
        let reply = client.send(client.request("GET", "/flaky"), Body::new(StreamBody::new(late))).await;
        assert_eq!(reply.status, 200, "{client}");
    }
}

#[tokio::test]
async fn a_killed_endpoint_fails_no_request_and_is_ejected_probed_once_and_taken_back() {
    let mut pool = join_all([(); 3].map(|()| Upstream::start())).await;
    let options = "layers = [{ use = 'retry' }]\neject = { failures = 3, pause = '3s' }";
    let host = proxy(&Vec::from_iter(pool.iter().map(Upstream::url)), "", options).await;
    let (clients, is_over) = (host.clients().await, Cell::new(false));
    let load = join_all(clients.iter().cycle().take(12).map(async |client| {
        while !is_over.get() {
            client.get("/").await.text().await;
        }
    }));
    let story = async {
        eventually("all three serve", async || pool.iter().all(|upstream| upstream.requests() > 50)).await;
        let (before, victim) = (pool[1].requests(), &mut pool[0]);
        victim.kill().await;
        victim.revive(false).await;
        // It is ejected once the attempts stop.
        let mut attempts = usize::MAX;
        while attempts != victim.connections() {
            attempts = victim.connections();
            tokio::time::sleep(ms(1000)).await;
        }
        eventually("a probe", async || victim.connections() > attempts).await;
        tokio::time::sleep(ms(1000)).await;
        assert_eq!(victim.connections(), attempts + 1);
        let served = victim.requests();
        victim.revive(true).await;
        eventually("it serves again", async || victim.requests() > served + 50).await;
        assert!(pool[1].requests() > before + 50);
        is_over.set(true);
    };
    tokio::join!(load, story);
}
