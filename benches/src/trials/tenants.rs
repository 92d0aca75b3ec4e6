//! What a well-behaved tenant loses to a spinning neighbour, and what it pays for the limits that protect it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::admin::Upload;
use super::pair::{self, Side};
use super::spinners::Spinners;
use super::{Finding, over};
use crate::load::Session;
use crate::load::paced::{self, Pace};
use crate::measure::{Plan, Run};
use crate::rig::Rig;
use crate::servers::{App, EXAMPLE_GUEST, Process, read_guest, start_hostler};
use crate::workload::{Protocol, TINY, Workload};

/// Requests per second. At 500 they would all arrive at the same point of a 1 ms tick.
const LIGHT: u32 = 490;
const RAISED_LIMITS: &str = r#"limits = { memory = "4GiB", cpu = "24h", timeout = "24h" }"#;

pub async fn share(rig: &Rig, plan: &Plan) -> Result<Finding> {
    let (mut server, hosts) = start_calm(App::Nothing, "", rig).await?;
    let spinners = Spinners::deploy(&server).await?;
    let mut calm = Side { server: &mut server, hosts: &hosts };
    let warm_up = calm.load(Workload::Tiny, 1, rig).await?;
    let measure =
        async |spinning| spinners.around(spinning, calm.load(Workload::Tiny, plan.seconds, rig), rig).await;
    let rounds = pair::rounds(plan, measure).await?;

    let ([solo, beside], [busy, _]) = (pair::medians(&rounds, Run::rate), pair::medians(&rounds, Run::busy));
    // The kernel cannot tell the tenants apart, so theirs is what the calm requests would not have cost alone.
    let spun = over(&rounds, |[solo, beside]| 1.0 - solo.micros_per_request() / beside.micros_per_request());
    Ok(Finding {
        figure: over(&rounds, |[solo, beside]| beside.rate() / solo.rate() * 100.0),
        conclusive: true,
        details: format!(
            "{beside:.0} requests/s against {solo:.0} with the core {:.0}% busy; spinners take {:.0}% of the CPU",
            busy * 100.0,
            spun.median * 100.0
        ),
        tallies: rounds.into_iter().flatten().chain([warm_up]).map(|run| run.tally).collect(),
    })
}

pub async fn latency(rig: &Rig, plan: &Plan) -> Result<Finding> {
    let (mut server, [host]) = start_calm(App::Nothing, "", rig).await?;
    let spinners = Spinners::deploy(&server).await?;
    let pace = Pace { address: server.address, host, rate: LIGHT };
    let load = async |seconds| pace.p99(Instant::now() + paced::LEAD, Duration::from_secs(seconds)).await;
    let warm_up = load(1).await?;
    let seconds = plan.seconds.max(paced::LEAST_SECONDS);
    let rounds =
        pair::rounds(plan, async |spinning| spinners.around(spinning, load(seconds), rig).await).await;
    server.ensure_alive()?;
    let rounds = rounds?;

    let [solo, _] = pair::medians(&rounds, |(p99, _)| p99.as_secs_f64() * 1e3);
    Ok(Finding {
        figure: over(&rounds, |[_, (p99, _)]| p99.as_secs_f64() * 1e3),
        conclusive: true,
        details: format!("{solo:.2} ms solo; {LIGHT} requests/s"),
        tallies: rounds.into_iter().flatten().chain([warm_up]).map(|(_, tally)| tally).collect(),
    })
}

pub async fn limits(rig: &Rig, plan: &Plan) -> Result<Finding> {
    let (mut raised, hosts) = start_calm(App::NothingUnlimited, RAISED_LIMITS, rig).await?;
    let (mut limited, _) = start_calm(App::Nothing, "", rig).await?;
    let status = limited.status();
    let before = status.threads()?;
    let mut most = 0;

    let sides = [&mut raised, &mut limited].map(|server| Side { server, hosts: &hosts });
    let mut cost = std::pin::pin!(pair::cost(sides, Workload::Tiny, rig, plan));
    let mut finding = loop {
        match tokio::time::timeout(Duration::from_millis(100), &mut cost).await {
            Ok(finding) => break finding?,
            Err(_) => most = most.max(status.threads()?),
        }
    };
    ensure!(most <= before, "the server went from {before} threads to {most} under load");
    finding.details += &format!("; {before} threads before the load, at most {most} under it");
    Ok(finding)
}

/// A server on which the tenant `calm` has the example's component, and the host where it has answered.
async fn start_calm(server: App, settings: &str, rig: &Rig) -> Result<(Process, [String; 1])> {
    let server = start_hostler(server, Protocol::H1, rig).await?;
    let app = Upload { tenant: "calm", name: "bench", wasm: read_guest(EXAMPLE_GUEST)?, settings };
    let host = app.deploy(&server).await?;
    Session::open(server.address, rig).await?.expect(&host, TINY).await?;
    Ok((server, [host]))
}
