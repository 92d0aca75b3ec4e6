//! The key-value store, and what becomes of an app's data.

use std::cell::RefCell;

use futures_util::future::join_all;
use hostler::Body;

use crate::support::{Client, Host, app, eventually, ms};

/// The app `shop`, deployed from the folder `app`, and a client of it.
pub async fn shop(options: &str) -> (Host, Client) {
    let host = Host::start(&[], "").await;
    host.scratch.write("app/hostler.toml", &app("shop", "errand", options));
    host.run(&["deploy", "app"]).await;
    let client = host.clients_of("shop").await.remove(1);
    (host, client)
}

pub async fn ask(client: &Client, path: &str, body: &str) -> String {
    client.post(path, body.to_owned()).await.text().await
}

#[tokio::test]
async fn keys_are_set_swapped_listed_deleted_and_expire() {
    let (_host, client) = shop("").await;
    for (path, body, answer) in [
        ("/get/k1", "", "none"),
        ("/set/k1", "one", "set"),
        ("/get/k1", "", "one"),
        ("/swap/k1/none/two", "", "false"),
        ("/swap/k1/one/two", "", "true"),
        ("/get/k1", "", "two"),
        ("/swap/k2/none/new", "", "true"),
        ("/add/k3", "", "1"),
        ("/add/other", "", "1"),
        ("/keys/k", "", "k1,k2 true"),
        ("/keys/k?k2", "", "k3 false"),
        ("/delete/k1", "", "true"),
        ("/delete/k1", "", "false"),
        ("/get/k1", "", "none"),
        ("/set/brief?1500", "here", "set"),
        ("/get/brief", "", "here"),
    ] {
        assert_eq!(ask(&client, path, body).await, answer, "{path}");
    }
    assert!(ask(&client, "/add/k2", "").await.contains("number"));
    assert!(ask(&client, &format!("/get/{}", "k".repeat(2000)), "").await.contains("TooLarge"));
    tokio::time::sleep(ms(1500)).await;
    assert_eq!([ask(&client, "/get/brief", "").await, ask(&client, "/keys/b", "").await], ["none", " false"]);
}

#[tokio::test]
async fn the_wasi_interfaces_reach_the_same_store_and_log() {
    let (host, client) = shop("").await;
    assert_eq!(ask(&client, "/wasi/draft", "").await, r#"5 [Some(("a", [53])), None] false ["a"]"#);
    assert_eq!(ask(&client, "/wasi/draft2", "").await, r#"Some([49]) Some([51]) ["c"]"#);
    assert_eq!(ask(&client, "/get/c", "").await, "3");
    host.logs(&["warn tour: the first draft"]).await;
}

#[tokio::test]
async fn sixty_four_clients_lose_no_count() {
    let (host, client) = shop("").await;
    let clients = join_all((0..64).map(|_| host.target.connect(client.protocol, &client.host))).await;
    let counts = join_all(clients.into_iter().map(async |client| {
        let (client, mut counts) = (client.unwrap(), Vec::new());
        for _ in 0..25 {
            counts.push(ask(&client, "/add/n", "").await.parse::<u32>().unwrap());
            assert!(ask(&client, "/get/n", "").await.parse::<u32>().ok() >= counts.last().copied());
        }
        counts
    }));
    let mut counts = counts.await.concat();
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=1600));
}

#[tokio::test]
async fn every_acknowledged_write_outlives_kill_9() {
    let (host, client) = shop("").await;
    ask(&client, "/script", "CREATE TABLE t (k TEXT)").await;
    let (scratch, written) = (host.scratch.clone(), RefCell::new(Vec::new()));
    let writers = join_all((0..16).map(async |writer| {
        for number in 0.. {
            let key = format!("{writer}-{number}");
            let (path, body) =
                [(format!("/set/{key}"), "kept"), (format!("/sql?{key}"), "INSERT INTO t VALUES (?)")]
                    [writer % 2]
                    .clone();
            let request = client.request("POST", &path).body(Body::from(body)).unwrap();
            let Ok(Ok(answer)) =
                async { Ok::<_, hostler_core::BoxError>(client.try_send(request).await?.bytes().await) }
                    .await
            else {
                break;
            };
            assert_eq!(answer, ["set", ""][writer % 2]);
            written.borrow_mut().push((writer % 2, key));
        }
    }));
    tokio::join!(writers, async {
        eventually("enough writes", async || written.borrow().len() > 400).await;
        host.kill().await;
    });
    let host = Host::serve(&scratch, &[]).await;
    let client = &host.clients_of("shop").await[1];
    let rows = ask(client, "/sql", "SELECT k FROM t").await;
    for (kind, key) in written.take() {
        let is_there = if kind == 0 {
            ask(client, &format!("/get/{key}"), "").await == "kept"
        } else {
            rows.contains(&format!("{key:?}"))
        };
        assert!(is_there, "{key} is lost");
    }
}

