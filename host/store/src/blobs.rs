//! Files, by the SHA-256 of their content.

use bytes::Bytes;
use hostler_core::disk::digest;
use rusqlite::{OptionalExtension, params};

use crate::{Result, Store, now};

impl Store {
    /// Which of these are not stored. The rest are noted as wanted, since a deploy is about to name them.
    pub async fn missing(&self, digests: Vec<String>) -> Result<Vec<String>> {
        self.transact(|db| {
            let mut want = db.prepare("UPDATE blobs SET wanted = ? WHERE digest = ?")?;
            let absent = |digest: String| {
                want.execute(params![now(), digest]).map(|found| (found == 0).then_some(digest)).transpose()
            };
            Ok(digests.into_iter().filter_map(absent).collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// Returns the digest.
    pub async fn put(&self, content: Bytes) -> Result<String> {
        self.transact(move |db| {
            let digest = digest(&content);
            db.execute(
                "INSERT INTO blobs VALUES (?1, ?2) ON CONFLICT DO UPDATE SET wanted = ?2",
                params![digest, now()],
            )?;
            db.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", params![digest, &*content])?;
            Ok(digest)
        })
        .await
    }

    pub async fn get(&self, digest: String) -> Result<Option<Bytes>> {
        let query = "SELECT content FROM contents WHERE digest = ?";
        self.transact(|db| {
            Ok(db.query_row(query, [digest], |row| row.get::<_, Vec<u8>>(0)).optional()?.map(Bytes::from))
        })
        .await
    }

    /// Deletes the files that no version lists and nobody has wanted since `cutoff`, and returns their digests.
    pub async fn collect(&self, cutoff: i64) -> Result<Vec<String>> {
        self.transact(move |db| {
            let mut delete = db.prepare(
                "DELETE FROM blobs WHERE wanted < ? AND NOT EXISTS (SELECT 1 FROM files WHERE files.digest = blobs.digest)
                 RETURNING digest",
            )?;
            Ok(delete.query_map([cutoff], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use crate::{App, Canary, Store, now};

    #[tokio::test]
    async fn an_app_reopens_whole_and_only_unlisted_files_are_collected() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("db")).unwrap();
        let (listed, loose) =
            (store.put("listed".into()).await.unwrap(), store.put("loose".into()).await.unwrap());
        let mut app = App::new("acme", "shop");
        app.deploy([("a".into(), listed.clone())].into(), None, 1);
        app.deploy(
            [("b".into(), listed.clone())].into(),
            Some(Canary { percent: 5, sticky: Some("ip".into()) }),
            2,
        );
        store.save(app.clone()).await.unwrap();
        let mut broken = app.clone();
        broken.deploy([("c".into(), "not stored".into())].into(), None, 3);
        assert!(store.save(broken).await.is_err());

        let store = Store::open(&folder.path().join("db")).unwrap();
        assert_eq!(store.apps().await.unwrap(), [app.clone()]);
        assert!(store.collect(now() - 60).await.unwrap().is_empty());
        assert_eq!(store.collect(now() + 1).await.unwrap(), [&*loose]);
        assert_eq!(store.missing(vec![listed.clone(), loose.clone()]).await.unwrap(), [loose]);
        store.remove(&app).await.unwrap();
        assert_eq!(store.collect(now() + 1).await.unwrap(), [listed]);
    }
}
