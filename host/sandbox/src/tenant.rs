//! What the apps of one owner share: turns on the CPU, and parts of the pool, the memory and the compiler.

use std::num::NonZeroU8;
use std::sync::Arc;

use hostler_core::{Budget, Charge};
use parking_lot::Mutex;

use crate::gate::Gate;
use crate::pool::Slots;
use crate::{Limits, Sandbox};

pub struct Tenant {
    pub memory: Arc<Budget>,
    pub(crate) gate: Gate,
    pub(crate) slots: Arc<Budget>,
    pub(crate) compiles: Arc<Budget>,
    pub(crate) ceilings: Mutex<Limits>,
    pool: Arc<Slots>,
}

impl Sandbox {
    /// Call it inside the runtime that will serve the tenant.
    pub fn tenant(&self) -> Arc<Tenant> {
        let shared = &self.0;
        Arc::new(Tenant {
            memory: shared.memory.join(),
            gate: Gate::new(shared.scheduler.clone()),
            slots: shared.slots.reserved.join(),
            compiles: shared.compiler.jobs.join(),
            ceilings: Mutex::default(),
            pool: shared.slots.clone(),
        })
    }
}

impl Tenant {
    /// Both apply at once, to guests that are running too. `ceilings` bound the apps that the tenant itself deployed.
    pub fn set_terms(&self, share: NonZeroU8, ceilings: Limits) {
        self.gate.set_share(share);
        *self.ceilings.lock() = ceilings;
    }

    pub fn charge(&self, bytes: u64) -> Option<Charge> {
        self.take_memory(bytes).then(|| self.memory.taken(bytes))
    }

    /// Idle instances make way: the tenant's own first, and others' only if it is the server that is short.
    pub(crate) fn take_memory(&self, bytes: u64) -> bool {
        while !self.memory.try_take(bytes) {
            let has_evicted = self.pool.evict_one(|guest| std::ptr::eq(&*guest.app.tenant, self))
                || (!self.memory.is_capped(bytes) && self.pool.evict_one(|_| true));
            if !has_evicted {
                return false;
            }
        }
        true
    }
}
