//! The key-value store.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use hostler_core::Cause;
use hostler_core::data::{Data, Operation, Outcome};

use crate::support::{Place, get, pause, set};

both!(
    batches_of_any_writes_agree_with_a_map,
    keys_expire,
    a_full_budget_refuses_only_growth,
    a_backup_restores_the_keys
);

async fn batches_of_any_writes_agree_with_a_map(place: &Place) {
    let (shop, mut rng, mut model) =
        (place.shop().await, fastrand::Rng::with_seed(3), BTreeMap::<String, Bytes>::new());
    let word = |rng: &mut fastrand::Rng| {
        String::from_iter((0..rng.usize(..3)).filter_map(|_| rng.choice(['a', '%', 'é', '\0'])))
    };
    let value = |rng: &mut fastrand::Rng| {
        Bytes::from(rng.choice(["".into(), "1".into(), "0".repeat(99), "0".repeat(100)]).unwrap())
    };
    get(&shop, "").await;
    for _ in 0..100 {
        let mut write = |rng: &mut fastrand::Rng| {
            let (key, new, ttl) = (word(rng), value(rng), None);
            match rng.u8(..4) {
                0 => (
                    Operation::Delete { key: key.clone() },
                    Some(Outcome::Done(model.remove(&key).is_some())),
                ),
                1 => {
                    model.insert(key.clone(), new.clone());
                    (Operation::Set { key, value: new, ttl }, Some(Outcome::Done(true)))
                }
                2 => {
                    let held = model.get(&key).map_or(Some(0), |held| {
                        str::from_utf8(held).unwrap().parse().ok().filter(|_| held.len() < 99)
                    });
                    model.extend(held.map(|held: i64| (key.clone(), (held + 2).to_string().into())));
                    (Operation::Increment { key, by: 2, ttl }, held.map(|held| Outcome::Number(held + 2)))
                }
                _ => {
                    let old = rng.bool().then(|| value(rng));
                    let is_same = model.get(&key) == old.as_ref();
                    model.extend(is_same.then(|| (key.clone(), new.clone())));
                    (Operation::Swap { key, old, new: Some(new), ttl }, Some(Outcome::Done(is_same)))
                }
            }
        };
        let (operations, wanted): (Vec<_>, Vec<_>) = (0..rng.usize(1..20)).map(|_| write(&mut rng)).unzip();
        let outcomes = join_all(operations.iter().map(|operation| shop.apply(operation.clone()))).await;
        assert_eq!(Vec::from_iter(outcomes.into_iter().map(Result::ok)), wanted, "{operations:?}");

        let (prefix, after, skip) = (word(&mut rng), rng.bool().then(|| word(&mut rng)), rng.usize(..2));
        assert_eq!(get(&shop, &prefix).await.as_deref(), model.get(&prefix).map(|value| &**value));
        let all = model
            .keys()
            .filter(|key| key.starts_with(&prefix) && Some(*key) > after.as_ref())
            .skip(skip)
            .cloned();
        let wanted = Outcome::Keys { keys: all.clone().take(2).collect(), has_more: all.count() > 2 };
        assert_eq!(
            shop.apply(Operation::List { prefix, after, skip: skip as u64, limit: 2 }).await.unwrap(),
            wanted
        );
    }
}

async fn keys_expire(place: &Place) {
    let shop = place.shop().await;
    let add = async |millis| {
        let ttl = Some(Duration::from_millis(millis));
        shop.apply(Operation::Increment { key: "k".into(), by: 1, ttl }).await.unwrap().number()
    };
    assert_eq!((add(1500).await, add(u64::MAX).await), (1, 2));
    pause(1600).await;
    assert_eq!(get(&shop, "k").await, None);
    assert_eq!((add(u64::MAX).await, get(&shop, "k").await), (1, Some("1".into())));
}

async fn a_full_budget_refuses_only_growth(place: &Place) {
    let store = place.open().await;
    store.set_data_budget("acme", 1 << 20, 10);
    let (shop, blog, large) = (store.data("acme", "shop"), store.data("acme", "blog"), vec![7; 600_000]);
    set(&shop, "a", &*large).await.unwrap();
    assert!((600_000..700_000).contains(&store.data_bytes("acme").await.unwrap()));
    let (refused, small) = tokio::join!(set(&blog, "b", &*large), set(&blog, "c", "fits"));
    assert_eq!((refused.unwrap_err().cause, small.is_ok()), (Cause::Full, true));
    set(&store.data("rival", "shop"), "a", &*large).await.unwrap();
    shop.apply(Operation::Delete { key: "a".into() }).await.unwrap();
    set(&blog, "b", &*large).await.unwrap();
    assert_eq!(set(&blog, "d", vec![0; 5 << 20]).await.unwrap_err().cause, Cause::BodyTooLarge);
}

async fn a_backup_restores_the_keys(place: &Place) {
    let shop = place.shop().await;
    set(&shop, "k\0é", [0, 255]).await.unwrap();
    let backup = shop.back_up().await.unwrap();
    set(&shop, "later", "v").await.unwrap();
    assert!(shop.restore(shop.scratch_file().unwrap()).await.is_err());
    assert!(get(&shop, "later").await.is_some());
    shop.restore(backup).await.unwrap();
    assert_eq!((get(&shop, "k\0é").await, get(&shop, "later").await), (Some(vec![0, 255]), None));
}
