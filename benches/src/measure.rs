//! Runs one case: starts and checks its servers, then loads them in turn, round after round.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::cases::Case;
use crate::cpu::Snapshot;
use crate::load::{Generator, Load, Tally};
use crate::rig::Rig;
use crate::servers::{Process, Server};
use crate::trials::{FULL_CROWD, FULL_SIZE};
use crate::workload::Workload;

/// For a server that compiles nothing at run time, this only has to fill pools and fault pages in.
const WARM_UP: Duration = Duration::from_millis(300);
/// V8 optimises its code as it runs, and on the same core.
const NODE_WARM_UP: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Plan {
    /// How many times each server is measured in each case
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=1000))]
    pub rounds: u64,
    /// How long one measurement lasts; the `latency` cases take at least 5
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub seconds: u64,
    /// How many apps the `apps` cases deploy; with fewer, their targets are not judged
    #[arg(long, default_value_t = FULL_SIZE, value_parser = clap::value_parser!(u32).range(2..=1_000_000))]
    pub apps: u32,
    /// How many WebSockets `sockets idle` opens; with fewer, its target is not judged
    #[arg(long, default_value_t = FULL_CROWD, value_parser = clap::value_parser!(u32).range(1..=25_000))]
    pub sockets: u32,
}

pub struct Run {
    pub cpu: Duration,
    pub tally: Tally,
}

impl Run {
    pub fn micros_per_request(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / self.tally.requests as f64
    }

    /// Requests per second.
    pub fn rate(&self) -> f64 {
        self.tally.requests as f64 / self.tally.elapsed.as_secs_f64()
    }

    /// The part of its core that the server used.
    pub fn busy(&self) -> f64 {
        self.cpu.div_duration_f64(self.tally.elapsed)
    }
}

pub enum Outcome {
    NotInstalled,
    /// It did not start, gave a wrong answer or stopped answering.
    Broken(anyhow::Error),
    /// One run for each round.
    Measured(Vec<Run>),
}

/// Returns an outcome for each of the case's servers, in their order.
pub async fn case(case: &Case, rig: &Rig, plan: &Plan) -> Vec<(Server, Outcome)> {
    let mut outcomes = Vec::new();
    let mut running = Vec::new();
    for (index, server) in case.servers().enumerate() {
        let outcome = match prepare(server, case, rig).await {
            Ok(Some(process)) => {
                running.push((index, process));
                Outcome::Measured(Vec::new())
            }
            Ok(None) => Outcome::NotInstalled,
            Err(error) => Outcome::Broken(error),
        };
        outcomes.push((server, outcome));
    }

    for _ in 0..plan.rounds {
        for (index, process) in &mut running {
            let (_, outcome) = &mut outcomes[*index];
            let Outcome::Measured(runs) = outcome else { continue };
            let load = load_on(process, case, Duration::from_secs(plan.seconds));
            match run(process, load, &[], rig).await {
                Ok(run) => runs.push(run),
                Err(error) => *outcome = Outcome::Broken(error),
            }
        }
        // A machine that drifts faster or slower then favours nobody.
        running.reverse();
    }
    outcomes
}

async fn prepare(server: Server, case: &Case, rig: &Rig) -> Result<Option<Process>> {
    let Some(process) = server.start(case, rig).await? else { return Ok(None) };
    let warm_up = if matches!(server, Server::Workerd)
        || case.workload.is_socket()
        || case.workload == Workload::Tool
    {
        NODE_WARM_UP
    } else {
        WARM_UP
    };
    let generator = Generator::new(load_on(&process, case, warm_up), rig).await?;
    generator.check(rig).await.context("the check of its answers failed")?;
    Ok(Some(process))
}

pub async fn run(process: &mut Process, load: Load, hosts: &[String], rig: &Rig) -> Result<Run> {
    let mut generator = Generator::new(load, rig).await?;
    let before = Snapshot::take(process.pid())?;
    let tally = generator.apply(hosts, rig).await;
    // A crash explains more than the error that it causes in the load generator.
    process.ensure_alive()?;
    let tally = tally?;
    ensure!(tally.requests > 0, "no request succeeded, and {} failed", tally.failures);
    Ok(Run { cpu: Snapshot::take(process.pid())?.since(&before), tally })
}

fn load_on(process: &Process, case: &Case, duration: Duration) -> Load {
    Load { address: process.address, protocol: case.protocol, workload: case.workload, duration }
}
