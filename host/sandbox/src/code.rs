//! From a component's bytes to linked machine code, through the cache.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hostler_core::disk;
use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::{Component, ComponentExportIndex, InstancePre};

use crate::engine::{MAX_SLOTS_PER_INSTANCE, MEMORIES_PER_SLOT, TABLES_PER_SLOT};
use crate::state::State;
use crate::{Contract, Sandbox, Shape};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{problem}\n  = {remedy}")]
pub struct LoadError {
    pub problem: String,
    pub remedy: String,
}

impl LoadError {
    pub(crate) fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { problem: problem.into(), remedy: remedy.into() }
    }
}

/// A compiled component. It has no state, so any number of guests can share it.
pub struct Code {
    pub shape: Shape,
    /// How many of the pool's slots one instance takes.
    pub weight: u32,
    pub(crate) pre: InstancePre<State>,
    pub(crate) handler: Option<ComponentExportIndex>,
    pub(crate) middleware: Option<ComponentExportIndex>,
    pub(crate) is_concurrent: bool,
}

impl Sandbox {
    /// Compiles a component, or maps it from the cache. It blocks, for seconds if the component is large.
    pub fn load(&self, wasm: &[u8]) -> Result<Arc<Code>, LoadError> {
        let shape = Shape::of(wasm)?;
        let is_concurrent = shape.needs_concurrency();
        let runtime =
            self.0.runtime(is_concurrent).map_err(|error| LoadError::new(error, "lower pool.instances"))?;
        let component = compile(&runtime.engine, wasm, self.0.cache.as_deref())?;

        let pre = runtime.linker.instantiate_pre(&component).map_err(|error| {
            let remedy = "a guest may import WASI 0.2.x and 0.3.x, wasi:config and hostler:http 0.1.x; remove the \
                          import, or compose the component with one that provides it";
            LoadError::new(format!("{error:#}"), remedy)
        })?;
        let weight = component.resources_required().map_or(u32::MAX, |needs| {
            needs
                .num_memories
                .div_ceil(MEMORIES_PER_SLOT)
                .max(needs.num_tables.div_ceil(TABLES_PER_SLOT))
                .max(1)
        });
        if weight > MAX_SLOTS_PER_INSTANCE {
            let problem =
                format!("the component has over {MAX_SLOTS_PER_INSTANCE} memories, or too many tables");
            return Err(LoadError::new(problem, "compose fewer components into one"));
        }
        let function = |interface: &Option<String>, name: &str| {
            let Some(interface) = interface else { return Ok(None) };
            let index = component.get_export_index(None, interface.as_str());
            let missing = || {
                LoadError::new(
                    format!("{interface} has no function `{name}`"),
                    "build it against the current WIT",
                )
            };
            index
                .and_then(|index| component.get_export_index(Some(&index), name))
                .map(Some)
                .ok_or_else(missing)
        };
        let handler = function(&shape.handler, "handle")?;
        let middleware =
            function(&shape.middleware, if shape.contract == Contract::Value { "call" } else { "handle" })?;
        Ok(Arc::new(Code { shape, weight, pre, handler, middleware, is_concurrent }))
    }
}

fn compile(engine: &Engine, wasm: &[u8], cache: Option<&Path>) -> Result<Component, LoadError> {
    let entry = cache.map(|cache| cache_entry(cache, engine, wasm));
    if let Some(cached) = entry.as_deref().and_then(|entry| map(engine, entry).ok()) {
        return Ok(cached);
    }
    let component = Component::from_binary(engine, wasm).map_err(|error| {
        LoadError::new(
            format!("the component does not compile: {error:#}"),
            "build it again with a current toolchain",
        )
    })?;
    if let Some(entry) = entry
        && let Err(error) = component.serialize().and_then(|code| Ok(disk::write(&entry, &code)?))
    {
        tracing::warn!("cannot write {}, so the next start will compile again: {error}", entry.display());
    }
    Ok(component)
}

/// One folder for each combination of wasmtime, settings and CPU, and in it one file for each component.
fn cache_entry(cache: &Path, engine: &Engine, wasm: &[u8]) -> PathBuf {
    let mut compatibility = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut compatibility);
    cache.join(format!("{:016x}", compatibility.finish())).join(hex::encode(Sha256::digest(wasm)))
}

#[expect(unsafe_code, reason = "wasmtime cannot verify machine code")]
fn map(engine: &Engine, entry: &Path) -> wasmtime::Result<Component> {
    // SAFETY: only this host writes the cache, in a folder that only its owner can enter, and a file appears there
    // whole, by rename, and is never changed afterwards.
    unsafe { Component::deserialize_file(engine, entry) }
}
