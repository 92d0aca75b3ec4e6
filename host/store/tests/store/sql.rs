//! An app's SQL, in what the two dialects share.

use futures_util::future::join_all;
use hostler_core::Cause;
use hostler_core::data::Value::{Blob, Integer, Null, Real, Text};

use crate::support::{Call, Place, pause};

both!(
    values_come_back_as_they_went_in,
    a_transaction_outlives_an_error_and_not_its_call,
    writers_take_turns,
    a_query_is_held_to_its_time_and_memory,
    a_full_budget_stops_writes_until_there_is_room,
);

const COUNT: &str = "WITH RECURSIVE n(v) AS (SELECT 1 UNION ALL SELECT v + 1 FROM n)";

async fn values_come_back_as_they_went_in(place: &Place) {
    let mut call = Call::on(&place.shop().await);
    call.script("CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, i INTEGER, r REAL, s TEXT, b BLOB) STRICT; -- done").await.unwrap();
    let rows = [
        vec![
            Integer(1),
            Integer(i64::MIN),
            Real(0.1 + 0.2),
            Text("'); DROP TABLE t; -- ? $1 \\".into()),
            Blob(vec![0, 255]),
        ],
        vec![Integer(2), Null, Null, Null, Null],
    ];
    for row in &rows {
        let added =
            call.run("INSERT INTO t (i, r, s, b) VALUES (?, ?, ?, ?)", Some(row[1..].into())).await.unwrap();
        assert_eq!(added.changed, 1);
    }
    assert_eq!(
        call.run("SELECT * FROM t WHERE ?1 IS NULL OR i = ?1 ORDER BY id", Some(vec![Null]))
            .await
            .unwrap()
            .rows,
        rows
    );
    assert_eq!(
        call.run("SELECT id, s AS name FROM t WHERE id > ?", Some(vec![Real(2.5)])).await.unwrap().columns,
        ["id", "name"]
    );
    assert_eq!(
        call.rows("SELECT count(*), sum(id * 10000), avg(-id), 0.000025, 1 < 2 FROM t").await,
        "[[Integer(2), Integer(30000), Real(-1.5), Real(2.5e-5), Integer(1)]]"
    );
    assert!(call.run("SELECT ?", Some(Vec::new())).await.is_err());
    assert!(call.script("SELECT * FROM missing").await.unwrap_err().detail.contains("missing"));
}

async fn a_transaction_outlives_an_error_and_not_its_call(place: &Place) {
    let shop = place.shop().await;
    let mut call = Call::on(&shop);
    call.script("CREATE TABLE t (v INTEGER UNIQUE); BEGIN; INSERT INTO t VALUES (1)").await.unwrap();
    assert_eq!(call.script("INSERT INTO t VALUES (1)").await.unwrap_err().cause, Cause::Conflict);
    call.script("SAVEPOINT s; INSERT INTO t VALUES (2); ROLLBACK TO s; COMMIT").await.unwrap();
    assert!(call.script("COMMIT").await.is_err());
    call.script("BEGIN IMMEDIATE; INSERT INTO t VALUES (3)").await.unwrap();
    assert_eq!(Call::on(&shop).rows("SELECT v FROM t").await, "[[Integer(1)]]");
    call = Call::on(&shop);
    call.script("INSERT INTO t VALUES (4)").await.unwrap();
    assert_eq!(call.rows("SELECT v FROM t ORDER BY v").await, "[[Integer(1)], [Integer(4)]]");
}

async fn writers_take_turns(place: &Place) {
    let shop = place.shop().await;
    // In a fleet, half of them are on another node.
    let nodes = [shop.clone(), if place.database.url.is_some() { place.shop().await } else { shop.clone() }];
    let add = async |number: usize| {
        let mut call = Call::on(&nodes[number % 2]);
        call.script("CREATE TABLE IF NOT EXISTS t (v INTEGER); BEGIN").await.unwrap();
        let count = call.run("SELECT count(*) FROM t", Some(Vec::new())).await.unwrap().rows.remove(0);
        call.run("INSERT INTO t VALUES (?)", Some(count)).await.unwrap();
        call.script("COMMIT").await.unwrap();
    };
    join_all((0..32).map(add)).await;
    assert_eq!(Call::on(&shop).rows("SELECT count(DISTINCT v) FROM t").await, "[[Integer(32)]]");
}

async fn a_query_is_held_to_its_time_and_memory(place: &Place) {
    let mut call = Call::on(&place.shop().await);
    call.script("CREATE TABLE t (v INTEGER)").await.unwrap();
    let endless = call.script(&format!("{COUNT} INSERT INTO t SELECT v FROM n WHERE v < 0")).await;
    assert_eq!(endless.unwrap_err().cause, Cause::Timeout);
    let wide = format!("{COUNT} SELECT '{}' FROM n", "x".repeat(100_000));
    assert!(call.run(&wide, Some(Vec::new())).await.unwrap_err().detail.contains("limits.memory"));
    // The endless one was the writer.
    call.script("INSERT INTO t VALUES (1)").await.unwrap();
}

async fn a_full_budget_stops_writes_until_there_is_room(place: &Place) {
    let store = place.open().await;
    store.set_data_budget("acme", 1 << 20, 10);
    let (mut call, mut rng) = (Call::on(&store.data("acme", "shop")), fastrand::Rng::with_seed(1));
    let make = "CREATE TABLE IF NOT EXISTS t (v BLOB)";
    call.script(make).await.unwrap();
    let mut add = async |call: &mut Call| {
        pause(100).await;
        call.run("INSERT INTO t VALUES (?)", Some(vec![Blob((0..200_000).map(|_| rng.u8(..)).collect())]))
            .await
    };
    let mut added = 0;
    let refusal = loop {
        match add(&mut call).await {
            Ok(_) => added += 1,
            Err(failure) => break failure,
        }
        assert!(added < 10);
    };
    assert_eq!((refusal.cause, added >= 4), (Cause::Full, true));
    call.script(make).await.unwrap();
    assert_eq!(call.rows("SELECT count(*) FROM t").await, format!("[[Integer({added})]]"));
    call.script(&format!("DROP TABLE t; {make}")).await.unwrap();
    add(&mut call).await.unwrap();
}
