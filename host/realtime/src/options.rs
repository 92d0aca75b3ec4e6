//! `[sockets]` in a manifest.

use bytesize::ByteSize;
use hostler_core::{Origins, Period};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// Other sites whose pages may connect. Default none; their handshakes get 403.
    pub origins: Origins,
    /// From a client, once inflated. Default 16 MiB; then 1009.
    pub max_message: ByteSize,
    /// How far a connection may fall behind its topics. Default 4 MiB; then 1013.
    pub queue: ByteSize,
    /// A WebSocket that has been silent this long is pinged, and closed if it stays silent as long again. Default 30 s.
    pub ping: Period,
    /// An event stream that has been silent this long gets a comment. Default 15 s.
    pub keep_alive: Period,
    /// Whether to offer permessage-deflate. Default true.
    pub deflate: bool,
    /// What this version does with the connections of earlier ones. Default: they stay.
    pub on_deploy: OnDeploy,
    /// How long this version keeps connections and streams once it is retired. Default 1 h; then 1012.
    pub drain: Period,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            origins: Origins::default(),
            max_message: ByteSize::mib(16),
            queue: ByteSize::mib(4),
            ping: Period::seconds(30),
            keep_alive: Period::seconds(15),
            deflate: true,
            on_deploy: OnDeploy::Stay,
            drain: Period::seconds(3600),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum OnDeploy {
    Stay,
    /// With their state and their topics, to the component of the same name.
    Move,
}
