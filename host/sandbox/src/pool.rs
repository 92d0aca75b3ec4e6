//! Instances: making them, keeping idle ones, and evicting those to make room.

use std::collections::VecDeque;
use std::sync::{Arc, Once, Weak};

use hostler_core::{Budget, Cause, Charge, Commons, Failure, Period};
use parking_lot::Mutex;
use wasmtime::Store;
use wasmtime::component::{ComponentExportIndex, ComponentNamedList, Lift, Lower, TypedFunc};

use crate::code::Linked;
use crate::idle::Shelf;
use crate::state::State;
use crate::{Contract, Guest, Reuse, value, wasi};

/// The room for instances, shared by all guests.
///
/// Requests reserve slots and instances fill them. A busy instance always has a reservation, so a request that has
/// one and finds every slot filled can count on an idle instance to evict.
pub struct Slots {
    pub reserved: Arc<Commons>,
    filled: Arc<Budget>,
    /// The shelves that may have idle instances, the least recently disturbed first.
    keepers: Mutex<VecDeque<(Weak<Guest>, usize)>>,
    idle: Period,
    sweeper: Once,
}

impl Slots {
    pub fn new(total: u32, idle: Period) -> Arc<Self> {
        let (reserved, filled) = (Commons::new(total.into()), Commons::new(total.into()).join());
        Arc::new(Self { reserved, filled, keepers: Mutex::default(), idle, sweeper: Once::new() })
    }

    pub fn total(&self) -> u32 {
        self.reserved.total() as u32
    }

    pub fn live(&self) -> u32 {
        self.filled.used() as u32
    }

    async fn fill(&self, weight: u32) -> Charge {
        loop {
            if let Some(filled) = self.filled.charge(weight.into()) {
                return filled;
            }
            // With none to evict, another thread is in the middle of dropping one.
            if !self.evict_one(|_| true) {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Drops an idle instance of the next guest in turn that `is_chosen`, and says whether there was one.
    pub fn evict_one(&self, is_chosen: impl Fn(&Guest) -> bool) -> bool {
        self.keepers().any(|(guest, shelf)| self.evict(&guest, shelf, |_| usize::from(is_chosen(&guest))))
    }

    /// Takes each off the list, once.
    fn keepers(&self) -> impl Iterator<Item = (Arc<Guest>, usize)> {
        let count = self.keepers.lock().len();
        std::iter::from_fn(|| self.keepers.lock().pop_front())
            .take(count)
            .filter_map(|(guest, shelf)| Some((guest.upgrade()?, shelf)))
    }

    /// Drops a shelf's oldest idle instances, lists it again if it has more, and says whether any went.
    fn evict(&self, guest: &Arc<Guest>, shelf: usize, how_many: impl FnOnce(&mut Shelf) -> usize) -> bool {
        let mut idle = guest.idle.shelf(shelf).lock();
        let count = how_many(&mut idle).min(idle.instances.len());
        let evicted: Vec<Instance> = idle.instances.drain(..count).collect();
        idle.unneeded = idle.unneeded.min(idle.instances.len());
        idle.is_listed = !idle.instances.is_empty();
        if idle.is_listed {
            self.keepers.lock().push_back((Arc::downgrade(guest), shelf));
        }
        drop(idle);
        !evicted.is_empty()
    }

    fn list(self: &Arc<Self>, guest: &Arc<Guest>, shelf: usize) {
        self.keepers.lock().push_back((Arc::downgrade(guest), shelf));
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self), self.idle))));
    }
}

async fn sweep(slots: Weak<Slots>, period: Period) -> Option<()> {
    loop {
        tokio::time::sleep(period.get()).await;
        let slots = slots.upgrade()?;
        // The instances that stay are unneeded until a request shows otherwise.
        let unneeded = |idle: &mut Shelf| std::mem::replace(&mut idle.unneeded, usize::MAX);
        let evict =
            move || slots.keepers().for_each(|(guest, shelf)| _ = slots.evict(&guest, shelf, unneeded));
        tokio::task::spawn_blocking(evict).await.ok()?;
    }
}

/// Dropping it is always safe. Only one whose call has ended well is given back.
pub struct Instance {
    pub store: Store<State>,
    pub exports: Exports,
    inner: wasmtime::component::Instance,
    // After the store, so that the slot counts as free only when it is.
    _slot: Charge,
    code: Arc<Linked>,
}

