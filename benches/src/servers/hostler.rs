//! `hostler serve`, with its default settings.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::process::STATE;
use super::{ANY_PORT, EXAMPLE_GUEST, Launch, P2_GUEST, P3_GUEST, Process, SOCKETS_GUEST, in_repository};
use crate::rig::Rig;

const FRESH_MANIFEST: &str = r#"name = "bench"

[components.bench]
wasm = "bench.wasm"
reuse = "fresh"

[[routes]]
path = "/{*rest}"
handler = "bench"
"#;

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
    /// Its component, with a new instance for each request.
    FreshExample,
    /// The `wasi:http` 0.2 guest as a bare file.
    P2,
    /// The `wasi:http` 0.3 guest as a bare file.
    P3,
    /// The WebSocket guest as a bare file.
    Sockets,
    /// No app, until one is deployed.
    Nothing,
    /// The same, on a server whose limits and budgets are out of reach.
    NothingUnlimited,
}

pub async fn start(mut launch: Launch, app: App, rig: &Rig) -> Result<Process> {
    let folder = launch.folder.path();
    launch.command.arg("serve");
    let settings = match app {
        App::LargeBodyExample => Some("limits.body = \"2GiB\"\n"),
        App::NothingUnlimited => Some(UNLIMITED),
        _ => None,
    };
    if let Some(settings) = settings {
        let config = folder.join("server.toml");
        fs::write(&config, settings)?;
        launch.command.arg("--config").arg(config);
    }
    let app = match app {
        App::Example | App::LargeBodyExample => Some(in_repository("examples/bench")),
        App::FreshExample => Some(fresh_example(folder.join("app"), &in_repository(EXAMPLE_GUEST))?),
        App::P2 => Some(in_repository(P2_GUEST)),
        App::P3 => Some(in_repository(P3_GUEST)),
        App::Sockets => Some(in_repository(SOCKETS_GUEST)),
        App::Nothing | App::NothingUnlimited => None,
    };
    launch.command.args(app).args(["--http", ANY_PORT, "--https", ANY_PORT]);
    launch.command.arg("--state").arg(folder.join(STATE));
    launch.command.arg("--cert").arg(&rig.cert_file).arg("--key").arg(&rig.key_file);
    launch.until_announced().await
}

fn fresh_example(app: PathBuf, wasm: &Path) -> Result<PathBuf> {
    fs::create_dir(&app)?;
    fs::write(app.join("hostler.toml"), FRESH_MANIFEST)?;
    fs::copy(wasm, app.join("bench.wasm")).with_context(|| format!("cannot copy {}", wasm.display()))?;
    Ok(app)
}
