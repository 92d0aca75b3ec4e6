//! The host: apps in, one handler out, and listeners in front of it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use hostler_core::log::Log;
use hostler_core::{Cause, Handler, path};
use hostler_sandbox::{App, Sandbox, Tenant};
use hostler_transport::{Address, Listeners, Server, Tls};
use parking_lot::Mutex;

use crate::chain::{self, Cast, Chain, Codes};
use crate::config::{Disk, Shell};
use crate::manifest::Manifest;
use crate::sites::Sites;
use crate::{Config, Folder, Natives, Problem, Version, router};

/// What every version of every app is built on.
pub(crate) struct Stage {
    pub sandbox: Sandbox,
    pub natives: Natives,
    shell: Shell,
    shell_codes: Codes,
}

impl Stage {
    /// Puts the server's layers around an app. Each app gets its own instances of them, and they read the operator's
    /// `[config]`, never the app's.
    pub fn wrap(&self, app: &App, inner: Chain) -> Result<Handler, Problem> {
        Ok(self.cast(app)?.wrap(&self.shell.layers, inner)?.handler)
    }

    fn cast(&self, app: &App) -> Result<Cast<'_>, Problem> {
        let app = App { config: self.shell.config.clone(), ..app.clone() };
        Cast::new(&self.sandbox, &self.natives, &app, &self.shell.components, &self.shell_codes)
    }
}

pub struct Host {
    config: Config,
    stage: Stage,
    sites: Arc<ArcSwap<Sites>>,
    tenants: Mutex<HashMap<String, Arc<Tenant>>>,
}

impl Host {
    pub async fn new(config: Config, natives: Natives) -> Result<Self, Problem> {
        let cache = config.state.join("cache");
        Self::start(config, natives, Some(cache)).await
    }

    /// A host that writes nothing to disk, for checking apps.
    pub async fn ephemeral(config: Config, natives: Natives) -> Result<Self, Problem> {
        Self::start(config, natives, None).await
    }

    async fn start(
        mut config: Config,
        natives: Natives,
        cache: Option<std::path::PathBuf>,
    ) -> Result<Self, Problem> {
        let sandbox = Sandbox::new(config.pool.clone(), cache).map_err(Problem::of)?;
        let shell = config.take_shell()?;
        let shell_codes = chain::compile(&sandbox, &shell.components, &Disk).await?;
        let stage = Stage { sandbox, natives, shell, shell_codes };
        let server = App { tenant: Tenant::new(), log: Arc::new(Log::new("-")), config: Default::default() };
        stage.cast(&server)?.warm().await?;
        let nobody = stage.wrap(&server, Chain { handler: router::refusal(Cause::NotFound), slots: 0 })?;
        Ok(Self {
            config,
            stage,
            sites: Arc::new(ArcSwap::from_pointee(Sites::new(nobody))),
            tenants: Mutex::default(),
        })
    }

    /// Compiles the app at `path` and starts to answer for it. See [`Folder::open`] for what `path` may be.
    pub async fn load(&self, path: impl AsRef<Path>) -> Result<Arc<Version>, Problem> {
        let folder = Folder::open(path.as_ref())?;
        let manifest = Manifest::load(&folder)?;
        let tenant = self.tenants.lock().entry(manifest.tenant.clone()).or_insert_with(Tenant::new).clone();
        let app = App { tenant, log: Arc::new(Log::new(&manifest.name)), config: manifest.config.clone() };
        let version = Version::build(&self.stage, &app, manifest, &folder).await?;
        let _one_at_a_time = self.tenants.lock();
        let mut sites = Sites::clone(&self.sites.load());
        sites.add(&version.manifest, &version.handler)?;
        self.sites.store(sites.into());
        Ok(version)
    }

    /// Every app as one tower service, to call without a socket.
    pub fn handler(&self) -> Handler {
        let sites = self.sites.clone();
        Handler::from_fn(move |mut request| match path::normalise_uri(request.uri_mut()) {
            Ok(()) => sites.load().dispatch(request),
            Err(failure) => failure.into(),
        })
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.stage.sandbox
    }

    /// Binds the configured addresses. Connections queue until [`Bound::serve`].
    pub fn listen(&self) -> Result<Bound<'_>, Problem> {
        let config = &self.config;
        let is_on = |address: &&Address| **address != Address::Off;
        let tls = config
            .https
            .iter()
            .find(is_on)
            .map(|_| Tls::new(&config.tls, &config.state))
            .transpose()
            .map_err(Problem::of)?;
        let plain = config.http.iter().filter(is_on).map(|address| (address, None));
        let secure = config.https.iter().filter(is_on).map(|address| (address, tls.as_ref()));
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
        Ok(bound)
    }

    /// Where clients reach an app, through the first IP listener of each scheme.
    pub fn urls(&self, app: &str, listening: &[Listening]) -> Vec<String> {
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
