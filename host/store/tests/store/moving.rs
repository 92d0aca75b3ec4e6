//! From SQLite to PostgreSQL.

use hostler_core::Cause;
use hostler_core::data::Data;
use hostler_store::{App, Rights};

use crate::support::{Call, Place, get, set};

const SHOP: &str = "
    CREATE TABLE lines (bill INTEGER REFERENCES Bills, amount REAL CHECK (amount > 0), scan BLOB);
    CREATE TABLE Bills (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL DEFAULT 'x', follows INTEGER REFERENCES bills);
    CREATE UNIQUE INDEX by_name ON bills (name);
    CREATE VIEW totals AS SELECT bill, sum(amount) AS total FROM lines GROUP BY bill;
    WITH RECURSIVE n(v) AS (SELECT 1 UNION ALL SELECT v + 1 FROM n WHERE v < 5000) INSERT INTO bills (name) SELECT 'é' || v FROM n;
    DELETE FROM bills WHERE id = 5000;
    UPDATE bills SET follows = 4999 WHERE id = 1;
    INSERT INTO lines VALUES (1, 0.1, x'00ff'), (1, 1e300, NULL);";

#[tokio::test]
async fn a_node_moves_whole_or_not_at_all() {
    let (single, fleet) = (Place::sqlite(), Place::postgres().await);
    let (source, target) = (single.open().await, fleet.open_empty().await);
    let (mut app, digest) =
        (App::new("acme", "shop"), source.put("acme".into(), "file".into(), None).await.unwrap());
    app.is_deployed = true;
    app.deploy([("a".into(), digest.clone())].into(), None, Rights::Tenant, 1);
    source.save(app.clone(), None).await.unwrap();
    source.add_token(None, "ci".into(), "secret").await.unwrap();
    let (shop, odd, lossy) =
        (source.data("acme", "shop"), source.data("rival", "odd"), source.data("rival", "lossy"));
    shop.set_secret("key".into(), "\\x41".into(), None).await.unwrap();
    set(&shop, "k\0", "v").await.unwrap();
    Call::on(&shop).script(SHOP).await.unwrap();
    let unmovable = "CREATE VIRTUAL TABLE words USING fts5(v); CREATE TABLE t (v TEXT); CREATE TRIGGER bell AFTER INSERT ON t BEGIN SELECT 1; END";
    Call::on(&odd).script(unmovable).await.unwrap();
    Call::on(&lossy)
        .script("CREATE TABLE prices (v NUMERIC(5, 1)); INSERT INTO prices VALUES (1.25)")
        .await
        .unwrap();

    let error = target.move_from(single.folder.path(), [].into()).await.unwrap_err().to_string();
    for part in [
        "rival/odd: the table \"words\"",
        "rival/odd: the trigger \"bell\"",
        "rival/lossy: the table \"prices\": column 1",
    ] {
        assert!(error.contains(part), "{error}");
    }
    assert!(target.tenants(None).await.unwrap().is_empty());

    source.remove_tenant("rival".into()).await.unwrap();
    target.move_from(single.folder.path(), [].into()).await.unwrap();
    assert!(
        target.move_from(single.folder.path(), [].into()).await.unwrap_err().to_string().contains("already")
    );
    assert_eq!(target.apps().await.unwrap(), [app]);
    target.save(App::new("acme", "blog"), None).await.unwrap();
    assert_eq!(target.get(Some("acme".into()), digest).await.unwrap().unwrap(), "file");
    assert!(target.find_token("secret").await.unwrap().is_some());
    let (moved, restored) = (target.data("acme", "shop"), target.data("acme", "blog"));
    moved.load_secrets().await.unwrap();
    assert_eq!(moved.secrets().load()["key"], "\\x41");
    restored.restore(shop.back_up().await.unwrap()).await.unwrap();
    for data in [moved, restored] {
        assert_eq!(get(&data, "k\0").await.unwrap(), b"v");
        let mut call = Call::on(&data);
        for query in [
            "SELECT * FROM bills ORDER BY name",
            "SELECT * FROM lines ORDER BY amount",
            "SELECT * FROM totals",
        ] {
            assert!(call.rows(query).await == Call::on(&shop).rows(query).await, "{query}");
        }
        assert_eq!(
            call.rows("INSERT INTO bills DEFAULT VALUES RETURNING id, name").await,
            r#"[[Integer(5001), Text("x")]]"#
        );
        for broken in ["bills DEFAULT VALUES", "lines VALUES (9999, 1, NULL)", "lines VALUES (1, -1, NULL)"] {
            assert_eq!(
                call.script(&format!("INSERT INTO {broken}")).await.unwrap_err().cause,
                Cause::Conflict,
                "{broken}"
            );
        }
        // None is left of the move that failed.
        assert_eq!(
            call.rows("SELECT count(*) FROM pg_database WHERE starts_with(datname, 'hostler_')").await,
            "[[Integer(2)]]"
        );
    }
}
