//! `wasmtime serve`, at its defaults and at its best.

use anyhow::Result;

use super::{ANY_PORT, Launch, P2_GUEST, P3_GUEST, Process, in_repository};
use crate::language::Language;
use crate::rig::Rig;

/// Resets an instance's memory in place, where the default hands it back to the kernel.
const KEEP_RESIDENT: &str =
    "pooling-memory-keep-resident=2097152,pooling-table-keep-resident=1048576,pooling-pagemap-scan=auto";

#[derive(Clone, Copy, PartialEq)]
pub enum Tuning {
    /// Its fastest configuration: the 0.2 guest on reused instances.
    Fastest,
    /// Its fastest configuration with a new instance for each request.
    Fresh,
    /// The 0.3 guest on instances that are never replaced.
    TunedP3,
    DefaultP2,
    DefaultP3,
    /// At its defaults, with that language's hello.
    Hello(Language),
}

impl Tuning {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fastest => "wasmtime serve, 0.2 reused",
            Self::Fresh => "wasmtime serve, 0.2 fresh, tuned",
            Self::DefaultP2 | Self::Hello(_) => "wasmtime serve, 0.2 default",
            Self::TunedP3 => "wasmtime serve, 0.3 reused",
            Self::DefaultP3 => "wasmtime serve, 0.3 default",
        }
    }
}

pub async fn start(mut launch: Launch, tuning: Tuning, rig: &Rig) -> Result<Process> {
    let (guest, flags): (_, &[_]) = match tuning {
        Tuning::Fastest => (in_repository(P2_GUEST), &["--max-instance-reuse-count", "1000000"]),
        Tuning::Fresh => (in_repository(P2_GUEST), &["-O", KEEP_RESIDENT]),
        Tuning::TunedP3 => (in_repository(P3_GUEST), &["--max-instance-reuse-count", "1000000"]),
        Tuning::DefaultP2 => (in_repository(P2_GUEST), &[]),
        Tuning::DefaultP3 => (in_repository(P3_GUEST), &[]),
        Tuning::Hello(language) => (language.peer(rig).await?, &[]),
    };
    // Rust's standard library imports wasi:cli.
    launch.command.args(["serve", "-Scli", "--addr", ANY_PORT]).args(flags);
    if let Some(upstream) = launch.upstream_address() {
        launch.command.args(["--env", &format!("UPSTREAM={upstream}")]);
    }
    launch.command.arg(guest);
    launch.until_announced().await
}
