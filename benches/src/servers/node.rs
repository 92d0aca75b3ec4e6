//! Node's `ws`, from the folder that `benches/run` installs it in.

use anyhow::Result;

use super::{Launch, Process, in_repository};

const MODULES: &str = "target/ws/node_modules";

pub fn has_ws() -> bool {
    in_repository(MODULES).join("ws").is_dir()
}

pub async fn start(mut launch: Launch) -> Result<Process> {
    launch.command.env("NODE_PATH", in_repository(MODULES)).arg(in_repository("benches/ws/server.cjs"));
    launch.until_announced().await
}
