//! What thousands of apps cost: in memory, in the first request after unloading, and in routing.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use super::fleet::{Fleet, Member};
use super::pair::{self, Side};
use super::{Finding, over};
use crate::load::Session;
use crate::measure::Plan;
use crate::rig::Rig;
use crate::workload::Workload;

/// The targets hold for this many apps.
pub const FULL_SIZE: u32 = 10_000;
/// The default of `vm.max_map_count`, which some distributions raise.
const MAX_MAPPINGS: usize = 65_530;
/// Well under `pool.components`, so that all are still loaded when the last has answered.
const WAKE_SAMPLE: usize = 200;
const WARM_REQUESTS: usize = 5;
/// A small fleet crowds nothing out, so its code goes only after two periods of `pool.idle`.
const UNLOAD_TIMEOUT: Duration = Duration::from_secs(200);

/// The fleet takes minutes to deploy, so the cases share one, or its failure.
#[derive(Default)]
pub struct SharedFleet(Option<Result<Fleet>>);

impl SharedFleet {
    pub async fn get(&mut self, rig: &Rig, plan: &Plan) -> Result<&mut Fleet> {
        let fleet = match self.0.take() {
            Some(fleet) => fleet,
            None => Fleet::start(plan.apps as usize, rig).await,
        };
        self.0.insert(fleet).as_mut().map_err(|error| anyhow!("{error:#}"))
    }
}

pub fn footprint(fleet: &Fleet) -> Result<Finding> {
    let status = fleet.server.status();
    let (mappings, loaded) = (status.mappings()?.len(), loaded(fleet)?.len());
    Ok(Finding {
        figure: over(&[status.mebibytes("VmHWM")?], |&peak| peak),
        conclusive: is_full(fleet) && mappings < MAX_MAPPINGS,
        details: format!(
            "{} apps deployed in {:.0} s, {loaded} loaded; {mappings} mappings, {} descriptors, {:.0} MiB of page tables",
            fleet.members.len(),
            fleet.deploy_time.as_secs_f64(),
            status.descriptors()?,
            status.mebibytes("VmPTE")?
        ),
        tallies: Vec::new(),
    })
}

pub async fn wake(fleet: &Fleet, rig: &Rig) -> Result<Finding> {
    let sample: Vec<_> = fleet.members.iter().filter(|member| member.is_real()).take(WAKE_SAMPLE).collect();
    let digests: HashSet<_> = sample.iter().map(|&&member| fleet.digest(member)).collect();
    fleet.visit(false, rig).await?;
    let deadline = Instant::now() + UNLOAD_TIMEOUT;
    while !digests.is_disjoint(&loaded(fleet)?) {
        ensure!(Instant::now() < deadline, "the server does not unload the code of idle apps");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }

    let mut session = Session::open(fleet.server.address, rig).await?;
    // Otherwise the first app would pay for accepting the connection.
    session.get(&Member(0).host(), &Workload::Health.path()).await?;
    let mut apps = Vec::new();
    for member in sample {
        let (host, answer, mut micros) = (member.host(), member.answer(), [0.0; 1 + WARM_REQUESTS]);
        for time in &mut micros {
            let started = Instant::now();
            session.expect(&host, &answer).await?;
            *time = started.elapsed().as_secs_f64() * 1e6;
        }
        apps.push([over(&micros[1..], |&time| time).median, micros[0]]);
    }
    ensure!(digests.is_subset(&loaded(fleet)?), "apps have answered whose cached code is not mapped");

    let [warm, first] = pair::medians(&apps, |&time| time);
    Ok(Finding {
        figure: over(&apps, |[warm, first]| first / warm),
        conclusive: is_full(fleet),
        details: format!("{first:.0} µs against {warm:.0} µs, over {} apps", apps.len()),
        tallies: Vec::new(),
    })
}

pub async fn routing(fleet: &mut Fleet, rig: &Rig, plan: &Plan) -> Result<Finding> {
    let mut single = Fleet::start(1, rig).await?;
    let all: Vec<_> = fleet.members.iter().map(|member| member.host()).collect();
    // As long a list as the other, so that wrk does the same work for both servers.
    let same = vec![Member(0).host(); all.len()];
    let mut compare = async |workload, one, many| {
        let sides = [
            Side { server: &mut single.server, hosts: one },
            Side { server: &mut fleet.server, hosts: many },
        ];
        pair::cost(sides, workload, rig, plan).await
    };
    let mut finding = compare(Workload::Health, &same, &all).await?;
    let tiny = compare(Workload::Tiny, &same[..1], &all[..1]).await?;
    finding.conclusive = is_full(fleet);
    finding.details += &format!("; tiny on one app {:.2}×, {}", tiny.figure.median, tiny.details);
    finding.tallies.extend(tiny.tallies);
    Ok(finding)
}

fn is_full(fleet: &Fleet) -> bool {
    fleet.members.len() >= FULL_SIZE as usize
}

/// The digests of the components whose cached code the server has mapped.
fn loaded(fleet: &Fleet) -> Result<HashSet<String>> {
    let cache = fleet.server.state().join("cache").canonicalize()?;
    let mappings = fleet.server.status().mappings()?;
    let files = mappings.iter().filter(|file| file.starts_with(&cache));
    Ok(files.filter_map(|file| Some(file.file_name()?.to_str()?.to_owned())).collect())
}
