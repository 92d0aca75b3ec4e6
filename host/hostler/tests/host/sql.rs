//! An app's SQL database.

use futures_util::future::join_all;

use crate::data::{ask, shop};
use crate::support::ms;

#[tokio::test]
async fn parameters_stay_values_and_errors_say_what_is_wrong() {
    let (_host, client) = shop("").await;
    assert_eq!(
        ask(&client, "/script", "CREATE TABLE t (v TEXT UNIQUE); CREATE INDEX i ON t (v);").await,
        "ran"
    );
    let insert =
        async || ask(&client, "/sql?');DROP/**/TABLE/**/t;--", "INSERT INTO t VALUES (?) RETURNING v").await;
    assert_eq!(insert().await, r#"[Text("');DROP/**/TABLE/**/t;--")];"#);
    assert!(insert().await.contains("Conflict"));
    assert_eq!(
        ask(&client, "/sql", "SELECT count(*), 1.5, NULL, x'07' FROM t").await,
        "[Integer(1), Real(1.5), Null, Blob([7])];"
    );
    let bounded = "SELECT instr('héllo', 'l'), replace(1.0, '.', ','), trim('xax', 'x'), instr(NULL, 'a')";
    assert_eq!(ask(&client, "/sql", bounded).await, r#"[Integer(3), Text("1,0"), Text("a"), Null];"#);
    assert!(
        ask(&client, "/sql", "SELECT instr(zeroblob(800000), zeroblob(400000))").await.contains("multiply")
    );
    assert!(ask(&client, "/sql", "SELECT * FROM missing").await.contains("no such table: missing"));
}

#[tokio::test]
async fn nothing_else_can_be_attached_loaded_or_written() {
    let (host, client) = shop("").await;
    for statement in [
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "SELECT load_extension('other')",
        "PRAGMA max_page_count = 1000000000",
        "PRAGMA journal_mode = OFF",
        "PRAGMA database_list",
        "SELECT file FROM pragma_database_list",
        "CREATE TEMP TABLE t (v)",
    ] {
        for route in ["/sql", "/script"] {
            assert!(ask(&client, route, statement).await.starts_with("Error::"), "{route} {statement}");
        }
    }
    assert!(!host.scratch.path("other.db").exists());
}

#[tokio::test]
async fn however_a_request_ends_its_open_transaction_is_rolled_back() {
    let (_host, client) = shop("").await;
    ask(&client, "/script", "CREATE TABLE t (v)").await;
    for ending in ["SELECT 1", "nonsense", "trap", "hang"] {
        _ = tokio::time::timeout(
            ms(1000),
            client.post("/sql", format!("BEGIN\nINSERT INTO t VALUES ('lost')\n{ending}")),
        )
        .await;
        let after =
            ask(&client, "/sql", "BEGIN\nINSERT INTO t VALUES ('kept')\nCOMMIT\nSELECT DISTINCT v FROM t")
                .await;
        assert_eq!(after, r#"[Text("kept")];"#, "{ending}");
    }
}

#[tokio::test]
async fn transactions_that_read_and_then_write_take_turns() {
    let (_host, client) = shop("").await;
    ask(&client, "/script", "CREATE TABLE t (v); INSERT INTO t VALUES (0)").await;
    let answers = join_all(
        (0..64).map(|_| ask(&client, "/sql", "BEGIN\nSELECT v FROM t\nUPDATE t SET v = v + 1\nCOMMIT")),
    )
    .await;
    assert!((0..64).all(|count| answers.contains(&format!("[Integer({count})];"))), "{answers:?}");
}

#[tokio::test]
async fn a_query_is_held_to_the_requests_time_and_memory() {
    let (host, client) = shop("limits = { cpu = '500ms', memory = '16MiB' }").await;
    let (endless, before) =
        ("WITH RECURSIVE n(v) AS (SELECT 1 UNION ALL SELECT v + 1 FROM n)", host.status("VmHWM"));
    for query in [
        "SELECT max(v) FROM n",
        "SELECT zeroblob(100000) FROM n",
        "SELECT randomblob(100000) FROM n ORDER BY v DESC",
    ] {
        let (status, text) = client.post("/sql", format!("{endless} {query}")).await.outcome().await;
        assert!(status >= 500 || text.starts_with("Error::"), "{query}: {text}");
        assert_eq!(ask(&client, "/sql", "SELECT 1").await, "[Integer(1)];");
    }
    assert!(host.status("VmHWM") < before + 100 * 1024);
    let spent = host.cpu();
    tokio::time::sleep(ms(1000)).await;
    assert!(host.cpu() < spent + 20, "a query is still running");
}
