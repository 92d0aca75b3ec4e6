//! workerd, from the package that `benches/run` installs, with one JavaScript worker.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::{Launch, Process, free_address, in_repository, node};

const CONFIG: &str = r#"
using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [(name = "main", worker = (modules = [(name = "worker", esModule = embed "worker.mjs")], compatibilityDate = "2026-01-01"))],
  sockets = [(name = "http", address = "@LISTEN@", http = (), service = "main")]
);
"#;

pub fn program() -> Option<PathBuf> {
    Some(in_repository(node::MODULES).join("workerd/bin/workerd")).filter(|program| program.exists())
}

pub async fn start(mut launch: Launch) -> Result<Process> {
    let (folder, address) = (launch.folder.path(), free_address()?);
    fs::copy(in_repository("benches/node/worker.mjs"), folder.join("worker.mjs"))?;
    fs::write(folder.join("config.capnp"), CONFIG.replace("@LISTEN@", &address.to_string()))?;
    // It reports its sockets only on this descriptor.
    launch.command.arg("serve").arg(folder.join("config.capnp")).arg("--control-fd=1");
    launch.until_logged("listen", address.port()).await
}
