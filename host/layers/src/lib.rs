//! Hostler's native middleware and handlers. They know nothing of wasm or sockets.
//!
//! Each layer is the serde type of its options, and [`Build`] makes it a tower layer.
#![forbid(unsafe_code)]

mod access_log;
pub mod api;
pub mod auth;
mod body_limit;
mod coding;
mod compress;
mod cors;
mod etag;
pub mod files;
mod https_redirect;
mod lapsing;
pub mod mcp;
mod option;
pub mod probes;
mod proxies;
mod rate_limit;
mod request_id;
mod seal;
mod security_headers;
pub mod site;
pub mod telemetry;

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use hostler_core::data::Secrets;
use hostler_core::log::Log;
use hostler_core::{Around, Budget, Handler};

pub use self::access_log::AccessLog;
pub use self::body_limit::BodyLimit;
pub use self::compress::Compress;
pub use self::cors::{Cors, preflight_method};
pub use self::etag::Etag;
pub use self::https_redirect::HttpsRedirect;
pub use self::proxies::TrustedProxies;
pub use self::rate_limit::RateLimit;
pub use self::request_id::RequestId;
pub use self::security_headers::SecurityHeaders;

/// What a layer may use of the app that it stands in.
#[derive(Clone)]
pub struct Setting {
    /// Names the tenant and the app.
    pub owner: String,
    pub log: Arc<Log>,
    pub secrets: Arc<Secrets>,
    /// Pays for tables and buffers.
    pub memory: Arc<Budget>,
    /// The tenant's right to a thread, for work that is too long for a worker.
    pub chores: Arc<tokio::sync::Semaphore>,
    /// Sends requests to an issuer.
    pub client: Handler,
    pub https_port: Arc<OnceLock<u16>>,
    /// How many nodes share the traffic.
    pub nodes: Arc<AtomicU32>,
}

pub trait Build: serde::de::DeserializeOwned {
    /// The error says what is wrong with the options.
    fn build(self, setting: &Setting) -> Result<Around, String>;
}
