//! H1 load from wrk.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;

use super::{Load, Tally, number, output_of};
use crate::rig::Rig;
use crate::workload::Workload;

/// wrk's own summary is rounded. With no `request` or `response` function, no Lua runs during the load.
const SUMMARY: &str = r#"
function done(run)
  local e = run.errors
  print(("tally: %d responses, %d bytes, %d micros, %d refusals, %d breaks"):format(
    run.requests, run.bytes, run.duration, e.status, e.connect + e.read + e.write + e.timeout))
end
"#;

/// Goes round `hosts`. They are shuffled, because in the order of their deploys they are neighbours in memory.
const ROUND: &str = r#"
local requests, at = {}, 0
function init()
  for i, host in ipairs(hosts) do
    local other = math.random(i)
    requests[i] = requests[other]
    requests[other] = wrk.format(nil, nil, { Host = host })
  end
end
function request()
  at = at % #requests + 1
  return requests[at]
end
"#;

pub async fn run(load: Load, hosts: &[String], rig: &Rig) -> Result<Tally> {
    let mut command = Command::new("wrk");
    command.args(["-t1", &format!("-c{}", load.connections()), &format!("-d{}", load.duration.as_secs())]);
    let mut script = SUMMARY.to_owned();
    if let Some(upload) = load.workload.upload() {
        script += &format!("wrk.method = 'POST'\nwrk.body = [==[{upload}]==]\n");
    }
    command.args(load.header_flags(rig));
    if load.workload == Workload::Connect {
        command.args(["-H", "Connection: close"]);
    }
    match hosts {
        [] => {}
        [host] => _ = command.args(["-H", &format!("Host: {host}")]),
        _ => script += &format!("local hosts = {{'{}'}}{ROUND}", hosts.join("','")),
    }
    let script_file = rig.scratch.path().join("wrk.lua");
    fs::write(&script_file, script)?;

    let output = output_of(command.arg("-s").arg(script_file).arg(load.url())).await?;
    let count = |label| number(&output, "tally:", label);
    let (refusals, breaks) = (count("refusals")?, count("breaks")?);
    let (requests, failures) = (count("responses")?.saturating_sub(refusals), refusals + breaks);
    load.ensure_bodies(requests, count("bytes")?)?;
    let cause =
        (failures > 0).then(|| format!("{refusals} error statuses, {breaks} socket errors or timeouts"));
    Ok(Tally { requests, failures, cause, elapsed: Duration::from_micros(count("micros")?) })
}
