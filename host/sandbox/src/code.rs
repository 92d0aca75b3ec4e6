//! From a component's bytes to linked machine code, through the cache.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use hostler_core::disk;
use wasmtime::component::{Component, ComponentExportIndex, InstancePre};

use crate::engine::{MAX_SLOTS_PER_INSTANCE, MEMORIES_PER_SLOT, Runtime, TABLES_PER_SLOT};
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
    /// Shares the code if it is loaded, maps it if it is cached, and otherwise compiles it.
    pub async fn load(&self, wasm: Bytes) -> Result<Arc<Code>, LoadError> {
        let (sandbox, bytes) = (self.clone(), wasm.clone());
        let source = Arc::new(blocking(move || Source::new(sandbox, &bytes)).await?);
        let find = async || {
            let source = source.clone();
            blocking(move || source.find()).await
        };
        if let Some(code) = find().await? {
            return Ok(code);
        }
        let _turn = self.0.compiler.turn().await;
        // Another deploy may have compiled it during the wait.
        if let Some(code) = find().await? {
            return Ok(code);
        }
        let started = Instant::now();
        let compiled = self.0.compiler.compile(&source.runtime.engine, wasm).await?;
        tracing::info!("compiled {} in {:.1?}", &source.digest[..12], started.elapsed());
        blocking(move || source.adopt(&compiled)).await
    }

    /// Deletes the cached code of the components with these digests, and what interrupted writes left. It blocks.
    pub fn forget(&self, digests: &[String]) {
        for folder in self.0.cache.iter().flat_map(std::fs::read_dir).flatten().flatten() {
            digests.iter().for_each(|digest| _ = std::fs::remove_file(folder.path().join(digest)));
            disk::remove_leftovers(&folder.path());
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, LoadError> + Send + 'static,
) -> Result<T, LoadError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| LoadError::new(error.to_string(), "report this as a bug"))?
}

/// A component on its way to being code. Every method blocks.
struct Source {
    sandbox: Sandbox,
    shape: Shape,
    digest: String,
    runtime: Arc<Runtime>,
    /// One folder for each combination of wasmtime, settings and CPU, and in it one file for each component.
    cached: Option<PathBuf>,
}

#[expect(unsafe_code, reason = "wasmtime cannot verify machine code")]
impl Source {
    fn new(sandbox: Sandbox, wasm: &[u8]) -> Result<Self, LoadError> {
        let (shape, digest) = (Shape::of(wasm)?, disk::digest(wasm));
        let runtime = sandbox
            .0
            .runtime(shape.needs_concurrency())
            .map_err(|error| LoadError::new(error, "lower pool.instances"))?;
        let mut compatibility = DefaultHasher::new();
        runtime.engine.precompile_compatibility_hash().hash(&mut compatibility);
        let cached = sandbox
            .0
            .cache
            .as_ref()
            .map(|cache| cache.join(format!("{:016x}", compatibility.finish())).join(&digest));
        Ok(Self { sandbox, shape, digest, runtime, cached })
    }

    fn find(&self) -> Result<Option<Arc<Code>>, LoadError> {
        if let Some(code) = self.sandbox.0.loaded.lock().get(&self.digest).and_then(Weak::upgrade) {
            return Ok(Some(code));
        }
        // SAFETY: only this host writes the cache, in a folder that only its owner can enter, and a file appears there
        // whole, by rename, and is never changed afterwards.
        let mapped = self
            .cached
            .as_ref()
            .and_then(|file| unsafe { Component::deserialize_file(&self.runtime.engine, file) }.ok());
        mapped.map(|component| self.link(&component)).transpose()
    }

    fn adopt(&self, compiled: &[u8]) -> Result<Arc<Code>, LoadError> {
        if let Some(file) = &self.cached
            && let Err(error) = disk::write(file, compiled)
        {
            tracing::warn!("cannot write {}, so the next start will compile again: {error}", file.display());
        }
        // Mapped code is better than a copy, because the system can drop its pages.
        if let Some(code) = self.find()? {
            return Ok(code);
        }
        // SAFETY: these bytes come straight from this host's own compiler.
        let component = unsafe { Component::deserialize(&self.runtime.engine, compiled) };
        let mismatch =
            |error| LoadError::new(format!("{error:#}"), "the compiler must be the same build as the server");
        self.link(&component.map_err(mismatch)?)
    }

    fn link(&self, component: &Component) -> Result<Arc<Code>, LoadError> {
        let (runtime, shape) = (&self.runtime, self.shape.clone());
        let pre = runtime.linker.instantiate_pre(component).map_err(|error| {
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
        let code = Arc::new(Code {
            is_concurrent: shape.needs_concurrency(),
            shape,
            weight,
            pre,
            handler,
            middleware,
        });
        let mut loaded = self.sandbox.0.loaded.lock();
        if loaded.len() == loaded.capacity() {
            loaded.retain(|_, code| code.strong_count() > 0);
        }
        loaded.insert(self.digest.clone(), Arc::downgrade(&code));
        Ok(code)
    }
}
