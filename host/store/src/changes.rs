//! The log of changes, by which each node learns what the others have done.

use std::sync::atomic::Ordering::Relaxed;

use crate::db::{Db, values};
use crate::{Error, Result, Store};

/// A node that is further behind compares everything.
const KEPT: i64 = 10_000;

/// Stored by number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Tenant,
    TenantRemoved,
    App,
    AppRemoved,
    Secrets,
    Restored,
    Purged,
    Values,
    /// The log does not reach back to what this node has seen, or the database has been put back to an earlier state.
    Unknown,
}

impl Kind {
    const STORED: [Self; 8] = [
        Self::Tenant,
        Self::TenantRemoved,
        Self::App,
        Self::AppRemoved,
        Self::Secrets,
        Self::Restored,
        Self::Purged,
        Self::Values,
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub revision: i64,
    pub kind: Kind,
    pub tenant: String,
    pub app: String,
}

fn latest(db: &Db) -> Result<i64> {
    db.one("SELECT coalesce(max(revision), 0) FROM changes", &[])
}

impl Store {
    /// A write that is logged. A purge, or one to a tenant or an app, was checked against all the others, so it is [`Error::Stale`]
    /// if another node has changed any since this one last looked.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        (kind, tenant, app): (Kind, &str, &str),
        work: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (node, seen, tenant, app) = (self.node(), self.revision(), tenant.to_owned(), app.to_owned());
        self.write(move |db| {
            let (last, newer) = (Kind::AppRemoved as u8, "SELECT 1 FROM changes WHERE revision > ?1 AND kind <= ?2 AND node <> ?3 LIMIT 1");
            if (kind as u8 <= last || kind == Kind::Purged) && db.find::<u8>(newer, values![seen, last, node])?.is_some() {
                return Err(Error::Stale);
            }
            let value = work(db)?;
            // By the clock, so that no number comes twice when the database is put back to an earlier state.
            let revision = (latest(db)? + 1).max(db.now()? << 20);
            db.execute("INSERT INTO changes VALUES (?1, ?2, ?3, ?4, ?5)", values![revision, kind as u8, tenant, app, node])?;
            let oldest = "DELETE FROM changes WHERE revision <= (SELECT revision FROM changes ORDER BY revision DESC LIMIT 1 OFFSET ?1)";
            db.execute(oldest, values![KEPT])?;
            if let Db::Postgres(..) = db {
                db.script("NOTIFY hostler_changes")?;
            }
            Ok(value)
        })
        .await
    }

    pub fn revision(&self) -> i64 {
        self.revision.load(Relaxed)
    }

    pub(crate) async fn skip_changes(&self) -> Result<()> {
        self.revision.store(self.read(latest).await?, Relaxed);
        Ok(())
    }

    /// Those that this node has not taken in, its own too, the oldest first.
    pub async fn changes(&self) -> Result<Vec<Change>> {
        let seen = self.revision();
        self.read(move |db| {
            let since =
                "SELECT revision, kind, tenant, app FROM changes WHERE revision >= ?1 ORDER BY revision";
            let mut changes: Vec<_> = db.all(since, values![seen], |row| {
                let kind = Kind::STORED.get(usize::from(row.get::<u8>(1)?)).copied().unwrap_or(Kind::Unknown);
                Ok(Change { revision: row.get(0)?, kind, tenant: row.get(2)?, app: row.get(3)? })
            })?;
            match changes.first() {
                Some(first) if first.revision == seen => drop(changes.remove(0)),
                _ if seen == 0 && (changes.len() as i64) < KEPT => {}
                _ => {
                    changes = vec![Change {
                        revision: latest(db)?,
                        kind: Kind::Unknown,
                        tenant: String::new(),
                        app: String::new(),
                    }]
                }
            }
            Ok(changes)
        })
        .await
    }

    /// Brings apps' data and secrets up to the change, and counts it as seen.
    pub async fn take_in(&self, change: &Change) -> Result<()> {
        if self.fleet().is_some() {
            self.vaults.take_in(change).await?;
        }
        self.revision.store(change.revision, Relaxed);
        Ok(())
    }
}
