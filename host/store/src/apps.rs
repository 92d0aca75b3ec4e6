//! Apps and their versions.

use crate::db::{Db, values};
use crate::{App, Canary, Error, Kind, Result, Rights, Status, Store, Version, blobs};

const APPS: &str = "SELECT id, tenant, name, is_deployed, canary_percent, canary_sticky FROM apps";

impl Store {
    /// In the order that they were first stored.
    pub async fn apps(&self) -> Result<Vec<App>> {
        self.read(|db| apps(db, &format!("{APPS} ORDER BY id"), &[])).await
    }

    pub async fn app(&self, tenant: String, name: String) -> Result<Option<App>> {
        self.read(move |db| {
            Ok(apps(db, &format!("{APPS} WHERE tenant = ?1 AND name = ?2"), values![tenant, name])?.pop())
        })
        .await
    }

    /// Makes the stored app equal to `app`. Every file that it lists must be stored already, by its tenant.
    pub async fn save(&self, app: App, budget: Option<u64>) -> Result<()> {
        self.change((Kind::App, &app.tenant.clone(), &app.name.clone()), move |db| {
            let (percent, sticky) = app.canary.map(|canary| (canary.percent, canary.sticky)).unzip();
            let id: i64 = db.one(
                "INSERT INTO apps (tenant, name, is_deployed, canary_percent, canary_sticky) VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT (tenant, name) DO UPDATE SET is_deployed = ?3, canary_percent = ?4, canary_sticky = ?5 RETURNING id",
                values![app.tenant, app.name, app.is_deployed, percent, sticky.flatten()],
            )?;
            // A version's files never change, and writing them all again would be a round trip for each.
            let stored = versions(db, id)?;
            let is_same = |a: &Version, b: &Version| a.number == b.number && a.files == b.files;
            for gone in stored.iter().filter(|old| !app.versions.iter().any(|new| is_same(old, new))) {
                db.execute("DELETE FROM versions WHERE app = ?1 AND number = ?2", values![id, gone.number])?;
            }
            for version in app.versions.iter().filter(|version| !stored.contains(version)) {
                let Version { number, created, status, note, rights, files } = version;
                db.execute(
                    "INSERT INTO versions VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                     ON CONFLICT (app, number) DO UPDATE SET created = ?3, status = ?4, note = ?5, rights = ?6",
                    values![id, number, created, status.name(), note, rights.name()],
                )?;
                if !stored.iter().any(|old| is_same(old, version)) {
                    for (path, digest) in files {
                        // The removal of another app may have released it since it was uploaded.
                        let own = "INSERT INTO blobs SELECT CAST(?1 AS TEXT), digest, octet_length(content), CAST(?3 AS BIGINT)
                                   FROM contents WHERE digest = ?2 ON CONFLICT DO NOTHING";
                        db.execute(own, values![app.tenant, digest, created])?;
                        db.execute("INSERT INTO files VALUES (?1, ?2, ?3, ?4)", values![id, number, path, digest])?;
                    }
                }
            }
            blobs::check_budget(db, &app.tenant, budget)
        })
        .await
    }

    pub async fn remove(&self, app: App) -> Result<()> {
        self.change((Kind::AppRemoved, &app.tenant.clone(), &app.name.clone()), move |db| {
            db.execute("DELETE FROM apps WHERE tenant = ?1 AND name = ?2", values![app.tenant, app.name])?;
            blobs::release(
                db,
                &app.tenant,
                app.versions.iter().flat_map(|version| version.files.values()).collect(),
            )
        })
        .await
    }
}

fn apps(db: &Db, query: &str, parameters: &[rusqlite::types::ValueRef]) -> Result<Vec<App>> {
    let rows: Vec<_> = db.all(query, parameters, Ok)?;
    let app = |row: crate::db::Row| {
        let sticky = row.get(5)?;
        let canary = row.get::<Option<u8>>(4)?.map(|percent| Canary { percent, sticky });
        let versions = versions(db, row.get(0)?)?;
        Ok(App { tenant: row.get(1)?, name: row.get(2)?, is_deployed: row.get(3)?, canary, versions })
    };
    rows.into_iter().map(app).collect()
}

fn versions(db: &Db, app: i64) -> Result<Vec<Version>> {
    let query = "SELECT number, created, status, note, rights FROM versions WHERE app = ?1 ORDER BY number";
    let mut versions: Vec<Version> = db.all(query, values![app], |row| {
        let (status, rights): (String, String) = (row.get(2)?, row.get(4)?);
        let status =
            Status::ALL.into_iter().find(|known| known.name() == status).ok_or(Error::Damaged(status))?;
        let rights =
            Rights::ALL.into_iter().find(|known| known.name() == rights).ok_or(Error::Damaged(rights))?;
        Ok(Version {
            number: row.get(0)?,
            created: row.get(1)?,
            status,
            note: row.get(3)?,
            rights,
            files: Default::default(),
        })
    })?;
    db.each("SELECT version, path, digest FROM files WHERE app = ?1", values![app], |row| {
        let (number, file): (u32, _) = (row.get(0)?, (row.get(1)?, row.get(2)?));
        if let Some(version) = versions.iter_mut().find(|version| version.number == number) {
            version.files.extend([file]);
        }
        Ok(())
    })?;
    Ok(versions)
}
