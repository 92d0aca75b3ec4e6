//! The host: apps in, and one handler out.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use hostler_core::metrics::Meter;
use hostler_core::{Cause, Failure, Handler, Reply, Request, fields, path};
use hostler_sandbox::Sandbox;
use hostler_store::{Rights, Store};
use hostler_transport::{Server, Tls};
use http::Uri;
use http::uri::{Authority, Scheme};
use tokio::sync::{Mutex, MutexGuard};

use crate::acme::Acme;
use crate::listen::with_headroom;
use crate::manifest::Manifest;
use crate::stage::{Shell, Stage};
use crate::table::{Release, Table};
use crate::tenants::{Account, DEFAULT, Estate, Ledger, Tenant};
use crate::vitals::Vitals;
use crate::{AppId, Config, Folder, Listening, Natives, Problem, Version};

pub struct Host {
    pub(crate) config: Config,
    pub(crate) stage: Stage,
    pub(crate) table: Arc<ArcSwap<Table>>,
    pub(crate) listening: OnceLock<Vec<Listening>>,
    /// Once a [`Control`](crate::Control) has opened it.
    pub(crate) store: OnceLock<Store>,
    pub(crate) acme: Option<Arc<Acme>>,
    editing: Mutex<()>,
    ranks: AtomicU64,
    tls: OnceLock<Tls>,
}

/// A copy of the table, and the sole right to replace it. Dropped, it changes nothing.
pub(crate) struct Draft<'a> {
    pub table: Table,
    host: &'a Host,
    _turn: MutexGuard<'a, ()>,
}

impl Draft<'_> {
    pub fn publish(mut self) {
        let boards = self.table.tell_connections();
        let retired = self.host.table.swap(self.table.into());
        boards.iter().for_each(|board| board.announce_lists());
        self.host.acme.iter().for_each(|acme| acme.wake.notify_one());
        // Unmapping a version's code and instances is too slow for a worker.
        tokio::task::spawn_blocking(move || drop(retired));
    }

    /// After [`Table::set_tenant`].
    pub fn publish_tenant(self, name: &str) -> Result<Tenant, Problem> {
        let tenant = self.table.tenant(name)?.clone();
        tenant.apply(name, self.host.store.get());
        self.publish();
        Ok(tenant)
    }
}

impl Host {
    pub async fn new(config: Config, natives: Natives) -> Result<Self, Problem> {
        let cache = config.state.join("cache");
        Self::with_cache(config, natives, Some(cache)).await
    }

    /// Keeps compiled code in `cache`, or nowhere, and not in the state folder.
    pub async fn with_cache(
        mut config: Config,
        natives: Natives,
        cache: Option<PathBuf>,
    ) -> Result<Self, Problem> {
        let acme = Acme::new(&config)?;
        let sandbox =
            Sandbox::new(config.pool.clone(), config.compile.clone(), cache).map_err(Problem::of)?;
        let estate = Estate::default();
        estate.configure(&config);
        let ledger = Account::new(&estate, &sandbox).ledger("-".into(), None);
        let vitals = Vitals::start(&sandbox, Meter::new([], &ledger.account.sandbox.memory), &config)?;
        let stage = Stage { sandbox, natives, estate, ledger, vitals };
        let table = Arc::new(ArcSwap::from_pointee(Table::new(Shell::build(&stage, &mut config).await?)));
        stage.vitals.table.get_or_init(|| Arc::downgrade(&table));
        let (listening, store, editing, ranks, tls) = Default::default();
        let host = Self { config, stage, table, listening, store, acme, editing, ranks, tls };
        host.tenant(DEFAULT).await?;
        Ok(host)
    }

    /// Compiles the app at `path` and starts to answer for it, with the operator's rights, in the place of any app with
    /// its tenant and name. Nothing is stored; for that, see [`Control`](crate::Control). [`Folder::open`] says what
    /// `path` may be.
    pub async fn load(&self, path: impl AsRef<Path>) -> Result<Arc<Version>, Problem> {
        let folder = Folder::open(path.as_ref())?;
        let manifest = Manifest::load(&folder)?;
        let id = manifest.id();
        let Tenant { account, terms, .. } = self.tenant(&id.tenant).await?;
        let ledger = self
            .table
            .load()
            .apps
            .get(&id)
            .map_or_else(|| self.ledger(&account, &id), |app| app.release.live.ledger.clone());
        let version =
            Version::build(&self.stage, &ledger, (Rights::Local, &terms), manifest, &folder).await?;
        let mut draft = self.draft().await;
        let rank = draft.table.apps.get(&id).map_or_else(|| self.next_rank(), |app| app.release.rank);
        draft.table.set(&self.stage, Release::new(version.clone(), rank))?;
        draft.publish();
        Ok(version)
    }

