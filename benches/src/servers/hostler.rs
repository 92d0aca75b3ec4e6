//! `hostler serve`, with its default settings.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::process::STATE;
use super::{ANY_PORT, EXAMPLE_GUEST, Launch, P2_GUEST, P3_GUEST, Process, in_repository};
use crate::rig::Rig;

const FRESH_MANIFEST: &str = r#"name = "bench"

[components.bench]
wasm = "bench.wasm"
reuse = "fresh"

[[routes]]
path = "/{*rest}"
handler = "bench"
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
}

pub async fn start(mut launch: Launch, app: App, rig: &Rig) -> Result<Process> {
    let folder = launch.folder.path();
    launch.command.arg("serve");
    if app == App::LargeBodyExample {
        let config = folder.join("server.toml");
        fs::write(&config, "limits.body = \"2GiB\"\n")?;
        launch.command.arg("--config").arg(config);
    }
    let app = match app {
        App::Example | App::LargeBodyExample => in_repository("examples/bench"),
        App::FreshExample => fresh_example(folder.join("app"), &in_repository(EXAMPLE_GUEST))?,
        App::P2 => in_repository(P2_GUEST),
        App::P3 => in_repository(P3_GUEST),
    };
    launch.command.arg(app).args(["--http", ANY_PORT, "--https", ANY_PORT]);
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
