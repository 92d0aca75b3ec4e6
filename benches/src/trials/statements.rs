//! What a fleet's node asks of its database under stateless load, against what it asks at rest.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Finding, over};
use crate::load::Load;
use crate::measure::{self, Plan};
use crate::rig::Rig;
use crate::servers::{App, Process, start_hostler};
use crate::workload::{Protocol, Workload};

/// Three of a node's reports, so that one more or less stays within the target.
const WINDOW: Duration = Duration::from_secs(6);

fn statements(node: &Process) -> Result<usize> {
    Ok(node.upstream.as_ref().context("the node has no database")?.log().matches("LOG:").count())
}

pub async fn run(rig: &Rig, plan: &Plan) -> Result<Finding> {
    let mut node = start_hostler(App::FleetExample, Protocol::H1, rig).await?;
    let (mut rounds, mut tallies) = (Vec::new(), Vec::new());
    // The work that follows a start.
    tokio::time::sleep(WINDOW).await;
    for _ in 0..plan.rounds {
        let load = Load {
            address: node.address,
            protocol: Protocol::H1,
            workload: Workload::Tiny,
            duration: WINDOW,
        };
        let first = statements(&node)?;
        tallies.push(measure::run(&mut node, load, &[], rig).await?.tally);
        let second = statements(&node)?;
        tokio::time::sleep(WINDOW).await;
        let resting = statements(&node)? - second;
        ensure!(resting > 0, "the database's log shows no statement");
        rounds.push(((second - first) as f64, resting as f64));
    }
    let (loaded, resting) = (over(&rounds, |round| round.0).median, over(&rounds, |round| round.1).median);
    let details = format!(
        "{loaded} during {} requests, against {resting}",
        over(&tallies, |tally| tally.requests as f64).median
    );
    Ok(Finding {
        figure: over(&rounds, |(loaded, resting)| loaded / resting),
        conclusive: true,
        details,
        tallies,
    })
}
