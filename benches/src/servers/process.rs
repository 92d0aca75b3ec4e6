//! A server's process: pinned to its core, awaited until it listens, killed when dropped.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::status::Status;
use crate::rig::Rig;
use crate::workload::Protocol;

/// A server may first have to compile its guest on one busy core.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Output goes to a file, because a full pipe would stall the server.
const LOG: &str = "output.log";
pub const STATE: &str = "state";

/// A server that waits for its arguments and files.
pub struct Launch {
    pub command: Command,
    pub folder: TempDir,
    /// The server that this one calls.
    pub upstream: Option<Box<Process>>,
    protocol: Protocol,
}

impl Launch {
    pub fn new(program: &Path, protocol: Protocol, rig: &Rig) -> Result<Self> {
        Self::on_cores(&rig.server_core.to_string(), program, protocol, rig)
    }

    pub fn on_cores(cores: &str, program: &Path, protocol: Protocol, rig: &Rig) -> Result<Self> {
        let folder = TempDir::new_in(&rig.scratch)?;
        let log = File::create(folder.path().join(LOG))?;
        let mut command = Command::new("taskset");
        command.args(["-c", cores]).arg(program);
        // With these, every error that a server handles would cost it a walk of its stack.
        command.env_remove("RUST_BACKTRACE").env_remove("RUST_LIB_BACKTRACE");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(Self { command, folder, upstream: None, protocol })
    }

    pub fn upstream_address(&self) -> Option<SocketAddr> {
        self.upstream.as_ref().map(|upstream| upstream.address)
    }

    /// Starts a server that prints its URL.
    pub async fn until_announced(self) -> Result<Process> {
        let prefix = format!("{}://127.0.0.1:", self.protocol.scheme());
        self.until(|folder| {
            let log = fs::read_to_string(folder.join(LOG)).ok()?;
            // Only a character after the digits shows that the whole port is written.
            let (port, _) = log.split_once(&prefix)?.1.split_once(|c: char| !c.is_ascii_digit())?;
            port.parse().ok()
        })
        .await
    }

    /// Starts a server that has been told its port.
    pub async fn until_logged(self, words: &str, port: u16) -> Result<Process> {
        self.until(|folder| fs::read_to_string(folder.join(LOG)).ok()?.contains(words).then_some(port)).await
    }

    /// Starts the server, and waits until `port` can tell from the server's folder where it listens.
    pub async fn until(mut self, port: impl Fn(&Path) -> Option<u16>) -> Result<Process> {
        let address = (Ipv4Addr::LOCALHOST, 0).into();
        let mut process =
            Process { child: self.command.spawn()?, folder: self.folder, upstream: self.upstream, address };
        let started = Instant::now();
        loop {
            process.ensure_alive()?;
            if let Some(port) = port(process.folder.path()) {
                process.address.set_port(port);
                return Ok(process);
            }
            ensure!(
                started.elapsed() < START_TIMEOUT,
                "it did not start to listen\n{}",
                process.last_words()
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

pub struct Process {
    pub address: SocketAddr,
    child: Child,
    folder: TempDir,
    /// A child of the runner, so its CPU time is not this server's.
    pub upstream: Option<Box<Process>>,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn status(&self) -> Status {
        Status::of(self.pid())
    }

    /// Hostler's `--state` folder.
    pub fn state(&self) -> PathBuf {
        self.folder.path().join(STATE)
    }

    pub fn ensure_alive(&mut self) -> Result<()> {
        if let Some(upstream) = &mut self.upstream {
            upstream.ensure_alive().context("its upstream broke")?;
        }
        match self.child.try_wait()? {
            Some(status) => bail!("it stopped ({status})\n{}", self.last_words()),
            None => Ok(()),
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join(LOG)).unwrap_or_default()
    }

    fn last_words(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
