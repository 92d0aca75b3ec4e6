//! The words that Hostler's crates share. Everything that serves a request is a [`Handler`]: a tower service
//! from [`Request`] to [`Response`] that cannot fail, because a [`Failure`] becomes a response where it happens.
#![forbid(unsafe_code)]

mod body;
mod budget;
pub mod data;
pub mod disk;
mod exchange;
mod facts;
mod failure;
pub mod fields;
mod handler;
mod identity;
pub mod log;
pub mod mcp;
pub mod metrics;
mod origins;
pub mod path;
pub mod realtime;
mod time;
pub mod trace;
mod upgrade;
mod usage;
pub mod webtransport;

pub use body::Body;
pub use budget::{Budget, Charge, Commons, Counted};
pub use exchange::Exchange;
pub use facts::{Capabilities, Connection, Facts, Peer, Protocol};
pub use failure::{Cause, Failure};
pub use handler::{Around, Handler, Reply, at_once};
pub use identity::{Identity, Session};
pub use origins::Origins;
pub use time::{Period, within};
pub use upgrade::{Duplex, Takeover, Tunnel, Upgrade};
pub use usage::Usage;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