    pub(crate) fn ledger(&self, account: &Arc<Account>, id: &AppId) -> Ledger {
        account.ledger(id.to_string(), self.store.get().map(|store| store.data(&id.tenant, &id.name)))
    }

    /// Makes it if there is none.
    async fn tenant(&self, name: &str) -> Result<Tenant, Problem> {
        let mut draft = self.draft().await;
        if !draft.table.tenants.contains_key(name) {
            draft.table.set_tenant(&self.stage, name, Arc::default())?;
        }
        draft.publish_tenant(name)
    }

    pub(crate) async fn draft(&self) -> Draft<'_> {
        let turn = self.editing.lock().await;
        Draft { table: Table::clone(&self.table.load()), host: self, _turn: turn }
    }

    /// A higher number each time.
    pub(crate) fn next_rank(&self) -> u64 {
        self.ranks.fetch_add(1, Relaxed)
    }

    /// Applies new certificates, limits, timeouts, server layers and tenants' terms: all of them, or none. Open connections
    /// keep their limits. Returns the keys that changed and that only a restart applies.
    pub async fn reload(&self, mut config: Config, server: &Server) -> Result<Vec<&'static str>, Problem> {
        let tls = self.tls.get().map(|_| self.new_tls(&config)).transpose()?;
        let shell = Shell::build(&self.stage, &mut config).await?;
        let mut draft = self.draft().await;
        draft.table = draft.table.rewrapped(&self.stage, shell)?;
        draft.table.tenants.iter().for_each(|(name, tenant)| tenant.apply(name, self.store.get()));
        draft.publish();
        if let Some((current, new)) = self.tls.get().zip(tls) {
            current.replace(&new);
        }
        self.stage.estate.configure(&config);
        server.reconfigure(with_headroom(&config.limits), config.timeouts.clone());
        Ok(config.needs_restart(&self.config))
    }

    pub(crate) fn tls(&self) -> Result<&Tls, Problem> {
        if let Some(tls) = self.tls.get() {
            return Ok(tls);
        }
        let tls = self.new_tls(&self.config)?;
        Ok(self.tls.get_or_init(|| tls))
    }

    fn new_tls(&self, config: &Config) -> Result<Tls, Problem> {
        let issued = self.acme.as_ref().map(|acme| acme.issued.clone());
        Tls::new(&config.tls, &self.config.state, issued).map_err(Problem::of)
    }

    /// Every app that is not private as one tower service, to call without a socket. The URI's host chooses the app.
    pub fn handler(&self) -> Handler {
        self.entry(|table, request| table.sites.dispatch(request))
    }

    /// One app as a tower service, private or not, inside the operator's layers and its tenant's budgets. It follows
    /// deploys, and answers 404 while there is no such app.
    pub fn app(&self, id: AppId) -> Handler {
        self.entry(move |table, request| table.handler(&id).handle(request))
    }

    fn entry(&self, call: impl Fn(&Table, Request) -> Reply + Send + Sync + 'static) -> Handler {
        let table = self.table.clone();
        Handler::from_fn(move |mut request| {
            // The caller may be passing on a client's request.
            fields::strip(request.headers_mut());
            match make_whole(request.uri_mut()) {
                Ok(()) => call(&table.load(), request),
                Err(failure) => failure.into(),
            }
        })
    }

    /// Sends the spans and metrics that are waiting, for up to two seconds. Call it before the process ends.
    pub async fn flush_telemetry(&self) {
        if let Some(exporter) = self.stage.vitals.exporter.get() {
            exporter.flush().await;
        }
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.stage.sandbox
    }
}

/// Gives a URI the shape that it would have from the transport.
fn make_whole(uri: &mut Uri) -> Result<(), Failure> {
    if uri.scheme().is_none() {
        let mut parts = std::mem::take(uri).into_parts();
        parts.scheme = Some(Scheme::HTTP);
        parts.authority.get_or_insert(Authority::from_static("localhost"));
        *uri = Uri::from_parts(parts).map_err(|error| Cause::Malformed.because(error.to_string()))?;
    }
    path::normalise_uri(uri)
}
