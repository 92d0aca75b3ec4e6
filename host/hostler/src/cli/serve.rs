//! `hostler serve`.

use std::path::PathBuf;

use anyhow::Result;
use hostler::{Address, CertificateFiles, Config, Host, Natives};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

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
    /// Where the server keeps its files [default: .hostler]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// The operator's file: listeners, certificates, limits and layers. Flags overrule it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Flags {
    pub fn config(self) -> Result<Config> {
        let mut config = self.config.map_or_else(|| Ok(Config::default()), |file| Config::load(&file))?;
        for (flag, addresses) in [(self.http, &mut config.http), (self.https, &mut config.https)] {
            if !flag.is_empty() {
                *addresses = flag;
            }
        }
        if let Some((cert, key)) = self.cert.zip(self.key) {
            config.tls.certificates = vec![CertificateFiles { cert, key }];
        }
        config.state = self.state.unwrap_or(config.state);
        Ok(config)
    }
}

pub fn run(config: Config, apps: &[PathBuf]) -> Result<()> {
    // The usual soft limit of 1,024 descriptors is there for select(), and is far below the cap on connections.
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    _ = setrlimit(Resource::Nofile, descriptors);

    let runtime = super::runtime(config.workers)?;
    let outcome = runtime.block_on(serve(config, apps));
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Config, apps: &[PathBuf]) -> Result<()> {
    let host = Host::new(config, Natives::default()).await?;
    let bound = host.listen()?;
    let mut names = Vec::new();
    for app in apps {
        names.push(host.load(app).await?.manifest.name.clone());
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let addresses = bound.addresses.clone();
    let server = bound.serve();
    addresses.iter().for_each(|address| say!("listening on {address}"));
    names.iter().for_each(|name| say!("{name}: {}", host.urls(name, &addresses).join(" ")));

    stop().await;
    tracing::info!("draining; a second signal stops at once");
    tokio::select! {
        is_whole = server.drain() => if !is_whole { tracing::warn!("timeouts.drain passed, so the remaining requests were cut") },
        () = stop() => {}
    }
    Ok(())
}
