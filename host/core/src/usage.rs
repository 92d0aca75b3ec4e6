//! What one app has used since the server started, and what it holds now.

use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub requests: AtomicU64,
    /// Answers with a 5xx, and response bodies that broke.
    pub errors: AtomicU64,
    /// Calls that ended in a trap.
    pub traps: AtomicU64,
    /// Time that its guests have run.
    pub cpu_nanos: AtomicU64,
    /// Bytes of its tenant's budget that its instances and their bodies hold.
    pub memory: AtomicU64,
    pub instances: AtomicU64,
}
