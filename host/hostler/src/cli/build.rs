//! `hostler build`.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use hostler::manifest::Manifest;
use hostler::{Folder, Problem};
use tokio::process::Command;

pub async fn run(dir: &Path) -> Result<()> {
    let folder = Folder::open(dir)?;
    let manifest = Manifest::load(&folder)?;
    let mut done = HashSet::new();
    for (name, component) in &manifest.components {
        let Some(command) =
            component.build.as_ref().filter(|command| done.insert((&component.folder, *command)))
        else {
            continue;
        };
        eprintln!("building {name}: {command}");
        let status = Command::new("sh")
            .args(["-c", command])
            .current_dir(Path::new(".").join(&folder.root).join(&component.folder))
            .env("HOSTLER", std::env::current_exe()?)
            // Hostler's own stdout is for the addresses, which scripts read.
            .stdout(std::io::stderr())
            .kill_on_drop(true)
            .status()
            .await
            .context("cannot start sh")?;
        if !status.success() {
            Err(Problem::new(format!("the build of {name:?} failed ({status})"))
                .remedy("its output is above"))?;
        }
    }
    for component in manifest.components.values() {
        component
            .read(&folder)
            .map_err(|problem| problem.remedy("`wasm` must name the file that `build` makes"))?;
    }
    Ok(())
}
