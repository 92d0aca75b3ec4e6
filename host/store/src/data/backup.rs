//! An app's data as one SQLite file: its SQL database, with two more tables for the format and the key-value entries.

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;
use tempfile::NamedTempFile;

use super::sqlite::{kv, make_folder, sql};
use super::{AppData, Home, postgres};
use crate::db::{Db, values};
use crate::{Error, Fleet, Kind, Result};

const FORMAT: u32 = 1;

impl AppData {
    /// An empty file on the disk that the data is on.
    pub fn scratch_file(&self) -> Result<NamedTempFile> {
        hostler_core::disk::private_dir(&self.store.apps)?;
        hostler_core::disk::remove_leftovers(&self.store.apps);
        Ok(NamedTempFile::new_in(&*self.store.apps)?)
    }

    /// Each of its two parts is as it was at one moment. Guests go on writing meanwhile.
    pub async fn back_up(&self) -> Result<NamedTempFile> {
        let (folder, copy) = (self.folder().await?, self.scratch_file()?);
        let mark = format!("CREATE TABLE copy.hostler_backup AS SELECT {FORMAT} AS format");
        let (keys, database) = match &folder.home {
            Home::Sqlite(keys, database) => (keys.clone(), database.clone()),
            Home::Postgres(folder) => {
                folder.check_has_no_sql().await?;
                let id = folder.id;
                let make = move |db: &Db| {
                    let file = Connection::open_in_memory()?;
                    file.execute("ATTACH ? AS copy", [copy.path().to_str()])?;
                    file.execute_batch(&format!("BEGIN; {mark}; CREATE TABLE copy.hostler_entries (key TEXT, value BLOB, expires INTEGER)"))?;
                    db.each(
                        "SELECT key, value, expires FROM entries WHERE folder = ?1",
                        values![id],
                        |row| {
                            Db::Sqlite(&file)
                                .execute(
                                    "INSERT INTO hostler_entries VALUES (CAST(?1 AS TEXT), ?2, ?3)",
                                    &row.values(),
                                )
                                .map(drop)
                        },
                    )?;
                    file.execute_batch("COMMIT")?;
                    Ok(copy)
                };
                // A fleet's node has few connections for its state.
                let _turn = self.vault.backup.lock().await;
                return self.store.read(make).await;
            }
        };
        let make = move || {
            database.file.open()?.execute("VACUUM INTO ?", [copy.path().to_str()])?;
            let db = kv::open(&keys.file)?;
            db.execute("ATTACH ? AS copy", [copy.path().to_str()])?;
            db.execute_batch(&format!(
                "{mark}; CREATE TABLE copy.hostler_entries AS SELECT key, value, expires FROM main.entries"
            ))?;
            Ok(copy)
        };
        self.vault.run(make).await?
    }

    /// Puts the backup in the place of all the app's data, in one step, or changes nothing.
    pub async fn restore(self: &Arc<Self>, backup: NamedTempFile) -> Result<()> {
        let _turn = self.changing.lock().await;
        self.check_present()?;
        let size = backup.as_file().metadata()?.len();
        if size
            > self.vault.budget().saturating_sub(self.store.data_bytes_beside(&self.tenant, &self.app).await?)
        {
            return Err(Error::Refused(format!(
                "the backup has {size} bytes, which is over the tenant's `data` budget"
            )));
        }
        let restored = match self.store.fleet() {
            Some(fleet) => self.restore_to(fleet, backup).await,
            None => self.restore_to_disk(backup).await,
        };
        if let Ok(id) = restored {
            self.vault.forget(&self.app);
            self.enter(id);
        }
        self.store.remove_orphans().await.and(restored.map(drop))
    }

    async fn restore_to_disk(self: &Arc<Self>, backup: NamedTempFile) -> Result<i64> {
        let (data, apps) = (self.clone(), self.store.apps.clone());
        let id = self.store.write(move |db| make_folder(&apps, data.reserve(db)?)).await?;
        let (data, path) = (self.clone(), self.store.apps.join(id.to_string()));
        let unpacked = self.vault.run(move || unpack(backup, &path)).await?;
        let is_sound = unpacked.is_ok();
        let settle = move |db: &Db| match is_sound {
            true => data.adopt(db, id),
            false => db.execute("DELETE FROM folders WHERE id = ?1", values![id]).map(drop),
        };
        self.store.write(settle).await.and(unpacked).map(|()| id)
    }

    async fn restore_to(self: &Arc<Self>, fleet: &Arc<Fleet>, backup: NamedTempFile) -> Result<i64> {
        hostler_core::disk::private_dir(&self.store.apps)?;
        let scratch = tempfile::tempdir_in(&*self.store.apps)?;
        let (data, path) = (self.clone(), scratch.path().to_owned());
        self.vault.run(move || unpack(backup, &path)).await??;
        let arrival = Arc::new(postgres::Arrival::prepare(fleet, scratch.path().into()).await?);
        let (own, owner) = (arrival.clone(), data.clone());
        let settled = async {
            // It may take long, so not in the fleet's turn.
            let id = self
                .store
                .transact("BEGIN", move |db| owner.reserve(db).and_then(|id| own.settle(db, id).map(|()| id)))
                .await?;
            self.store
                .change((Kind::Restored, &self.tenant, &self.app), move |db| data.adopt(db, id).map(|()| id))
                .await
        };
        let settled = settled.await;
        arrival.release(fleet).await;
        settled
    }

    fn reserve(&self, db: &Db) -> Result<i64> {
        db.one("INSERT INTO folders (tenant) VALUES (?1) RETURNING id", values![self.tenant])
    }

    fn adopt(&self, db: &Db, folder: i64) -> Result<()> {
        db.execute("DELETE FROM folders WHERE tenant = ?1 AND app = ?2", values![self.tenant, self.app])?;
        db.execute("UPDATE folders SET app = ?1 WHERE id = ?2", values![self.app, folder]).map(drop)
    }
}

fn unpack(backup: NamedTempFile, folder: &Path) -> Result<()> {
    let refused = |why: &dyn std::fmt::Display| {
        Error::Refused(format!("this is not a whole backup from `hostler backup`: {why}"))
    };
    backup.persist(folder.join(sql::FILE)).map_err(|error| error.error)?.sync_all()?;
    let db = Connection::open(folder.join(sql::FILE))?;
    let format: u32 = db
        .query_row("SELECT format FROM hostler_backup", [], |row| row.get(0))
        .map_err(|error| refused(&error))?;
    if format > FORMAT {
        return Err(Error::Refused(format!(
            "the backup is in format {format}, and this Hostler reads up to {FORMAT}"
        )));
    }
    match db
        .pragma_query_value(None, "integrity_check", |row| row.get::<_, String>(0))
        .map_err(|error| refused(&error))?
    {
        verdict if verdict == "ok" => {}
        verdict => return Err(refused(&verdict)),
    }
    let mut keys = Connection::open(folder.join(kv::FILE))?;
    keys.execute_batch("PRAGMA auto_vacuum = FULL")?;
    crate::schema::migrate(&mut keys, kv::STEPS)?;
    db.execute("ATTACH ? AS keys", [folder.join(kv::FILE).to_str()])?;
    db.execute_batch(
        "INSERT INTO keys.entries SELECT key, value, expires FROM main.hostler_entries;
         DROP TABLE main.hostler_entries; DROP TABLE main.hostler_backup;",
    )?;
    Ok(std::fs::File::open(folder)?.sync_all()?)
}
