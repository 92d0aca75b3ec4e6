//! What the host keeps in an instance's store, and the limits that it puts on it.

use std::sync::Arc;

use hostler_core::log::Kind;
use hostler_core::{Cause, Failure};
use http::Extensions;
use wasmtime::component::ResourceTable;
use wasmtime::{Engine, Store, UpdateDeadline, WasmBacktrace};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::call::Call;
use crate::console::Console;
use crate::current::Current;
use crate::gate::LONG_RUN;
use crate::memory::Memory;
use crate::outbound::Outbound;
use crate::{Guest, Settings, meter, wasi};

/// Handles that one instance may hold. Garbage-collected guests drop theirs late, so it is far above what one
/// request uses.
const MAX_HANDLES: usize = 16 * 1024;
/// The head of a response, or of a request to `next`, as `fields::size` counts it.
pub const MAX_HEAD: usize = 64 * 1024;
const MAX_RANDOM: u64 = 1 << 20;
/// Calls to WASI between two counts of what the handles hold.
const AUDIT_EVERY: u32 = 16;

pub struct State {
    pub current: Option<Current>,
    pub table: ResourceTable,
    /// The last `hostler:http` handle given out. Numbers are never used twice, so a stale one finds nothing.
    pub last_handle: u32,
    pub memory: Memory,
    is_spoilt: bool,
    wasi_calls: u32,
    /// Made on first use, which for many instances is never.
    wasi: Option<Box<(WasiCtx, Arc<Console>)>>,
    pub name: Arc<str>,
    env: Settings,
    http: WasiHttpCtx,
    hooks: wasi::Hooks,
}

impl State {
    /// WASI is all linked, because toolchains import it whether or not they use it, and nothing in it is granted.
    pub fn store(guest: &Guest, engine: &Engine) -> Result<Store<Self>, Failure> {
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(2 * MAX_HEAD);
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let memory = Memory::new(&guest.app, guest.limits().memory)?;
        let limit = memory.limit;
        let state = Self {
            current: None,
            table,
            last_handle: 0,
            memory,
            is_spoilt: false,
            wasi_calls: 0,
            name: guest.name.clone(),
            wasi: None,
            env: guest.options.env.clone(),
            http,
            hooks: wasi::Hooks { outbound: Outbound::of(guest).into(), call: None },
        };

        let mut store = Store::new(engine, state);
        store.limiter(|state| &mut state.memory);
        // Lists may overlap in a guest's memory, so without this one call could make the host copy far more than it.
        store.set_hostcall_fuel(limit);
        store.set_max_component_handles(MAX_HANDLES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|mut store| {
            store.data_mut().audit();
            // The deadline also passes while an instance is idle or waiting, which is no reason to yield.
            if meter::held() < LONG_RUN {
                return Ok(UpdateDeadline::Continue(1));
            }
            let tenant = store.data().app().tenant.clone();
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(async move { tenant.gate.resume().await })))
        });
        Ok(store)
    }

    pub fn app(&self) -> &Arc<crate::App> {
        self.memory.app()
    }

    /// The WASI libraries report no sizes, so their handles are counted now and then. If they hold too much, all of them
    /// are closed, and the guest traps when it next uses or makes one.
    fn audit(&mut self) {
        if !self.memory.set_handles(wasi::audit::bytes(&mut self.table)) {
            wasi::p2::abort_unfinished(&mut self.table);
            self.table = ResourceTable::new();
            self.table.set_max_capacity(0);
            self.is_spoilt = true;
        }
    }

    /// Gives the guest a handle to something large, which is counted at once.
    pub fn keep<T: Send + 'static>(
        &mut self,
        value: T,
    ) -> wasmtime::Result<wasmtime::component::Resource<T>> {
        self.audit();
        Ok(self.table.push(value)?)
    }

    fn count_wasi_call(&mut self) {
        self.wasi_calls = self.wasi_calls.wrapping_add(1);
        if self.wasi_calls.is_multiple_of(AUDIT_EVERY) {
            self.audit();
        }
    }

    pub fn begin(&mut self, call: &Arc<Call>, extensions: Extensions) -> &mut Current {
        self.wasi.iter().for_each(|wasi| wasi.1.attend(Some(call.exchange.clone())));
        self.memory.forget_refusal();
        self.current.insert(Current::new(call, extensions))
    }

    pub fn end(&mut self) {
        (self.current, self.hooks.call) = (None, None);
        self.wasi.iter().for_each(|wasi| wasi.1.attend(None));
        // The abort reaches the reader only once the body's stream is dropped too, which takes dropping the store.
        self.is_spoilt |= wasi::p2::abort_unfinished(&mut self.table);
    }

    pub fn is_worn(&self) -> bool {
        self.is_spoilt || self.last_handle > u32::MAX / 2 || self.memory.has_crept()
    }

    /// The causes, then stderr, and the backtrace last, since a log entry may be cut.
    pub fn blame(&self, trap: &wasmtime::Error) -> Failure {
        self.app().usage.traps.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let backtrace = trap.downcast_ref::<WasmBacktrace>().map(ToString::to_string);
        let mut causes: Vec<String> =
            trap.chain().map(ToString::to_string).filter(|cause| Some(cause) != backtrace.as_ref()).collect();
        let refusal = self.memory.refusal();
        causes.splice(..0, refusal.iter().map(|refusal| refusal.detail.to_string()));
        refusal.as_ref().or(trap.downcast_ref()).map_or(Cause::Crashed, |failure| failure.cause).because(
            causes.join(": ")
                + &self.wasi.as_ref().map(|wasi| wasi.1.last_words()).unwrap_or_default()
                + &backtrace.map(|text| format!("\n{text}")).unwrap_or_default(),
        )
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.end();
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.count_wasi_call();
        let (ctx, _) = &mut **self.wasi.get_or_insert_with(|| {
            let console = Console::new(self.memory.app().log.clone(), self.name.clone());
            console.attend(self.current.as_ref().map(|current| current.call.exchange.clone()));
            let mut wasi = WasiCtx::builder();
            wasi.stdout(console.stream(Kind::Stdout)).stderr(console.stream(Kind::Stderr));
            Box::new((
                wasi.envs(&Vec::from_iter(self.env.iter())).max_random_size(MAX_RANDOM).build(),
                console,
            ))
        });
        WasiCtxView { ctx, table: &mut self.table }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        self.count_wasi_call();
        if self.hooks.call.is_none() {
            self.hooks.call = self.current.as_ref().map(|current| current.call.clone());
        }
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.table, hooks: &mut self.hooks }
    }
}
