//! The time that a rollback to a large component takes, against the time that its first deploy took.

use anyhow::{Context, Result};

use super::operator::{Operator, Version};
use super::{Finding, over};
use crate::load::Session;
use crate::measure::Plan;
use crate::rig::Rig;
use crate::servers::{App, EXAMPLE_GUEST, LARGE_GUEST, Process, read_guest, start_hostler};
use crate::workload::{Protocol, TINY};

/// How the large guest's answers begin.
const LARGE: &str = "large ";

struct Round {
    deploy: f64,
    rollback: f64,
}

pub async fn run(rig: &Rig, plan: &Plan) -> Result<Finding> {
    let megabytes = read_guest(LARGE_GUEST)?.len() as f64 / 1e6;

    let mut server = start_hostler(App::Example, Protocol::H1, rig).await?;
    let mut rounds = Vec::new();
    for _ in 0..plan.rounds {
        let round = round(&server, rig).await;
        server.ensure_alive()?;
        rounds.push(round?);
    }
    let millis = |figure: fn(&Round) -> f64| over(&rounds, figure).median * 1e3;
    let (rollback, deploy) = (millis(|round| round.rollback), millis(|round| round.deploy));
    Ok(Finding {
        figure: over(&rounds, |round| round.rollback / round.deploy * 100.0),
        // The guest's size moves with the compiler, and a larger one makes the target easier.
        conclusive: (1.5..=2.5).contains(&megabytes),
        details: format!("{rollback:.0} ms against {deploy:.0} ms, for {megabytes:.1} MB"),
        tallies: Vec::new(),
    })
}

async fn round(server: &Process, rig: &Rig) -> Result<Round> {
    let operator = Operator::of(server, rig);
    let deploy = operator.deploy(&Version::of(LARGE_GUEST, rig)?).await?;
    ensure_serving(server, LARGE, rig).await.context("after the first deploy")?;
    operator.deploy(&Version::of(EXAMPLE_GUEST, rig)?).await?;
    ensure_serving(server, TINY, rig).await.context("after the second deploy")?;
    let rollback = operator.roll_back().await?;
    ensure_serving(server, LARGE, rig).await.context("after the rollback")?;
    Ok(Round { deploy: deploy.as_secs_f64(), rollback: rollback.as_secs_f64() })
}

async fn ensure_serving(server: &Process, expected: &str, rig: &Rig) -> Result<()> {
    Session::open(server.address, rig).await?.expect("localhost", expected).await
}
