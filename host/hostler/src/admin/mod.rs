//! The admin API, which docs/admin-api.md describes: its listeners, its routes and a client.

mod access;
mod client;
mod data;
mod fleet;
mod routes;
mod status;

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hostler_core::{Handler, disk};
use hostler_store::{Canary, Listing};
use hostler_transport::{Address, Limits, Listeners, Server, Timeouts};
use serde::{Deserialize, Serialize};

pub use self::client::Client;
use crate::{Control, Listening, Problem};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deploy {
    pub files: Listing,
    pub canary: Option<Canary>,
}

#[derive(Serialize, Deserialize)]
struct Refusal {
    error: String,
}

/// The admin API's own servers, so that neither apps' traffic nor remote callers can crowd out the owner's socket.
/// Dropping it stops them.
pub struct Admin {
    pub remote: Option<Listening>,
    _servers: Vec<Server>,
}

impl Admin {
    /// Listens on the socket in `folder`, which `control` has locked, and on the configured remote address, if any.
    pub fn serve(control: &Arc<Control>, folder: &Path) -> Result<Self, Problem> {
        let failed = |error: io::Error| {
            Problem::new(format!("cannot make the admin socket in {}: {error}", folder.display()))
        };
        // The folder guards the socket from the moment that it exists.
        disk::private_dir(&folder.join("admin")).map_err(failed)?;
        std::fs::set_permissions(folder.join("admin"), Permissions::from_mode(0o700)).map_err(failed)?;
        let (socket, _open) = socket(folder).map_err(failed)?;
        let mut listeners = Listeners::none_inherited();
        listeners.bind(&Address::Unix(socket.clone()), None).map_err(Problem::of)?;
        std::fs::set_permissions(socket, Permissions::from_mode(0o600)).map_err(failed)?;

        let config = &control.host.config;
        let (mut remote, mut all) = (None, vec![listeners]);
        if let Some(address) = config.admin.as_ref().filter(|address| **address != Address::Off) {
            let mut listeners = Listeners::none_inherited();
            let real = listeners
                .bind(address, Some(control.host.tls()?))
                .map_err(|error| config.blame(&address.to_string(), error))?;
            remote = Some(Listening { address: real, is_secure: true });
            all.push(listeners);
        }
        let mut limits = Limits::default();
        // For a backup. Every other request has a limit of its own.
        limits.body = bytesize::ByteSize::tib(1);
        let handler = Handler::from_service(routes::router(control.clone()));
        let serve =
            |listeners: Listeners| listeners.serve(handler.clone(), limits.clone(), Timeouts::default());
        Ok(Self { remote, _servers: all.into_iter().map(serve).collect() })
    }
}

/// A socket's path may have only about a hundred bytes, so a long one goes through a descriptor of its folder.
fn socket(state: &Path) -> io::Result<(PathBuf, File)> {
    let folder = state.join("admin");
    let open = File::open(&folder)?;
    let short = if folder.as_os_str().len() < 90 {
        folder
    } else {
        format!("/proc/self/fd/{}", open.as_raw_fd()).into()
    };
    Ok((short.join("socket"), open))
}
