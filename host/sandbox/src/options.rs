//! What operators and manifests can set.

use bytesize::ByteSize;
use hostler_core::Period;
use serde::Deserialize;

use crate::Settings;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PoolOptions {
    /// Instances that may exist at once, busy or idle. Default 4,096.
    pub instances: std::num::NonZeroU16,
    /// How long a request waits for room. Default 1 s; then 503.
    pub wait: Period,
    /// One tenant's requests that may wait for room, or for another turn on the CPU. Default 256; then 503 at once.
    pub queue: u32,
    /// An instance, or code, that has not been needed for this long is dropped. Default 60 s.
    pub idle: Period,
    /// Components whose code is loaded; the least recently used make way. Default 1,000.
    pub components: u32,
    /// For all tenants together. By default three quarters of the machine's, or of the cgroup's; then 503.
    pub memory: Option<ByteSize>,
    /// No instance serves twice in a row, so that a guest which relies on its globals shows it at once.
    #[serde(skip)]
    pub alternate: bool,
}

impl Default for PoolOptions {
    fn default() -> Self {
        let instances = const { std::num::NonZeroU16::new(4096).unwrap() };
        Self {
            instances,
            wait: Period::seconds(1),
            queue: 256,
            idle: Period::seconds(60),
            components: 1000,
            memory: None,
            alternate: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Reuse {
    /// One request at a time, and globals last from one to the next.
    Serial,
    /// A new instance for each request.
    Fresh,
    /// Several requests at once, which share a trap. Only for `wasi:http` 0.3 handlers.
    Concurrent,
}

/// `cpu` and `timeout` start again whenever body bytes move to or from the client, so they bound a stream's pauses
/// and not its length.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// An instance's memories and tables together. Default 128 MiB; then growth fails, which is usually a 500.
    pub memory: ByteSize,
    /// Time spent running for one request. Default 5 s; then 504.
    pub cpu: Period,
    /// Time on the clock for one request, the rest of the chain included. Default 30 s; then 504.
    pub timeout: Period,
}

impl Limits {
    /// The lower of each.
    pub fn under(self, other: Self) -> Self {
        Self {
            memory: self.memory.min(other.memory),
            cpu: self.cpu.min(other.cpu),
            timeout: self.timeout.min(other.timeout),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: ByteSize::mib(128), cpu: Period::seconds(5), timeout: Period::seconds(30) }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuestOptions {
    /// By default `Fresh` for `wasi:http` 0.2, whose guests may assume it, and otherwise `Serial`.
    pub reuse: Option<Reuse>,
    pub env: Settings,
    pub limits: Limits,
}
