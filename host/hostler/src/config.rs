//! The operator's file: listeners, certificates, limits, and layers around every app.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hostler_layers::telemetry::otlp::Telemetry;
use hostler_sandbox::{CompileOptions, PoolOptions, Settings};
use hostler_transport::{Address, Limits, Timeouts, TlsOptions};
use serde::Deserialize;

use crate::manifest::{Component, Layer, MAX_MANIFEST, parts, schema};
use crate::problem::Text;
use crate::{AcmeOptions, Files, Problem, Terms, files};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// For HTTP/1.1 and h2c.
    pub http: Vec<Address>,
    /// For HTTP/1.1 and HTTP/2 over TLS, and HTTP/3 on the same UDP port.
    pub https: Vec<Address>,
    pub state: PathBuf,
    pub database: hostler_store::DatabaseOptions,
    /// For the `hostler` command; a library runs on its caller's runtime. By default, one for each core.
    pub workers: Option<NonZeroU16>,
    pub tls: TlsOptions,
    /// Certificates from a CA, from [`Control::start`](crate::Control::start) on. Default off.
    pub acme: Option<AcmeOptions>,
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub pool: PoolOptions,
    pub compile: CompileOptions,
    pub telemetry: Telemetry,
    /// Where the admin API also listens, over TLS and for holders of a token. By default, nowhere.
    pub admin: Option<Address>,
    /// Tenants' apps answer at `APP.TENANT.DOMAIN`. Default `localhost`.
    pub domain: String,
    /// The [`Terms`] of every tenant but the operator's own.
    pub tenants: toml::Table,
    /// Private networks that a name may lead the operator's own apps to. Default none.
    pub networks: Vec<ipnet::IpNet>,
    layers: schema::Layers,
    components: schema::Components,
    config: schema::Values,
    #[serde(skip)]
    file: Option<(Arc<Text>, PathBuf)>,
}

impl Default for Config {
    fn default() -> Self {
        let local = |port| vec![Address::Ip(SocketAddr::from(([127, 0, 0, 1], port)))];
        let (workers, tls, limits, timeouts, pool, compile, admin, tenants, layers, components, config, file) =
            Default::default();
        let state = ".hostler".into();
        Self {
            http: local(8080),
            https: local(8443),
            state,
            database: Default::default(),
            workers,
            tls,
            acme: None,
            limits,
            timeouts,
            pool,
            compile,
            telemetry: Telemetry::default(),
            admin,
            domain: "localhost".into(),
            tenants,
            networks: Vec::new(),
            layers,
            components,
            config,
            file,
        }
    }
}

#[derive(Deserialize)]
struct Tenants {
    #[serde(default, rename = "tenants")]
    _terms: Terms,
}

/// The layers around every app, and what they are made of.
#[derive(Default)]
pub(crate) struct ServerLayers {
    pub layers: Vec<Arc<Layer>>,
    pub components: BTreeMap<String, Component>,
    pub config: Settings,
}

impl Config {
    /// Paths in the file are relative to it.
    pub fn load(path: &Path) -> Result<Self, Problem> {
        let bytes = files::read(path, MAX_MANIFEST).map_err(|error| {
            Problem::new(format!("cannot read {}: {error}", path.display()))
                .remedy("--config takes the operator's TOML file")
        })?;
        let text = Text::new(path.display().to_string(), bytes)?;
        let mut config: Self = text.parse()?;
        // Read as terms too, so that a wrong one is shown in its own line of the file.
        text.parse::<Tenants>()?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let has_state = text.parse::<toml::Table>()?.contains_key("state");
        let sockets = config.http.iter_mut().chain(&mut config.https).filter_map(|address| match address {
            Address::Unix(path) => Some(path),
            _ => None,
        });
        let certificates =
            config.tls.certificates.iter_mut().flat_map(|files| [&mut files.cert, &mut files.key]);
        for path in sockets
            .chain(certificates)
            .chain(&mut config.tls.client_ca)
            .chain(config.acme.iter_mut().flat_map(|acme| &mut acme.ca))
            .chain(has_state.then_some(&mut config.state))
        {
            *path = folder.join(&*path);
        }
        config.file = Some((text, folder.into()));
        Ok(config)
    }

    pub(crate) fn take_layers(&mut self) -> Result<ServerLayers, Problem> {
        let Some((text, folder)) = &self.file else { return Ok(ServerLayers::default()) };
        let mut components = BTreeMap::new();
        parts::components(
            text,
            &folder.to_string_lossy(),
            std::mem::take(&mut self.components),
            &mut components,
        )?;
        let layers = parts::layers(text, std::mem::take(&mut self.layers))?;
        Ok(ServerLayers {
            layers,
            components,
            config: parts::config(text, std::mem::take(&mut self.config))?,
        })
    }

    /// The keys that differ from `running` and that only a restart applies.
    pub(crate) fn needs_restart(&self, running: &Self) -> Vec<&'static str> {
        let differences = [
            ("http", self.http != running.http),
            ("https", self.https != running.https),
            ("admin", self.admin != running.admin),
            ("state", self.state != running.state),
            ("database", self.database != running.database),
            ("acme", self.acme != running.acme),
            ("workers", self.workers != running.workers),
            ("pool", self.pool != running.pool),
            ("telemetry", self.telemetry != running.telemetry),
            ("compile", self.compile != running.compile),
        ];
        differences.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect()
    }

    /// Points at the line that has `value`, if it came from the file.
    pub(crate) fn blame(&self, value: &str, error: impl ToString) -> Problem {
        let place = self
            .file
            .as_ref()
            .and_then(|(text, _)| text.content.find(value).map(|at| text.at(at..at + value.len())));
        place.map_or_else(|| Problem::new(error.to_string()), |place| place.problem(error.to_string()))
    }
}

/// The operator's components, whose paths are already whole.
pub(crate) struct Disk;

impl Files for Disk {
    fn read(&self, path: &str, limit: bytesize::ByteSize) -> std::io::Result<bytes::Bytes> {
        files::read(Path::new(path), limit)
    }
}
