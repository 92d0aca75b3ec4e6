//! The p99 of a steady load while a new version is deployed each second, against its p99 in peace.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::process::Command;
use tokio::sync::oneshot;

use super::operator::{Operator, Version};
use super::{Finding, over, pair};
use crate::load::paced::{LEAD, LEAST_SECONDS, Pace};
use crate::load::{Tally, output_of};
use crate::measure::Plan;
use crate::rig::Rig;
use crate::servers::{App, EXAMPLE_GUEST, Process, start_hostler};
use crate::workload::Protocol;

/// Requests per second: a small part of what one core serves, so that no queue builds up unprovoked.
const RATE: u32 = 10_000;

struct Run {
    p99_micros: f64,
    /// The deploys that ended under load.
    deploys: u64,
    tally: Tally,
}

pub async fn run(rig: &Rig, plan: &Plan) -> Result<Finding> {
    let seconds = plan.seconds.max(LEAST_SECONDS);
    let mut server = start_hostler(App::Example, Protocol::H1, rig).await?;
    let warm_up = measure(&mut server, 1, 0, rig).await?;

    let run = async |deploying| measure(&mut server, seconds, if deploying { seconds } else { 0 }, rig).await;
    let rounds = pair::rounds(plan, run).await?;

    let [quiet, busy] = pair::medians(&rounds, |run| run.p99_micros);
    let (done, due) = (rounds.iter().map(|[_, busy]| busy.deploys).sum::<u64>(), plan.rounds * seconds);
    Ok(Finding {
        figure: over(&rounds, |[quiet, busy]| busy.p99_micros / quiet.p99_micros),
        // A server that starves its deploys would meet the target with ease.
        conclusive: done * 10 >= due * 9,
        details: format!("{busy:.0} µs against {quiet:.0} µs; {done} deploys in {due} s"),
        tallies: rounds.into_iter().flatten().chain([warm_up]).map(|run| run.tally).collect(),
    })
}

async fn measure(server: &mut Process, seconds: u64, deploys: u64, rig: &Rig) -> Result<Run> {
    let versions = (0..deploys).map(|_| Version::of(EXAMPLE_GUEST, rig)).collect::<Result<Vec<_>>>()?;
    let (operator, core) = (Operator::of(server, rig), rig.server_core);
    let pace = Pace { address: server.address, host: "localhost".into(), rate: RATE };
    let (start, duration) = (Instant::now() + LEAD, Duration::from_secs(seconds));

    // A thread of its own, because a pooled one would keep its core and its priority for the next job.
    let (sender, deployed) = oneshot::channel();
    let deployer = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            step_aside(core).await?;
            deploy_each_second(&operator, &versions, start, start + duration).await
        })
    };
    std::thread::spawn(move || sender.send(deployer()));

    let (load, deploys) = (pace.p99(start, duration).await, deployed.await?);
    server.ensure_alive()?;
    let (p99, tally) = load?;
    Ok(Run { p99_micros: p99.as_secs_f64() * 1e6, deploys: deploys?, tally })
}

/// Deploys never overlap: one that overruns its second delays the next. Returns how many ended in time.
async fn deploy_each_second(
    operator: &Operator,
    versions: &[Version],
    start: Instant,
    end: Instant,
) -> Result<u64> {
    let mut done = 0;
    for version in versions {
        tokio::time::sleep_until((start + Duration::from_secs(done)).into()).await;
        operator.deploy(version).await?;
        if Instant::now() > end {
            break;
        }
        done += 1;
    }
    Ok(done)
}

/// Leaves this thread, and the commands that it starts, only the time that the server's core has to spare.
/// On the load core they would either hold the spinning generator up or starve behind it.
async fn step_aside(server_core: u32) -> Result<()> {
    let link = fs::read_link("/proc/thread-self")?;
    let thread = link.file_name().context("/proc/thread-self names no thread")?;
    output_of(Command::new("taskset").args(["-cp", &server_core.to_string()]).arg(thread)).await?;
    output_of(Command::new("chrt").args(["--idle", "--pid", "0"]).arg(thread)).await?;
    Ok(())
}
