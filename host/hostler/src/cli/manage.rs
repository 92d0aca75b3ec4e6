//! The commands that talk to a running server.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use bytesize::ByteSize;
use hostler::admin::Client;
use hostler::{Bundle, Folder, Problem, Report};
use hostler_core::log::Entry;
use hostler_store::{Canary, Status, Token};
use http::Method;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::check::table;
use super::oci;

#[derive(clap::Args)]
pub struct Server {
    /// The state folder of a server on this machine [default: .hostler]
    #[arg(long, value_name = "DIR", global = true)]
    state: Option<PathBuf>,
    /// A server's admin URL. The token is read from HOSTLER_TOKEN
    #[arg(long, value_name = "URL", conflicts_with = "state", global = true)]
    server: Option<String>,
    /// A PEM file with the CA to trust for --server, in place of the system's
    #[arg(long, value_name = "FILE", requires = "server", global = true)]
    ca: Option<PathBuf>,
    /// Act as this tenant, with exactly its rights
    #[arg(long, value_name = "T", global = true)]
    tenant: Option<String>,
}

#[derive(clap::Args)]
pub struct App {
    name: String,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Upload an app, and swap it in once it is compiled and warm
    Deploy {
        /// A folder with a hostler.toml, or a bare .wasm, built already; or oci://REGISTRY/NAME[:TAG|@DIGEST]
        #[arg(default_value = ".")]
        app: PathBuf,
        /// Give it only this share of the traffic, and drop it if it fails clearly more often
        #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(1..100))]
        canary: Option<u8>,
        /// Keep each client on one version, by ip, header:NAME or cookie:NAME
        #[arg(long, value_name = "KEY", requires = "canary")]
        sticky: Option<String>,
        #[command(flatten)]
        server: Server,
    },
    /// Give an app's canary all of its traffic
    Promote(App),
    /// Drop an app's canary, or with none, go back to the version before
    Rollback(App),
    /// Stop serving an app, and delete its versions. Its data and secrets stay for its next deploy
    Remove {
        #[command(flatten)]
        app: App,
        /// Delete its data and secrets too. This also works on an app that has been removed
        #[arg(long)]
        purge: bool,
    },
    #[command(flatten)]
    Data(super::data::Command),
    /// List the apps, and what each uses
    Apps {
        /// In JSON, with each app's version history
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        server: Server,
    },
    /// List a fleet's nodes, and the apps that any of them is behind with
    Nodes(Server),
    /// Show an app's recent log
    Logs {
        #[command(flatten)]
        app: App,
        /// Go on showing new entries
        #[arg(long, short)]
        follow: bool,
    },
    /// List tenants, set their budgets and grants, or remove them
    Tenants {
        #[command(subcommand)]
        command: Option<super::tenants::Command>,
        #[command(flatten)]
        server: Server,
    },
    /// Manage the tokens for remote admin: the operator's, or with --tenant, a tenant's
    Tokens {
        #[command(subcommand)]
        command: Tokens,
        #[command(flatten)]
        server: Server,
    },
}

#[derive(clap::Subcommand)]
pub enum Tokens {
    /// Make a token and print it. It is never shown again
    Create { name: String },
    /// List the tokens' names
    List,
    /// Refuse a token from now on
    Revoke { name: String },
}

impl Server {
    pub fn client(&self) -> Result<Client, Problem> {
        Ok(self.connect()?.for_tenant(self.tenant.clone()))
    }

    fn connect(&self) -> Result<Client, Problem> {
        let Some(url) = &self.server else {
            return Ok(Client::local(self.state.as_deref().unwrap_or(".hostler".as_ref())));
        };
        let token = std::env::var("HOSTLER_TOKEN").map_err(|_| {
            Problem::new("--server needs a token in HOSTLER_TOKEN")
                .remedy("run `hostler tokens create NAME` on the server")
        })?;
        Client::remote(url, &token, self.ca.as_deref())
    }

