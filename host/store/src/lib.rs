//! What a server keeps across restarts: tenants, their apps, their versions, their files by content hash, and tokens.
//!
//! Every change is one transaction that is on disk before it returns, so a crash or a full disk leaves either all of
//! it or none.
#![forbid(unsafe_code)]

mod apps;
mod blobs;
mod history;
mod schema;
mod tenants;
mod tokens;

use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

pub use history::{App, Canary, Listing, Status, Version};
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
    #[error("the state is in format {0}, and this Hostler reads up to {FORMAT}")]
    TooNew(u32),
    #[error("the state database holds something that Hostler did not write: {0}")]
    Damaged(String),
    #[error("the state database failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

impl Store {
    /// Makes the database if there is none, and migrates one from an earlier release. It blocks.
    pub fn open(file: &Path) -> Result<Self> {
        let mut connection = Connection::open(file)?;
        schema::prepare(&mut connection)?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// Off the workers, since a commit waits for the disk.
    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Taken first, so that a crowd of callers waits without a thread for each.
        let mut connection = self.0.clone().lock_owned().await;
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
