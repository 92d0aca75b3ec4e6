//! Instances: making them, keeping idle ones, and evicting those to make room.

use std::collections::VecDeque;
use std::sync::{Arc, Once, Weak};

use hostler_core::{Failure, Period};
use parking_lot::Mutex;
use wasmtime::Store;
use wasmtime::component::{ComponentExportIndex, ComponentNamedList, Lift, Lower, TypedFunc};

use crate::quota::Quota;
use crate::state::State;
use crate::{Contract, Guest, Reuse, value, wasi};

/// The room for instances, shared by all guests.
///
/// Requests reserve slots and instances fill them. A busy instance always has a reservation, so a request that has
/// one and finds every slot filled can count on an idle instance to evict.
pub struct Slots {
    pub reserved: Quota,
    filled: Quota,
    /// The guests that may have idle instances, the least recently disturbed first.
    keepers: Mutex<VecDeque<Weak<Guest>>>,
    idle: Period,
    sweeper: Once,
}

impl Slots {
    pub fn new(total: u32, idle: Period) -> Arc<Self> {
        let (reserved, filled) = (Quota::new(total), Quota::new(total));
        Arc::new(Self { reserved, filled, keepers: Mutex::default(), idle, sweeper: Once::new() })
    }

    pub fn total(&self) -> u32 {
        self.filled.total()
    }

    pub fn live(&self) -> u32 {
        self.filled.used()
    }

    async fn fill(self: &Arc<Self>, weight: u32) -> Filled {
        while !self.filled.try_take(weight) {
            // With none to evict, another thread is in the middle of dropping one.
            if !self.evict(|_| 1) {
                tokio::task::yield_now().await;
            }
        }
        Filled { slots: self.clone(), weight }
    }

    /// Drops the oldest idle instances of the next guest in turn, and says whether there were any.
    fn evict(&self, how_many: impl FnOnce(&Idle) -> usize) -> bool {
        let next = std::iter::from_fn(|| self.keepers.lock().pop_front()).find_map(|keeper| keeper.upgrade());
        let Some(guest) = next else { return false };
        let mut idle = guest.idle.lock();
        let count = how_many(&idle).min(idle.instances.len());
        let evicted: Vec<Instance> = idle.instances.drain(..count).collect();
        idle.unneeded = idle.instances.len();
        idle.is_listed = !idle.instances.is_empty();
        if idle.is_listed {
            self.keepers.lock().push_back(Arc::downgrade(&guest));
        }
        drop(idle);
        !evicted.is_empty()
    }

    fn list(self: &Arc<Self>, guest: &Arc<Guest>) {
        self.keepers.lock().push_back(Arc::downgrade(guest));
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self), self.idle))));
    }
}

async fn sweep(slots: Weak<Slots>, period: Period) -> Option<()> {
    loop {
        tokio::time::sleep(period.get()).await;
        let slots = slots.upgrade()?;
        slots.keepers.lock().retain(|keeper| keeper.strong_count() > 0);
        let keepers = slots.keepers.lock().len();
        for _ in 0..keepers {
            slots.evict(|idle| idle.unneeded);
            tokio::task::coop::consume_budget().await;
        }
    }
}

struct Filled {
    slots: Arc<Slots>,
    weight: u32,
}

impl Drop for Filled {
    fn drop(&mut self) {
        self.slots.filled.give(self.weight);
    }
}

/// One guest's idle instances. The last used is the next used, so the rest stay cold and can go.
#[derive(Default)]
pub struct Idle {
    instances: Vec<Instance>,
    /// The fewest there have been since the last sweep.
    unneeded: usize,
    is_listed: bool,
}

/// Dropping it is always safe. Only one whose call has ended well is given back.
pub struct Instance {
    pub store: Store<State>,
    pub exports: Exports,
    // After the store, so that the slot counts as free only when it is.
    _slot: Filled,
}

pub enum Exports {
    Value { handler: Option<value::Export>, middleware: Option<value::Export> },
    Wasi2(wasi::p2::Export),
    Wasi3(wasi::p3::Export),
}

impl Guest {
    pub(crate) async fn checkout(&self) -> Result<Instance, Failure> {
        let warm = {
            let mut idle = self.idle.lock();
            let instance = idle.instances.pop();
            idle.unneeded = idle.unneeded.min(idle.instances.len());
            instance
        };
        match warm {
            Some(instance) => Ok(instance),
            None => Box::pin(self.instantiate()).await,
        }
    }

    pub(crate) fn give_back(self: &Arc<Self>, instance: Instance) {
        if self.reuse == Reuse::Fresh || instance.store.data().is_worn() {
            return;
        }
        let mut idle = self.idle.lock();
        idle.instances.push(instance);
        if !std::mem::replace(&mut idle.is_listed, true) {
            self.sandbox.0.slots.list(self);
        }
    }

    async fn instantiate(&self) -> Result<Instance, Failure> {
        let slot = self.sandbox.0.slots.fill(self.code.weight).await;
        let mut store = State::store(self);
        match self.exports(&mut store).await {
            Ok(exports) => Ok(Instance { store, exports, _slot: slot }),
            Err(error) => Err(store.data().blame(&error.context("the component failed to start"))),
        }
    }

    async fn exports(&self, store: &mut Store<State>) -> wasmtime::Result<Exports> {
        fn typed<P: ComponentNamedList + Lower, R: ComponentNamedList + Lift>(
            instance: &wasmtime::component::Instance,
            store: &mut Store<State>,
            index: &Option<ComponentExportIndex>,
        ) -> wasmtime::Result<Option<TypedFunc<P, R>>> {
            index.as_ref().map(|index| instance.get_typed_func(store, index)).transpose()
        }
        let code = &self.code;
        let instance = code.pre.instantiate_async(&mut *store).await?;
        let exports = match code.shape.contract {
            Contract::Value => Some(Exports::Value {
                handler: typed(&instance, store, &code.handler)?,
                middleware: typed(&instance, store, &code.middleware)?,
            }),
            Contract::Wasi2 => typed(&instance, store, &code.handler)?.map(Exports::Wasi2),
            Contract::Wasi3 => typed(&instance, store, &code.handler)?.map(Exports::Wasi3),
        };
        exports.ok_or_else(|| wasmtime::format_err!("it exports no handler"))
    }
}
