//! Makes versions of `examples/bench` that the server has never seen, and runs the commands that swap them.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::process::Command;

use crate::load::output_of;
use crate::rig::Rig;
use crate::servers::{Process, in_repository, read_guest};

pub const TIMEOUT: Duration = Duration::from_secs(300);

/// An app's folder, ready to deploy.
pub struct Version(TempDir);

impl Version {
    /// A custom section gives the component a new hash, so that no cache spares the server from compiling it.
    pub fn of(wasm: &str, rig: &Rig) -> Result<Self> {
        const NAME: &[u8] = b"version";
        let mut component = read_guest(wasm)?;
        let stamp = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().to_le_bytes();
        // The section's id, its size and the size of its name. Sizes below 128 take one byte.
        component.extend([0, (1 + NAME.len() + stamp.len()) as u8, NAME.len() as u8]);
        component.extend(NAME.iter().chain(&stamp));

        let manifest = fs::read_to_string(in_repository("examples/bench/hostler.toml"))?;
        let manifest: Vec<_> = manifest.lines().filter(|line| !line.starts_with("build =")).collect();
        let folder = TempDir::new_in(&rig.scratch)?;
        fs::write(folder.path().join("hostler.toml"), manifest.join("\n"))?;
        fs::write(folder.path().join("bench.wasm"), component)?;
        Ok(Self(folder))
    }
}

pub struct Operator {
    hostler: PathBuf,
    state: PathBuf,
}

impl Operator {
    pub fn of(server: &Process, rig: &Rig) -> Self {
        Self { hostler: rig.hostler.clone(), state: server.state() }
    }

    pub async fn deploy(&self, version: &Version) -> Result<Duration> {
        self.time("deploy", version.0.path().as_os_str()).await
    }

    pub async fn roll_back(&self) -> Result<Duration> {
        self.time("rollback", "bench".as_ref()).await
    }

    async fn time(&self, verb: &str, app: &OsStr) -> Result<Duration> {
        let mut command = Command::new(&self.hostler);
        command.arg(verb).arg(app).arg("--state").arg(&self.state).stdin(Stdio::null());
        let started = Instant::now();
        let ended = tokio::time::timeout(TIMEOUT, output_of(&mut command)).await;
        ended.with_context(|| format!("the {verb} did not end"))??;
        Ok(started.elapsed())
    }
}
