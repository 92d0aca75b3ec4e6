//! Caddy, answering with `respond` and `file_server`.

use std::fs;

use anyhow::Result;

use super::{Launch, Process, free_address, write_public};
use crate::cases::Case;
use crate::rig::Rig;
use crate::workload::{JSON, TINY};

pub async fn start(mut launch: Launch, case: &Case, rig: &Rig) -> Result<Process> {
    let (folder, port) = (launch.folder.path(), free_address()?.port());
    write_public(folder, case.workload.response_length())?;
    let (cert, key) = (rig.cert_file.display(), rig.key_file.display());
    let config = format!(
        "{{\n admin off\n auto_https off\n}}\n:{port} {{\n bind 127.0.0.1\n tls {cert} {key}\n root public\n \
         header / Content-Type {JSON}\n respond / `{TINY}`\n file_server\n}}\n"
    );
    fs::write(folder.join("Caddyfile"), config)?;
    launch
        .command
        .arg("run")
        .current_dir(folder)
        .envs(["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder)));
    launch.until_logged("serving initial configuration", port).await
}
