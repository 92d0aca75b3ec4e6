//! Flags, the operator's file, `build` and the compiled cache.

use crate::support::{Host, Scratch, app, hostler};

#[tokio::test]
async fn a_wrong_flag_file_or_port_is_named_with_its_remedy() {
    let scratch = Scratch::new();
    let busy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = busy.local_addr().unwrap().to_string();
    scratch.refuses(&["serve", "--http", "8080"], &["--http", "127.0.0.1:8080"]).await;
    scratch.refuses(&["serve", "--cert", "a.pem"], &["--key"]).await;
    scratch
        .refuses(&["serve", "--http", &busy, "--https", "off"], &[&busy, "in use", "choose another"])
        .await;
    scratch.refuses(&["serve", "--http", "fd:3", "--https", "off"], &["LISTEN_FDS"]).await;
    scratch.refuses(&["check", "nowhere"], &["nowhere", "hostler.toml"]).await;
    for (line, wanted) in [
        (&*format!("http = ['{busy}']"), "in use"),
        ("limits.bodies = 1", "unknown field"),
        ("pool.instances = 0", "nonzero"),
    ] {
        scratch.write("server.toml", &format!("https = []\n{line}"));
        scratch.refuses(&["serve", "--config", "server.toml"], &["server.toml:2:", wanted]).await;
    }
    scratch.write("hostler.toml", &app("twin", "probe", ""));
    scratch.refuses(&[&["serve", ".", "."], &Host::FREE_PORTS[..]].concat(), &["two apps are named"]).await;
}

#[tokio::test]
async fn new_names_a_missing_tool_and_overwrites_nothing() {
    let scratch = Scratch::new();
    let without_tools = async |words: &[&str]| {
        let output =
            hostler().args(words).env("CC", "false").current_dir(scratch.path("")).output().await.unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains("missing") && text.contains("apt-get install clang-19"), "{text}");
        output.status.success()
    };
    assert!(without_tools(&["new", "app", "--lang", "C"]).await && without_tools(&["doctor"]).await);
    assert!(!without_tools(&["build", "app"]).await);
    scratch.refuses(&["new", "app"], &["not empty"]).await;
    scratch.write("app/hostler-sdk/hostler.h", "stale");
    scratch.run(&["sdk", "app", "--lang", "c"]).await.unwrap();
    assert_ne!(std::fs::read(scratch.path("app/hostler-sdk/hostler.h")).unwrap(), b"stale");
    assert!(scratch.run(&["completions", "bash"]).await.unwrap().contains("--middleware"));
}

#[tokio::test]
async fn check_shows_what_is_denied_and_a_traps_entry_has_stderr_and_then_names() {
    let host = Host::with(&app("shop", "probe", "")).await;
    let report = host.run(&["check", "app0"]).await;
    assert!(
        ["hostler:http  serial", "KiB", "imports wasi:sockets", "denied  sockets"]
            .iter()
            .all(|text| report.contains(text)),
        "{report}"
    );
    host.clients().await[0].get("/trap").await;
    host.logs(&["| stderr: the probe gives up"]).await;
    assert!(
        host.log().split_once("| stderr: the probe gives up").unwrap().1.contains("probe::handler::handle")
    );
}

#[tokio::test]
async fn only_build_and_dev_run_build_commands() {
    let scratch = Scratch::new();
    let manifest = |build: &str| {
        format!(
            "name = 'a'\nroutes = [{{ path = '/', handler = 'c' }}]\n[components.c]\nwasm = 'c.wasm'\nbuild = \"{build}\""
        )
    };
    scratch.write("app/hostler.toml", &manifest("exit 3"));
    scratch.refuses(&["build", "app"], &[r#"the build of "c" failed"#]).await;
    scratch.write("app/hostler.toml", &manifest("cp '@probe' c.wasm"));
    scratch.refuses(&[&["serve", "app"], &Host::FREE_PORTS[..]].concat(), &["run `hostler build`"]).await;
    let host =
        Host::spawn(scratch, hostler().args(["dev", "app", "--state", ".hostler"]).args(Host::FREE_PORTS))
            .await;
    assert_eq!(host.clients().await[0].get("/").await.text().await, "hello");
}

#[tokio::test]
async fn compiled_code_is_cached_and_a_damaged_entry_is_replaced() {
    let cache = tempfile::tempdir().unwrap();
    let serve = async || {
        let scratch = Scratch::new();
        std::fs::remove_file(scratch.path(".hostler/cache")).unwrap();
        std::os::unix::fs::symlink(cache.path(), scratch.path(".hostler/cache")).unwrap();
        let host = Host::start_in(scratch, &[app("a", "probe", "")], "").await;
        assert_eq!(host.clients().await[0].get("/").await.text().await, "hello");
        let only = |folder: &std::path::Path| folder.read_dir().unwrap().next().unwrap().unwrap().path();
        let entry = only(&only(cache.path()));
        (entry.metadata().unwrap().modified().unwrap(), entry)
    };
    let (written, entry) = serve().await;
    assert_eq!(serve().await.0, written);
    std::fs::remove_file(&entry).unwrap();
    std::fs::write(&entry, "damaged").unwrap();
    assert!(serve().await.1.metadata().unwrap().len() > 1000);
}