    pub async fn call<T: serde::de::DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
    ) -> Result<T, Problem> {
        self.client()?.call(method, path, "", &()).await
    }
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Deploy { app, canary, sticky, server } => {
                let client = server.client()?;
                let bundle = match oci::source(&app) {
                    Some(source) => oci::pull(source).await?,
                    None => Bundle::read(&Folder::open(&app)?)?,
                };
                let bar = progress_bar();
                let shown = bar.clone();
                let progress = move |sent, total| {
                    shown.set_length(total);
                    shown.set_position(sent);
                    shown.set_message(if sent < total { "uploading" } else { "compiling" });
                };
                let outcome =
                    client.deploy(&bundle, canary.map(|percent| Canary { percent, sticky }), progress).await;
                bar.finish_and_clear();
                let report = outcome?;
                say!("uploaded {}", HumanBytes(bar.position()));
                show_change(report)?;
            }
            Self::Promote(App { name, server }) => {
                show_change(server.call(Method::POST, &["apps", &name, "promote"]).await?)?
            }
            Self::Rollback(App { name, server }) => {
                show_change(server.call(Method::POST, &["apps", &name, "rollback"]).await?)?
            }
            Self::Data(command) => command.run().await?,
            Self::Remove { app: App { name, server }, purge } => {
                server
                    .client()?
                    .call::<()>(Method::DELETE, &["apps", &name], &format!("purge={purge}"), &())
                    .await?;
                say!(
                    "removed {name}{}",
                    if purge {
                        ", with its data and secrets"
                    } else {
                        "; any data and secrets stay, until `remove --purge`"
                    }
                );
            }
            Self::Apps { json, server } => {
                let reports: Vec<Report> = server.call(Method::GET, &["apps"]).await?;
                if json { say!("{}", serde_json::to_string_pretty(&reports)?) } else { show(&reports) }
            }
            Self::Nodes(server) => super::nodes::list(&server.call::<Vec<_>>(Method::GET, &["nodes"]).await?),
            Self::Tenants { command, server } => super::tenants::run(command, &server).await?,
            Self::Logs { app, follow } => logs(&app, follow).await?,
            Self::Tokens { command: Tokens::Create { name }, server } => {
                say!("{}", server.call::<String>(Method::POST, &["tokens", &name]).await?);
            }
            Self::Tokens { command: Tokens::Revoke { name }, server } => {
                server.call(Method::DELETE, &["tokens", &name]).await?
            }
            Self::Tokens { command: Tokens::List, server } => {
                let tokens: Vec<Token> = server.call(Method::GET, &["tokens"]).await?;
                table(tokens.into_iter().map(|token| {
                    [token.name, token.tenant.unwrap_or("(operator)".into()), date(token.created)]
                }));
            }
        }
        Ok(())
    }
}

pub fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} {bar:30} {bytes}/{total_bytes}");
    let bar = ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

fn date(seconds: i64) -> String {
    humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, 1 << 37) as u64)).to_string()
}

fn show_change(report: Report) -> Result<()> {
    show(std::slice::from_ref(&report));
    super::nodes::show_reach(&report.nodes)
}

fn show(reports: &[Report]) {
    let row = |Report { app, urls, usage, error, .. }: &Report| {
        let live = app.find(Status::Live).map(|live| format!("{} ({})", live.number, date(live.created)));
        let canary = match (app.versions.last(), &app.canary) {
            (Some(newest), Some(canary)) => format!("{} at {}%", newest.number, canary.percent),
            _ => "-".into(),
        };
        let urls = match (error, &urls[..]) {
            (Some(_), _) => "not served".into(),
            (None, []) => "private".into(),
            (None, urls) => urls.join(" "),
        };
        let [requests, errors, cpu, memory, instances] =
            [&usage.requests, &usage.errors, &usage.cpu_nanos, &usage.memory, &usage.instances]
                .map(|count| count.load(Relaxed));
        let (cpu, memory) = (format!("{:.1?}", Duration::from_nanos(cpu)), ByteSize(memory).to_string());
        let [requests, errors, instances] = [requests, errors, instances].map(|count| count.to_string());
        [
            app.name.clone(),
            app.tenant.clone(),
            live.unwrap_or_default(),
            canary,
            requests,
            errors,
            cpu,
            memory,
            instances,
            urls,
        ]
    };
    let heads =
        ["NAME", "TENANT", "LIVE", "CANARY", "REQUESTS", "ERRORS", "CPU", "MEMORY", "INSTANCES", "URLS"];
    table([heads.map(String::from)].into_iter().chain(reports.iter().map(row)));
    for Report { app, error, .. } in reports {
        if let Some((newest, note)) =
            app.versions.last().and_then(|newest| Some((newest, newest.note.as_ref()?)))
        {
            say!("{}: version {} is rejected: {note}", app.name, newest.number);
        }
        error.iter().for_each(|error| say!("{}: {error}", app.name));
    }
}

async fn logs(App { name, server }: &App, follow: bool) -> Result<()> {
    use std::io::Write;
    let (client, mut seen) = (server.client()?, 0);
    loop {
        let query = format!("after={seen}&wait={follow}");
        for entry in client.call::<Vec<Entry>>(Method::GET, &["apps", name, "logs"], &query, &()).await? {
            if seen > 0 && entry.number > seen + 1 {
                eprintln!("{} entries went by too fast to show", entry.number - seen - 1);
            }
            seen = entry.number;
            // The reader has gone, as in `hostler logs -f app | head`.
            if writeln!(std::io::stdout(), "{} {entry}", entry.time).is_err() {
                return Ok(());
            }
        }
        if !follow {
            return Ok(());
        }
    }
}
