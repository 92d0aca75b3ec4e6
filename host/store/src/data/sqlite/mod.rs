//! An app's data on a single node: two SQLite files in a numbered folder.

mod costly;
mod file;
pub mod heap;
pub mod kv;
pub mod sql;

use std::collections::HashSet;
use std::path::Path;

pub use self::file::File;
use crate::db::Db;
use crate::{Error, Result};

/// Deletes the folders that this database once listed and no longer does.
pub fn remove_orphans(db: &Db, apps: &Path) -> Result<()> {
    let known: HashSet<i64> = db.all("SELECT id FROM folders", &[], |row| row.get::<i64>(0))?;
    let last: i64 = db.one("SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = 'folders'", &[])?;
    for entry in apps.read_dir().into_iter().flatten().flatten() {
        let (id, path) = (entry.file_name().to_str().and_then(|name| name.parse().ok()), entry.path());
        match id.filter(|id| !known.contains(id)) {
            Some(id) if id <= last => std::fs::remove_dir_all(path)?,
            // Its number would be given out again, to another app.
            Some(_) if std::fs::remove_dir(&path).is_err() => {
                return Err(Error::Refused(format!(
                    "{} has data that is newer than the state database; put the database back, or move that folder away",
                    path.display()
                )));
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn make_folder(apps: &Path, id: i64) -> Result<i64> {
    hostler_core::disk::private_dir(&apps.join(id.to_string()))?;
    // A write is only as durable as the folders that lead to it.
    apps.ancestors().take(2).try_for_each(|folder| std::fs::File::open(folder)?.sync_all())?;
    Ok(id)
}
