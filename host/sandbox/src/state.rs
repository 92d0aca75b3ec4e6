//! What the host keeps in an instance's store, and the limits that it puts on it.

use std::sync::Arc;

use bytesize::ByteSize;
use hostler_core::log::{Kind, Log};
use hostler_core::{Cause, Failure};
use http::Extensions;
use wasmtime::component::ResourceTable;
use wasmtime::{ResourceLimiter, Store, UpdateDeadline, WasmBacktrace};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::call::Call;
use crate::console::Console;
use crate::current::Current;
use crate::gate::LONG_RUN;
use crate::{Guest, Settings, meter, wasi};

/// Handles that one instance may hold. Garbage-collected guests drop theirs late, so it is far above what one
/// request uses.
const MAX_HANDLES: usize = 16 * 1024;
/// The head of a response, or of a request to `next`, as `fields::size` counts it.
pub const MAX_HEAD: usize = 64 * 1024;
const MAX_RANDOM: u64 = 1 << 20;

pub struct State {
    pub current: Option<Current>,
    pub config: Settings,
    pub table: ResourceTable,
    /// The last `hostler:http` handle given out. Numbers are never used twice, so a stale one finds nothing.
    pub last_handle: u32,
    pub memory: Memory,
    has_leaked_body: bool,
    /// Made on first use, which for many instances is never.
    wasi: Option<Box<(WasiCtx, Arc<Console>)>>,
    log: (Arc<Log>, Arc<str>),
    env: Settings,
    http: WasiHttpCtx,
    hooks: wasi::Hooks,
}

impl State {
    /// WASI is all linked, because toolchains import it whether or not they use it, and nothing in it is granted.
    pub fn store(guest: &Guest) -> Store<Self> {
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(2 * MAX_HEAD);
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let limit = usize::try_from(guest.options.limits.memory.as_u64()).unwrap_or(usize::MAX);
        let memory = Memory { limit, used: 0, was_refused: false };
        let config = guest.app.config.clone();
        let state = Self {
            current: None,
            config,
            table,
            last_handle: 0,
            memory,
            has_leaked_body: false,
            log: (guest.app.log.clone(), guest.name.clone()),
            wasi: None,
            env: guest.options.env.clone(),
            http,
            hooks: wasi::Hooks,
        };

        let mut store = Store::new(guest.code.pre.engine(), state);
        store.limiter(|state| &mut state.memory);
        // Lists may overlap in a guest's memory, so without this one call could make the host copy far more than it.
        store.set_hostcall_fuel(limit);
        store.set_max_component_handles(MAX_HANDLES);
        store.set_epoch_deadline(1);
        let tenant = guest.app.tenant.clone();
        store.epoch_deadline_callback(move |_| {
            // The deadline also passes while an instance is idle or waiting, which is no reason to yield.
            if meter::held() < LONG_RUN {
                return Ok(UpdateDeadline::Continue(1));
            }
            let tenant = tenant.clone();
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(async move { tenant.gate.resume().await })))
        });
        store
    }

    pub fn begin(&mut self, call: &Arc<Call>, extensions: Extensions) -> &mut Current {
        self.wasi.iter().for_each(|wasi| wasi.1.attend(Some(call.exchange.clone())));
        self.memory.was_refused = false;
        self.current.insert(Current::new(call, extensions))
    }

    pub fn end(&mut self) {
        self.current = None;
        self.wasi.iter().for_each(|wasi| wasi.1.attend(None));
        // The abort reaches the reader only once the body's stream is dropped too, which takes dropping the store.
        self.has_leaked_body |= wasi::p2::abort_unfinished(&mut self.table);
    }

    pub fn is_worn(&self) -> bool {
        self.has_leaked_body || self.last_handle > u32::MAX / 2
    }

    /// The causes first and the backtrace last, since a log entry may be cut.
    pub fn blame(&self, trap: &wasmtime::Error) -> Failure {
        let backtrace = trap.downcast_ref::<WasmBacktrace>().map(ToString::to_string);
        let mut causes: Vec<String> =
            trap.chain().map(ToString::to_string).filter(|cause| Some(cause) != backtrace.as_ref()).collect();
        if self.memory.was_refused {
            causes.insert(
                0,
                format!("it needed more than its limits.memory of {}", ByteSize(self.memory.limit as u64)),
            );
        }
        Cause::Crashed
            .because(causes.join(": ") + &backtrace.map(|text| format!("\n{text}")).unwrap_or_default())
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.end();
    }
}

pub struct Memory {
    pub limit: usize,
    used: usize,
    was_refused: bool,
}

impl Memory {
    /// A refusal is a failed `memory.grow` and not a trap, so that a guest with a collector can recover.
    fn grow(&mut self, bytes: usize) -> bool {
        let used = self.used.checked_add(bytes).filter(|used| *used <= self.limit);
        self.used = used.unwrap_or(self.used);
        self.was_refused |= used.is_none();
        used.is_some()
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

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let (ctx, _) = &mut **self.wasi.get_or_insert_with(|| {
            let console = Console::new(self.log.0.clone(), self.log.1.clone());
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
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.table, hooks: &mut self.hooks }
    }
}
