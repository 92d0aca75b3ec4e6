//! The built-in layers that read and write fields.

use crate::support::{Host, Scratch, Upstream, app, layered};

/// A body that is at hand, one that is streamed, and a failure.
const BODIES: [&str; 3] = ["/", "/drip/2", "/trap"];

#[tokio::test]
async fn a_request_has_one_id_and_neither_it_nor_a_path_forges_a_log_line() {
    let host = layered("{ use = 'request-id' }, { use = 'access-log' }").await;
    for client in host.clients().await {
        let own = format!("id-{:?}", client.protocol);
        let reply = client.get_with("/drip/2?token=hidden", &[("x-request-id", &own)]).await;
        assert_eq!(reply.header("x-request-id"), own);
        reply.text().await;
        host.logs(&[&format!("request={own} status=200 bytes=8 "), r#"path="/drip/2" "#, "client=127.0.0.1"])
            .await;

        let forged = [("x-request-id", "a status=200"), ("user-agent", r#"" status=201"#)];
        let reply = client.get_with("/inspect/%0AERROR%20forged", &forged).await;
        let id = reply.header("x-request-id");
        assert_eq!(id.len(), 16, "{id}");
        reply.shows(&[&format!("header:x-request-id={id}")]).await;
        host.logs(&[&format!("request={id} "), "/inspect/%0AERROR%20forged", r#"agent="\" status=201""#])
            .await;

        let id = client.get("/trap").await.header("x-request-id");
        host.logs(&[&format!("request={id} "), "status=500"]).await;
        assert!(tokio::time::timeout(crate::support::ms(200), client.get("/sleep/9000")).await.is_err());
    }
    host.logs(&["status=499", "/sleep/9000"]).await;
    assert!(!host.log().contains("hidden") && !host.log().contains("\nERROR forged"));
}

#[tokio::test]
async fn cors_grants_only_listed_origins_and_always_varies() {
    let cors =
        "{ use = 'cors', origins = ['https://*.shop.example'], credentials = true, expose = ['x-total'] }";
    let manifest = format!(
        "name = 'main'\ncomponents.main.wasm = '@probe'\n\
         routes = [{{ path = '/{{*rest}}', methods = ['GET', 'PUT'], handler = 'main', layers = [{cors}] }}]"
    );
    let host = Host::with(&manifest).await;
    let (friend, allow) = ("https://a.shop.example", "access-control-allow-origin");
    for client in host.clients().await {
        for path in BODIES {
            let reply = client.get_with(path, &[("origin", friend)]).await;
            let fields = [allow, "access-control-allow-credentials", "access-control-expose-headers", "vary"];
            assert_eq!(
                fields.map(|name| reply.header(name)),
                [friend, "true", "x-total", "Origin"],
                "{client} {path}"
            );
            for fields in
                [&[][..], &[("origin", "https://evil.example"), ("say-access-control-allow-origin", "*")]]
            {
                let reply = client.get_with(path, fields).await;
                assert_eq!([reply.header(allow), reply.header("vary")], ["", "Origin"], "{client} {path}");
            }
        }
        for (origin, granted) in [(friend, friend), ("https://evil.example", "")] {
            let asked = [
                ("origin", origin),
                ("access-control-request-method", "PUT"),
                ("access-control-request-headers", "x-a"),
            ];
            let reply = client.call_with("OPTIONS", "/trap", &asked).await;
            assert_eq!((reply.status, &*reply.header(allow)), (204, granted), "{client}");
            assert_eq!(reply.header("access-control-allow-headers") == "x-a", origin == friend);
        }
        assert_eq!(client.call("OPTIONS", "/").await.status, 405);
    }
}

#[tokio::test]
async fn cors_grants_any_origin_or_exactly_those_in_a_list() {
    let list = "['https://a.example', 'https://b.example']";
    for (origins, granted) in [("'*'", ["*", "*"]), (list, ["https://b.example", ""])] {
        let host = layered(&format!("{{ use = 'cors', origins = {origins} }}")).await;
        for client in host.clients().await {
            for (origin, granted) in ["https://b.example", "https://x.b.example"].into_iter().zip(granted) {
                let reply = client.get_with("/", &[("origin", origin)]).await;
                assert_eq!(reply.header("access-control-allow-origin"), granted, "{client} {origin}");
            }
        }
    }
}

/// One request in the clear.
async fn plain(host: &Host, path: &str, fields: &str) -> String {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let (mut socket, mut answer) =
        (tokio::net::TcpStream::connect(host.target.http).await.unwrap(), String::new());
    let request = format!("GET {path} HTTP/1.1\r\nhost: localhost:1\r\nconnection: close\r\n{fields}\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn security_headers_yield_to_the_handler_and_hsts_needs_tls() {
    let host = layered("{ use = 'security-headers', csp = \"default-src 'self'\", referrer = false }").await;
    for client in host.clients().await {
        for path in BODIES {
            let reply = client.get(path).await;
            let names = [
                "x-content-type-options",
                "x-frame-options",
                "strict-transport-security",
                "content-security-policy",
                "referrer-policy",
            ];
            assert_eq!(
                names.map(|name| reply.header(name)),
                ["nosniff", "DENY", "max-age=31536000", "default-src 'self'", ""],
                "{client}"
            );
        }
        assert_eq!(
            client.get_with("/", &[("say-x-frame-options", "SAMEORIGIN")]).await.header("x-frame-options"),
            "SAMEORIGIN"
        );
    }
    let answer = plain(&host, "/", "").await;
    assert!(answer.contains("nosniff") && !answer.contains("strict-transport"), "{answer}");
}

#[tokio::test]
async fn security_headers_have_a_referrer_policy_and_no_csp_by_default() {
    let host = layered("{ use = 'security-headers' }").await;
    for client in host.clients().await {
        let reply = client.get("/").await;
        let seen = ["referrer-policy", "content-security-policy"].map(|name| reply.header(name));
        assert_eq!(seen, ["strict-origin-when-cross-origin", ""], "{client}");
    }
}

#[tokio::test]
async fn only_a_listed_proxy_is_believed() {
    let api = Upstream::start().await;
    let manifest = |networks: &str| {
        format!(
            "name = 'main'\nmount = '/m'\nlayers = [{{ use = 'trusted-proxies', networks = {networks} }}, {{ use = 'https-redirect' }}]\n\
             components = {{ a.wasm = '@probe', b.wasm = '@wasi2' }}\nupstreams.api.endpoints = ['{}']\n\
             routes = [{{ path = '/a', handler = 'a' }}, {{ path = '/inspect', handler = 'b' }}, {{ path = '/api', proxy = 'api' }}]",
            api.url()
        )
    };
    let chain = [("x-forwarded-for", "192.0.2.1, 203.0.113.7, 10.1.1.1")];
    let host = Host::with(&manifest("['127.0.0.1', '10.0.0.0/8']")).await;
    for client in host.clients().await {
        client.get_with("/m/a", &chain).await.shows(&["peer=203.0.113.7:0"]).await;
        client.get_with("/m/inspect", &chain).await.shows(&["header:hostler-peer=203.0.113.7:0"]).await;
        client.get_with("/m/api", &chain).await.shows(&["header:x-forwarded-for=203.0.113.7"]).await;
    }
    assert!(plain(&host, "/m/a", "x-forwarded-proto: https\r\n").await.contains("scheme=https"));

    let host = Host::with(&manifest("'10.0.0.0/8'")).await;
    for client in host.clients().await {
        assert!(client.get_with("/m/a", &chain).await.text().await.contains("peer=127.0.0.1:"), "{client}");
    }
    let answer = plain(&host, "/m/a?q=1", "x-forwarded-proto: https\r\n").await;
    let location = format!("location: https://localhost:{}/m/a?q=1\r\n", host.target.https.port());
    assert!(answer.starts_with("HTTP/1.1 308") && answer.contains(&location), "{answer}");
}

#[tokio::test]
async fn conditional_reads_use_a_made_tag_or_the_handlers_own() {
    let host = layered("{ use = 'etag' }").await;
    for client in host.clients().await {
        for (path, says) in [
            ("/whole/200000", vec![]),
            ("/drip/2", vec![("say-content-length", "8")]),
            ("/drip/2", vec![("say-etag", "W/\"own\"")]),
        ] {
            let first = client.get_with(path, &says).await;
            let (tag, length) = (first.header("etag"), first.bytes().await.unwrap().len());
            assert!(tag.ends_with('"') && length > 0, "{client} {path}");
            let weak = format!("\"other\", W/{}", tag.trim_start_matches("W/"));
            for (name, value, status) in [
                ("if-none-match", &*tag, 304),
                ("if-none-match", &weak, 304),
                ("if-none-match", "*", 304),
                ("if-none-match", "\"other\"", 200),
                ("if-match", "\"other\"", 412),
            ] {
                let reply = client.get_with(path, &[&says[..], &[(name, value)]].concat()).await;
                assert_eq!(
                    (reply.status, reply.header("etag")),
                    (status, tag.clone()),
                    "{client} {path} {name}: {value}"
                );
                assert_eq!(reply.bytes().await.unwrap().len(), if status == 200 { length } else { 0 });
            }
        }
        let date = "Mon, 01 Jan 2024 00:00:00 GMT";
        assert_eq!(
            client.get_with("/", &[("say-last-modified", date), ("if-modified-since", date)]).await.status,
            304
        );
        assert_eq!(client.get("/drip/2").await.header("etag"), "");
        assert_eq!(client.call_with("POST", "/", &[("if-none-match", "*")]).await.status, 200);
    }
}

#[tokio::test]
async fn sockets_pass_through_every_layer() {
    let layers =
        ["request-id", "access-log", "security-headers", "compress", "etag", "session", "https-redirect"];
    let layers = String::from_iter(layers.map(|name| format!("{{ use = '{name}' }}, ")));
    let more = "{ use = 'cors', origins = '*' }, { use = 'concurrency', max = 1 }, { use = 'body-limit', max = '1B' }";
    let host = crate::websockets::live(&format!("layers = [{layers}{more}]"), "").await;
    let mut open = Vec::new();
    for client in host.clients().await {
        let mut socket = client
            .try_socket("/socket", &[("accept-encoding", "gzip"), ("if-none-match", "*")])
            .await
            .unwrap();
        assert_eq!(socket.ask("hello").await, "hello", "{client}");
        open.push(socket);
    }
}

#[tokio::test]
async fn wrong_options_are_refused_with_their_line() {
    let scratch = Scratch::new();
    for (layer, wanted) in [
        ("use = 'cros'", "\"cors\""),
        ("use = 'cors', origins = '*', credentials = true", "list the origins"),
        ("use = 'cors', origins = ['shop.example']", "is not an origin"),
        ("use = 'rate-limit', limit = 0", "nonzero"),
        ("use = 'rate-limit', limit = 1, key = 'cookie'", "header:NAME"),
        ("use = 'rate-limit', limit = 1, per = '365d', burst = 4000000000", "century"),
        ("use = 'compress', level = 9", "unknown field `level`"),
        ("use = 'security-headers', csp = \"a\\nb\"", "one line"),
        ("use = 'trusted-proxies', networks = ['proxy.example']", "is not an address"),
        ("use = 'bearer', issuer = 'https://login.example'", "audience"),
        ("use = 'bearer', issuer = 'http://login.example', audience = 'a'", "must be https"),
        ("use = 'session', same_site = 'sometimes'", "same_site"),
    ] {
        scratch.write("app/hostler.toml", &format!("name = 'a'\nlayers = [{{ {layer} }}]"));
        scratch.refuses(&["check", "app"], &[wanted, "hostler.toml:2:"]).await;
    }
    scratch
        .write("app/hostler.toml", &format!("layers = [{{ use = 'session' }}]\n{}", app("a", "probe", "")));
    assert!(scratch.run(&["check", "app"]).await.unwrap().contains("session (built in) → main"));
}
