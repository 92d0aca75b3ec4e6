//! Who may use the admin API, and what an upload may name.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use hostler::admin::{Client, Deploy};
use hostler::{Bundle, Folder, Report};
use http::Method;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Host, Scratch, hostler};

#[tokio::test]
async fn only_the_owner_can_open_the_socket_however_long_its_path() {
    let scratch = Scratch::new();
    let state = "deep/".repeat(30);
    scratch.refuses(&["apps", "--state", &state], &["no server answers", "hostler serve"]).await;
    let mut host = Host::serve(&scratch, &["--state", &state]).await;
    host.run(&["apps", "--state", &state]).await;
    for name in ["admin", "admin/socket", "data"] {
        assert_eq!(
            scratch.path(&state).join(name).metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{name}"
        );
    }
    host.signal(rustix::process::Signal::TERM);
    assert!(host.exit().await.success());
}

#[tokio::test]
async fn remote_admin_needs_tls_and_a_token_that_is_stored_hashed_and_can_be_revoked() {
    let scratch = Scratch::new();
    let mut host = Host::start_in(scratch.clone(), &[], "admin = '127.0.0.1:0'").await;
    let url = host.says().await.strip_prefix("admin API on ").unwrap().to_owned();
    let remote = async |url: &str, token: &str, command: &[&str]| {
        scratch.run_remote(url, token, command).await.map_or_else(|error| error, |_| "ok".into())
    };
    scratch.version("app", 1, "");
    let token = host.run(&["tokens", "create", "ci"]).await.trim().to_owned();
    assert!(remote(&url, "hostler_guess", &["deploy", "app"]).await.contains("missing, wrong or revoked"));
    assert!(remote(&url.replace("https", "http"), &token, &["apps"]).await.contains("only over TLS"));
    assert!(remote(&format!("https://{}", host.target.https), &token, &["apps"]).await.contains("404"));
    assert!(remote(&url, &token, &["tokens", "create", "more"]).await.contains("only on the server"));
    assert_eq!(remote(&url, &token, &["deploy", "app"]).await, "ok");
    assert_eq!(host.version().await, "1");

    let admin = crate::support::client::Target {
        https: url["https://".len()..].parse().unwrap(),
        ..host.target.clone()
    };
    for client in admin.clients("localhost").await {
        assert_eq!(client.call("DELETE", "/v1/apps/shop").await.status, 401, "{client}");
    }
    for file in scratch.path(".hostler/data").read_dir().unwrap() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).contains(&token[8..])
        );
    }
    assert!(host.run(&["tokens", "list"]).await.contains("ci"));
    host.run(&["tokens", "revoke", "ci"]).await;
    assert!(remote(&url, &token, &["apps"]).await.contains("revoked"));
}

#[tokio::test]
async fn a_manifest_cannot_name_a_file_outside_its_upload() {
    let host = Host::serve(&Scratch::new(), &[]).await;
    host.scratch.version("app", 1, "");
    let client = Client::local(&host.scratch.path(".hostler"));
    let mut bundle = Bundle::read(&Folder::open(&host.scratch.path("app")).unwrap()).unwrap();
    // The component's path is absolute, and the file is right there on the server's disk.
    bundle.files.retain(|path, _| path == "hostler.toml");
    let refusal = client.deploy(&bundle, None, |_, _| {}).await.unwrap_err();
    assert!(refusal.to_string().contains("it is not in the upload"), "{refusal}");

    let unsent = Deploy { files: [("hostler.toml".into(), "0".repeat(64))].into(), canary: None };
    let refusal = client.call::<Report>(Method::POST, &["deploys"], "", &unsent).await.unwrap_err();
    assert!(refusal.to_string().contains("upload it"), "{refusal}");
    let refusal =
        client.call::<()>(Method::PUT, &["blobs", &"0".repeat(64)], "", &"other").await.unwrap_err();
    assert!(refusal.to_string().contains("SHA-256"), "{refusal}");
}

#[tokio::test]
async fn logs_follow_an_app_across_deploys() {
    let host = Host::serve(&Scratch::new(), &[]).await;
    host.deploy(1, &[]).await;
    let mut follower = hostler()
        .args(["logs", "shop", "--follow"])
        .current_dir(host.scratch.path(""))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut sees = async |text: &str| while !lines.next_line().await.unwrap().unwrap().contains(text) {};
    sees("version 1 is live").await;
    host.deploy(2, &[]).await;
    let id = host.clients().await[0].get("/trap").await.header("x-request-id");
    tokio::time::timeout(crate::support::ms(5000), sees(&format!("request={id} wasm trap"))).await.unwrap();
    assert!(host.run(&["logs", "shop"]).await.contains("stderr: the probe gives up"));
}