#[tokio::test]
async fn data_outlives_deploys_and_removal_but_not_a_purge_and_is_one_apps_alone() {
    let (host, client) = shop("").await;
    ask(&client, "/set/k", "mine").await;
    host.run(&["deploy", "app", "--tenant", "rival"]).await;
    assert_eq!(ask(&host.clients_of("shop.rival").await[0], "/get/k", "").await, "none");
    host.scratch.write("app/hostler.toml", &app("shop", "errand", "reuse = 'fresh'"));
    let (deploy, remove): (&[&str], &[&str]) = (&["deploy", "app"], &["remove", "shop"]);
    for (commands, value) in [
        (&[deploy][..], "mine"),
        (&[&["rollback", "shop"]], "mine"),
        (&[remove, deploy], "mine"),
        (&[&["remove", "shop", "--purge"], deploy], "none"),
    ] {
        for command in commands {
            host.run(command).await;
        }
        assert_eq!(ask(&client, "/get/k", "").await, value, "{commands:?}");
    }
}

#[tokio::test]
async fn a_running_app_is_backed_up_and_restored_and_a_bad_file_changes_nothing() {
    let (host, client) = shop("").await;
    let write = async |value: &str| {
        ask(&client, "/set/k", value).await;
        ask(
            &client,
            &format!("/sql?{value}"),
            "CREATE TABLE IF NOT EXISTS t (v)\nDELETE FROM t\nINSERT INTO t VALUES (?)",
        )
        .await;
    };
    let read = async || ask(&client, "/get/k", "").await + &ask(&client, "/sql", "SELECT v FROM t").await;
    write("old").await;
    host.run(&["backup", "shop", "shop.backup"]).await;
    write("new").await;
    let backup = std::fs::read(host.scratch.path("shop.backup")).unwrap();
    for bad in [&backup[..backup.len() / 2], b"not a backup", b""] {
        host.scratch.write_bytes("bad", bad);
        host.scratch.refuses(&["restore", "shop", "bad"], &["backup"]).await;
        assert_eq!(read().await, r#"new[Text("new")];"#);
    }
    host.run(&["restore", "shop", "shop.backup"]).await;
    assert_eq!(read().await, r#"old[Text("old")];"#);
    write("newer").await;
    assert_eq!(read().await, r#"newer[Text("newer")];"#);
}

#[tokio::test]
async fn a_tenant_at_its_quota_is_refused_more_and_can_still_read_and_delete() {
    let (host, _) = shop("").await;
    host.run(&["tenants", "set", "acme", "data=2MiB"]).await;
    host.run(&["deploy", "app", "--tenant", "acme"]).await;
    let (client, value) = (&host.clients_of("shop.acme").await[1], "v".repeat(300_000));
    let mut answers = Vec::new();
    for key in 0..10 {
        answers.push(ask(client, &format!("/set/{key}"), &value).await);
    }
    assert!(answers[3] == "set" && answers[9].contains("Full"), "{answers:?}");
    assert!(ask(client, "/sql", "CREATE TABLE t AS SELECT zeroblob(1000000)").await.contains("Full"));
    assert!(ask(client, "/get/0", "").await == value);
    assert_eq!([ask(client, "/delete/0", "").await, ask(client, "/set/9", &value).await], ["true", "set"]);
}

#[tokio::test]
async fn a_lost_state_database_stops_the_server_and_deletes_no_data() {
    let (host, client) = shop("").await;
    ask(&client, "/set/k", "mine").await;
    let scratch = host.scratch.clone();
    host.kill().await;
    for name in ["hostler.db", "hostler.db-wal", "hostler.db-shm"] {
        _ = std::fs::remove_file(scratch.path(".hostler/data").join(name));
    }
    scratch.refuses(&[&["serve"][..], &Host::FREE_PORTS].concat(), &["newer than the state database"]).await;
    assert!(scratch.path(".hostler/data/apps/1/kv.db").exists());
}
