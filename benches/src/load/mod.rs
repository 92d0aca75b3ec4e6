//! Load generators: wrk for H1, h2load for H2, and built-in ones for what they cannot do.

mod builtin;
mod client;
pub mod duplex;
mod h2load;
pub mod paced;
mod session;
mod wrk;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

pub use self::client::Connection;
pub use self::session::Session;
use crate::rig::Rig;
use crate::workload::{Protocol, Workload};

/// How long a generator may overrun before the server counts as hung.
const GRACE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub struct Load {
    pub address: SocketAddr,
    pub protocol: Protocol,
    pub workload: Workload,
    pub duration: Duration,
}

impl Load {
    fn url(&self) -> String {
        format!("{}://{}{}", self.protocol.scheme(), self.address, self.workload.path())
    }

    fn connections(&self) -> usize {
        match (self.protocol, self.workload) {
            (_, Workload::Connect) => 100,
            (Protocol::H1, _) => 64,
            (Protocol::H2 | Protocol::H3, _) => 4,
        }
    }

    /// Requests in flight on each connection.
    fn streams(&self) -> usize {
        if self.protocol == Protocol::H1 || self.workload == Workload::Connect { 1 } else { 32 }
    }

    /// Outside tools do not look at bodies, but their count of bytes shows when bodies go missing.
    fn ensure_bodies(&self, requests: u64, bytes: u64) -> Result<()> {
        let expected = requests * self.workload.response_length() as u64;
        ensure!(bytes >= expected, "{requests} responses came in {bytes} bytes, not {expected} or more");
        Ok(())
    }
}

#[derive(Default)]
pub struct Tally {
    /// Requests that succeeded.
    pub requests: u64,
    pub failures: u64,
    /// What went wrong, whenever there are failures.
    pub cause: Option<String>,
    pub elapsed: Duration,
}

/// On H1 the requests go round `hosts`, if there are any.
pub async fn apply(load: Load, hosts: &[String], rig: &Rig) -> Result<Tally> {
    match (load.protocol, load.workload) {
        (Protocol::H1, _) => bounded(load, wrk::run(load, hosts, rig)).await,
        (Protocol::H3, _) | (Protocol::H2, Workload::Connect) => bounded(load, builtin::run(load, rig)).await,
        (Protocol::H2, _) => bounded(load, h2load::run(load, rig)).await,
    }
}

/// Applies the load with the built-in generator, which verifies every answer, and fails on a wrong one.
pub async fn check(load: Load, rig: &Rig) -> Result<()> {
    match bounded(load, builtin::run(load, rig)).await?.cause {
        Some(cause) => bail!(cause),
        None => Ok(()),
    }
}

async fn bounded(load: Load, run: impl Future<Output = Result<Tally>>) -> Result<Tally> {
    tokio::time::timeout(load.duration + GRACE, run).await.context("the server stopped answering")?
}

pub async fn output_of(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let output = command.kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("cannot run {name}; is it installed?"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{name} failed ({})\n{stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}

/// Reads the number before `label` on the line that starts with `line`, as in `requests: 7 done, 0 failed`.
fn number(output: &str, line: &str, label: &str) -> Result<u64> {
    let find = || {
        let line = output.lines().find(|candidate| candidate.starts_with(line))?;
        let words: Vec<_> = line.split([' ', ',', '(', ')']).filter(|word| !word.is_empty()).collect();
        words.windows(2).find(|pair| pair[1] == label)?[0].parse().ok()
    };
    find().with_context(|| format!("the load generator printed no count of {label:?}\n{output}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_found_by_its_line_and_label() {
        let output = "requests: 9 total, 2 failed\ntraffic: 1.17KB (1200) total, 77B (77) data\n";
        assert_eq!(number(output, "requests:", "failed").unwrap(), 2);
        assert_eq!(number(output, "traffic:", "total").unwrap(), 1200);
        assert!(number(output, "requests:", "data").is_err());
    }
}
