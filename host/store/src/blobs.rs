//! Files, by the SHA-256 of their content.
//!
//! A tenant sees only what it has uploaded itself, so knowing a digest neither gets another's file nor shows that it
//! exists. An `owner` of `None` is the operator, who sees all.

use bytes::Bytes;
use hostler_core::disk::digest;
use rusqlite::{OptionalExtension, Transaction, params};

use crate::{Error, Result, Store, now};

const UNLISTED: &str = "NOT EXISTS (
    SELECT 1 FROM files JOIN apps ON apps.id = files.app WHERE files.digest = blobs.digest AND apps.tenant = blobs.tenant
)";

impl Store {
    /// Which of these are not stored. The rest are noted as wanted, since a deploy is about to name them.
    pub async fn missing(&self, owner: Option<String>, digests: Vec<String>) -> Result<Vec<String>> {
        self.transact(move |db| {
            let mut want = db.prepare_cached(
                "UPDATE blobs SET wanted = ?1 WHERE digest = ?2 AND (?3 IS NULL OR tenant = ?3)",
            )?;
            let absent = |digest: String| {
                want.execute(params![now(), digest, owner])
                    .map(|found| (found == 0).then_some(digest))
                    .transpose()
            };
            Ok(digests.into_iter().filter_map(absent).collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// Returns the digest. Nothing is stored if the tenant would then have more than `budget` bytes.
    pub async fn put(&self, tenant: String, content: Bytes, budget: Option<u64>) -> Result<String> {
        let hashed = content.clone();
        let digest = tokio::task::spawn_blocking(move || digest(&hashed)).await?;
        self.transact(move |db| {
            db.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", params![digest, &*content])?;
            db.execute(
                "INSERT INTO blobs VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET wanted = ?4",
                params![tenant, digest, content.len() as i64, now()],
            )?;
            check_budget(db, &tenant, budget)?;
            Ok(digest)
        })
        .await
    }

    pub async fn get(&self, owner: Option<String>, digest: String) -> Result<Option<Bytes>> {
        let query = "SELECT content FROM contents WHERE digest = ?1
                     AND (?2 IS NULL OR EXISTS (SELECT 1 FROM blobs WHERE tenant = ?2 AND digest = ?1))";
        self.transact(move |db| {
            let content =
                db.prepare_cached(query)?.query_row(params![digest, owner], |row| row.get::<_, Vec<u8>>(0));
            Ok(content.optional()?.map(Bytes::from))
        })
        .await
    }

    /// What counts against the tenant's `storage` budget.
    pub async fn stored_bytes(&self, tenant: String) -> Result<u64> {
        self.transact(move |db| stored_bytes(db, &tenant)).await
    }

    /// Deletes the files that no version lists and nobody has wanted since `cutoff`, and returns their digests.
    pub async fn collect(&self, cutoff: i64) -> Result<Vec<String>> {
        self.transact(move |db| {
            db.execute(&format!("DELETE FROM blobs WHERE wanted < ? AND {UNLISTED}"), [cutoff])?;
            let mut delete = db.prepare(
                "DELETE FROM contents WHERE digest IN (SELECT digest FROM contents EXCEPT SELECT digest FROM blobs)
                 RETURNING digest",
            )?;
            Ok(delete.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }
}

/// Gives up these files of the tenant's at once, if none of its versions lists them.
pub(crate) fn release<'a>(
    db: &Transaction,
    tenant: &str,
    digests: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let mut delete =
        db.prepare_cached(&format!("DELETE FROM blobs WHERE tenant = ? AND digest = ? AND {UNLISTED}"))?;
    for digest in digests {
        delete.execute([tenant, digest])?;
    }
    Ok(())
}

/// Each file, and each mention of one in a version, also counts for the rows that it takes.
fn stored_bytes(db: &Transaction, tenant: &str) -> Result<u64> {
    let sum = "SELECT (SELECT total(size + 1024) FROM blobs WHERE tenant = ?1)
                    + (SELECT total(length(path) + 256) FROM files JOIN apps ON apps.id = files.app WHERE tenant = ?1)
                    + (SELECT total(length(value) + 1024) FROM secrets WHERE tenant = ?1)";
    Ok(db.prepare_cached(sum)?.query_row([tenant], |row| row.get::<_, f64>(0))? as u64)
}

pub(crate) fn check_budget(db: &Transaction, tenant: &str, budget: Option<u64>) -> Result<()> {
    let Some(budget) = budget else { return Ok(()) };
    match stored_bytes(db, tenant)? {
        bytes if bytes > budget => Err(Error::OverBudget(bytes)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use crate::{App, Canary, Error, Rights, Store, Tenant, now};

    async fn open(folder: &tempfile::TempDir) -> Store {
        let store = Store::open(folder.path()).unwrap();
        for name in ["acme", "rival"] {
            store.save_tenant(Tenant { name: name.into(), terms: String::new() }).await.unwrap();
        }
        store
    }

    #[tokio::test]
    async fn an_app_reopens_whole_and_only_unlisted_files_are_collected() {
        let folder = tempfile::tempdir().unwrap();
        let store = open(&folder).await;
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

        let store = open(&folder).await;
        assert_eq!(store.apps().await.unwrap(), [app.clone()]);
        assert!(store.collect(now() - 60).await.unwrap().is_empty());
        assert_eq!(store.collect(now() + 1).await.unwrap(), [&*loose]);
        assert_eq!(store.missing(None, vec![listed.clone(), loose.clone()]).await.unwrap(), [loose]);
        store.remove(app).await.unwrap();
        assert_eq!(store.stored_bytes("acme".into()).await.unwrap(), 0);
        assert_eq!(store.collect(0).await.unwrap(), [listed]);
    }

    #[tokio::test]
    async fn a_tenant_sees_and_pays_for_its_own_files_only() {
        let folder = tempfile::tempdir().unwrap();
        let store = open(&folder).await;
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
}
