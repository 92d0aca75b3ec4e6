//! Each app's key-value store and SQL database: two SQLite files in a folder of its own.
//!
//! The state database says which folder is whose. So a purge or a restore is one transaction there, and a connection that
//! is still open to the old files can never touch the new ones.

mod backup;
mod costly;
pub(crate) mod heap;
mod kv;
mod sql;
mod vault;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hostler_core::data::{Data, Operation, Outcome, Secrets, Sql};
use hostler_core::{Cause, Failure};
use parking_lot::RwLock;
use rusqlite::{Connection, ErrorCode};

use self::vault::Vault;
pub(crate) use self::vault::Vaults;
use crate::{Error, Result, Store};

pub struct AppData {
    pub(crate) store: Store,
    pub(crate) tenant: String,
    pub(crate) app: String,
    vault: Arc<Vault>,
    secrets: Arc<Secrets>,
    /// Found or made on first use.
    folder: RwLock<Option<Arc<Folder>>>,
    pub(crate) changing: tokio::sync::Mutex<()>,
    is_purged: AtomicBool,
}

struct Folder {
    kv: kv::Keys,
    sql: Arc<sql::Database>,
}

impl Store {
    /// The same object for as long as anyone holds it. Nothing is read or made until it is used.
    pub fn data(&self, tenant: &str, app: &str) -> Arc<AppData> {
        let vault = self.vaults.of(tenant);
        vault.app(app, || {
            let (secrets, folder, changing, is_purged) = Default::default();
            AppData {
                store: self.clone(),
                tenant: tenant.into(),
                app: app.into(),
                vault: vault.clone(),
                secrets,
                folder,
                changing,
                is_purged,
            }
        })
    }

    /// How many bytes the tenant's apps may store, from now on.
    pub fn set_data_budget(&self, tenant: &str, bytes: u64) {
        self.vaults.of(tenant).set_budget(bytes);
    }

    pub async fn data_bytes(&self, tenant: &str) -> Result<u64> {
        let vault = self.vaults.of(tenant);
        vault.measure(self, tenant).await?;
        Ok(vault.used())
    }

    /// The apps that have data or secrets, as tenant and name, whether or not they are deployed.
    pub async fn keepers(&self) -> Result<Vec<(String, String)>> {
        self.transact(|db| {
            let mut query = db.prepare(
                "SELECT tenant, app FROM folders WHERE app NOT NULL UNION SELECT tenant, app FROM secrets",
            )?;
            Ok(query.query_map([], |row| row.try_into())?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    pub(crate) async fn remove_orphans(&self) -> Result<()> {
        let apps = self.apps.clone();
        self.transact(move |db| remove_orphans(db, &apps)).await
    }
}

/// Deletes the folders that this database once listed and no longer does.
pub(crate) fn remove_orphans(db: &Connection, apps: &Path) -> Result<()> {
    let known: HashSet<i64> = db
        .prepare("SELECT id FROM folders")?
        .query_map([], |row| row.get(0))?
        .collect::<rusqlite::Result<_>>()?;
    let last: i64 =
        db.query_row("SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = 'folders'", [], |row| {
            row.get(0)
        })?;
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

impl AppData {
    pub(crate) fn check_present(&self) -> Result<()> {
        if self.is_purged.load(SeqCst) {
            Err(Error::Refused("the app's data has been purged".into()))
        } else {
            Ok(())
        }
    }

    /// Requests that are still running lose it, and never get the data of a later app of this name.
    fn disown(&self) {
        self.is_purged.store(true, SeqCst);
        *self.folder.write() = None;
    }

    /// Deletes its data and its secrets.
    pub async fn purge(self: &Arc<Self>) -> Result<()> {
        let (data, _turn) = (self.clone(), self.changing.lock().await);
        self.store
            .transact(move |db| {
                for table in ["folders", "secrets"] {
                    db.execute(
                        &format!("DELETE FROM {table} WHERE tenant = ? AND app = ?"),
                        [&data.tenant, &data.app],
                    )?;
                }
                Ok(())
            })
            .await?;
        self.disown();
        self.vault.forget(&self.app);
        self.store.remove_orphans().await
    }

    async fn folder(&self) -> Result<Arc<Folder>> {
        if let Some(folder) = self.folder.read().clone() {
            return Ok(folder);
        }
        let _turn = self.changing.lock().await;
        self.vault.measure(&self.store, &self.tenant).await?;
        self.check_present()?;
        if let Some(folder) = self.folder.read().clone() {
            return Ok(folder);
        }
        let (key, apps) = ([self.tenant.clone(), self.app.clone()], self.store.apps.clone());
        let find = "INSERT INTO folders (tenant, app) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET app = ?2 RETURNING id";
        let id = self
            .store
            .transact(move |db| make_folder(&apps, db.query_row(find, key, |row| row.get(0))?))
            .await?;
        Ok(self.enter(id))
    }

    fn enter(&self, id: i64) -> Arc<Folder> {
        let file = |name| self.vault.file(&self.app, self.store.apps.join(id.to_string()).join(name));
        let folder =
            Arc::new(Folder { kv: kv::Keys::new(file(kv::FILE)), sql: sql::Database::new(file(sql::FILE)) });
        self.folder.write().insert(folder).clone()
    }
}

fn make_folder(apps: &Path, id: i64) -> Result<i64> {
    hostler_core::disk::private_dir(&apps.join(id.to_string()))?;
    // A write is only as durable as the folders that lead to it.
    apps.ancestors().take(2).try_for_each(|folder| std::fs::File::open(folder)?.sync_all())?;
    Ok(id)
}

impl Data for AppData {
    fn peek(&self, key: &str) -> Option<Option<Bytes>> {
        self.folder.read().as_ref()?.kv.peek(key)
    }

    fn apply(&self, operation: Operation) -> BoxFuture<'_, std::result::Result<Outcome, Failure>> {
        Box::pin(async move { self.folder().await?.kv.apply(operation).await })
    }

    fn sql(self: Arc<Self>) -> Box<dyn Sql> {
        Box::new(sql::Session::new(self))
    }

    fn secrets(&self) -> &Arc<Secrets> {
        &self.secrets
    }
}

/// What a guest is told.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let Error::Database(error) = error else { return Cause::Crashed.because(error.to_string()) };
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => {
                Cause::Full.because("the tenant's `data` budget, or the disk, is full")
            }
            Some(ErrorCode::ConstraintViolation) => Cause::Conflict.because(error.to_string()),
            Some(ErrorCode::OperationInterrupted) => {
                Cause::Timeout.because("a query ran past its limits.cpu")
            }
            Some(ErrorCode::OutOfMemory) => {
                Cause::Crashed.because("a query needed more than its limits.memory")
            }
            Some(ErrorCode::TooBig) => Cause::BodyTooLarge.because(error.to_string()),
            Some(ErrorCode::DatabaseBusy) => Cause::Overloaded.because(error.to_string()),
            _ => Cause::Crashed.because(error.to_string()),
        }
    }
}
