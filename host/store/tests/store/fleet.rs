//! What only PostgreSQL does: several nodes, TLS, roles, and being away.

use std::time::Duration;

use futures_util::future::join_all;
use hostler_core::Cause;
use hostler_core::data::{Data, Operation};
use hostler_store::{App, Channel, Error, Kind, Store, Tenant};

use crate::support::{Call, Place, get, pause, set};

async fn catch_up(store: &Store) -> Vec<Kind> {
    let changes = store.changes().await.unwrap();
    for change in &changes {
        store.take_in(change).await.unwrap();
    }
    changes.iter().map(|change| change.kind).collect()
}

#[tokio::test]
async fn nodes_see_each_others_writes_and_never_write_on_stale_state() {
    let place = Place::postgres().await;
    let (one, two) = (place.open().await, place.open().await);
    let shops = [one.data("acme", "shop"), two.data("acme", "shop")];
    let add =
        |number: usize| shops[number % 2].apply(Operation::Increment { key: "k".into(), by: 1, ttl: None });
    assert!(join_all((0..500).map(add)).await.iter().all(Result::is_ok));
    assert_eq!(get(&shops[0], "k").await.unwrap(), b"500");

    one.save(App::new("acme", "shop"), None).await.unwrap();
    shops[0].set_secret("key".into(), "v".into(), None).await.unwrap();
    assert!(matches!(two.save(App::new("acme", "blog"), None).await, Err(Error::Stale)));
    assert!(matches!(shops[1].purge().await, Err(Error::Stale)));
    assert_eq!(catch_up(&two).await, [Kind::App, Kind::Secrets]);
    assert_eq!(shops[1].secrets().load()["key"], "v");
    two.save(App::new("acme", "blog"), None).await.unwrap();

    let backup = shops[0].back_up().await.unwrap();
    shops[0].restore(backup).await.unwrap();
    assert_eq!(set(&shops[1], "k", "lost").await.unwrap_err().cause, Cause::Overloaded);
    catch_up(&two).await;
    assert_eq!(get(&shops[1], "k").await.unwrap(), b"500");

    let lease = async |store: &Store| store.lease("job".into(), Duration::from_secs(1)).await.unwrap();
    assert_eq!([lease(&one).await, lease(&two).await, lease(&one).await], [true, false, true]);
    pause(2600).await;
    assert!(lease(&two).await);
}

#[tokio::test]
async fn an_app_reaches_no_other_data_and_cannot_lift_its_limits() {
    let place = Place::postgres().await;
    let store = place.open().await;
    Call::on(&store.data("acme", "blog")).script("CREATE TABLE hidden (v TEXT)").await.unwrap();
    let shop = store.data("acme", "shop");
    let mut call = Call::on(&shop);
    assert_eq!(
        call.rows("SELECT count(*) FROM pg_class WHERE relname IN ('hidden', 'secrets')").await,
        "[[Integer(0)]]"
    );
    let open = "SELECT count(*) FROM pg_database WHERE starts_with(datname, 'hostler_') AND has_database_privilege(oid, 'CONNECT')";
    assert_eq!(call.rows(open).await, "[[Integer(1)]]");
    for statement in [
        "SELECT pg_read_file('postgresql.conf')",
        "SELECT * FROM pg_authid",
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'hostler'",
        "CREATE TABLE pg_temp.t (v TEXT)",
        "SET work_mem = '1GB'",
        "SELECT now()",
    ] {
        assert_eq!(call.script(statement).await.unwrap_err().cause, Cause::Crashed, "{statement}");
    }
    assert!(call.script("SELECT repeat('x', 100000000)").await.unwrap_err().detail.contains("limits.memory"));
    let columns = Vec::from_iter((0..700).map(|number| format!("c{number} serial"))).join(",");
    let tables = String::from_iter((0..3).map(|number| format!("CREATE TABLE t{number} ({columns});")));
    assert_eq!(call.script(&format!("BEGIN; {tables}")).await.unwrap_err().cause, Cause::BodyTooLarge);
    call.script("ROLLBACK").await.unwrap();
    store.set_data_budget("acme", u64::MAX, 2);
    assert!(
        Call::on(&store.data("acme", "third")).script("SELECT 1").await.unwrap_err().detail.contains("purge")
    );
    assert!(shop.back_up().await.unwrap_err().to_string().contains("pg_dump"));

    store.remove_tenant("acme".into()).await.unwrap();
    let left = "SELECT count(*) FROM pg_database, pg_roles WHERE starts_with(datname, 'hostler_') AND starts_with(rolname, 'hostler_')";
    assert_eq!(Call::on(&store.data("rival", "shop")).rows(left).await, "[[Integer(1)]]");
}

#[tokio::test]
async fn no_part_of_a_lost_transaction_is_committed() {
    let place = Place::postgres().await;
    let mut call = Call::on(&place.shop().await);
    call.script("CREATE TABLE t (v INTEGER); BEGIN; INSERT INTO t VALUES (1)").await.unwrap();
    assert!(call.script("SELECT now()").await.unwrap_err().detail.contains("cast it to text"));
    call.script("COMMIT; BEGIN; INSERT INTO t VALUES (2)").await.unwrap();
    for statement in ["SELECT repeat('x', 50000000)", "INSERT INTO t VALUES (3)", "COMMIT"] {
        assert!(call.script(statement).await.is_err(), "{statement}");
    }
    assert_eq!(call.rows("SELECT v FROM t").await, "[[Integer(1)]]");
}

#[tokio::test]
async fn calls_fail_softly_while_the_database_is_away_and_work_afterwards() {
    let mut place = Place::postgres().await;
    let store = place.open().await;
    let (shop, (heard, mut notes)) = (store.data("acme", "shop"), tokio::sync::mpsc::unbounded_channel());
    let (fleet, relay) = (store.fleet().unwrap().clone(), shop.relay(Channel::Topics).unwrap());
    tokio::spawn(async move { fleet.listen(move |note| heard.send(note.content).unwrap()).await });
    set(&shop, "k", "kept").await.unwrap();
    let mut call = Call::on(&shop);
    call.script("CREATE TABLE t (v INTEGER); INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2)")
        .await
        .unwrap();

    place.stop();
    pause(100).await;
    let failures = [
        set(&shop, "k", "lost").await,
        call.script("COMMIT").await,
        call.script("SELECT 1").await,
        relay(b"lost"),
    ];
    assert_eq!(failures.map(|failed| failed.unwrap_err().cause), [Cause::Overloaded; 4]);
    assert!(matches!(
        store.save_tenant(Tenant { name: "new".into(), terms: String::new() }).await,
        Err(Error::Away(_))
    ));

    place.start().await;
    assert_eq!(
        (get(&shop, "k").await.unwrap(), call.rows("SELECT v FROM t").await),
        ("kept".into(), "[[Integer(1)]]".into())
    );
    let large = vec![7; 1 << 20];
    while relay(&large).is_err() {
        pause(50).await;
    }
    assert!(notes.recv().await == Some(large));
}

#[tokio::test]
async fn a_certificate_for_another_name_and_a_wrong_password_are_refused() {
    let place = Place::postgres().await;
    for (right, wrong, cause) in
        [("@localhost", "@127.0.0.1", "certificate"), (":hostler@", ":hunter2@", "password authentication")]
    {
        let mut database = place.database.clone();
        database.url = database.url.map(|url| url.replace(right, wrong));
        let error = Store::open(place.folder.path(), &database).await.err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}
