//! An app's data in a fleet. Its keys are rows beside the state. Its SQL has a database of its own, which it enters as a
//! role that may enter no other.

mod arrival;
pub mod databases;
mod dialect;
mod kv;
pub mod sql;
mod tokens;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OnceCell};

pub use self::arrival::Arrival;
use super::Vault;
use crate::postgres::{Login, Pool};
use crate::{Error, Fleet, Result};

/// Measuring a database looks at each of its files, so a run of writes does it only this often.
const MEASURE_EVERY: Duration = Duration::from_millis(250);

pub struct Folder {
    pub id: i64,
    fleet: Arc<Fleet>,
    vault: Arc<Vault>,
    tenant: String,
    login: OnceCell<Arc<Login>>,
    writer: Arc<Mutex<()>>,
    /// When the budget was last seen to have room.
    had_room: parking_lot::Mutex<Option<Instant>>,
    is_measure_due: AtomicBool,
}

pub async fn used_beside(pool: &Arc<Pool>, tenant: &str, app: &str) -> Result<u64> {
    let rows = pool
        .query("SELECT sum(bytes)::bigint FROM usage WHERE tenant = $1 AND app <> $2", &[&tenant, &app])
        .await?;
    Ok(rows.first().and_then(|row| row.try_get::<_, i64>(0).ok()).unwrap_or(0) as u64)
}

/// Until this node hears of the purge or the restore.
fn replaced() -> Error {
    Error::Away("the app's data has just been replaced".into())
}

impl Folder {
    pub(super) fn new(fleet: &Arc<Fleet>, vault: &Arc<Vault>, tenant: &str, id: i64) -> Arc<Self> {
        let (login, writer, had_room, is_measure_due) = Default::default();
        Arc::new(Self {
            id,
            fleet: fleet.clone(),
            vault: vault.clone(),
            tenant: tenant.into(),
            login,
            writer,
            had_room,
            is_measure_due,
        })
    }

    /// The database is made on first use, in a task that goes on if the call gives up.
    async fn login(self: &Arc<Self>) -> Result<Arc<Login>> {
        if let Some(login) = self.login.get() {
            return Ok(login.clone());
        }
        let folder = self.clone();
        let make = async move {
            let find = async || {
                let _turn = folder.vault.sessions.acquire().await;
                databases::find_or_make(
                    &folder.fleet,
                    folder.id,
                    &folder.tenant,
                    folder.vault.most_apps.load(Relaxed),
                )
                .await
            };
            folder.login.get_or_try_init(find).await.cloned()
        };
        tokio::spawn(make).await?
    }

    pub async fn check_has_no_sql(&self) -> Result<()> {
        databases::find(&self.fleet, self.id).await?.map_or(Ok(()), |login| {
            Err(Error::Refused(format!(
                "this app's SQL is in the PostgreSQL database {}, which a backup file cannot hold\n  = back it up with pg_dump",
                login.name
            )))
        })
    }

    async fn has_room(&self) -> Result<bool> {
        if self.had_room.lock().is_some_and(|then| then.elapsed() < MEASURE_EVERY) {
            return Ok(true);
        }
        self.measure().await?;
        let has_room = used_beside(&self.fleet.keys, &self.tenant, "").await? < self.vault.budget();
        *self.had_room.lock() = has_room.then(Instant::now);
        Ok(has_room)
    }

    async fn measure(&self) -> Result<()> {
        let measure = "WITH now AS (SELECT greatest(pg_database_size(name) - empty_bytes, 0) AS size FROM databases WHERE folder = $1)
                       UPDATE databases SET bytes = size FROM now WHERE folder = $1 AND bytes <> size";
        self.fleet.keys.query(measure, &[&self.id]).await.map(drop)
    }

    /// So that the last of a run of writes is counted too.
    fn measure_soon(self: &Arc<Self>) {
        if !self.is_measure_due.swap(true, Relaxed) {
            let folder = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(MEASURE_EVERY).await;
                folder.is_measure_due.store(false, Relaxed);
                folder.measure().await
            });
        }
    }
}
