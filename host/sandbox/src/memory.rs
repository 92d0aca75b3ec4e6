//! The memory that a guest uses, and that it makes the host use, held to its own limit and to its tenant's budget.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use bytesize::ByteSize;
use hostler_core::{Cause, Failure};
use wasmtime::ResourceLimiter;

use crate::App;

/// What an instance is charged beyond its memories and tables: its stack, its store, and the small parts of a request.
const INSTANCE: usize = 512 * 1024;
/// From this size on, bytes from a guest are charged for as long as the host has them.
const LARGE: usize = 16 * 1024;
/// An instance's handles may hold as much of the host's memory as its own limit, or this if it is more.
const LEAST_FOR_HANDLES: usize = 16 << 20;

const OVER_BUDGET: &str = "its tenant's `memory` budget, or the server's pool.memory, is used up";

/// Part of a tenant's memory budget that one of its apps holds.
pub struct Footprint {
    pub app: Arc<App>,
    bytes: usize,
}

impl Footprint {
    pub fn new(app: &Arc<App>, bytes: usize) -> Result<Self, Failure> {
        let mut footprint = Self { app: app.clone(), bytes: 0 };
        footprint.grow(bytes).then_some(footprint).ok_or(Cause::Overloaded.because(OVER_BUDGET))
    }

    fn grow(&mut self, bytes: usize) -> bool {
        self.app.tenant.take_memory(bytes as u64) && {
            self.app.usage.memory.fetch_add(bytes as u64, Relaxed);
            self.bytes += bytes;
            true
        }
    }

    fn shrink(&mut self, bytes: usize) {
        self.app.tenant.memory.give(bytes as u64);
        self.app.usage.memory.fetch_sub(bytes as u64, Relaxed);
        self.bytes -= bytes;
    }
}

impl Drop for Footprint {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

struct Charged {
    data: Vec<u8>,
    _footprint: Footprint,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

#[derive(Clone, Copy)]
enum Refusal {
    Limit,
    Handles,
    Budget,
}

/// One instance's.
pub struct Memory {
    pub limit: usize,
    used: usize,
    /// How much was in use when it had started.
    settled: usize,
    handles: usize,
    footprint: Footprint,
    refusal: Option<Refusal>,
}

impl Memory {
    pub fn new(app: &Arc<App>, limit: ByteSize) -> Result<Self, Failure> {
        let (footprint, limit) =
            (Footprint::new(app, INSTANCE)?, limit.as_u64().try_into().unwrap_or(usize::MAX));
        app.usage.instances.fetch_add(1, Relaxed);
        Ok(Self { limit, used: 0, settled: 0, handles: 0, footprint, refusal: None })
    }

    pub fn app(&self) -> &Arc<App> {
        &self.footprint.app
    }

    /// For bytes that may outlive the call, as a reply to a slow client does.
    pub fn adopt(&self, data: Vec<u8>) -> Result<Bytes, Failure> {
        Ok(match data.len() {
            ..LARGE => data.into(),
            length => Bytes::from_owner(Charged { data, _footprint: Footprint::new(self.app(), length)? }),
        })
    }

    /// Records how much of the host's memory the instance's handles hold. False if that is too much.
    pub fn set_handles(&mut self, bytes: usize) -> bool {
        if bytes < self.handles {
            self.footprint.shrink(self.handles - bytes);
        } else if bytes > self.limit.max(LEAST_FOR_HANDLES) {
            return self.refuse(Refusal::Handles);
        } else if bytes > self.handles && !self.footprint.grow(bytes - self.handles) {
            return self.refuse(Refusal::Budget);
        }
        self.handles = bytes;
        true
    }

    fn refuse(&mut self, refusal: Refusal) -> bool {
        self.refusal = Some(refusal);
        false
    }

    pub fn settle(&mut self) {
        self.settled = self.used;
    }

    /// Asked after each call. True once half of the room that it started with is gone, so that the same growth
    /// would not fit again. A guest that leaks, or whose heap is in fragments, is replaced before a request meets the limit.
    pub fn has_crept(&self) -> bool {
        self.used - self.settled > (self.limit - self.settled) / 2
    }

    pub fn forget_refusal(&mut self) {
        self.refusal = None;
    }

    /// What a trap that follows a refusal is put down to.
    pub fn refusal(&self) -> Option<Failure> {
        let limit = ByteSize(self.limit as u64);
        Some(match self.refusal? {
            Refusal::Limit => {
                Cause::Crashed.because(format!("it needed more than its limits.memory of {limit}"))
            }
            Refusal::Handles => Cause::Crashed.because(format!(
                "its handles held more of the host's memory than its limits.memory of {limit}"
            )),
            Refusal::Budget => Cause::Overloaded.because(OVER_BUDGET),
        })
    }

    /// A refusal is a failed `memory.grow` and not a trap, so that a guest with a collector can recover.
    fn grow(&mut self, bytes: usize) -> bool {
        if self.used.saturating_add(bytes) > self.limit {
            return self.refuse(Refusal::Limit);
        }
        if !self.footprint.grow(bytes) {
            return self.refuse(Refusal::Budget);
        }
        self.used += bytes;
        true
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.app().usage.instances.fetch_sub(1, Relaxed);
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(maximum.is_none_or(|maximum| desired <= maximum) && self.grow(desired - current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let bytes = |elements: usize| elements.saturating_mul(size_of::<usize>());
        self.memory_growing(bytes(current), bytes(desired), maximum.map(bytes))
    }
}