impl Instance {
    /// What the component says of its routes, and what it offers to MCP clients.
    pub async fn profile(&mut self) -> Result<[Option<String>; 2], Failure> {
        let mut texts = [None, None];
        for (text, index) in texts.iter_mut().zip(&self.code.profile) {
            let Some(index) = index else { continue };
            let said = async {
                self.inner
                    .get_typed_func::<(), (String,)>(&mut self.store, index)?
                    .call_async(&mut self.store, ())
                    .await
            };
            *text = Some(
                said.await
                    .map_err(|trap| self.store.data().blame(&trap.context("it failed to describe itself")))?
                    .0,
            );
        }
        Ok(texts)
    }
}

pub enum Exports {
    Value {
        handler: Option<value::Export>,
        middleware: Option<value::Export>,
        events: Option<value::events::Export>,
        answer: Option<value::mcp::Export>,
    },
    Wasi2(wasi::p2::Export),
    Wasi3(wasi::p3::Export),
}

impl Guest {
    pub(crate) async fn checkout(self: &Arc<Self>) -> Result<Instance, Failure> {
        for shelf in self.idle.shelves().take(if self.reuse == Reuse::Fresh { 1 } else { usize::MAX }) {
            let mut idle = shelf.lock();
            let instance = match self.sandbox.0.options.alternate {
                true => (idle.instances.len() > 1).then(|| idle.instances.remove(0)),
                false => idle.instances.pop(),
            };
            idle.has_run = true;
            idle.unneeded = idle.unneeded.min(idle.instances.len());
            if let Some(instance) = instance {
                return Ok(instance);
            }
        }
        Box::pin(self.instantiate()).await
    }

    pub(crate) fn give_back(self: &Arc<Self>, mut instance: Instance) {
        instance.store.data_mut().end();
        if self.reuse == Reuse::Fresh || instance.store.data().is_worn() {
            return;
        }
        let shelf = self.idle.own();
        let mut idle = self.idle.shelf(shelf).lock();
        idle.instances.push(instance);
        if !std::mem::replace(&mut idle.is_listed, true) {
            self.sandbox.0.slots.list(self, shelf);
        }
    }

    /// Lets go of the code and the idle instances, unless the guest has run since this was last asked.
    pub(crate) fn unload_unless_used(&self) -> bool {
        if self.idle.shelves().filter(|shelf| std::mem::take(&mut shelf.lock().has_run)).count() > 0 {
            return false;
        }
        let instances =
            Vec::from_iter(self.idle.shelves().map(|shelf| std::mem::take(&mut shelf.lock().instances)));
        let code = self.linked.write().take();
        drop((instances, code));
        true
    }

    async fn linked(self: &Arc<Self>) -> Result<Arc<Linked>, Failure> {
        if let Some(code) = self.linked.read().clone() {
            return Ok(code);
        }
        let code = self.code.linked().await.map_err(|error| Cause::Crashed.because(error.to_string()))?;
        if self.linked.write().replace(code.clone()).is_none() && self.code.can_unload() {
            self.sandbox.0.residents.add(self);
        }
        Ok(code)
    }

    async fn instantiate(self: &Arc<Self>) -> Result<Instance, Failure> {
        let code = self.linked().await?;
        let slot = self.sandbox.0.slots.fill(self.code.weight).await;
        let mut store = State::store(self, code.pre.engine())?;
        match self.exports(&code, &mut store).await {
            Ok((inner, exports)) => Ok(Instance { store, exports, inner, _slot: slot, code }),
            Err(error) => Err(store.data().blame(&error.context("the component failed to start"))),
        }
    }

    async fn exports(
        &self,
        code: &Linked,
        store: &mut Store<State>,
    ) -> wasmtime::Result<(wasmtime::component::Instance, Exports)> {
        fn typed<P: ComponentNamedList + Lower, R: ComponentNamedList + Lift>(
            instance: &wasmtime::component::Instance,
            store: &mut Store<State>,
            index: &Option<ComponentExportIndex>,
        ) -> wasmtime::Result<Option<TypedFunc<P, R>>> {
            index.as_ref().map(|index| instance.get_typed_func(store, index)).transpose()
        }
        let instance = code.pre.instantiate_async(&mut *store).await?;
        store.data_mut().memory.settle();
        let exports = match self.code.shape.contract {
            Contract::Value => Some(Exports::Value {
                handler: typed(&instance, store, &code.handler)?,
                middleware: typed(&instance, store, &code.middleware)?,
                events: typed(&instance, store, &code.events)?,
                answer: typed(&instance, store, &code.answer)?,
            }),
            Contract::Wasi2 => typed(&instance, store, &code.handler)?.map(Exports::Wasi2),
            Contract::Wasi3 => typed(&instance, store, &code.handler)?.map(Exports::Wasi3),
        };
        Ok((instance, exports.ok_or_else(|| wasmtime::format_err!("it exports no handler"))?))
    }
}
