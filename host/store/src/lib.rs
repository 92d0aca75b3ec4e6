//! What a server keeps across restarts: tenants, their apps, their versions, their files by content hash, tokens,
//! and each app's secrets and data. One node keeps it in SQLite, and a fleet shares it in PostgreSQL.
//!
//! Every change is one transaction that is on disk before it returns, so a crash or a full disk leaves either all of
//! it or none.

mod apps;
mod blobs;
mod changes;
mod data;
mod db;
mod error;
mod history;
mod moving;
mod postgres;
mod schema;
mod secrets;
mod tenants;
mod tokens;
mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::{SystemTime, UNIX_EPOCH};

pub use changes::{Change, Kind};
pub use data::AppData;
pub use error::{Error, Result};
pub use history::{App, Canary, Listing, Rights, Status, Version};
pub use postgres::{Channel, DatabaseOptions, Fleet, Node, Note};
use rusqlite::{Connection, OpenFlags};
pub use schema::FORMAT;
pub use tenants::Tenant;
pub use tokens::Token;
use tokio::sync::Mutex;

#[derive(Clone)]
pub struct Store {
    backend: Backend,
    /// Holds a folder for each app that has data in SQLite, and backups on their way.
    apps: Arc<PathBuf>,
    vaults: Arc<data::Vaults>,
    /// The last change that this node has taken in.
    revision: Arc<AtomicI64>,
}

#[derive(Clone)]
enum Backend {
    Sqlite(Arc<Mutex<Connection>>),
    Postgres(Arc<Fleet>),
}

impl Store {
    /// Makes the database if there is none, and migrates one from an earlier release.
    pub async fn open(folder: &Path, database: &DatabaseOptions) -> Result<Self> {
        let store = Self::connect(folder, database, OpenFlags::default()).await?;
        match store.backend.clone() {
            Backend::Sqlite(connection) => {
                tokio::task::spawn_blocking(move || schema::prepare(&mut connection.blocking_lock()))
                    .await??;
                // Any that has no app is from a restore that was cut short.
                store.write(|db| db.execute("DELETE FROM folders WHERE app IS NULL", &[])).await?;
            }
            Backend::Postgres(_) => store.write(postgres::schema::prepare).await?,
        }
        store.remove_orphans().await?;
        store.skip_changes().await?;
        Ok(store)
    }

    /// For reading apps and their files beside a running server, which may be of an earlier release. It migrates nothing.
    pub async fn inspect(folder: &Path, database: &DatabaseOptions) -> Result<Self> {
        Self::connect(folder, database, OpenFlags::SQLITE_OPEN_READ_ONLY).await
    }

    async fn connect(folder: &Path, database: &DatabaseOptions, flags: OpenFlags) -> Result<Self> {
        data::sqlite::heap::install();
        let backend = match &database.url {
            Some(url) => Backend::Postgres(Fleet::new(url, database.connections)?.into()),
            None => Backend::Sqlite(Arc::new(
                Connection::open_with_flags(folder.join("hostler.db"), flags)?.into(),
            )),
        };
        let halves = if let Backend::Postgres(fleet) = &backend { Some(fleet.halves) } else { None };
        Ok(Self {
            backend,
            apps: folder.join("apps").into(),
            vaults: data::Vaults::new(halves).into(),
            revision: Arc::default(),
        })
    }

    /// `None` on a single node.
    pub fn fleet(&self) -> Option<&Arc<Fleet>> {
        match &self.backend {
            Backend::Sqlite(_) => None,
            Backend::Postgres(fleet) => Some(fleet),
        }
    }

    /// What the other nodes know this one by.
    fn node(&self) -> String {
        self.fleet().map(|fleet| fleet.node.clone()).unwrap_or_default()
    }
}

/// Seconds since 1970.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64)
}
