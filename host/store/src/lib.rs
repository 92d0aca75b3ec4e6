//! What a server keeps across restarts: tenants, their apps, their versions, their files by content hash, tokens,
//! and each app's secrets and data.
//!
//! Every change is one transaction that is on disk before it returns, so a crash or a full disk leaves either all of
//! it or none.

mod apps;
mod blobs;
mod data;
mod history;
mod postgres;
mod schema;
mod secrets;
mod tenants;
mod tokens;
mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

pub use data::AppData;
pub use history::{App, Canary, Listing, Rights, Status, Version};
pub use postgres::DatabaseOptions;
use rusqlite::{Connection, Transaction};
pub use schema::FORMAT;
pub use tenants::Tenant;
pub use tokens::Token;
use tokio::sync::Mutex;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the state database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("the tenant would store {0} bytes, which is over its `storage` budget")]
    OverBudget(u64),
    #[error("cannot use the state folder: {0}")]
    Disk(#[from] std::io::Error),
    #[error("{0}")]
    Refused(String),
    #[error("the state is in format {0}, and this Hostler reads up to {FORMAT}")]
    TooNew(u32),
    #[error("the state database holds something that Hostler did not write: {0}")]
    Damaged(String),
    #[error("the state database failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Store {
    connection: Arc<Mutex<Connection>>,
    /// Holds a folder for each app that has data.
    apps: Arc<PathBuf>,
    vaults: Arc<data::Vaults>,
}

impl Store {
    /// Makes the database in `folder` if there is none, and migrates one from an earlier release. It blocks.
    pub fn open(folder: &Path) -> Result<Self> {
        data::heap::install();
        let mut connection = Connection::open(folder.join("hostler.db"))?;
        schema::prepare(&mut connection)?;
        let apps = folder.join("apps");
        // Any that has no app is from a restore that was cut short.
        connection.execute("DELETE FROM folders WHERE app IS NULL", [])?;
        data::remove_orphans(&connection, &apps)?;
        Ok(Self { connection: Arc::new(Mutex::new(connection)), apps: apps.into(), vaults: Arc::default() })
    }

    /// Off the workers, since a commit waits for the disk.
    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Taken first, so that a crowd of callers waits without a thread for each.
        let mut connection = self.connection.clone().lock_owned().await;
        let run = move || {
            let transaction = connection.transaction()?;
            let value = work(&transaction)?;
            transaction.commit()?;
            Ok(value)
        };
        tokio::task::spawn_blocking(run).await?
    }
}

/// Seconds since 1970.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64)
}
