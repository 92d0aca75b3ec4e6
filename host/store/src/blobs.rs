//! Files, by the SHA-256 of their content.
//!
//! A tenant sees only what it has uploaded itself, so knowing a digest neither gets another's file nor shows that it
//! exists. An `owner` of `None` is the operator, who sees all.

use std::collections::BTreeSet;

use bytes::Bytes;
use hostler_core::disk::digest;

use crate::db::{Db, values};
use crate::{Error, Result, Store, now};

const UNLISTED: &str = "NOT EXISTS (
    SELECT 1 FROM files JOIN apps ON apps.id = files.app WHERE files.digest = blobs.digest AND apps.tenant = blobs.tenant
)";

impl Store {
    /// Which of these are not stored. The rest are noted as wanted, since a deploy is about to name them.
    pub async fn missing(&self, owner: Option<String>, digests: Vec<String>) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        // A few at a time, since every other write waits meanwhile.
        for digests in digests.chunks(1000) {
            let (owner, digests) = (owner.clone(), digests.to_vec());
            let want = "UPDATE blobs SET wanted = ?1 WHERE digest = ?2 AND tenant = coalesce(?3, tenant)";
            let check = move |db: &Db| {
                let absent = |digest: String| {
                    db.execute(want, values![now(), digest, owner])
                        .map(|found| (found == 0).then_some(digest))
                        .transpose()
                };
                digests.into_iter().filter_map(absent).collect::<Result<Vec<_>>>()
            };
            missing.extend(self.write(check).await?);
        }
        Ok(missing)
    }

    /// Returns the digest. Nothing is stored if the tenant would then have more than `budget` bytes.
    pub async fn put(&self, tenant: String, content: Bytes, budget: Option<u64>) -> Result<String> {
        let hashed = content.clone();
        let digest = tokio::task::spawn_blocking(move || digest(&hashed)).await?;
        self.write(move |db| {
            db.execute("INSERT INTO contents VALUES (?1, ?2) ON CONFLICT DO NOTHING", values![digest, &*content])?;
            db.execute(
                "INSERT INTO blobs VALUES (?1, ?2, ?3, ?4) ON CONFLICT (tenant, digest) DO UPDATE SET wanted = ?4",
                values![tenant, digest, content.len() as i64, now()],
            )?;
            check_budget(db, &tenant, budget)?;
            Ok(digest)
        })
        .await
    }

    pub async fn get(&self, owner: Option<String>, digest: String) -> Result<Option<Bytes>> {
        let query = "SELECT content FROM contents WHERE digest = ?1
                     AND (CAST(?2 AS TEXT) IS NULL OR EXISTS (SELECT 1 FROM blobs WHERE tenant = ?2 AND digest = ?1))";
        self.read(move |db| Ok(db.find::<Vec<u8>>(query, values![digest, owner])?.map(Bytes::from))).await
    }

    /// What counts against the tenant's `storage` budget.
    pub async fn stored_bytes(&self, tenant: String) -> Result<u64> {
        self.read(move |db| stored_bytes(db, &tenant)).await
    }

    /// Deletes the files that no version lists and nobody has wanted since `cutoff`, and returns their digests.
    pub async fn collect(&self, cutoff: i64) -> Result<Vec<String>> {
        self.write(move |db| {
            db.execute(&format!("DELETE FROM blobs WHERE wanted < ?1 AND {UNLISTED}"), values![cutoff])?;
            let delete = "DELETE FROM contents WHERE digest IN (SELECT digest FROM contents EXCEPT SELECT digest FROM blobs)
                          RETURNING digest";
            db.all(delete, &[], |row| row.get(0))
        })
        .await
    }

    /// Of every file that is stored.
    pub async fn digests(&self) -> Result<BTreeSet<String>> {
        self.read(|db| db.all("SELECT digest FROM contents", &[], |row| row.get(0))).await
    }
}

/// Gives up these files of the tenant's at once, if none of its versions lists them.
pub(crate) fn release(db: &Db, tenant: &str, digests: BTreeSet<&String>) -> Result<()> {
    let delete = format!("DELETE FROM blobs WHERE tenant = ?1 AND digest = ?2 AND {UNLISTED}");
    digests.into_iter().try_for_each(|digest| db.execute(&delete, values![tenant, digest]).map(drop))
}

/// Each file, and each mention of one in a version, also counts for the rows that it takes.
fn stored_bytes(db: &Db, tenant: &str) -> Result<u64> {
    let sum = "SELECT (SELECT coalesce(sum(size + 1024), 0) FROM blobs WHERE tenant = ?1)
                    + (SELECT coalesce(sum(length(path) + 256), 0) FROM files JOIN apps ON apps.id = files.app WHERE tenant = ?1)
                    + (SELECT coalesce(sum(octet_length(value) + 1024), 0) FROM secrets WHERE tenant = ?1)";
    Ok(db.one::<i64>(sum, values![tenant])? as u64)
}

pub(crate) fn check_budget(db: &Db, tenant: &str, budget: Option<u64>) -> Result<()> {
    let Some(budget) = budget else { return Ok(()) };
    match stored_bytes(db, tenant)? {
        bytes if bytes > budget => Err(Error::OverBudget(bytes)),
        _ => Ok(()),
    }
}
