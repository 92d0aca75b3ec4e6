//! An app's data as one SQLite file: its SQL database, with two more tables for the format and the key-value entries.

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;
use tempfile::NamedTempFile;

use super::{AppData, kv, make_folder, sql};
use crate::{Error, Result};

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
        let make = move || {
            folder.sql.file.open()?.execute("VACUUM INTO ?", [copy.path().to_str()])?;
            let db = kv::open(&folder.kv.file)?;
            db.execute("ATTACH ? AS copy", [copy.path().to_str()])?;
            db.execute_batch(&format!(
                "CREATE TABLE copy.hostler_backup AS SELECT {FORMAT} AS format;
                 CREATE TABLE copy.hostler_entries AS SELECT key, value, expires FROM main.entries;"
            ))?;
            Ok(copy)
        };
        self.vault.run(make).await?
    }

    /// Puts the backup in the place of all the app's data, in one step, or changes nothing.
    pub async fn restore(self: &Arc<Self>, backup: NamedTempFile) -> Result<()> {
        let _turn = self.changing.lock().await;
        self.check_present()?;
        self.vault.measure(&self.store, &self.tenant).await?;
        let size = backup.as_file().metadata()?.len();
        if size > self.vault.room_for(&self.app) {
            return Err(Error::Refused(format!(
                "the backup has {size} bytes, which is over the tenant's `data` budget"
            )));
        }
        let (tenant, apps) = (self.tenant.clone(), self.store.apps.clone());
        let reserve = "INSERT INTO folders (tenant) VALUES (?) RETURNING id";
        let id = self
            .store
            .transact(move |db| make_folder(&apps, db.query_row(reserve, [tenant], |row| row.get(0))?))
            .await?;
        let path = self.store.apps.join(id.to_string());
        let unpacked = self.vault.run(move || unpack(backup, &path)).await?;
        let (data, is_sound) = (self.clone(), unpacked.is_ok());
        let adopt = self.store.transact(move |db| {
            if is_sound {
                db.execute("DELETE FROM folders WHERE tenant = ? AND app = ?", [&data.tenant, &data.app])?;
                db.execute("UPDATE folders SET app = ? WHERE id = ?", rusqlite::params![data.app, id])?;
            }
            Ok(db.execute("DELETE FROM folders WHERE id = ? AND app IS NULL", [id])?)
        });
        adopt.await?;
        if is_sound {
            self.vault.forget(&self.app);
            self.enter(id);
        }
        self.store.remove_orphans().await.and(unpacked)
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
