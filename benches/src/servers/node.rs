//! Node's peers, with the packages that `benches/run` installs.

use anyhow::Result;

use super::{Launch, Process, in_repository};

pub const MODULES: &str = "target/node/node_modules";

pub fn is_installed() -> bool {
    in_repository(MODULES).is_dir()
}

pub async fn start(mut launch: Launch, script: &str) -> Result<Process> {
    launch.command.env("NODE_PATH", in_repository(MODULES)).arg(in_repository("benches/node").join(script));
    launch.until_announced().await
}
