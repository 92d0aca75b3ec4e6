//! Deploys: the stored apps, and the host kept in step with them.
//!
//! Every change goes the same way. Its versions are built and warmed and the new table is checked, any of which can
//! refuse it; then it is stored; and only then, in a step that cannot fail, is it served.

pub(crate) mod canary;
mod settle;
mod start;

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hostler_core::disk;
use hostler_core::log::Log;
use hostler_store::{self as store, Canary, Status, Store};
use http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::problem::list;
use crate::{Bundle, Host, Problem, Version};

/// An unlisted file stays this many seconds after it was last wanted, since an upload in progress may need it.
const GRACE: i64 = 600;

pub struct Control {
    pub(crate) host: Arc<Host>,
    pub(crate) store: Store,
    apps: Mutex<BTreeMap<String, Held>>,
    /// One change at a time. A deploy compiles before it takes this, so a rollback never waits for a compiler.
    changing: tokio::sync::Mutex<()>,
    /// Numbers changes as they arrive, and has each name's last, so that a slow deploy cannot undo a later change.
    tickets: AtomicU64,
    applied: Mutex<BTreeMap<String, u64>>,
    _lock: File,
}

#[derive(Clone)]
struct Held {
    record: store::App,
    /// Its place among the apps.
    rank: u64,
    log: Arc<Log>,
    /// The live version and the canary, by number.
    built: BTreeMap<u32, Arc<Version>>,
    /// Why the app is stored and not served.
    error: Option<String>,
}

impl Held {
    fn new(record: store::App, rank: u64) -> Self {
        Self { log: Arc::new(Log::new(&record.name)), record, rank, built: BTreeMap::new(), error: None }
    }
}

/// An app as the admin API reports it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub app: store::App,
    pub urls: Vec<String>,
    pub error: Option<String>,
}

/// Where a version comes from.
#[derive(Clone, PartialEq)]
pub enum Origin {
    Deploy(Option<Canary>),
    /// A folder beside the server. The app lasts only until a start that does not name it.
    Folder,
}

impl Control {
    /// Takes `folder` for this process alone, and opens the store in it. Nothing is served until [`Self::start`].
    pub async fn open(host: Arc<Host>, folder: &Path) -> Result<Arc<Self>, Problem> {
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
        let store = tokio::task::spawn_blocking(move || Store::open(&data.join("hostler.db")))
            .await
            .map_err(Problem::of)??;
        let stored = store.apps().await?;
        let tickets = AtomicU64::new(stored.len() as u64);
        let apps =
            stored.into_iter().zip(0..).map(|(record, rank)| (record.name.clone(), Held::new(record, rank)));
        let (changing, applied) = Default::default();
        Ok(Arc::new(Self {
            host,
            store,
            apps: Mutex::new(apps.collect()),
            changing,
            tickets,
            applied,
            _lock: lock,
        }))
    }

    pub async fn deploy(self: &Arc<Self>, bundle: &Bundle, origin: Origin) -> Result<Report, Problem> {
        let ticket = self.ticket();
        let manifest = bundle.manifest().await?;
        let (name, tenant, files) = (manifest.name.clone(), manifest.tenant.clone(), bundle.listing());
        let new = Held::new(store::App::new(&tenant, &name), ticket);
        let log = self.log(&name).unwrap_or_else(|_| new.log.clone());
        let version = self.host.build(manifest, bundle, log.clone()).await?;

        let _turn = self.changing.lock().await;
        let conflict =
            |problem: String, remedy| Err(Problem::new(problem).remedy(remedy).status(StatusCode::CONFLICT));
        if self.applied.lock().get(&name).is_some_and(|last| *last > ticket) {
            return conflict(
                format!("a later change to {name:?} overtook this deploy"),
                "deploy again if you still want it",
            );
        }
        let mut held = self.held(&name).unwrap_or(Held { log, ..new.clone() });
        match origin {
            Origin::Deploy(_) if held.record.tenant != tenant => {
                let problem = format!("{name:?} belongs to the tenant {:?}", held.record.tenant);
                return conflict(problem, "choose another name, or remove that app first");
            }
            Origin::Deploy(Some(_)) if held.record.versions.is_empty() => {
                let problem = format!("{name:?} has no live version for a canary to stand beside");
                return conflict(problem, "deploy it without --canary first");
            }
            Origin::Deploy(canary) => {
                held.record.is_deployed = true;
                held.record.deploy(files, canary, store::now());
            }
            Origin::Folder if held.record.is_live(&files) && held.record.canary.is_none() => {}
            Origin::Folder => {
                if held.record.tenant != tenant {
                    self.store.remove(&held.record).await?;
                    (held.record, held.built) = (new.record, new.built);
                }
                held.record.deploy(files, None, store::now());
            }
        }
        // An upload is stored already, unless its compile took so long that it has been collected.
        let missing = self.store.missing(bundle.listing().into_values().collect()).await?;
        for (_, content) in bundle.files.values().filter(|(digest, _)| missing.contains(digest)) {
            self.store.put(content.clone()).await?;
        }
        let newest = held.record.find(Status::Canary).or(held.record.find(Status::Live));
        held.built.extend(newest.map(|newest| (newest.number, version)));
        self.settle(held).await?;
        self.applied.lock().insert(name.clone(), ticket);
        self.report(&name)
    }

