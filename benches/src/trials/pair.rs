//! Measures a baseline and a subject side by side, round after round.

use std::time::Duration;

use anyhow::Result;

use super::{Finding, over};
use crate::load::Load;
use crate::measure::{self, Plan, Run};
use crate::rig::Rig;
use crate::servers::Process;
use crate::workload::{Protocol, Workload};

/// Returns each round's baseline and subject. `measure` is told whether it is the subject's turn.
pub async fn rounds<T>(plan: &Plan, mut measure: impl AsyncFnMut(bool) -> Result<T>) -> Result<Vec<[T; 2]>> {
    let mut rounds = Vec::new();
    for round in 0..plan.rounds {
        // A machine that drifts faster or slower then favours neither.
        let reversed = round % 2 == 1;
        let (first, second) = (measure(reversed).await?, measure(!reversed).await?);
        rounds.push(if reversed { [second, first] } else { [first, second] });
    }
    Ok(rounds)
}

/// The median of a figure for the baseline, and for the subject.
pub fn medians<T>(rounds: &[[T; 2]], figure: impl Fn(&T) -> f64) -> [f64; 2] {
    [0, 1].map(|side| over(rounds, |runs| figure(&runs[side])).median)
}

/// A server, and the hosts that wrk's requests go round.
pub struct Side<'a> {
    pub server: &'a mut Process,
    pub hosts: &'a [String],
}

impl Side<'_> {
    pub async fn load(&mut self, workload: Workload, seconds: u64, rig: &Rig) -> Result<Run> {
        let duration = Duration::from_secs(seconds);
        let load = Load { address: self.server.address, protocol: Protocol::H1, workload, duration };
        measure::run(self.server, load, self.hosts, rig).await
    }
}

/// The subject's CPU per request, divided by the baseline's.
pub async fn cost(mut sides: [Side<'_>; 2], workload: Workload, rig: &Rig, plan: &Plan) -> Result<Finding> {
    let warm_up = [sides[0].load(workload, 1, rig).await?, sides[1].load(workload, 1, rig).await?];
    let measure = async |subject| sides[usize::from(subject)].load(workload, plan.seconds, rig).await;
    let rounds = rounds(plan, measure).await?;
    let [baseline, subject] = medians(&rounds, Run::micros_per_request);
    Ok(Finding {
        figure: over(&rounds, |[baseline, subject]| {
            subject.micros_per_request() / baseline.micros_per_request()
        }),
        conclusive: true,
        details: format!("{subject:.1} µs against {baseline:.1} µs"),
        tallies: rounds.into_iter().flatten().chain(warm_up).map(|run| run.tally).collect(),
    })
}
