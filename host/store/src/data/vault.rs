//! What the databases of one tenant share: a budget of bytes, and a few threads.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use hostler_core::Period;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::AppData;
use crate::{Result, Store, schema};

/// Threads that one tenant's databases may take at once, and all tenants'.
const OWN_THREADS: usize = 4;
static THREADS: Semaphore = Semaphore::const_new(128);
/// A connection takes three descriptors and a cache, so over the whole server only so many are kept for their next use,
/// each for about this long.
static KEPT: Semaphore = Semaphore::const_new(256);
pub const IDLE: Period = Period::seconds(10);
const PAGE: u64 = 4096;

pub fn keep_open() -> Option<SemaphorePermit<'static>> {
    KEPT.try_acquire().ok()
}

#[derive(Default)]
pub struct Vaults(Mutex<HashMap<String, Arc<Vault>>>);

impl Vaults {
    pub fn of(&self, tenant: &str) -> Arc<Vault> {
        let make = || {
            let (apps, sizes, measured) = Default::default();
            Arc::new(Vault {
                budget: u64::MAX.into(),
                threads: Semaphore::new(OWN_THREADS).into(),
                apps,
                sizes,
                measured,
            })
        };
        self.0.lock().entry(tenant.into()).or_insert_with(make).clone()
    }

    pub fn disown(&self, tenant: &str) {
        let Some(vault) = self.0.lock().remove(tenant) else { return };
        vault.apps.lock().values().filter_map(Weak::upgrade).for_each(|data| data.disown());
    }
}

pub struct Vault {
    budget: AtomicU64,
    threads: Arc<Semaphore>,
    apps: Mutex<HashMap<String, Weak<AppData>>>,
    /// The bytes in use in each file, with the name of its app.
    sizes: Mutex<HashMap<PathBuf, (String, Arc<AtomicU64>)>>,
    measured: OnceCell<()>,
}

impl Vault {
    pub fn app(&self, name: &str, make: impl FnOnce() -> AppData) -> Arc<AppData> {
        let mut apps = self.apps.lock();
        if apps.len() == apps.capacity() {
            apps.retain(|_, data| data.strong_count() > 0);
        }
        let known = apps.get(name).and_then(Weak::upgrade).filter(|data| data.check_present().is_ok());
        known.unwrap_or_else(|| {
            let data = Arc::new(make());
            apps.insert(name.into(), Arc::downgrade(&data));
            data
        })
    }

    pub fn set_budget(&self, bytes: u64) {
        self.budget.store(bytes, Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.sizes.lock().values().map(|(_, size)| size.load(Relaxed)).sum()
    }

    /// How much the app may have in all.
    pub fn room_for(&self, app: &str) -> u64 {
        let others: u64 = self
            .sizes
            .lock()
            .values()
            .filter(|(name, _)| name != app)
            .map(|(_, size)| size.load(Relaxed))
            .sum();
        self.budget.load(Relaxed).saturating_sub(others)
    }

    pub fn forget(&self, app: &str) {
        self.sizes.lock().retain(|_, (name, _)| name != app);
    }

    pub fn file(self: &Arc<Self>, app: &str, path: PathBuf) -> File {
        let size = || (app.into(), Arc::new(path.metadata().map_or(0, |file| file.len()).into()));
        let size = self.sizes.lock().entry(path.clone()).or_insert_with(size).1.clone();
        File { vault: self.clone(), path, size }
    }

    /// Counts the files of all the tenant's apps, the removed ones too. It does so once.
    pub async fn measure(self: &Arc<Self>, store: &Store, tenant: &str) -> Result<()> {
        let (vault, apps, tenant) = (self.clone(), store.apps.clone(), tenant.to_owned());
        let count = || {
            store.transact(move |db| {
                let mut folders =
                    db.prepare_cached("SELECT id, app FROM folders WHERE tenant = ? AND app NOT NULL")?;
                for folder in folders.query_map([tenant], |row| row.try_into())? {
                    let (id, app): (i64, String) = folder?;
                    for name in [super::kv::FILE, super::sql::FILE] {
                        vault.file(&app, apps.join(id.to_string()).join(name));
                    }
                }
                Ok(())
            })
        };
        self.measured.get_or_try_init(count).await.copied()
    }

    /// Runs it to its end on another thread, even if the caller gives up.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let turns: (Option<OwnedSemaphorePermit>, _) =
            (self.threads.clone().acquire_owned().await.ok(), THREADS.acquire().await);
        Ok(tokio::task::spawn_blocking(move || (work(), turns).0).await?)
    }
}

/// One database of an app.
#[derive(Clone)]
pub struct File {
    pub vault: Arc<Vault>,
    pub path: PathBuf,
    size: Arc<AtomicU64>,
}

impl File {
    pub fn open(&self) -> Result<Connection> {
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
        let pages = self.vault.budget.load(Relaxed).saturating_sub(others) / PAGE;
        Ok(connection.pragma_update(None, "max_page_count", pages.clamp(1, u32::MAX as u64 - 1) as u32)?)
    }

    /// After a write.
    pub fn measure(&self, connection: &Connection) -> Result<()> {
        let pages: u32 = connection.pragma_query_value(None, "page_count", |row| row.get(0))?;
        self.size.store(u64::from(pages) * PAGE, Relaxed);
        Ok(())
    }
}
