//! Deploys: the stored apps, and the host kept in step with them.
//!
//! Every change goes the same way. Its versions are built and warmed and the new table is checked, any of which can
//! refuse it; then it is stored; and only then, in a step that cannot fail, is it served.

pub(crate) mod canary;
mod settle;

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;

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
    _lock: File,
}

#[derive(Clone)]
struct Held {
    record: store::App,
    log: Arc<Log>,
    /// The live version and the canary, by number.
    built: BTreeMap<u32, Arc<Version>>,
    /// Why the app is stored and not served.
    error: Option<String>,
}

impl Held {
    fn new(record: store::App) -> Self {
        Self { log: Arc::new(Log::new(&record.name)), record, built: BTreeMap::new(), error: None }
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
    /// The server's command line. It gives way to any deploy, and lasts only as long as it is named there.
    CommandLine,
    /// `hostler dev`, where the folder is always right.
    Watcher,
}

impl Control {
    /// Takes `folder` for this process alone, and opens the store in it. Nothing is served until [`Self::resume`].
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
        let apps =
            store.apps().await?.into_iter().map(|record| (record.name.clone(), Held::new(record))).collect();
        Ok(Arc::new(Self { host, store, apps: Mutex::new(apps), changing: Default::default(), _lock: lock }))
    }

    /// Serves each stored app that is not being served yet, and forgets those that only an earlier command line named.
    /// One that cannot be served is reported, and does not stop the rest.
    pub async fn resume(self: &Arc<Self>) -> Result<(), Problem> {
        for record in self.store.apps().await? {
            match self.held(&record.name)? {
                held if !held.built.is_empty() => {}
                _ if !record.is_deployed => self.remove(&record.name).await?,
                held => self.revive(held).await,
            }
        }
        Ok(())
    }

    pub async fn deploy(self: &Arc<Self>, bundle: &Bundle, origin: Origin) -> Result<Report, Problem> {
        let manifest = bundle.manifest().await?;
        let (name, tenant, files) = (manifest.name.clone(), manifest.tenant.clone(), bundle.listing());
        let known = self.held(&name).unwrap_or_else(|_| Held::new(store::App::new(&tenant, &name)));
        let is_live = |held: &Held| held.record.find(Status::Live).is_some_and(|live| live.files == files);
        if origin == Origin::CommandLine {
            if !known.built.is_empty() {
                return Err(manifest
                    .place
                    .problem(format!("two apps are named {name:?}"))
                    .remedy("rename one"));
            } else if known.record.is_deployed {
                if !is_live(&known) {
                    tracing::warn!(
                        "app={name} is served as it was last deployed, and not from the command line; to serve that folder, \
                         `hostler deploy` it"
                    );
                }
                self.revive(known).await;
                return self.report(&name);
            }
        }
        let version = self.host.build(manifest, bundle, known.log.clone()).await?;
        if !matches!(origin, Origin::Deploy(_)) {
            let missing = self.store.missing(files.values().cloned().collect()).await?;
            for (_, content) in bundle.files.values().filter(|(digest, _)| missing.contains(digest)) {
                self.store.put(content.clone()).await?;
            }
        }

        let _turn = self.changing.lock().await;
        let mut held = self
            .held(&name)
            .unwrap_or_else(|_| Held { log: known.log, ..Held::new(store::App::new(&tenant, &name)) });
        if held.record.tenant != tenant && matches!(origin, Origin::Deploy(_)) {
            let problem = Problem::new(format!("{name:?} belongs to the tenant {:?}", held.record.tenant));
            return Err(problem
                .remedy("choose another name, or remove that app first")
                .status(StatusCode::CONFLICT));
        } else if held.record.tenant != tenant {
            self.store.remove(&held.record).await?;
            (held.record, held.built) = (store::App::new(&tenant, &name), BTreeMap::new());
        }
        match origin {
            Origin::Deploy(Some(_)) if held.record.versions.is_empty() => {
                let problem =
                    Problem::new(format!("{name:?} has no live version for a canary to stand beside"));
                return Err(problem.remedy("deploy it without --canary first").status(StatusCode::CONFLICT));
            }
            Origin::Deploy(canary) => {
                held.record.is_deployed = true;
                held.record.deploy(files, canary, store::now());
            }
            _ if is_live(&held) && held.record.canary.is_none() => {}
            _ => held.record.deploy(files, None, store::now()),
        }
        let newest = held.record.find(Status::Canary).or(held.record.find(Status::Live));
        held.built.extend(newest.map(|newest| (newest.number, version)));
        self.settle(held).await?;
        self.report(&name)
    }

    pub async fn promote(self: &Arc<Self>, name: &str) -> Result<Report, Problem> {
        let refusal = Problem::new(format!("{name:?} has no canary"))
            .remedy("start one with `hostler deploy --canary PERCENT`");
        self.change(name, store::App::promote, refusal).await
    }

    pub async fn roll_back(self: &Arc<Self>, name: &str) -> Result<Report, Problem> {
        let refusal = Problem::new(format!("{name:?} has no earlier version"))
            .remedy("deploy the version that you want");
        self.change(name, |app| app.roll_back("rolled back"), refusal).await
    }

    async fn change(
        self: &Arc<Self>,
        name: &str,
        edit: impl FnOnce(&mut store::App) -> bool,
        refusal: Problem,
    ) -> Result<Report, Problem> {
        let _turn = self.changing.lock().await;
        let mut held = self.held(name)?;
        if !edit(&mut held.record) {
            return Err(refusal.status(StatusCode::CONFLICT));
        }
        held.record.is_deployed = true;
        self.settle(held).await?;
        self.report(name)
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
