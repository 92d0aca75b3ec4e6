//! H2 load from h2load.

use std::fs;

use anyhow::{Result, ensure};
use tokio::process::Command;

use super::{Load, Tally, number, output_of};
use crate::rig::Rig;

pub async fn run(load: Load, rig: &Rig) -> Result<Tally> {
    let mut command = Command::new("h2load");
    command.args([format!("-c{}", load.connections()), format!("-m{}", load.streams())]);
    command.arg(format!("-D{}", load.duration.as_secs()));
    if let Some(upload) = load.workload.upload() {
        let file = rig.scratch.path().join("upload.json");
        fs::write(&file, upload)?;
        command.arg("-d").arg(file);
    }
    command.args(load.header_flags(rig));

    let output = output_of(command.arg(load.url())).await?;
    // h2load falls back to H1 without complaint.
    ensure!(output.contains("Application protocol: h2"), "h2load did not get H2\n{output}");
    let count = |label| number(&output, "requests:", label);
    let (requests, failures) = (count("succeeded")?, count("failed")?);
    load.ensure_bodies(requests, number(&output, "traffic:", "data")?)?;
    let errored = count("errored")?;
    let cause = (failures > 0).then(|| format!("{failures} failed, {errored} of them without a response"));
    Ok(Tally { requests, failures, cause, elapsed: load.duration })
}
