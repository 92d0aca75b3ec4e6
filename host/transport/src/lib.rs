//! HTTP/1.1, HTTP/2 and HTTP/3 in front of one [`Handler`](hostler_core::Handler).
//!
//! Whatever the protocol, the handler gets a request with an absolute URI, a normalised path, one `Cookie` field,
//! no connection-specific fields, a body that enforces the limits, and [`Facts`](hostler_core::Facts).
#![forbid(unsafe_code)]

mod coalesce;
mod download;
mod head;
mod http1;
mod http2;
mod http3;
mod interim;
mod listener;
mod multiplex;
mod options;
mod server;
mod session;
mod socket;
mod tls;
mod tunnel;
mod upload;
mod watchdog;

pub use http3::client::Http3Client;
pub use listener::{Address, BindError};
pub use options::{Limits, Timeouts};
pub use server::{Listeners, Server};
pub use tls::{
    Certificate, CertificateFiles, ClientAuth, Issued, Tls, TlsError, TlsOptions, read_certificates,
};
