//! What one wasm middleware adds to a request, as a part of what bare hyper spends on a small one.

use anyhow::Result;

use super::pair::{self, Side};
use super::{Finding, over};
use crate::measure::{Plan, Run};
use crate::rig::Rig;
use crate::servers::{App, start_bare, start_hostler};
use crate::workload::Protocol::H1;
use crate::workload::Workload;

pub async fn run(kib: usize, rig: &Rig, plan: &Plan) -> Result<Finding> {
    let mut servers =
        [start_hostler(App::Signed(0), H1, rig).await?, start_hostler(App::Signed(1), H1, rig).await?];
    let mut bare = start_bare(H1, Workload::Tiny, rig).await?;
    let measure = async |has_layer| {
        let own = Side { server: &mut servers[usize::from(has_layer)], hosts: &[] }
            .load(Workload::Fields(kib), plan.seconds, rig)
            .await?;
        Ok([own, Side { server: &mut bare, hosts: &[] }.load(Workload::Fields(0), plan.seconds, rig).await?])
    };
    let rounds = pair::rounds(plan, measure).await?;
    let added =
        |[[without, _], [with, _]]: &[[Run; 2]; 2]| with.micros_per_request() - without.micros_per_request();
    let floor =
        |round: &[[Run; 2]; 2]| round.iter().map(|[_, bare]| bare.micros_per_request()).sum::<f64>() / 2.0;
    Ok(Finding {
        figure: over(&rounds, |round| added(round) / floor(round) * 100.0),
        conclusive: true,
        details: format!(
            "{:.1} µs against {:.1} µs",
            over(&rounds, added).median,
            over(&rounds, floor).median
        ),
        tallies: rounds.into_iter().flatten().flatten().map(|run| run.tally).collect(),
    })
}
