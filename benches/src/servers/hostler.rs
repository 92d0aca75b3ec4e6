//! `hostler serve`, with its default settings.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::process::STATE;
use super::{
    ANY_PORT, CALL_GUEST, EXAMPLE_GUEST, KV_GUEST, Launch, MCP_GUEST, P2_GUEST, P3_GUEST, Process,
    SIGN_GUEST, SOCKETS_GUEST, in_repository, read_guest, write_public,
};
use crate::cpu;
use crate::language::Language;
use crate::rig::Rig;
use crate::workload::ORIGIN;

const EVERY_PATH: &str = "path = '/{*rest}'";
/// As `examples/bench` routes `tiny`.
const ROOT: &str = "path = '/'\nmethods = ['GET']";

/// Wasmtime's checks of time and memory cannot be switched off, so this is as near as a server comes to no limits.
const UNLIMITED: &str = r#"
limits = { body = "1TiB", connections = 1000000, requests = 1000000 }
timeouts = { handshake = "24h", headers = "24h", idle = "24h", stall = "24h" }
pool = { memory = "1TiB", queue = 1000000, wait = "24h" }

[tenants]
memory = "1TiB"
requests = 1000000
connections = 1000000
log = "1TiB"
storage = "1TiB"
apps = 1000000
max_memory = "4GiB"
max_cpu = "24h"
max_timeout = "24h"
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum App {
    /// `examples/bench` as it is.
    Example,
    /// The same, on a server that takes request bodies of up to 2 GiB.
    LargeBodyExample,
    /// The same, on a node of a fleet.
    FleetExample,
    /// Its component, with a new instance for each request.
    FreshExample,
    /// The `wasi:http` 0.2 guest as a bare file.
    P2,
    /// The `wasi:http` 0.3 guest as a bare file.
    P3,
    /// The 0.2 guest on reused instances. For the 0.3 guest, the default is the fastest.
    TunedP2,
    /// The example's component behind this many wasm middleware.
    Signed(usize),
    /// The example's component on 1,000 routes.
    Routed,
    /// The example on two workers, which may use both cores.
    TwoWorkers,
    /// The WebSocket guest as a bare file.
    Sockets,
    /// The SDK guest that calls the upstream.
    Caller,
    /// The `wasi:http` 0.2 guest, allowed to call the upstream.
    P2Caller,
    /// A proxy route to the upstream.
    Proxy,
    /// The SDK guest that reads a key.
    Reader,
    /// The example's component behind the usual layers.
    Layered,
    /// The same, behind `bearer`.
    Guarded,
    /// A typed JSON route, with and without `validate`.
    Validated,
    Unvalidated,
    Mcp,
    /// What `hostler new` makes.
    New(Language),
    /// A folder of files.
    Static,
    /// No app, until one is deployed.
    Nothing,
    /// The same, on a server whose limits and budgets are out of reach.
    NothingUnlimited,
}

