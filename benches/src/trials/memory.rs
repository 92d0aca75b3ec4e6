//! How much the server grows while it echoes a body that is far larger than any buffer should be.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};

use super::{Finding, over};
use crate::load::duplex;
use crate::measure::Plan;
use crate::rig::Rig;
use crate::servers::{App, start_hostler};
use crate::workload::Protocol;

const LENGTH: usize = 1 << 30;
/// Enough to fault the code in, and too little to grow the buffers that are being measured.
const WARM_UP: usize = 64 << 10;

struct Round {
    before: f64,
    peak: f64,
    seconds: f64,
}

pub async fn run(protocol: Protocol, rig: &Rig, plan: &Plan) -> Result<Finding> {
    let mut rounds = Vec::new();
    for _ in 0..plan.rounds {
        rounds.push(round(protocol, rig).await?);
    }
    let (before, seconds) = (over(&rounds, |r| r.before).median, over(&rounds, |r| r.seconds).median);
    Ok(Finding {
        // The kernel counts pages in batches, so a server that does not grow may seem to shrink.
        figure: over(&rounds, |round| (round.peak - round.before).max(0.0)),
        conclusive: true,
        details: format!("from {before:.0} MiB; 1 GiB echoed in {seconds:.1} s"),
        tallies: Vec::new(),
    })
}

/// Starts its own server, because a second echo would reuse the memory that the first one took.
async fn round(protocol: Protocol, rig: &Rig) -> Result<Round> {
    let mut server = start_hostler(App::LargeBodyExample, protocol, rig).await?;
    duplex::echo(server.address, protocol, WARM_UP, rig).await.context("the warm-up failed")?;

    // Otherwise the peak may be that of the start. See proc_pid_clear_refs(5).
    fs::write(format!("/proc/{}/clear_refs", server.pid()), "5").context("cannot reset the peak RSS")?;
    let before = server.status().mebibytes("VmRSS")?;
    let started = Instant::now();
    let echoed = duplex::echo(server.address, protocol, LENGTH, rig).await;
    server.ensure_alive()?;
    echoed?;
    Ok(Round { before, peak: server.status().mebibytes("VmHWM")?, seconds: started.elapsed().as_secs_f64() })
}
