//! One database of an app, and its part in its tenant's budget.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hostler_core::Period;
use rusqlite::Connection;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::data::Vault;
use crate::{Result, schema};

/// A connection takes three descriptors and a cache, so over the whole server only so many are kept for their next use,
/// each for about this long.
static KEPT: Semaphore = Semaphore::const_new(256);
pub const IDLE: Period = Period::seconds(10);
const PAGE: u64 = 4096;

pub fn keep_open() -> Option<SemaphorePermit<'static>> {
    KEPT.try_acquire().ok()
}

#[derive(Clone)]
pub struct File {
    pub vault: Arc<Vault>,
    pub path: PathBuf,
    pub size: Arc<AtomicU64>,
    /// Connections that set up a new file at the same time fail, and do not wait for each other.
    pub opening: Arc<parking_lot::Mutex<()>>,
}

impl File {
    pub fn open(&self) -> Result<Connection> {
        let _turn = self.opening.lock();
        let connection = Connection::open(&self.path)?;
        // This way a file shrinks when rows are deleted, so what counts against the budget is what the disk holds.
        // Setting it is a write, which would wait for any open transaction, so only a new file gets it.
        if self.path.metadata()?.len() == 0 {
            connection.execute_batch("PRAGMA auto_vacuum = FULL")?;
        }
        connection.execute_batch("PRAGMA temp_store = MEMORY")?;
        schema::make_durable(&connection)?;
        Ok(connection)
    }

    /// Before a write: lets the file grow only as far as the budget has room. It can always stay as large as it is.
    pub fn limit(&self, connection: &Connection) -> Result<()> {
        let others = self.vault.used().saturating_sub(self.size.load(Relaxed));
        let pages = self.vault.budget().saturating_sub(others) / PAGE;
        Ok(connection.pragma_update(None, "max_page_count", pages.clamp(1, u32::MAX as u64 - 1) as u32)?)
    }

    /// After a write.
    pub fn measure(&self, connection: &Connection) -> Result<()> {
        let pages: u32 = connection.pragma_query_value(None, "page_count", |row| row.get(0))?;
        self.size.store(u64::from(pages) * PAGE, Relaxed);
        Ok(())
    }
}