    pub async fn promote(self: &Arc<Self>, name: &str) -> Result<Report, Problem> {
        let refusal = Problem::new(format!("{name:?} has no canary"));
        let refusal = refusal.remedy("start one with `hostler deploy --canary PERCENT`");
        self.change(name, store::App::promote, refusal)
            .await
            .inspect(|report| self.overtake(&report.app.name))
    }

    pub async fn roll_back(self: &Arc<Self>, name: &str) -> Result<Report, Problem> {
        let refusal = Problem::new(format!("{name:?} has no earlier version"))
            .remedy("deploy the version that you want");
        self.change(name, |app| app.roll_back("rolled back"), refusal)
            .await
            .inspect(|report| self.overtake(&report.app.name))
    }

    async fn change(
        self: &Arc<Self>,
        name: &str,
        edit: impl Fn(&mut store::App) -> bool,
        refusal: Problem,
    ) -> Result<Report, Problem> {
        loop {
            // An old version may need compiling, so it is built before the turn is taken.
            let mut held = self.held(name)?;
            let before = held.record.clone();
            if !edit(&mut held.record) {
                return Err(refusal.status(StatusCode::CONFLICT));
            }
            held.record.is_deployed = true;
            held.built.extend(self.version(&held, Status::Live).await?);
            let _turn = self.changing.lock().await;
            if self.held(name)?.record == before {
                self.settle(held).await?;
                return self.report(name);
            }
        }
    }

    fn ticket(&self) -> u64 {
        self.tickets.fetch_add(1, Relaxed)
    }

    /// Cancels the deploys of this app that are still being built.
    fn overtake(&self, name: &str) {
        self.applied.lock().insert(name.into(), self.ticket());
    }

    /// Requests in flight finish.
    pub async fn remove(&self, name: &str) -> Result<(), Problem> {
        let _turn = self.changing.lock().await;
        let held = self.held(name)?;
        let mut table = self.host.table.lock().await;
        let next = table.without(&held.record.name)?;
        self.store.remove(&held.record).await?;
        self.host.publish(&mut table, next);
        self.apps.lock().remove(&held.record.name);
        self.overtake(&held.record.name);
        self.collect();
        Ok(())
    }

    pub fn reports(&self) -> Vec<Report> {
        let names: Vec<String> = self.apps.lock().keys().cloned().collect();
        names.iter().filter_map(|name| self.report(name).ok()).collect()
    }

    pub fn log(&self, name: &str) -> Result<Arc<Log>, Problem> {
        Ok(self.held(name)?.log)
    }

    fn report(&self, name: &str) -> Result<Report, Problem> {
        let Held { record, error, .. } = self.held(name)?;
        Ok(Report { urls: self.host.urls(&record.name), app: record, error })
    }

    fn held(&self, name: &str) -> Result<Held, Problem> {
        let apps = self.apps.lock();
        apps.get(&name.to_ascii_lowercase()).cloned().ok_or_else(|| {
            let problem = Problem::new(format!("no app is named {name:?}")).status(StatusCode::NOT_FOUND);
            problem.remedy(format!("this server has {}", list(apps.keys())))
        })
    }

    /// Deletes the files and the compiled code that no kept version needs.
    fn collect(&self) {
        let (store, sandbox) = (self.store.clone(), self.host.sandbox().clone());
        tokio::spawn(async move {
            match store.collect(store::now() - GRACE).await {
                Ok(digests) if digests.is_empty() => {}
                Ok(digests) => drop(tokio::task::spawn_blocking(move || sandbox.forget(&digests))),
                Err(error) => tracing::warn!("cannot delete unused files: {error}"),
            }
        });
    }
}
