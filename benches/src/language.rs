//! Each language's hello, as `hostler new` makes it and as it is written for `wasi:http`. Both are built when first needed.

use std::path::PathBuf;

use anyhow::Result;
use tokio::process::Command;

use crate::load::output_of;
use crate::rig::Rig;
use crate::servers::{P2_GUEST, in_repository};

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Rust,
    Js,
    Python,
    Go,
    C,
}

impl Language {
    pub fn name(self) -> &'static str {
        ["rust", "js", "python", "go", "c"][self as usize]
    }

    /// The template's file that has the greeting.
    pub fn source(self) -> &'static str {
        ["src/lib.rs", "src/index.ts", "app.py", "main.go", "main.c"][self as usize]
    }

    pub async fn app(self, rig: &Rig) -> Result<PathBuf> {
        let folder = rig.scratch.path().join(self.name());
        if !folder.exists() {
            output_of(Command::new(&rig.hostler).arg("new").arg(&folder).args(["--lang", self.name()]))
                .await?;
        }
        output_of(rig.on_both_cores(&rig.hostler).arg("build").arg(&folder)).await?;
        Ok(folder)
    }

    pub async fn peer(self, rig: &Rig) -> Result<PathBuf> {
        if self == Self::Rust {
            return Ok(in_repository(P2_GUEST));
        }
        let script = in_repository(&format!("benches/guests/wasi-{}/build.sh", self.name()));
        let output = rig.scratch.path().join(format!("{}.wasm", self.name()));
        output_of(rig.on_both_cores("sh").arg(script).arg(&output).env("HOSTLER", &rig.hostler)).await?;
        Ok(output)
    }
}
