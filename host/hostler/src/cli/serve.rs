//! `hostler serve`, and the serving half of `hostler dev`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::OptionFuture;
use hostler::admin::Admin;
use hostler::{Address, Bundle, Caller, CertificateFiles, Config, Control, Folder, Host, Natives, Server};
use rustix::process::{Resource, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::watch::Watcher;

#[derive(clap::Args)]
pub struct Flags {
    /// For HTTP/1.1 and h2c: IP:PORT, unix:PATH, fd:N or off. May be repeated [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    http: Vec<Address>,
    /// For HTTP/1.1 and HTTP/2 over TLS, and HTTP/3 on the same UDP port [default: 127.0.0.1:8443]
    #[arg(long, value_name = "ADDR")]
    https: Vec<Address>,
    /// A PEM certificate chain [default: signed by a local CA, which is at STATE/ca.pem]
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    #[command(flatten)]
    setup: Setup,
    /// The form of the log on stderr
    #[arg(long, value_name = "FORMAT", default_value = "text", env = "HOSTLER_LOG")]
    pub log: LogFormat,
    #[arg(skip)]
    pub is_dev: bool,
}

#[derive(clap::Args)]
pub struct Setup {
    /// Where the server keeps its files [default: .hostler]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// PostgreSQL, for a fleet: postgres://USER:PASSWORD@HOST/DATABASE [default: SQLite, in the state folder]
    #[arg(long, value_name = "URL", env = "HOSTLER_DATABASE", hide_env_values = true)]
    database: Option<String>,
    /// The operator's file: listeners, certificates, limits and layers. Flags overrule it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Setup {
    pub fn config(&self) -> Result<Config> {
        let mut config = self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)?;
        config.state = self.state.clone().unwrap_or(config.state);
        config.database.url = self.database.clone().or(config.database.url);
        config.compile.program = Some(hostler::act_as_compiler()?);
        Ok(config)
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Flags {
    fn config(&self) -> Result<Config> {
        let mut config = self.setup.config()?;
        for (flag, addresses) in [(&self.http, &mut config.http), (&self.https, &mut config.https)] {
            if !flag.is_empty() {
                addresses.clone_from(flag);
            }
        }
        if let Some((cert, key)) = self.cert.clone().zip(self.key.clone()) {
            config.tls.certificates = vec![CertificateFiles { cert, key }];
        }
        // `dev` never sees or changes what has been deployed.
        config.database.url = config.database.url.filter(|_| !self.is_dev);
        config.acme = config.acme.filter(|_| !self.is_dev);
        config.pool.alternate = self.is_dev;
        Ok(config)
    }
}

pub enum Apps {
    Fixed(Vec<PathBuf>),
    Watched(PathBuf),
}

pub fn run(flags: &Flags, apps: Apps) -> Result<()> {
    // The usual soft limit of 1,024 descriptors is there for select(), and is far below the cap on connections.
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    _ = setrlimit(Resource::Nofile, descriptors);

    let config = flags.config()?;
    let runtime = super::runtime(config.workers)?;
    let outcome = runtime.block_on(serve(flags, config, apps));
    runtime.shutdown_background();
    outcome
}

async fn serve(flags: &Flags, config: Config, apps: Apps) -> Result<()> {
    // With a handler, a write past `ulimit -f` fails like one to a full disk, and does not kill the process.
    let (mut hangup, _file_size) =
        (signal(SignalKind::hangup())?, signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
    // `dev` shares the CA, and never sees or changes what has been deployed.
    let state = config.state.clone();
    let own = if matches!(apps, Apps::Watched(_)) { state.join("dev") } else { state.clone() };
    let host = Arc::new(Host::with_cache(config, Natives::default(), Some(own.join("cache"))).await?);
    let control = Control::open(host.clone(), &own).await?;
    // It holds keys, and by default it is inside the user's project.
    if state.ends_with(".hostler") && !state.join(".gitignore").exists() {
        _ = std::fs::write(state.join(".gitignore"), "*\n");
    }
    let bound = host.listen()?;
    let mut watcher = None;
    match apps {
        Apps::Watched(dir) => watcher = Some(Watcher::start(dir, &state, control.clone()).await?),
        Apps::Fixed(apps) => {
            let read = |app: &PathBuf| Bundle::read(&Folder::open(app)?);
            control.start(&apps.iter().map(read).collect::<Result<Vec<_>, _>>()?).await?;
        }
    }
    let admin = Admin::serve(&control, &own)?;

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let addresses = bound.addresses.clone();
    let server = bound.serve();
    addresses.iter().for_each(|address| say!("listening on {address}"));
    admin.remote.iter().for_each(|address| say!("admin API on {address}"));
    control
        .reports(&Caller::OPERATOR)
        .iter()
        .for_each(|report| say!("{}: {}", report.id(), report.urls.join(" ")));

    let reloading = async {
        while hangup.recv().await.is_some() {
            match reload(flags, &host, &server).await {
                Ok(stale) if stale.is_empty() => tracing::info!("reloaded"),
                Ok(stale) => {
                    tracing::warn!("reloaded, except for {}, which only a restart changes", stale.join(", "))
                }
                Err(error) => tracing::error!("nothing was reloaded\n{}", super::report(&error)),
            }
        }
    };
    tokio::select! {
        () = stop() => {}
        () = reloading => {}
        Some(outcome) = OptionFuture::from(watcher.map(Watcher::run)) => outcome?,
    }
    drop(admin);
    control.leave().await;
    tracing::info!("draining; a second signal stops at once");
    tokio::select! {
        is_whole = server.drain() => if !is_whole {
            tracing::warn!("timeouts.drain passed, so the remaining requests were cut");
        },
        () = stop() => return Ok(()),
    }
    host.flush_telemetry().await;
    Ok(())
}

async fn reload(flags: &Flags, host: &Host, server: &Server) -> Result<Vec<&'static str>> {
    Ok(host.reload(flags.config()?, server).await?)
}
