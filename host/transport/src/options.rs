//! The caps and timeouts that apply to every connection.

use std::num::NonZeroU32;

use bytesize::ByteSize;
use hostler_core::Period;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// A request body. Default 16 MiB; then 413.
    pub body: ByteSize,
    /// Path and query. Default 16 KiB; then 414.
    pub uri: ByteSize,
    /// A request's header fields, each counted as name + value + 32. Default 64 KiB; then 431.
    pub headers: ByteSize,
    /// Open connections, over all listeners. Default 50,000; then new ones are closed at once.
    pub connections: NonZeroU32,
    /// Requests in flight, over all connections. Default 10,000; then 503.
    pub requests: NonZeroU32,
    /// Concurrent streams on one HTTP/2 or HTTP/3 connection. Default 200; the client waits for more.
    pub streams: NonZeroU32,
}

impl Limits {
    /// Header fields in a request; then 431. Up to this many, hyper parses without allocating.
    pub(crate) const FIELDS: usize = 100;

    /// The most that a protocol parser buffers of one head. It is above the stated limits, so that a request near
    /// them gets the same answer on every protocol, and under 1 MiB, where header maps would overflow.
    pub(crate) fn head(&self) -> u32 {
        self.headers.as_u64().saturating_add(self.uri.as_u64()).saturating_mul(2).clamp(8192, 700_000) as u32
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body: ByteSize::mib(16),
            uri: ByteSize::kib(16),
            headers: ByteSize::kib(64),
            connections: const { NonZeroU32::new(50_000).unwrap() },
            requests: const { NonZeroU32::new(10_000).unwrap() },
            streams: const { NonZeroU32::new(200).unwrap() },
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Timeouts {
    /// From accepting a connection to knowing its protocol, TLS included. Default 10 s; then it is closed.
    pub handshake: Period,
    /// From the first byte of a request's head to the last. Default 10 s; then the connection or stream is closed.
    pub headers: Period,
    /// A connection with no request. Default 75 s, above the 60 s of common load balancers; then it is closed.
    pub idle: Period,
    /// A body that the client neither sends nor reads. Default 60 s; then 408, or the stream is aborted.
    pub stall: Period,
    /// How long a shutdown goes on serving, unready, before it drains, so that a load balancer can notice. Default none.
    pub notice: Option<Period>,
    /// How long a shutdown waits for requests in flight. Default 30 s.
    pub drain: Period,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            handshake: Period::seconds(10),
            headers: Period::seconds(10),
            idle: Period::seconds(75),
            stall: Period::seconds(60),
            notice: None,
            drain: Period::seconds(30),
        }
    }
}

/// What a client may send ahead of the handler on one stream, and on one connection. The second is larger so that
/// an upload that nobody reads does not hold up its siblings.
pub(crate) const STREAM_WINDOW: u32 = 1 << 20;
pub(crate) const CONNECTION_WINDOW: u32 = 4 << 20;
