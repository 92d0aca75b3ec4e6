//! The examples do what their docs say.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;

use crate::support::{Host, Scratch, Upstream, guests, hostler};
use crate::topics::event;

pub async fn built(name: &str) -> std::path::PathBuf {
    let dir = guests::root().join("examples").join(name);
    Scratch::new().run(&["build", dir.to_str().unwrap()]).await.unwrap();
    dir
}

async fn example(name: &str) -> Host {
    Host::spawn(Scratch::new(), hostler().arg("serve").arg(built(name).await).args(Host::FREE_PORTS)).await
}

#[tokio::test]
async fn hello_greets_through_its_middleware() {
    let host = example("hello").await;
    for client in host.clients().await {
        let reply = client.get("/").await;
        assert_eq!(reply.header("x-greeted-by"), "middleware");
        assert_eq!(reply.text().await, "Hello from Hostler!\n");
    }
}

#[tokio::test]
async fn bench_serves_the_workloads() {
    let host = example("bench").await;
    for client in host.clients().await {
        assert_eq!(client.get("/").await.text().await, r#"{"ok":true}"#);
        assert_eq!(client.post("/echo", "[1]").await.text().await, "[1]");
        for length in [0, 1024, 1_000_000] {
            assert_eq!(client.get(&format!("/bytes/{length}")).await.text().await.len(), length);
        }
    }
}

#[tokio::test]
async fn chat_has_a_page_an_echo_and_one_room_for_all() {
    let host = example("chat").await;
    for client in host.clients().await {
        assert!(client.get("/").await.text().await.contains("<title>"));
        assert_eq!(client.try_socket("/echo", &[]).await.unwrap().ask("hi").await, "hi");
        let mut events = client.get("/events?name=Ada").await;
        while !event(&mut events).await.contains("welcome") {}
        client.try_socket("/room", &[]).await.unwrap().ask("a toast").await;
        client.post("/say?name=Bo", "a toast").await;
        while !event(&mut events).await.contains(r#""name":"Bo","text":"a toast""#) {}
    }
}

#[tokio::test]
async fn tokens_streams_and_goes_on_from_the_last_event_id() {
    let host = example("tokens").await;
    for client in host.clients().await {
        let resumed = client
            .send(client.request("GET", "/").header("last-event-id", 29), Default::default())
            .await
            .text()
            .await;
        assert!(
            resumed.starts_with("event: token\nid: 30\n") && resumed.ends_with("event: done\ndata: \n\n"),
            "{resumed}"
        );
    }
    let lines = host.clients().await[0].get("/ndjson").await.text().await;
    assert_eq!(lines.lines().nth(1), Some(r#"{"index":1,"token":"hostler "}"#));
}

#[tokio::test]
async fn todo_stores_what_fits_its_schema_and_describes_itself() {
    let host = example("todo").await;
    for (client, id) in host.clients().await.iter().zip(1..) {
        let send = async |method, path: &str, body: Value| {
            let head = client.request(method, path).header("content-type", "application/json");
            client.send(head, body.to_string().into()).await.json().await
        };
        let (path, todo) =
            (format!("/todos/{id}"), |done| json!({ "id": id, "title": "Feed", "done": done }));
        assert_eq!(send("POST", "/todos", json!({ "title": "Feed" })).await, (201, todo(false)));
        let (status, problem) = send("PUT", &path, json!({ "title": "" })).await;
        assert_eq!((status, &problem["errors"][0]["pointer"]), (422, &json!("#/title")));
        assert_eq!(client.get(&path).await.json().await, (200, todo(false)));
        assert_eq!(send("PUT", &path, json!({ "title": "Feed", "done": true })).await, (200, todo(true)));
        for (query, found) in [
            ("done=true", json!([todo(true)])),
            ("done=false", json!([])),
            (&format!("after={id}"), json!([])),
        ] {
            assert_eq!(client.get(&format!("/todos?{query}")).await.json().await, (200, found));
        }
        assert_eq!(client.call("DELETE", &path).await.status, 204);
        assert_eq!(client.get(&path).await.status, 404);

        let (_, document) = client.get("/openapi.json").await.json().await;
        assert_eq!(document["paths"]["/todos"]["post"]["operationId"], "add_todo");
    }
}

/// An example that is a program of its own, and its address.
async fn program(name: &str, scratch: &Scratch) -> (Child, String) {
    // `cargo test` builds examples next to the binary.
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_hostler")).with_file_name("examples").join(name);
    let mut command = tokio::process::Command::new(program);
    command.arg("127.0.0.1:0").current_dir(scratch.path("")).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    (child, line.rsplit('/').next().unwrap().into())
}

async fn ask(address: &str, request: &str, field: &str, body: &[u8]) -> String {
    let mut io = tokio::net::TcpStream::connect(address).await.unwrap();
    let head = format!("{request} HTTP/1.0\r\n{field}\r\ncontent-length: {}\r\n\r\n", body.len());
    io.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
    let mut reply = String::new();
    io.read_to_string(&mut reply).await.unwrap();
    reply
}

#[tokio::test]
async fn embed_mounts_native_code_beside_wasm() {
    built("hello").await;
    let scratch = Scratch::new();
    let (_child, address) = program("embed", &scratch).await;
    for (request, body) in [("GET /", "Hello from an embedded host!"), ("GET /native/sum/2/3", "5")] {
        let reply = ask(&address, request, "accept: */*", b"").await;
        assert!(reply.contains("x-greeted-by: wasm") && reply.contains("x-embedded: yes"), "{reply}");
        assert!(reply.trim_end().ends_with(body), "{reply}");
    }
}

#[tokio::test]
async fn saas_takes_a_plugin_from_upload_to_call_and_keeps_it_private() {
    let (scratch, acme) = (Scratch::new(), "x-api-key: acme-key");
    let (mut child, address) = program("saas", &scratch).await;
    let refusal = ask(&address, "PUT /plugins/mine", acme, b"no wasm").await;
    assert!(refusal.contains(" 422 ") && refusal.contains("not a WebAssembly file"), "{refusal}");
    let wasm = std::fs::read(guests::wasm("probe")).unwrap();
    assert!(ask(&address, "PUT /plugins/mine", acme, &wasm).await.ends_with("mine is ready\n"));
    child.kill().await.unwrap();

    let (_child, address) = program("saas", &scratch).await;
    let reply = ask(&address, "GET /plugins/mine/inspect?a=1", acme, b"").await;
    assert!(reply.contains("x-powered-by: saas") && reply.contains("target=/inspect?a=1"), "{reply}");
    assert!(!reply.contains("acme-key"), "{reply}");
    for (request, field, status) in [
        ("GET /plugins/mine/spin", acme, " 504 "),
        ("GET /plugins/mine/allocate/100", acme, " 500 "),
        ("GET /plugins/mine/count", "x-api-key: globex-key", " 404 "),
        ("GET /count", "host: mine.acme.localhost", " 404 "),
    ] {
        assert!(ask(&address, request, field, b"").await.contains(status), "{request} {field}");
    }
}

#[tokio::test]
async fn gateway_lets_only_a_caller_with_a_key_through_to_the_pool() {
    let (dir, scratch) = (built("gateway").await, Scratch::new());
    let mut manifest = std::fs::read_to_string(dir.join("hostler.toml")).unwrap().replace("build = ", "# ");
    let pool = futures_util::future::join_all([(); 3].map(|()| Upstream::start())).await;
    for (upstream, port) in pool.iter().zip(9001..) {
        manifest =
            manifest.replace(&format!("\"http://127.0.0.1:{port}\""), &format!("{:?}", upstream.url()));
    }
    scratch.write_bytes("app0/gateway.wasm", &std::fs::read(dir.join("gateway.wasm")).unwrap());
    let host = Host::start_in(scratch, &[manifest], "").await;
    crate::secrets::set(&host, "gateway", "key.ada", "sesame\n").await;
    for (client, left) in host.clients().await.iter().cycle().zip((940..1000).rev()) {
        assert_eq!(client.get("/api/x").await.status, 401);
        let ada = client.request("GET", "/api/x").header("authorization", "Basic YWRhOnNlc2FtZQ==");
        let reply = client.send(ada, hostler::Body::empty()).await;
        assert_eq!(reply.header("x-requests-left"), left.to_string());
        assert!(!reply.shows(&["target=/x", "header:x-caller=ada"]).await.contains("authorization"));
    }
    assert!(pool.iter().all(|upstream| upstream.requests() > 0));
}
