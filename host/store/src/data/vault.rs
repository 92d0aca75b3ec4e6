//! What the databases of one tenant share: a budget of bytes, and a few threads or connections.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use super::AppData;
use super::sqlite::{File, kv, sql};
use crate::db::values;
use crate::{Change, Error, Kind, Result, Store};

/// Threads that one tenant's databases may take at once, and all tenants'.
const OWN_THREADS: usize = 4;
static THREADS: Semaphore = Semaphore::const_new(128);
/// For a tenant's notes on their way to other nodes. It is above the largest message.
const NOTE_BYTES: usize = 32 << 20;

pub struct Vaults(Mutex<HashMap<String, Arc<Vault>>>, [usize; 2]);

impl Vaults {
    /// `most` bounds a tenant's threads and its sessions further.
    pub fn new(most: Option<[usize; 2]>) -> Self {
        Self(Mutex::default(), most.unwrap_or([OWN_THREADS; 2]).map(|most| most.min(OWN_THREADS)))
    }

    pub fn of(&self, tenant: &str) -> Arc<Vault> {
        let make = || {
            let (backup, apps, sizes, measured) = Default::default();
            Arc::new(Vault {
                budget: u64::MAX.into(),
                most_apps: u64::MAX.into(),
                threads: Semaphore::new(self.1[0]).into(),
                sessions: Semaphore::new(self.1[1]).into(),
                notes: Semaphore::new(NOTE_BYTES).into(),
                backup,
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

    /// For what another node has done to the data that is in use here.
    pub async fn take_in(&self, Change { kind, tenant, app, .. }: &Change) -> Result<()> {
        let touched: Vec<_> = match kind {
            Kind::Unknown => {
                let vaults = Vec::from_iter(self.0.lock().values().cloned());
                vaults
                    .iter()
                    .flat_map(|vault| Vec::from_iter(vault.apps.lock().values().filter_map(Weak::upgrade)))
                    .collect()
            }
            _ => self
                .0
                .lock()
                .get(tenant)
                .and_then(|vault| vault.apps.lock().get(app)?.upgrade())
                .into_iter()
                .collect(),
        };
        for data in touched {
            if matches!(kind, Kind::Restored | Kind::Unknown) {
                data.leave();
            }
            match kind {
                Kind::Purged => data.disown(),
                Kind::Secrets | Kind::Unknown => match data.load_secrets().await {
                    Err(Error::Refused(_)) if data.check_present().is_err() => {}
                    loaded => loaded?,
                },
                _ => {}
            }
        }
        if *kind == Kind::TenantRemoved {
            self.disown(tenant);
        }
        Ok(())
    }
}

pub struct Vault {
    budget: AtomicU64,
    /// In a fleet, that may have a database. An empty one takes room that the budget does not count.
    pub most_apps: AtomicU64,
    /// In a fleet, its key-value operations at the database.
    pub threads: Arc<Semaphore>,
    /// In a fleet, its SQL connections. They are counted apart, since a call may use keys during a transaction.
    pub sessions: Arc<Semaphore>,
    pub notes: Arc<Semaphore>,
    pub backup: tokio::sync::Mutex<()>,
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

    pub fn budget(&self) -> u64 {
        self.budget.load(Relaxed)
    }

    pub fn used(&self) -> u64 {
        self.sizes.lock().values().map(|(_, size)| size.load(Relaxed)).sum()
    }

    /// By all the files but this app's.
    pub fn used_beside(&self, app: &str) -> u64 {
        self.sizes.lock().values().filter(|(name, _)| name != app).map(|(_, size)| size.load(Relaxed)).sum()
    }

    pub fn forget(&self, app: &str) {
        self.sizes.lock().retain(|_, (name, _)| name != app);
    }

    pub fn file(self: &Arc<Self>, app: &str, path: PathBuf) -> File {
        let size = || (app.into(), Arc::new(path.metadata().map_or(0, |file| file.len()).into()));
        let size = self.sizes.lock().entry(path.clone()).or_insert_with(size).1.clone();
        File { vault: self.clone(), path, size, opening: Arc::default() }
    }

    /// Counts the files of all the tenant's apps, the removed ones too. It does so once.
    pub async fn measure(self: &Arc<Self>, store: &Store, tenant: &str) -> Result<()> {
        let (vault, apps, tenant) = (self.clone(), store.apps.clone(), tenant.to_owned());
        let count = || {
            store.read(move |db| {
                db.each(
                    "SELECT id, app FROM folders WHERE tenant = ?1 AND app NOT NULL",
                    values![tenant],
                    |row| {
                        let (id, app): (i64, String) = (row.get(0)?, row.get(1)?);
                        [kv::FILE, sql::FILE]
                            .into_iter()
                            .for_each(|name| drop(vault.file(&app, apps.join(id.to_string()).join(name))));
                        Ok(())
                    },
                )
                .map(drop)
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
