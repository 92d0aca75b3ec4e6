//! The process-wide part: wasmtime's engines, what guests may import, and the room for instances.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use hostler_core::Commons;
use parking_lot::Mutex;
use sysinfo::{ProcessesToUpdate, System};
use wasmtime::component::Linker;
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use crate::code::Linked;
use crate::compiler::Compiler;
use crate::gate::Scheduler;
use crate::pool::Slots;
use crate::residents::Residents;
use crate::state::State;
use crate::ticker::Ticker;
use crate::{CompileOptions, PoolOptions, value, wasi};

/// What one slot of the pool holds. A component that needs more takes several slots.
pub(crate) const MEMORIES_PER_SLOT: u32 = 1;
pub(crate) const TABLES_PER_SLOT: u32 = 4;
pub(crate) const MAX_SLOTS_PER_INSTANCE: u32 = 16;
/// Interpreters compiled to wasm need over 20,000.
const TABLE_ELEMENTS: usize = 200_000;
/// Without reserved address space, each instance maps its own stack and memory, so few fit.
const COMPACT_SLOTS: u32 = 32;

#[derive(Clone)]
pub struct Sandbox(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub options: PoolOptions,
    pub cache: Option<PathBuf>,
    pub compiler: Compiler,
    /// By digest, for as long as a guest uses it.
    pub loaded: Mutex<HashMap<String, Weak<Linked>>>,
    pub ticker: Ticker,
    pub slots: Arc<Slots>,
    pub residents: Arc<Residents>,
    pub memory: Arc<Commons>,
    pub scheduler: Arc<Scheduler>,
    /// The machine would not reserve address space for a pool.
    pub is_compact: bool,
    plain: Arc<Runtime>,
    /// `wasi:http` 0.3 needs concurrency support, which makes every call dearer and is set for a whole engine.
    concurrent: OnceLock<Result<Arc<Runtime>, String>>,
}

pub(crate) struct Runtime {
    pub engine: Engine,
    pub linker: Linker<State>,
}

impl Sandbox {
    /// Compiled code is kept in `cache`. Whoever can write there can run native code in this process.
    pub fn new(
        options: PoolOptions,
        compile: CompileOptions,
        cache: Option<PathBuf>,
    ) -> std::io::Result<Self> {
        let slots = u32::from(options.instances.get());
        let (plain, is_compact) = match Runtime::new(false, Some(slots)) {
            Ok(pooled) => (pooled, false),
            Err(error) => {
                tracing::warn!(
                    "cannot reserve address space for {slots} instances, so at most {COMPACT_SLOTS} are made on \
                     demand, which is slower; raise `ulimit -v` or lower pool.instances ({})",
                    error.root_cause()
                );
                (
                    Runtime::new(false, None).map_err(|error| std::io::Error::other(format!("{error:#}")))?,
                    true,
                )
            }
        };
        let memory = options.memory.map(|memory| memory.as_u64()).or_else(|| Some(machine_memory()? / 4 * 3));
        let memory =
            memory.ok_or(std::io::Error::other("cannot tell the size of memory; set pool.memory"))?;
        let ticker = Ticker::start()?;
        ticker.add(plain.engine.clone());
        let slots = Slots::new(if is_compact { slots.min(COMPACT_SLOTS) } else { slots }, options.idle);
        Ok(Self(Arc::new(Shared {
            residents: Residents::new(&options),
            memory: Commons::new(memory),
            scheduler: Arc::default(),
            options,
            cache,
            compiler: Compiler::new(compile, is_compact),
            loaded: Mutex::default(),
            ticker,
            slots,
            is_compact,
            plain,
            concurrent: OnceLock::new(),
        })))
    }

    /// How many slots one request's chain may need at most.
    pub fn slots(&self) -> u32 {
        self.0.slots.total()
    }

    /// Slots that requests hold now.
    pub fn busy_slots(&self) -> u32 {
        self.0.slots.reserved.used() as u32
    }

    /// Slots that instances take now, busy or idle.
    pub fn live_slots(&self) -> u32 {
        self.0.slots.live()
    }
}

/// Of the machine, or of this process's cgroup if that has less.
fn machine_memory() -> Option<u64> {
    let (mut system, own) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    system.refresh_processes(ProcessesToUpdate::Some(&[own]), false);
    Some(system.process(own)?.cgroup_limits().map_or(system.total_memory(), |cgroup| cgroup.total_memory))
}

impl Shared {
    pub fn runtime(&self, is_concurrent: bool) -> Result<Arc<Runtime>, String> {
        if !is_concurrent {
            return Ok(self.plain.clone());
        }
        let start = || {
            let runtime = Runtime::new(true, (!self.is_compact).then(|| self.slots.total()));
            runtime
                .inspect(|runtime| self.ticker.add(runtime.engine.clone()))
                .map_err(|error| format!("{error:#}"))
        };
        self.concurrent.get_or_init(start).clone()
    }
}

impl Runtime {
    fn new(is_concurrent: bool, slots: Option<u32>) -> wasmtime::Result<Arc<Self>> {
        let mut config = code_config(is_concurrent, slots.is_none());
        if let Some(slots) = slots {
            config.allocation_strategy(pool(slots, is_concurrent));
        }
        let engine = Engine::new(&config)?;
        let mut linker = Linker::new(&engine);
        wasi::link(&mut linker, is_concurrent)?;
        value::link(&mut linker)?;
        Ok(Arc::new(Self { engine, linker }))
    }
}

/// Everything that compiled code depends on.
pub(crate) fn code_config(is_concurrent: bool, is_compact: bool) -> Config {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .concurrency_support(is_concurrent)
        .wasm_component_model_async(is_concurrent)
        .wasm_gc(false)
        .wasm_exceptions(false)
        // Registering unwind tables takes a process-wide lock, and only native debuggers read them.
        .native_unwind_info(false);
    if is_compact {
        config.memory_reservation(0).memory_guard_size(64 << 10).memory_reservation_for_growth(1 << 20);
    }
    config
}

fn pool(slots: u32, is_concurrent: bool) -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_memories(slots * MEMORIES_PER_SLOT)
        .total_gc_heaps(0)
        .total_tables(slots * TABLES_PER_SLOT)
        // A 0.3 guest parks a fiber for each call of its own that blocks.
        .total_stacks(if is_concurrent { slots * 2 } else { slots })
        .total_core_instances(u32::MAX)
        .max_core_instances_per_component(256)
        .max_memories_per_module(MAX_SLOTS_PER_INSTANCE)
        .max_tables_per_module(TABLES_PER_SLOT)
        .max_core_instance_size(16 << 20)
        .max_component_instance_size(16 << 20)
        .table_elements(TABLE_ELEMENTS)
        // Resetting a few dirty pages by hand is far cheaper than giving them back and faulting them in again.
        .linear_memory_keep_resident(2 << 20)
        .table_keep_resident(64 << 10)
        .pagemap_scan(Enabled::Auto);
    pool
}
