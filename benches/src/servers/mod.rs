//! The servers under test, and how each is started.

mod caddy;
mod hostler;
mod nginx;
mod node;
mod process;
mod status;
mod wasmtime;
mod workerd;

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use self::hostler::App;
use self::process::Launch;
pub use self::process::Process;
pub use self::wasmtime::Tuning;
use crate::cases::Case;
use crate::rig::Rig;
use crate::workload::{Protocol, Workload};

const ANY_PORT: &str = "127.0.0.1:0";
pub const EXAMPLE_GUEST: &str = "examples/bench/bench.wasm";
pub const LARGE_GUEST: &str = "target/guests/wasm32-wasip2/release/bench_large.wasm";
pub const MINIMAL_GUEST: &str = "target/guests/wasm32-wasip2/release/bench_minimal.wasm";
const CALL_GUEST: &str = "target/guests/wasm32-wasip2/release/bench_call.wasm";
const KV_GUEST: &str = "target/guests/wasm32-wasip2/release/bench_kv.wasm";
const MCP_GUEST: &str = "target/guests/wasm32-wasip2/release/bench_mcp.wasm";
pub const P2_GUEST: &str = "target/guests/wasm32-wasip2/release/bench_p2.wasm";
const P3_GUEST: &str = "target/guests/wasm32-wasip2/release/bench_p3.wasm";
const SIGN_GUEST: &str = "target/guests/wasm32-wasip2/release/bench_sign.wasm";
const SOCKETS_GUEST: &str = "target/guests/wasm32-wasip2/release/bench_sockets.wasm";

#[derive(Clone, Copy, PartialEq)]
pub enum Server {
    Hostler(App),
    /// This binary's `bare` subcommand.
    Bare,
    Wasmtime(Tuning),
    Workerd,
    Caddy,
    Nginx,
    NodeWs,
    NodeMcp,
}

impl Server {
    pub fn name(self, case: &Case) -> &'static str {
        match self {
            Self::Hostler(_) if case.servers().next() != Some(self) => "Hostler without it",
            Self::Hostler(_) => "Hostler",
            Self::Bare if case.workload.is_socket() => "bare yawc",
            Self::Bare if case.protocol == Protocol::H3 => "bare quinn + h3",
            Self::Bare => "bare hyper",
            Self::Wasmtime(tuning) => tuning.name(),
            Self::Workerd => "workerd",
            Self::Caddy => "Caddy",
            Self::Nginx => "nginx",
            Self::NodeWs => "Node ws",
            Self::NodeMcp => "TypeScript SDK",
        }
    }

    pub fn serves(self, protocol: Protocol, workload: Workload) -> bool {
        match self {
            Self::Hostler(_) | Self::Bare => true,
            Self::Wasmtime(_) | Self::Workerd | Self::NodeWs | Self::NodeMcp => protocol == Protocol::H1,
            Self::Caddy => protocol == Protocol::H3 && workload != Workload::Echo,
            // Stock nginx cannot echo, and many builds lack H3.
            Self::Nginx => protocol != Protocol::H3 && workload != Workload::Echo,
        }
    }

    /// Returns the server once it listens, or `None` if it is not installed.
    pub async fn start(self, case: &Case, rig: &Rig) -> Result<Option<Process>> {
        let launch = async |program: &Path| {
            let mut launch = Launch::new(program, case.protocol, rig)?;
            if case.workload.needs_upstream() {
                launch.upstream =
                    Some(start_upstream(rig).await.context("its upstream did not start")?.into());
            }
            anyhow::Ok(launch)
        };
        let process = match (self, &rig.wasmtime, &rig.nginx) {
            (Self::Hostler(app), ..) => hostler::start(launch(&rig.hostler).await?, app, rig).await,
            (Self::Bare, ..) => start_bare(case.protocol, case.workload, rig).await,
            (Self::Wasmtime(tuning), Some(program), _) => {
                wasmtime::start(launch(program).await?, tuning, rig).await
            }
            (Self::Workerd, ..) if let Some(program) = workerd::program() => {
                workerd::start(launch(&program).await?).await
            }
            (Self::Caddy, ..) if let Some(program) = &rig.caddy => {
                caddy::start(launch(program).await?, case, rig).await
            }
            (Self::Nginx, _, Some(program)) => nginx::start(launch(program).await?, case, rig).await,
            (Self::NodeWs | Self::NodeMcp, ..)
                if let Some(program) = &rig.node
                    && node::is_installed() =>
            {
                node::start(launch(program).await?, if self == Self::NodeWs { "ws.cjs" } else { "mcp.cjs" })
                    .await
            }
            _ => {
                return Ok(None);
            }
        };
        process.map(Some)
    }
}

pub async fn start_hostler(app: App, protocol: Protocol, rig: &Rig) -> Result<Process> {
    hostler::start(Launch::new(&rig.hostler, protocol, rig)?, app, rig).await
}

/// `hostler dev`, with both cores for its builds.
pub async fn start_dev(app: &Path, rig: &Rig) -> Result<Process> {
    let mut launch = Launch::on_cores(&rig.both_cores(), &rig.hostler, Protocol::H1, rig)?;
    let state = launch.folder.path().join(process::STATE);
    launch.command.arg("dev").arg(app).args(["--http", ANY_PORT, "--https", "off", "--state"]).arg(state);
    launch.until_announced().await
}

pub async fn start_bare(protocol: Protocol, workload: Workload, rig: &Rig) -> Result<Process> {
    let mut launch = Launch::new(&std::env::current_exe()?, protocol, rig)?;
    launch.command.args(["bare", protocol.name()]).args(workload.is_socket().then_some("--sockets"));
    launch.command.arg("--cert").arg(&rig.cert_file).arg("--key").arg(&rig.key_file);
    launch.until_announced().await
}

/// Bare hyper, on the load's core.
async fn start_upstream(rig: &Rig) -> Result<Process> {
    let mut launch =
        Launch::on_cores(&rig.load_core.to_string(), &std::env::current_exe()?, Protocol::H1, rig)?;
    launch.command.args(["bare", Protocol::H1.name()]);
    launch.until_announced().await
}

/// On the load's core, with every statement in its log.
async fn start_postgres(rig: &Rig) -> Result<Process> {
    let script = in_repository("host/store/postgres.sh");
    let (mut launch, port) =
        (Launch::on_cores(&rig.load_core.to_string(), &script, Protocol::H1, rig)?, free_address()?.port());
    launch.command.arg(launch.folder.path()).args([&port.to_string(), "--log_statement=all"]);
    launch.until_logged("ready to accept connections", port).await
}

/// For a server that refuses port 0. It was free a moment ago.
fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind(ANY_PORT)?.local_addr()?)
}

/// The file that `/bytes/LENGTH` asks for, below `public`.
fn write_public(folder: &Path, length: usize) -> Result<()> {
    std::fs::create_dir_all(folder.join("public/bytes"))?;
    Ok(std::fs::write(folder.join(format!("public/bytes/{length}")), vec![b'x'; length])?)
}

pub fn read_guest(path: &str) -> Result<Vec<u8>> {
    std::fs::read(in_repository(path)).with_context(|| format!("cannot read {path}"))
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}
