//! How long `hostler dev` takes from a saved file to the new answer, and what an instance holds.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Finding, admin, over};
use crate::language::Language;
use crate::load::Session;
use crate::measure::Plan;
use crate::rig::Rig;
use crate::servers::start_dev;
use crate::workload::HELLO;

const PATIENCE: Duration = Duration::from_secs(180);

pub async fn run(language: Language, rig: &Rig, plan: &Plan) -> Result<Finding> {
    let app = language.app(rig).await?;
    let (server, source) = (start_dev(&app, rig).await?, app.join(language.source()));
    let (mut session, text) = (Session::open(server.address, rig).await?, fs::read_to_string(&source)?);
    for _ in 0..1000 {
        session.expect("localhost", HELLO).await?;
    }
    let [memory, instances] = admin::usage(&server.state().join("dev"), ["memory", "instances"]).await?;
    let mut rounds = Vec::new();
    for round in 0..plan.rounds {
        let (greeting, saved) = (format!("Round {round} from"), Instant::now());
        fs::write(&source, text.replace("Hello from", &greeting))?;
        while !session.get("localhost", "/").await?.body().starts_with(greeting.as_bytes()) {
            ensure!(saved.elapsed() < PATIENCE, "the answer did not change");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        rounds.push(saved.elapsed().as_secs_f64());
    }
    let details = format!("{:.1} MiB an instance", memory as f64 / instances as f64 / f64::from(1 << 20));
    Ok(Finding { figure: over(&rounds, |seconds| *seconds), conclusive: true, details, tallies: Vec::new() })
}
