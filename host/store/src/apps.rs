//! Apps and their versions.

use rusqlite::{Transaction, params};

use crate::{App, Canary, Error, Result, Rights, Status, Store, Version, blobs};

impl Store {
    /// In the order that they were first stored.
    pub async fn apps(&self) -> Result<Vec<App>> {
        self.transact(|db| {
            let mut query = db.prepare(
                "SELECT id, tenant, name, is_deployed, canary_percent, canary_sticky FROM apps ORDER BY id",
            )?;
            let apps = query.query_and_then([], |row| {
                let sticky = row.get(5)?;
                let canary = row.get::<_, Option<u8>>(4)?.map(|percent| Canary { percent, sticky });
                let versions = versions(db, row.get(0)?)?;
                Ok(App { tenant: row.get(1)?, name: row.get(2)?, is_deployed: row.get(3)?, canary, versions })
            })?;
            apps.collect()
        })
        .await
    }

    /// Makes the stored app equal to `app`. Every file that it lists must be stored already, by its tenant.
    pub async fn save(&self, app: App, budget: Option<u64>) -> Result<()> {
        self.transact(move |db| {
            let (percent, sticky) = app.canary.map(|canary| (canary.percent, canary.sticky)).unzip();
            let id: i64 = db.query_row(
                "INSERT INTO apps (tenant, name, is_deployed, canary_percent, canary_sticky) VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT DO UPDATE SET is_deployed = ?3, canary_percent = ?4, canary_sticky = ?5 RETURNING id",
                params![app.tenant, app.name, app.is_deployed, percent, sticky.flatten()],
                |row| row.get(0),
            )?;
            db.execute("DELETE FROM versions WHERE app = ?", [id])?;
            for Version { number, created, status, note, rights, files } in app.versions {
                db.prepare_cached("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?)")?
                    .execute(params![id, number, created, status.name(), note, rights.name()])?;
                for (path, digest) in files {
                    db.prepare_cached("INSERT INTO files VALUES (?, ?, ?, ?)")?.execute(params![id, number, path, digest])?;
                }
            }
            blobs::check_budget(db, &app.tenant, budget)
        })
        .await
    }

    pub async fn remove(&self, app: App) -> Result<()> {
        self.transact(move |db| {
            db.execute("DELETE FROM apps WHERE tenant = ? AND name = ?", [&app.tenant, &app.name])?;
            blobs::release(db, &app.tenant, app.versions.iter().flat_map(|version| version.files.values()))
        })
        .await
    }
}

fn versions(db: &Transaction, app: i64) -> Result<Vec<Version>> {
    let mut query = db.prepare_cached(
        "SELECT number, created, status, note, rights FROM versions WHERE app = ? ORDER BY number",
    )?;
    let versions = query.query_and_then([app], |row| {
        let (number, status): (u32, String) = (row.get(0)?, row.get(2)?);
        let status =
            Status::ALL.into_iter().find(|known| known.name() == status).ok_or(Error::Damaged(status))?;
        let rights: String = row.get(4)?;
        let rights =
            Rights::ALL.into_iter().find(|known| known.name() == rights).ok_or(Error::Damaged(rights))?;
        let mut files = db.prepare_cached("SELECT path, digest FROM files WHERE app = ? AND version = ?")?;
        let files =
            files.query_map(params![app, number], |row| row.try_into())?.collect::<rusqlite::Result<_>>()?;
        Ok(Version { number, created: row.get(1)?, status, note: row.get(3)?, rights, files })
    })?;
    versions.collect()
}
