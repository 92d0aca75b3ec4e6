//! The examples do what their docs say.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::support::{Host, Scratch, guests, hostler};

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
async fn embed_mounts_native_code_beside_wasm() {
    built("hello").await;
    let scratch = Scratch::new();
    // `cargo test` builds examples next to the binary.
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_hostler")).with_file_name("examples/embed");
    let mut command = tokio::process::Command::new(program);
    let mut child = command
        .arg("127.0.0.1:0")
        .current_dir(scratch.path(""))
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    for (path, body) in [("/", "Hello from an embedded host!"), ("/native/sum/2/3", "5")] {
        let mut io = tokio::net::TcpStream::connect(line.rsplit('/').next().unwrap()).await.unwrap();
        io.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut reply = String::new();
        io.read_to_string(&mut reply).await.unwrap();
        assert!(reply.contains("x-greeted-by: wasm") && reply.contains("x-embedded: yes"), "{reply}");
        assert!(reply.trim_end().ends_with(body), "{reply}");
    }
}
