//! A WebAssembly plugin host for HTTP/1.1, HTTP/2 and HTTP/3.
//!
//! The `hostler` command is a thin layer over this library, which also mounts native tower services and layers
//! beside sandboxed ones:
//!
//! ```no_run
//! # async fn run() -> Result<(), hostler::Problem> {
//! let host = hostler::Host::new(hostler::Config::default(), hostler::Natives::default()).await?;
//! host.load("examples/hello").await?;
//! let server = host.listen()?.serve();
//! # server.drain().await;
//! # Ok(())
//! # }
//! ```
#![forbid(unsafe_code)]

mod acme;
pub mod admin;
mod builtin;
mod bundle;
mod catalogue;
mod chain;
mod config;
mod control;
mod egress;
mod files;
mod host;
mod listen;
pub mod manifest;
mod natives;
mod problem;
mod router;
mod sites;
mod stage;
mod table;
mod tenants;
mod version;
mod vitals;

pub use acme::{AcmeOptions, Challenge};
pub use bundle::Bundle;
pub use config::Config;
pub use control::{Control, Origin, Portion, Reach, Report, TenantReport};
pub use files::{Files, Folder, app_name};
pub use host::Host;
pub use hostler_core::{Body, Cause, Facts, Failure, Handler, Period, Request, Response, Tunnel};
pub use hostler_sandbox::act_as_compiler;
pub use hostler_store::{DatabaseOptions, Node};
pub use hostler_transport::{Address, CertificateFiles, Server};
pub use listen::{Bound, Listening};
pub use natives::Natives;
pub use problem::Problem;
pub use tenants::{AppId, Caller, Terms};
pub use version::Version;

/// 256 bits, in hex.
fn random_secret() -> Result<String, Problem> {
    let mut random = [0; 32];
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.secure_random.fill(&mut random).map_err(|_| Problem::new("the system has no randomness"))?;
    Ok(hostler_core::disk::digest(&random))
}
