//! Connections that the host holds for an app: WebSocket, WebTransport and event streams, and the topics that they
//! subscribe to. A guest is only a [`Listener`](hostler_core::realtime::Listener) here.
//!
//! A [`Hub`] lasts as long as its app, a [`Venue`] as long as one version, and a session as long as one connection.
#![forbid(unsafe_code)]

mod code;
mod event_stream;
mod handshake;
mod hub;
mod link;
mod options;
mod relay;
mod session;
mod topics;
mod venue;
mod websocket;
mod webtransport;

pub use hub::Hub;
pub use options::{OnDeploy, Options};
pub use venue::Venue;
