//! Load generators: wrk for H1, h2load for H2, and built-in ones for what they cannot do.

mod builtin;
mod client;
pub mod duplex;
mod h2load;
mod messages;
pub mod paced;
mod session;
pub mod socket;
mod wrk;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

pub use self::client::Connection;
use self::messages::Crowd;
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

    fn header_flags(&self, rig: &Rig) -> impl Iterator<Item = String> {
        self.workload
            .headers(rig)
            .into_iter()
            .flat_map(|(name, value)| ["-H".into(), format!("{name}: {value}")])
    }

    fn connections(&self) -> usize {
        match (self.protocol, self.workload) {
            (_, Workload::Connect) => 100,
            (_, Workload::Crowd(connections)) => connections,
            (_, Workload::Kib(2048..)) => 1,
            (_, Workload::Broadcast) => 1000,
            (Protocol::H1 | Protocol::H1Tls, _) => 64,
            (Protocol::H2 | Protocol::H3, _) => 4,
        }
    }

    /// Requests in flight on each connection.
    fn streams(&self) -> usize {
        if self.protocol.is_h1()
            || matches!(self.workload, Workload::Connect | Workload::Crowd(_) | Workload::Kib(2048..))
        {
            1
        } else {
            32
        }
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

/// Holds a load's WebSockets, so that a run pays neither for their handshakes nor for their ends.
pub struct Generator {
    load: Load,
    crowd: Option<Crowd>,
}

impl Generator {
    pub async fn new(load: Load, rig: &Rig) -> Result<Self> {
        let crowd =
            if load.workload.is_socket() { Some(promptly(Crowd::gather(load, rig)).await?) } else { None };
        Ok(Self { load, crowd })
    }

    /// On H1 the requests go round `hosts`, if there are any.
    pub async fn apply(&mut self, hosts: &[String], rig: &Rig) -> Result<Tally> {
        let load = self.load;
        match (load.protocol, load.workload) {
            (Protocol::H1Tls, Workload::Connect) => self.verified(rig).await,
            (Protocol::H1 | Protocol::H1Tls, _) if self.crowd.is_none() => {
                bounded(load.duration, wrk::run(load, hosts, rig)).await
            }
            (Protocol::H2, workload) if workload != Workload::Connect => {
                bounded(load.duration, h2load::run(load, rig)).await
            }
            _ => self.verified(rig).await,
        }
    }

    /// Applies the load with a built-in generator, which verifies every answer, and fails on a wrong one.
    pub async fn check(mut self, rig: &Rig) -> Result<()> {
        match self.verified(rig).await?.cause {
            Some(cause) => bail!(cause),
            None => Ok(()),
        }
    }

    async fn verified(&mut self, rig: &Rig) -> Result<Tally> {
        let load = self.load;
        match &mut self.crowd {
            Some(crowd) => bounded(load.duration, crowd.run(load)).await,
            None => bounded(load.duration, builtin::run(load, rig)).await,
        }
    }
}

pub async fn promptly<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    bounded(Duration::ZERO, step).await
}

async fn bounded<T>(duration: Duration, run: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(duration + GRACE, run).await.context("the server stopped answering")?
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
