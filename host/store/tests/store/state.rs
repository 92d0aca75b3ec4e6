//! Tenants, apps, files, tokens, secrets and values.

use std::time::Duration;

use hostler_core::data::Data;
use hostler_store::{App, Canary, Error, Kind, Rights, now};

use crate::support::{Call, Place, get, set};

both!(
    an_app_reopens_whole_and_only_unlisted_files_are_collected,
    a_tenant_sees_and_pays_for_its_own_files_only,
    tokens_secrets_and_values_are_kept_and_logged,
    a_file_that_a_removal_has_just_released_is_kept_for_a_deploy,
    what_is_purged_or_removed_is_not_inherited,
);

async fn an_app_reopens_whole_and_only_unlisted_files_are_collected(place: &Place) {
    let store = place.open().await;
    let put = async |text: &'static str| store.put("acme".into(), text.into(), None).await.unwrap();
    let (listed, loose) = (put("listed").await, put("loose").await);
    let mut app = App::new("acme", "shop");
    app.deploy([("a".into(), listed.clone())].into(), None, Rights::Local, 1);
    let canary = Canary { percent: 5, sticky: Some("ip".into()) };
    app.deploy([("b".into(), listed.clone())].into(), Some(canary), Rights::Tenant, 2);
    store.save(app.clone(), None).await.unwrap();
    let mut broken = app.clone();
    broken.deploy([("c".into(), "not stored".into())].into(), None, Rights::Remote, 3);
    assert!(store.save(broken, None).await.is_err());

    let store = place.open().await;
    assert_eq!(store.apps().await.unwrap(), [app.clone()]);
    assert!(store.collect(now() - 60).await.unwrap().is_empty());
    assert_eq!(store.collect(now() + 1).await.unwrap(), [&*loose]);
    assert_eq!(store.missing(None, vec![listed.clone(), loose.clone()]).await.unwrap(), [loose]);
    store.remove(app).await.unwrap();
    assert_eq!(store.stored_bytes("acme".into()).await.unwrap(), 0);
    assert_eq!(store.collect(0).await.unwrap(), [listed]);
}

async fn a_tenant_sees_and_pays_for_its_own_files_only(place: &Place) {
    let store = place.open().await;
    let put =
        async |tenant: &str, byte| store.put(tenant.into(), vec![byte; 6000].into(), Some(10_000)).await;
    let (secret, rival) = (put("acme", 1).await.unwrap(), || Some("rival".to_owned()));
    assert_eq!(store.get(rival(), secret.clone()).await.unwrap(), None);
    assert_eq!(store.missing(rival(), vec![secret.clone()]).await.unwrap(), [&*secret]);
    assert!(matches!(put("acme", 2).await, Err(Error::OverBudget(_))));

    put("rival", 1).await.unwrap();
    store.remove_tenant("acme".into()).await.unwrap();
    assert!(store.collect(0).await.unwrap().is_empty());
    assert!(store.get(rival(), secret).await.unwrap().is_some());
}

async fn tokens_secrets_and_values_are_kept_and_logged(place: &Place) {
    let (store, acme) = (place.open().await, || Some("acme".to_owned()));
    for (tenant, secret, is_new) in [(None, "one", true), (None, "two", false), (acme(), "three", true)] {
        assert_eq!(store.add_token(tenant, "ci".into(), secret).await.unwrap(), is_new);
    }
    assert_eq!(
        Vec::from_iter(store.tokens(None).await.unwrap().into_iter().map(|token| token.tenant)),
        [None, acme()]
    );
    assert!(store.revoke_token(None, "ci".into()).await.unwrap());
    assert!(store.find_token("one").await.unwrap().is_none());
    assert_eq!(store.find_token("three").await.unwrap().unwrap().tenant, acme());

    let shop = store.data("acme", "shop");
    shop.set_secret("key".into(), "a\0\\x'é".into(), None).await.unwrap();
    shop.offer_secret("key".into(), "other".into()).await.unwrap();
    assert!(matches!(
        shop.set_secret("more".into(), "x".into(), Some(1500)).await,
        Err(Error::OverBudget(_))
    ));
    assert_eq!(store.offer_value("a/1".into(), "first".into()).await.unwrap(), "first");
    assert_eq!(store.offer_value("a/1".into(), "second".into()).await.unwrap(), "first");
    store.set_value("b/1".into(), Some("b".into())).await.unwrap();
    assert!(store.lease("job".into(), Duration::from_secs(60)).await.unwrap());
    let kinds = Vec::from_iter(store.changes().await.unwrap().iter().map(|change| change.kind));
    assert_eq!(
        kinds,
        [Kind::Tenant, Kind::Tenant, Kind::Secrets, Kind::Secrets, Kind::Values, Kind::Values, Kind::Values]
    );

    let store = place.open().await;
    let shop = store.data("acme", "shop");
    shop.load_secrets().await.unwrap();
    assert_eq!(**shop.secrets().load(), [("key".into(), "a\0\\x'é".into())].into());
    assert_eq!(store.values("a/").await.unwrap(), [("a/1".into(), "first".into())].into());
    assert!(store.changes().await.unwrap().is_empty());
}

async fn a_file_that_a_removal_has_just_released_is_kept_for_a_deploy(place: &Place) {
    let store = place.open().await;
    let digest = store.put("acme".into(), "shared".into(), None).await.unwrap();
    let [old, new] = ["old", "new"].map(|name| {
        let mut app = App::new("acme", name);
        app.deploy([("a".into(), digest.clone())].into(), None, Rights::Tenant, 1);
        app
    });
    store.save(old.clone(), None).await.unwrap();
    store.remove(old).await.unwrap();
    store.save(new, None).await.unwrap();
    assert!(store.collect(now() + 1).await.unwrap().is_empty());
    assert!(store.get(Some("acme".into()), digest).await.unwrap().is_some());
}

async fn what_is_purged_or_removed_is_not_inherited(place: &Place) {
    let store = place.open().await;
    for is_purge in [true, false] {
        let shop = store.data("acme", "shop");
        set(&shop, "k", "v").await.unwrap();
        Call::on(&shop).script("CREATE TABLE t (v TEXT)").await.unwrap();
        assert_eq!(store.keepers().await.unwrap(), [("acme".into(), "shop".into())]);
        if is_purge {
            shop.purge().await.unwrap();
        } else {
            store.remove_tenant("acme".into()).await.unwrap();
            store
                .save_tenant(hostler_store::Tenant { name: "acme".into(), terms: String::new() })
                .await
                .unwrap();
        }
        assert!(set(&shop, "k", "late").await.is_err());
        assert_eq!(store.data_bytes("acme").await.unwrap(), 0);
        let heir = store.data("acme", "shop");
        assert_eq!(get(&heir, "k").await, None);
        assert!(Call::on(&heir).script("SELECT * FROM t").await.is_err());
    }
}
