//! The stored tenants and apps, and the host kept in step with them.
//!
//! Every change goes the same way. Its versions are built and warmed and the new table is checked, any of which can
//! refuse it; then it is stored; and only then, in a step that cannot fail, is it served.
//! A removal, and whatever another node does, is read back from the store's log of changes.

pub(crate) mod canary;
mod data;
mod deploy;
mod fleet;
mod follow;
mod local_ca;
mod offline;
mod report;
mod settle;
mod start;
mod tenants;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hostler_core::disk;
use hostler_sandbox::Sandbox;
use hostler_store::{self as store, Store};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::deploy::Origin;
pub use self::fleet::Reach;
pub use self::report::{Portion, Report, TenantReport};
use crate::tenants::{Account, DEFAULT, Ledger};
use crate::{AppId, Host, Problem, Version};

/// An unlisted file stays this many seconds after it was last wanted, since an upload in progress may need it.
const GRACE: i64 = 600;
/// Looking for unlisted files reads every file's row, so a run of deploys does it only this often.
const COLLECT_EVERY: Duration = Duration::from_secs(5);

pub struct Control {
    pub(crate) host: Arc<Host>,
    pub(crate) store: Store,
    apps: Mutex<BTreeMap<AppId, Held>>,
    /// One change at a time. A deploy compiles before it takes this, so a rollback never waits for a compiler.
    changing: tokio::sync::Mutex<()>,
    /// The deploys that are being built, in the order that they came, so that a slow one cannot undo a later change.
    pending: Mutex<BTreeMap<u64, AppId>>,
    /// Marked after each change to the apps or to the store's values, whichever node has made it.
    pub(crate) changes: watch::Sender<()>,
    /// The apps whose stored versions this node does not serve yet, with the reason if it has tried.
    behind: Mutex<BTreeMap<AppId, Option<String>>>,
    /// Stops this node's work for its fleet.
    leaving: CancellationToken,
    own: Weak<Self>,
    _lock: File,
}

#[derive(Clone)]
struct Held {
    record: store::App,
    /// Its place among the apps.
    rank: u64,
    ledger: Ledger,
    /// The live version and the canary, by number.
    built: BTreeMap<u32, Arc<Version>>,
    /// Why the app is stored and not served.
    error: Option<String>,
}

impl Held {
    fn new(host: &Host, record: store::App, rank: u64, account: &Arc<Account>) -> Self {
        let ledger = host.ledger(account, &AppId::new(&record.tenant, &record.name));
        Self { record, rank, ledger, built: BTreeMap::new(), error: None }
    }

    fn id(&self) -> AppId {
        AppId::new(&self.record.tenant, &self.record.name)
    }
}

impl Control {
    /// Takes `folder` for this process alone, and opens the store in it. Nothing is served until [`Self::start`].
    pub async fn open(host: Arc<Host>, folder: &Path) -> Result<Arc<Self>, Problem> {
        let (lock, data) = claim(folder)?;
        let store = Store::open(&data, &host.config.database).await?;
        _ = host.store.set(store.clone());
        let (changes, changed) = watch::channel(());
        tokio::spawn(collect(store.clone(), host.sandbox().clone(), changed));
        let (apps, changing, pending, behind, leaving) = Default::default();
        let control = Arc::new_cyclic(|own| Self {
            host,
            store,
            apps,
            changing,
            pending,
            changes,
            behind,
            leaving,
            own: own.clone(),
            _lock: lock,
        });
        control.open_tenants().await?;
        control.share_ca().await?;
        let table = control.host.table.load_full();
        for record in control.store.apps().await? {
            // Another node has just made it, and the log will tell.
            let Some(account) = table.tenants.get(&record.tenant).map(|tenant| &tenant.account) else {
                continue;
            };
            let held = Held::new(&control.host, record, control.host.next_rank(), account);
            control.apps.lock().insert(held.id(), held);
        }
        Ok(control)
    }

    fn held(&self, id: &AppId) -> Result<Held, Problem> {
        self.apps.lock().get(id).cloned().ok_or_else(|| report::unknown(&id.to_string()))
    }

    fn apps_of(&self, tenant: &str) -> Vec<Held> {
        self.apps.lock().range(AppId::all_of(tenant)).map(|(_, held)| held.clone()).collect()
    }

    /// The account that pays for a request to the admin API.
    pub(crate) fn account(&self, tenant: Option<&str>) -> Result<Arc<Account>, Problem> {
        Ok(self.host.table.load().tenant(tenant.unwrap_or(DEFAULT))?.account.clone())
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.leaving.cancel();
    }
}

/// Takes a state folder for this process alone. Returns its lock, and the store's folder.
fn claim(folder: &Path) -> Result<(File, PathBuf), Problem> {
    let unusable = |error| {
        Problem::new(format!("cannot use {}: {error}", folder.display()))
            .remedy("choose a folder with --state")
    };
    disk::private_dir(folder).map_err(unusable)?;
    let lock = File::create(folder.join("lock")).map_err(unusable)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::Error(error) => unusable(error),
        TryLockError::WouldBlock => {
            Problem::new(format!("another server is using the state folder {}", folder.display()))
                .remedy("stop it, deploy to it with `hostler deploy`, or give this one its own --state")
        }
    })?;
    let data = folder.join("data");
    disk::private_dir(&data).map_err(unusable)?;
    Ok((lock, data))
}

/// Deletes the files and the compiled code that no kept version needs.
async fn collect(store: Store, sandbox: Sandbox, mut changes: watch::Receiver<()>) {
    let mut known = BTreeSet::new();
    while changes.changed().await.is_ok() {
        let collect = async {
            let mut gone = store.collect(store::now() - GRACE).await?;
            // Another node may have deleted some.
            if store.fleet().is_some() {
                let before = std::mem::replace(&mut known, store.digests().await?);
                gone.extend(before.into_iter().filter(|digest| !known.contains(digest)));
            }
            Ok::<_, store::Error>(gone)
        };
        let sandbox = sandbox.clone();
        match collect.await {
            Ok(digests) if digests.is_empty() => {}
            Ok(digests) => drop(tokio::task::spawn_blocking(move || sandbox.forget(&digests))),
            Err(error) => tracing::warn!("cannot delete unused files: {error}"),
        }
        tokio::time::sleep(COLLECT_EVERY).await;
    }
}
