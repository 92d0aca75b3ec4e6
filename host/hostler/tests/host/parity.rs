//! Every contract gives the same answers on every protocol.

use hostler::Body;

use crate::support::{Host, Protocol, Scratch, app, guests, hostler};

#[tokio::test]
async fn a_guest_sees_the_same_request() {
    let host = Host::contracts("", "").await;
    for client in host.matrix().await {
        let head =
            client.request("QUERY", "/inspect/a%20b?x=1&y=%2F").header("x-two", "1").header("x-two", "2");
        let head = head.header("cookie", "a=1").header("cookie", "b=2").header("hostler-peer", "forged");
        let authority = format!("authority={}", client.host);
        let wanted = [
            "method=QUERY",
            "scheme=https",
            &authority,
            "target=/inspect/a%20b?x=1&y=%2F",
            "header:x-two=1",
            "header:x-two=2",
            "header:cookie=a=1; b=2",
        ];
        let report = client.send(head, Body::empty()).await.shows(&wanted).await;
        assert!(report.contains("peer=127.0.0.1:") && !report.contains("forged"), "{client}: {report}");
        assert!(!report.contains("header:host="), "{client}");
    }
    for client in host.clients_of("probe").await {
        client.get("/inspect").await.shows(&[&format!("protocol=Protocol::{:?}", client.protocol)]).await;
    }
}

#[tokio::test]
async fn a_small_reply_has_a_length_a_date_and_the_way_to_http3() {
    let host = Host::contracts("", "").await;
    for client in host.matrix().await {
        let reply = client.get("/").await;
        assert_eq!(reply.header("alt-svc"), format!("h3=\":{}\"; ma=86400", host.target.https.port()));
        assert!(reply.header("date").ends_with(" GMT"), "{client}");
        assert!(client.host != "probe.localhost" || reply.header("content-length") == "5", "{client}");
        assert_eq!(reply.text().await, "hello");
    }
}

#[tokio::test]
async fn a_copy_of_every_header_works_and_private_ones_stay_behind() {
    let host = Host::contracts("", "").await;
    for client in host.matrix().await {
        let reply =
            client.send(client.request("GET", "/copy-headers").header("x-mine", "1"), Body::empty()).await;
        assert_eq!(
            (reply.status, &*reply.header("x-mine"), &*reply.header("set-cookie")),
            (200, "1", "a=1,b=2"),
            "{client}"
        );
        assert_eq!(
            ["host", "connection", "hostler-peer"].map(|name| reply.header(name)),
            ["", "", ""],
            "{client}"
        );
    }
}

#[tokio::test]
async fn head_and_bodiless_statuses_leave_the_guest_healthy() {
    let host = Host::contracts("reuse = 'serial'", "").await;
    for client in host.matrix().await {
        let before: u32 = client.get("/count").await.text().await.parse().unwrap();
        assert_eq!(
            client.call("HEAD", "/bytes/2500000").await.outcome().await,
            (200, String::new()),
            "{client}"
        );
        let is_back = async || client.get("/count").await.text().await.parse::<u32>().unwrap() > before;
        crate::support::eventually("the instance serves again", is_back).await;
    }
    for client in host.clients_of("probe").await {
        assert_eq!(client.call("HEAD", "/").await.header("content-length"), "5");
        for status in [204, 304] {
            assert_eq!(
                client.get(&format!("/status/{status}")).await.outcome().await,
                (status, String::new())
            );
        }
    }
    assert!(!host.log().contains("component=main"), "{}", host.log());
}

#[tokio::test]
async fn every_contract_reads_the_config() {
    let host = Host::contracts("[config]\ncurrency = 'EUR'\nrate = 7\ntags = ['a']", "").await;
    for client in host.matrix().await {
        for (key, value) in [("currency", "EUR"), ("rate", "7"), ("tags", r#"["a"]"#)] {
            assert_eq!(client.get(&format!("/config/{key}")).await.text().await, value, "{client}");
        }
    }
}

#[tokio::test]
async fn the_sdk_reads_cookies_and_tokens_and_replies_with_text_html_or_a_redirect() {
    let host = Host::with(&app("a", "live", "")).await;
    for client in host.clients().await {
        let fields = [("cookie", "xid=1; id2=2"), ("cookie", "a=b; id=3"), ("authorization", "bEARER t")];
        let who = client.get_with("/who", &fields).await;
        assert_eq!(who.header("content-type"), "text/plain; charset=utf-8");
        assert_eq!(who.text().await, r#"Some("3") Some("t")"#, "{client}");
        assert_eq!(client.get_with("/who", &[("authorization", "Basic t")]).await.text().await, "None None");
        assert_eq!(client.get("/page").await.header("content-type"), "text/html; charset=utf-8");
        let away = client.get("/away").await;
        assert_eq!((away.status, &*away.header("location")), (303, "/page"), "{client}");
    }
}

#[tokio::test]
async fn a_head_over_a_limit_gets_its_status_and_the_connection_goes_on() {
    let host = Host::with(&app("a", "probe", "")).await;
    for client in host.clients().await {
        let with = |count: usize, size: usize| {
            (0..count)
                .fold(client.request("GET", "/"), |head, at| head.header(format!("x-{at}"), "v".repeat(size)))
        };
        assert_eq!(client.send(with(60, 1000), Body::empty()).await.status, 200, "{client}");
        assert_eq!(client.send(with(70, 1000), Body::empty()).await.status, 431, "{client}");
        assert_eq!(client.send(with(120, 1), Body::empty()).await.status, 431, "{client}");
        assert_eq!(client.get(&format!("/?{}", "q".repeat(16_000))).await.status, 200, "{client}");
        assert_eq!(client.get(&format!("/?{}", "q".repeat(17_000))).await.status, 414, "{client}");
        assert_eq!(client.get("/%zz").await.status, 400, "{client}");
        assert_eq!(client.get("/").await.status, 200, "{client}");
    }
}

#[tokio::test]
async fn guests_from_other_toolchains_run_as_bare_files() {
    let guests = [
        ("wstd_axum", "hello from wstd"),
        ("spin", "hello from spin"),
        ("wasi3", "hello"),
        ("sdk_axum", "hello from axum"),
    ];
    let files = guests.map(|(name, _)| guests::wasm(name));
    let host = Host::spawn(Scratch::new(), hostler().arg("serve").args(Host::FREE_PORTS).args(files)).await;
    for (name, greeting) in guests {
        for client in host.clients_of(&name.replace('_', "-")).await {
            assert_eq!(client.get("/").await.text().await, greeting);
            let body = crate::support::pattern(3 << 20);
            assert!(client.post("/echo", body.clone()).await.bytes().await.unwrap() == body, "{client}");
        }
    }
    let axum = host.target.connect(Protocol::Http2, "sdk-axum.localhost").await.unwrap();
    assert_eq!(axum.get("/items/7").await.text().await, "item 7");
    assert_eq!(axum.get("/items/x").await.status, 400);
    assert_eq!(axum.try_socket("/room/ada", &[]).await.unwrap().ask("hi").await, "ada: hi");
}
