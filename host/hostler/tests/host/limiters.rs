//! The built-in layers that refuse what is too often, too many, too slow or too large.

use crate::support::client::streamed;
use crate::support::{Host, app, eventually, layered};

#[tokio::test]
async fn a_group_shares_a_rate_limit_and_a_missing_key_is_no_way_out() {
    let manifest = "name = 'main'\ncomponents.main.wasm = '@probe'\n[[groups]]\n\
        layers = [{ use = 'rate-limit', limit = 2, per = '1h', key = 'header:x-key' }]\n\
        routes = [{ path = '/', handler = 'main' }, { path = '/drip/{n}', handler = 'main' }]";
    let host = Host::with(manifest).await;
    let (mut unkeyed, mut last) = (Vec::new(), None);
    for client in host.clients().await {
        let key = client.to_string();
        for (path, status, remaining) in [("/", 200, "1"), ("/drip/1", 200, "0"), ("/", 429, "0")] {
            let reply = client.get_with(path, &[("x-key", &key)]).await;
            assert_eq!(
                (reply.status, &*reply.header("ratelimit-remaining")),
                (status, remaining),
                "{client}"
            );
            last = Some(reply);
        }
        unkeyed.push(client.get("/").await.status);
    }
    assert_eq!(unkeyed, [200, 200, 429]);
    let last = last.unwrap();
    assert!(
        (1790..=1800).contains(&last.header("retry-after").parse::<u32>().unwrap())
            && last.header("ratelimit-limit") == "2"
    );
}

#[tokio::test]
async fn the_servers_rate_limit_spans_apps_and_deploys_and_refills() {
    let apps = [app("shop", "probe", ""), app("other", "probe", "")];
    let host = Host::start(&apps, "layers = [{ use = 'rate-limit', limit = 1, per = '5s' }]").await;
    let (shop, other) = (host.clients_of("shop").await, host.clients_of("other").await);
    assert_eq!([shop[0].get("/").await.status, other[1].get("/").await.status], [200, 429]);
    host.deploy(2, &[]).await;
    assert_eq!(shop[2].get("/").await.status, 429);
    eventually("a token comes back", async || shop[2].get("/").await.status == 200).await;
}

#[tokio::test]
async fn a_place_is_held_until_the_body_has_streamed_and_a_timeout_is_for_the_head() {
    let host = layered("{ use = 'concurrency', max = 1 }, { use = 'timeout', after = '500ms' }").await;
    for client in host.clients().await {
        let streaming = client.get("/drip/10").await;
        let shed = client.get("/").await;
        assert_eq!((shed.status, &*shed.header("retry-after")), (503, "1"), "{client}");
        assert_eq!(streaming.text().await.len(), 40);
        eventually("the place is free", async || client.get("/").await.status == 200).await;
        assert_eq!(client.get("/sleep/5000").await.status, 504, "{client}");
    }
}

#[tokio::test]
async fn a_body_limit_holds_for_declared_and_streamed_bodies() {
    let host = layered("{ use = 'request-id' }, { use = 'body-limit', max = '1000B' }").await;
    for client in host.clients().await {
        for (length, status) in [(1000, 200), (1001, 413)] {
            let chunks = [vec![b'x'; 600].into(), vec![b'x'; length - 600].into()];
            for body in [vec![b'x'; length].into(), streamed(chunks, None)] {
                let reply = client.post("/length", body).await;
                assert_ne!(reply.header("x-request-id"), "", "{client} {length}");
                let (seen, text) = reply.outcome().await;
                assert!(seen == status && text.contains("1000"), "{client} {length}: {seen} {text}");
            }
        }
    }
}
