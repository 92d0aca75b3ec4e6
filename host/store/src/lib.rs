//! What a server keeps across restarts: apps, their versions, their files by content hash, and tokens.
//!
//! Every change is one transaction that is on disk before it returns, so a crash or a full disk leaves either all of
//! it or none.
#![forbid(unsafe_code)]

mod apps;
mod blobs;
mod history;
mod schema;
mod tokens;

use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

pub use history::{App, Canary, Listing, Status, Version};
use parking_lot::Mutex;
use rusqlite::{Connection, Transaction};
pub use schema::FORMAT;
pub use tokens::Token;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the state database failed: {0}")]
    Database(#[from] rusqlite::Error),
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
        let connection = self.0.clone();
        let run = move || {
            let mut connection = connection.lock();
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