pub async fn start(mut launch: Launch, app: App, rig: &Rig) -> Result<Process> {
    launch.command.arg("serve");
    if app == App::FleetExample {
        let database = super::start_postgres(rig).await?;
        launch
            .command
            .args(["--database", &format!("postgres://hostler:hostler@{}/hostler", database.address)]);
        launch.upstream = Some(database.into());
    }
    let folder = launch.folder.path();
    let settings = match app {
        App::LargeBodyExample => Some("limits.body = \"2GiB\"\n"),
        App::TwoWorkers => Some("workers = 2\n"),
        App::NothingUnlimited => Some(UNLIMITED),
        _ => None,
    };
    if let Some(settings) = settings {
        let config = folder.join("server.toml");
        fs::write(&config, settings)?;
        launch.command.arg("--config").arg(config);
    }
    let is_wide = app == App::TwoWorkers;
    let upstream = launch.upstream_address().context("this app needs an upstream");
    let caller = |guest, upstream| {
        let settings = format!("outbound = ['http://{upstream}']\nenv.UPSTREAM = '{upstream}'");
        guest_app(folder, guest, &settings, EVERY_PATH)
    };
    let app = match app {
        App::Example | App::LargeBodyExample | App::FleetExample | App::TwoWorkers => {
            Some(in_repository("examples/bench"))
        }
        App::FreshExample => Some(guest_app(folder, EXAMPLE_GUEST, "reuse = 'fresh'", EVERY_PATH)?),
        App::P2 => Some(in_repository(P2_GUEST)),
        App::P3 => Some(in_repository(P3_GUEST)),
        App::TunedP2 => Some(guest_app(folder, P2_GUEST, "reuse = 'serial'", EVERY_PATH)?),

        App::Signed(count) => {
            let layers = vec!["{ component = 'sign' }"; count].join(", ");
            let app = guest_app(
                folder,
                EXAMPLE_GUEST,
                "[components.sign]\nwasm = 'sign.wasm'",
                &format!("{EVERY_PATH}\nlayers = [{layers}]"),
            )?;
            fs::write(app.join("sign.wasm"), read_guest(SIGN_GUEST)?)?;
            Some(app)
        }
        App::Routed => {
            let other = |number| format!("path = '/shelf{number}/{{item}}'\nhandler = 'bench'\n[[routes]]\n");
            Some(guest_app(
                folder,
                EXAMPLE_GUEST,
                "",
                &(String::from_iter((1..1000).map(other)) + "path = '/bytes/{count}'"),
            )?)
        }
        App::Sockets => Some(in_repository(SOCKETS_GUEST)),
        App::Caller => Some(caller(CALL_GUEST, upstream?)?),
        App::P2Caller => Some(caller(P2_GUEST, upstream?)?),
        App::Proxy => {
            let pool = format!("[upstreams.pool]\nendpoints = ['http://{}']", upstream?);
            Some(write_app(folder, &pool, &format!("{EVERY_PATH}\nproxy = 'pool'"))?)
        }
        App::Reader => Some(guest_app(folder, KV_GUEST, "", ROOT)?),
        App::Layered => {
            Some(guest_app(folder, EXAMPLE_GUEST, "", &format!("{ROOT}\nlayers = [{}]", usual_layers()))?)
        }
        App::Guarded => {
            Some(guest_app(folder, EXAMPLE_GUEST, "", &format!("{ROOT}\nlayers = [{}]", rig.issuer.layer))?)
        }
        App::Validated => Some(guest_app(
            folder,
            MCP_GUEST,
            "",
            &format!("{EVERY_PATH}\nlayers = [{{ use = 'validate' }}]"),
        )?),
        App::Unvalidated => Some(guest_app(folder, MCP_GUEST, "", EVERY_PATH)?),
        App::Mcp => Some(guest_app(
            folder,
            MCP_GUEST,
            "",
            &format!("path = '/mcp'\nbuiltin = 'mcp'\n[[routes]]\n{ROOT}"),
        )?),
        App::New(language) => Some(language.app(rig).await?),
        App::Static => {
            let app = write_app(folder, "", "path = '/{*file}'\nstatic = 'public'")?;
            [1024, 1 << 20].into_iter().try_for_each(|length| write_public(&app, length))?;
            Some(app)
        }
        App::Nothing | App::NothingUnlimited => None,
    };
    launch.command.args(app).args(["--http", ANY_PORT, "--https", ANY_PORT]);
    launch.command.arg("--state").arg(folder.join(STATE));
    launch.command.arg("--cert").arg(&rig.cert_file).arg("--key").arg(&rig.key_file);
    let process = launch.until_announced().await?;
    if is_wide {
        cpu::pin(process.pid(), &[rig.load_core, rig.server_core])?;
    }
    Ok(process)
}

/// Metrics are always on. The rate limit keeps count and is never reached.
fn usual_layers() -> String {
    format!(
        "{{ use = 'request-id' }}, {{ use = 'cors', origins = ['{ORIGIN}'] }}, {{ use = 'security-headers' }}, \
         {{ use = 'rate-limit', limit = 1000000000, per = '1h' }}"
    )
}

/// Writes an app whose one route leads to `guest`. `settings` are the component's.
fn guest_app(folder: &Path, guest: &str, settings: &str, route: &str) -> Result<PathBuf> {
    let component = format!("[components.bench]\nwasm = 'bench.wasm'\n{settings}");
    let app = write_app(folder, &component, &format!("{route}\nhandler = 'bench'"))?;
    fs::write(app.join("bench.wasm"), read_guest(guest)?)?;
    Ok(app)
}

fn write_app(folder: &Path, tables: &str, route: &str) -> Result<PathBuf> {
    let app = folder.join("app");
    fs::create_dir(&app)?;
    fs::write(app.join("hostler.toml"), format!("name = 'bench'\n{tables}\n[[routes]]\n{route}\n"))?;
    Ok(app)
}
