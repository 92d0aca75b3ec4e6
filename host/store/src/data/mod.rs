//! Each app's key-value store and SQL database, which together are its folder.
//!
//! The state says which folder is whose. So a purge or a restore is one transaction there, and a connection that is still
//! open to the old data can never touch the new.

mod backup;
mod kv;
pub(crate) mod postgres;
pub(crate) mod sqlite;
mod vault;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hostler_core::data::{Data, Operation, Relay, Secrets, Sql};
use hostler_core::{Cause, Failure, Period, within};
use parking_lot::RwLock;
use tokio::sync::{Mutex, OwnedMutexGuard};

use self::vault::Vault;
pub(crate) use self::vault::Vaults;
use crate::db::values;
use crate::{Channel, Error, Kind, Result, Store};

const MAX_STATEMENT: usize = 1 << 20;
/// For another call's transaction to end; then 503.
const WAIT: Period = Period::seconds(10);

pub struct AppData {
    pub(crate) store: Store,
    pub(crate) tenant: String,
    pub(crate) app: String,
    vault: Arc<Vault>,
    secrets: Arc<Secrets>,
    /// Found or made on first use.
    folder: RwLock<Option<Arc<Folder>>>,
    pub(crate) changing: Mutex<()>,
    is_purged: AtomicBool,
}

struct Folder {
    queue: kv::Queue,
    home: Home,
}

enum Home {
    Sqlite(sqlite::kv::Keys, Arc<sqlite::sql::Database>),
    Postgres(Arc<postgres::Folder>),
}

async fn writer_turn(writer: &Arc<Mutex<()>>) -> std::result::Result<OwnedMutexGuard<()>, Failure> {
    let turn = within(WAIT, writer.clone().lock_owned()).await;
    turn.ok_or_else(|| Cause::Overloaded.because(format!("another transaction held the database for {WAIT}")))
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

    /// How many bytes the tenant's apps may store from now on, and how many of them may have a database in a fleet.
    pub fn set_data_budget(&self, tenant: &str, bytes: u64, apps: u64) {
        let vault = self.vaults.of(tenant);
        vault.set_budget(bytes);
        vault.most_apps.store(apps, SeqCst);
    }

    pub async fn data_bytes(&self, tenant: &str) -> Result<u64> {
        self.data_bytes_beside(tenant, "").await
    }

    async fn data_bytes_beside(&self, tenant: &str, app: &str) -> Result<u64> {
        if let Some(fleet) = self.fleet() {
            return postgres::used_beside(&fleet.state, tenant, app).await;
        }
        let vault = self.vaults.of(tenant);
        vault.measure(self, tenant).await?;
        Ok(vault.used_beside(app))
    }

    /// The apps that have data or secrets, as tenant and name, whether or not they are deployed.
    pub async fn keepers(&self) -> Result<Vec<(String, String)>> {
        let query =
            "SELECT tenant, app FROM folders WHERE app IS NOT NULL UNION SELECT tenant, app FROM secrets";
        self.read(|db| db.all(query, &[], |row| Ok((row.get(0)?, row.get(1)?)))).await
    }

    pub(crate) async fn remove_orphans(&self) -> Result<()> {
        let Some(fleet) = self.fleet() else {
            let apps = self.apps.clone();
            return self.write(move |db| sqlite::remove_orphans(db, &apps)).await;
        };
        // Another node may be at it too, and whatever is left goes the next time.
        if let Err(error) = postgres::databases::remove_orphans(fleet).await {
            tracing::warn!("cannot drop the databases that no app has: {error}");
        }
        Ok(())
    }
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
        self.leave();
    }

    /// The next use looks for its folder again.
    fn leave(&self) {
        *self.folder.write() = None;
    }

    /// Takes a note to this app on every node. `None` on a single node.
    pub fn relay(self: &Arc<Self>, channel: Channel) -> Option<Relay> {
        let (fleet, data) = (self.store.fleet()?.clone(), self.clone());
        Some(Box::new(move |content| {
            data.check_present()?;
            fleet.send((channel, &data.tenant, &data.app), content, &data.vault.notes)
        }))
    }

    /// Deletes its data and its secrets.
    pub async fn purge(self: &Arc<Self>) -> Result<()> {
        let (data, _turn) = (self.clone(), self.changing.lock().await);
        let delete = move |db: &crate::db::Db| {
            ["folders", "secrets"].into_iter().try_for_each(|table| {
                db.execute(
                    &format!("DELETE FROM {table} WHERE tenant = ?1 AND app = ?2"),
                    values![data.tenant, data.app],
                )
                .map(drop)
            })
        };
        self.store.change((Kind::Purged, &self.tenant, &self.app), delete).await?;
        self.disown();
        self.vault.forget(&self.app);
        self.store.remove_orphans().await
    }

    async fn folder(&self) -> Result<Arc<Folder>> {
        if let Some(folder) = self.folder.read().clone() {
            return Ok(folder);
        }
        let _turn = self.changing.lock().await;
        self.check_present()?;
        if let Some(folder) = self.folder.read().clone() {
            return Ok(folder);
        }
        let apps = self.store.fleet().is_none().then(|| self.store.apps.clone());
        if apps.is_some() {
            self.vault.measure(&self.store, &self.tenant).await?;
        }
        let (tenant, app) = (self.tenant.clone(), self.app.clone());
        // A write would wait for the whole fleet's turn.
        if let Some(fleet) = self.store.fleet()
            && let Some(row) = fleet
                .keys
                .query("SELECT id FROM folders WHERE tenant = $1 AND app = $2", &[&tenant, &app])
                .await?
                .pop()
        {
            return Ok(self.enter(row.try_get(0)?));
        }
        let find = "INSERT INTO folders (tenant, app) VALUES (?1, ?2) ON CONFLICT (tenant, app) DO UPDATE SET app = ?2 RETURNING id";
        let id = self.store.write(move |db| {
            let id = db.one(find, values![tenant, app])?;
            apps.map_or(Ok(id), |apps| sqlite::make_folder(&apps, id))
        });
        Ok(self.enter(id.await?))
    }

    fn enter(&self, id: i64) -> Arc<Folder> {
        let file = |name| self.vault.file(&self.app, self.store.apps.join(id.to_string()).join(name));
        let home = match self.store.fleet() {
            Some(fleet) => Home::Postgres(postgres::Folder::new(fleet, &self.vault, &self.tenant, id)),
            None => Home::Sqlite(
                sqlite::kv::Keys::new(file(sqlite::kv::FILE)),
                sqlite::sql::Database::new(file(sqlite::sql::FILE)),
            ),
        };
        self.folder.write().insert(Arc::new(Folder { queue: kv::Queue::new(), home })).clone()
    }
}

impl Data for AppData {
    fn peek(&self, key: &str) -> Option<Option<Bytes>> {
        match &self.folder.read().as_ref()?.home {
            Home::Sqlite(keys, _) => keys.peek(key),
            // Another node may have changed it.
            Home::Postgres(_) => None,
        }
    }

    fn apply(&self, operation: Operation) -> BoxFuture<'_, kv::Answer> {
        Box::pin(async move {
            let folder = self.folder().await?;
            folder.queue.apply(&folder.home, operation).await
        })
    }

    fn sql(self: Arc<Self>) -> Box<dyn Sql> {
        match self.store.fleet() {
            Some(_) => Box::new(postgres::sql::Session::new(self)),
            None => Box::new(sqlite::sql::Session::new(self)),
        }
    }

    fn secrets(&self) -> &Arc<Secrets> {
        &self.secrets
    }
}
