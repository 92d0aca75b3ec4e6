//! The host: apps in, one handler out, and listeners in front of it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use hostler_core::log::Log;
use hostler_core::{Handler, fields, path};
use hostler_sandbox::{App, Sandbox, Tenant};
use hostler_transport::{Address, Listeners, Server, Tls};
use parking_lot::Mutex;

use crate::manifest::Manifest;
use crate::sites::Sites;
use crate::stage::{Shell, Stage};
use crate::table::{Release, Table};
use crate::{Config, Files, Folder, Natives, Problem, Version};

pub struct Host {
    pub(crate) config: Config,
    pub(crate) stage: Stage,
    /// Held from checking a change until it is published.
    pub(crate) table: tokio::sync::Mutex<Table>,
    sites: Arc<ArcSwap<Sites>>,
    tenants: Mutex<HashMap<String, Arc<Tenant>>>,
    tls: OnceLock<Tls>,
    listening: OnceLock<Vec<Listening>>,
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
        let sandbox =
            Sandbox::new(config.pool.clone(), config.compile.clone(), cache).map_err(Problem::of)?;
        let stage = Stage { sandbox, natives };
        let table = Table::new(Shell::build(&stage, &mut config).await?);
        let (tenants, tls, listening) = Default::default();
        let sites = Arc::new(ArcSwap::new(table.sites.clone()));
        Ok(Self { config, stage, sites, table: table.into(), tenants, tls, listening })
    }

    /// Compiles the app at `path` and starts to answer for it, in the place of any app with its name. Nothing is stored;
    /// for that, see [`Control`](crate::Control). [`Folder::open`] says what `path` may be.
    pub async fn load(&self, path: impl AsRef<Path>) -> Result<Arc<Version>, Problem> {
        let folder = Folder::open(path.as_ref())?;
        let manifest = Manifest::load(&folder)?;
        let log = Arc::new(Log::new(&manifest.name));
        let version = self.build(manifest, &folder, log).await?;
        let mut table = self.table.lock().await;
        let next = table.with(&self.stage, Release::new(version.clone(), 0))?;
        self.publish(&mut table, next);
        Ok(version)
    }

    pub(crate) async fn build(
        &self,
        manifest: Manifest,
        files: &dyn Files,
        log: Arc<Log>,
    ) -> Result<Arc<Version>, Problem> {
        let tenant = self.tenants.lock().entry(manifest.tenant.clone()).or_insert_with(Tenant::new).clone();
        let app = App { tenant, log, config: manifest.config.clone() };
        Version::build(&self.stage, &app, manifest, files).await
    }

    pub(crate) fn publish(&self, table: &mut Table, next: Table) {
        self.sites.store(next.sites.clone());
        let retired = std::mem::replace(table, next);
        // Unmapping a version's code and instances is too slow for a worker.
        tokio::task::spawn_blocking(move || drop(retired));
    }

    /// Applies new certificates, limits, timeouts and server layers: all of them, or none. Open connections keep their
    /// limits. Returns the keys that changed and that only a restart applies.
    pub async fn reload(&self, mut config: Config, server: &Server) -> Result<Vec<&'static str>, Problem> {
        let tls = self
            .tls
            .get()
            .map(|_| Tls::new(&config.tls, &self.config.state))
            .transpose()
            .map_err(Problem::of)?;
        let shell = Shell::build(&self.stage, &mut config).await?;
        let mut table = self.table.lock().await;
        let next = table.rewrapped(&self.stage, shell)?;
        self.publish(&mut table, next);
        if let Some((current, new)) = self.tls.get().zip(tls) {
            current.replace(&new);
        }
        server.reconfigure(config.limits.clone(), config.timeouts.clone());
        Ok(config.needs_restart(&self.config))
    }

    pub(crate) fn tls(&self) -> Result<&Tls, Problem> {
        if let Some(tls) = self.tls.get() {
            return Ok(tls);
        }
        let tls = Tls::new(&self.config.tls, &self.config.state).map_err(Problem::of)?;
        Ok(self.tls.get_or_init(|| tls))
    }

    /// Every app as one tower service, to call without a socket.
    pub fn handler(&self) -> Handler {
        let sites = self.sites.clone();
        Handler::from_fn(move |mut request| {
            // The caller may be passing on a client's request.
            fields::strip(request.headers_mut());
            match path::normalise_uri(request.uri_mut()) {
                Ok(()) => sites.load().dispatch(request),
                Err(failure) => failure.into(),
            }
        })
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.stage.sandbox
    }

    /// Binds the configured addresses. Connections queue until [`Bound::serve`].
    pub fn listen(&self) -> Result<Bound<'_>, Problem> {
        let config = &self.config;
        let is_on = |address: &&Address| **address != Address::Off;
        let tls = config.https.iter().find(is_on).map(|_| self.tls()).transpose()?;
        let plain = config.http.iter().filter(is_on).map(|address| (address, None));
        let secure = config.https.iter().filter(is_on).map(|address| (address, tls));
        let mut bound = Bound { host: self, listeners: Listeners::new(), addresses: Vec::new() };
        for (address, tls) in plain.chain(secure) {
            let real = bound
                .listeners
                .bind(address, tls)
                .map_err(|error| config.blame(&address.to_string(), error))?;
            bound.addresses.push(Listening { address: real, is_secure: tls.is_some() });
        }
        if bound.addresses.is_empty() {
            return Err(
                Problem::new("there is nothing to listen on").remedy("give --http or --https an address")
            );
        }
        self.listening.get_or_init(|| bound.addresses.clone());
        Ok(bound)
    }

    /// Where clients reach an app, through the first IP listener of each scheme.
    pub fn urls(&self, app: &str) -> Vec<String> {
        let listening = self.listening.get().map_or(&[][..], Vec::as_slice);
        let first = |is_secure| {
            listening.iter().find(|it| it.is_secure == is_secure && matches!(it.address, Address::Ip(_)))
        };
        let claims = self.sites.load().claims(app);
        let mut urls = Vec::new();
        for listener in [first(false), first(true)].into_iter().flatten() {
            let Address::Ip(address) = listener.address else { continue };
            urls.extend(claims.iter().map(|(host, mount)| {
                let host = host.as_deref().or(address.ip().is_unspecified().then_some("localhost"));
                let authority = host.map_or(address.to_string(), |host| format!("{host}:{}", address.port()));
                format!("{}://{authority}{}/", listener.scheme(), mount.as_deref().unwrap_or_default())
            }));
        }
        urls
    }
}

#[derive(Clone, Debug)]
pub struct Listening {
    /// With the real port, where 0 was asked for.
    pub address: Address,
    pub is_secure: bool,
}

impl Listening {
    fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }
}

impl std::fmt::Display for Listening {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.address)
    }
}

pub struct Bound<'a> {
    host: &'a Host,
    listeners: Listeners,
    pub addresses: Vec<Listening>,
}

impl Bound<'_> {
    pub fn serve(self) -> Server {
        let Host { sites, config, .. } = self.host;
        let sites = sites.clone();
        let handler = Handler::from_fn(move |request| sites.load().dispatch(request));
        self.listeners.serve(handler, config.limits.clone(), config.timeouts.clone())
    }
}
