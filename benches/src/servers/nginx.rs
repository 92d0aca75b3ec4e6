//! nginx, answering from its configuration and from static files, or as a proxy.

use std::fs;

use anyhow::Result;

use super::{Launch, Process, free_address, write_public};
use crate::cases::Case;
use crate::rig::Rig;
use crate::workload::Protocol;

pub async fn start(mut launch: Launch, case: &Case, rig: &Rig) -> Result<Process> {
    let folder = launch.folder.path();
    let address = free_address()?;
    let options = match case.protocol {
        Protocol::H2 => " ssl http2",
        Protocol::H1Tls => " ssl",
        _ => "",
    };
    let site = match launch.upstream_address() {
        Some(upstream) => include_str!("nginx-proxy.conf").replace("@UPSTREAM@", &upstream.to_string()),
        None => include_str!("nginx-static.conf").into(),
    };
    fs::write(folder.join("site.conf"), site.replace("@LISTEN@", &format!("{address}{options}")))?;
    fs::write(folder.join("nginx.conf"), include_str!("nginx.conf"))?;
    fs::copy(&rig.cert_file, folder.join("cert.pem"))?;
    fs::copy(&rig.key_file, folder.join("key.pem"))?;

    write_public(folder, case.workload.response_length())?;

    // The variable that tells the runner where nginx is would tell nginx which sockets it inherits.
    launch.command.env_remove("NGINX");
    launch.command.arg("-p").arg(folder).args(["-c", "nginx.conf"]);
    // It writes its pid file once the port is its own.
    launch.until(|folder| folder.join("nginx.pid").exists().then_some(address.port())).await
}
