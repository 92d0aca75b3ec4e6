//! From a component's bytes to linked machine code, through the cache, and again whenever that code has been unloaded.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hostler_core::{Charge, disk};
use parking_lot::Mutex;
use wasmtime::component::{Component, ComponentExportIndex, InstancePre};

use crate::engine::{MAX_SLOTS_PER_INSTANCE, MEMORIES_PER_SLOT, Runtime, TABLES_PER_SLOT};
use crate::state::State;
use crate::{Contract, Sandbox, Shape, Tenant};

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

/// Gets a component's bytes by their digest, for when its cached code has been deleted.
pub type Refetch = Arc<dyn Fn(String) -> BoxFuture<'static, Option<Bytes>> + Send + Sync>;

/// A component that has been compiled, and that may or may not be loaded.
pub struct Code {
    pub shape: Shape,
    /// How many of the pool's slots one instance takes.
    pub weight: u32,
    pub(crate) is_concurrent: bool,
    source: Arc<Source>,
    /// Until a guest takes it over, or for good if it could not be loaded again.
    pinned: Mutex<Option<Arc<Linked>>>,
    loading: Arc<tokio::sync::Mutex<()>>,
}

/// Loaded code. It has no state, so the guests of any tenants can share it.
pub(crate) struct Linked {
    pub pre: InstancePre<State>,
    pub handler: Option<ComponentExportIndex>,
    pub middleware: Option<ComponentExportIndex>,
    pub events: Option<ComponentExportIndex>,
    /// `describe` and `offer`.
    pub profile: [Option<ComponentExportIndex>; 2],
    pub answer: Option<ComponentExportIndex>,
    weight: u32,
    _resident: Option<Charge>,
}

impl Code {
    pub(crate) fn can_unload(&self) -> bool {
        self.source.refetch.is_some()
    }

    pub(crate) async fn linked(&self) -> Result<Arc<Linked>, LoadError> {
        let pinned = if self.can_unload() { self.pinned.lock().take() } else { self.pinned.lock().clone() };
        if let Some(linked) = pinned {
            return Ok(linked);
        }
        let (source, loading) = (self.source.clone(), self.loading.clone().lock_owned().await);
        if let Some(linked) = source.clone().find().await? {
            return Ok(linked);
        }
        // In a task of its own, so that a compile goes on when the request that began it gives up.
        let compiling = tokio::spawn(async move {
            let _loading = loading;
            let refetch = source.refetch.as_ref().ok_or_else(gone)?;
            let wasm = refetch(source.digest.clone()).await.ok_or_else(gone)?;
            source.compile(wasm).await
        });
        compiling.await.map_err(bug)?
    }
}

fn gone() -> LoadError {
    LoadError::new("its code is in neither the cache nor the store", "deploy it again")
}

fn bug(error: tokio::task::JoinError) -> LoadError {
    LoadError::new(error.to_string(), "report this as a bug")
}

impl Sandbox {
    /// Shares the code if it is loaded, maps it if it is cached, and otherwise compiles it in `tenant`'s turn.
    /// Only with a cache and `refetch` is it ever unloaded.
    pub async fn load(
        &self,
        wasm: Bytes,
        tenant: &Arc<Tenant>,
        refetch: Option<Refetch>,
    ) -> Result<Arc<Code>, LoadError> {
        let (sandbox, bytes, tenant) = (self.clone(), wasm.clone(), tenant.clone());
        let (shape, source) = blocking(move || Source::new(sandbox, tenant, &bytes, refetch)).await?;
        let linked = match source.clone().find().await? {
            Some(linked) => linked,
            None => source.clone().compile(wasm).await?,
        };
        Ok(Arc::new(Code {
            is_concurrent: shape.needs_concurrency(),
            shape,
            weight: linked.weight,
            source,
            pinned: Some(linked).into(),
            loading: Arc::default(),
        }))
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
    tokio::task::spawn_blocking(work).await.map_err(bug)?
}

/// Where a component's code comes from.
struct Source {
    sandbox: Sandbox,
    tenant: Arc<Tenant>,
    /// The interface and the function for each role.
    exports: [Option<(String, &'static str)>; 6],
    digest: String,
    runtime: Arc<Runtime>,
    /// One folder for each combination of wasmtime, settings and CPU, and in it one file for each component.
    cached: Option<PathBuf>,
    refetch: Option<Refetch>,
}

impl Source {
    async fn find(self: Arc<Self>) -> Result<Option<Arc<Linked>>, LoadError> {
        let shared = self.sandbox.0.loaded.lock().get(&self.digest).and_then(Weak::upgrade);
        match shared {
            Some(linked) => Ok(Some(linked)),
            None => blocking(move || self.map()).await,
        }
    }

    async fn compile(self: Arc<Self>, wasm: Bytes) -> Result<Arc<Linked>, LoadError> {
        self.tenant.compiles.take(1, u32::MAX).await;
        let _turn = self.tenant.compiles.taken(1);
        // Another deploy may have compiled it during the wait.
        if let Some(linked) = self.clone().find().await? {
            return Ok(linked);
        }
        let started = Instant::now();
        let compiled = self.sandbox.0.compiler.compile(&self.runtime.engine, wasm).await?;
        tracing::info!("compiled {} in {:.1?}", &self.digest[..12], started.elapsed());
        blocking(move || self.adopt(&compiled)).await
    }
}

/// These block.
#[expect(unsafe_code, reason = "wasmtime cannot verify machine code")]
impl Source {
    fn new(
        sandbox: Sandbox,
        tenant: Arc<Tenant>,
        wasm: &[u8],
        refetch: Option<Refetch>,
    ) -> Result<(Shape, Arc<Self>), LoadError> {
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
        let call = if shape.contract == Contract::Value { "call" } else { "handle" };
        let exports = [
            shape.handler.clone().zip(Some("handle")),
            shape.middleware.clone().zip(Some(call)),
            shape.events.clone().zip(Some("on")),
            shape.description.clone().zip(Some("describe")),
            shape.mcp.clone().zip(Some("offer")),
            shape.mcp.clone().zip(Some("answer")),
        ];
        let refetch = refetch.filter(|_| cached.is_some());
        Ok((shape, Arc::new(Self { sandbox, tenant, exports, digest, runtime, cached, refetch })))
    }

    fn map(&self) -> Result<Option<Arc<Linked>>, LoadError> {
        // SAFETY: only this host writes the cache, in a folder that only its owner can enter, and a file appears there
        // whole, by rename, and is never changed afterwards.
        let mapped = self
            .cached
            .as_ref()
            .and_then(|file| unsafe { Component::deserialize_file(&self.runtime.engine, file) }.ok());
        mapped.map(|component| self.link(&component)).transpose()
    }

    fn adopt(&self, compiled: &[u8]) -> Result<Arc<Linked>, LoadError> {
        if let Some(file) = &self.cached
            && let Err(error) = disk::write(file, compiled)
        {
            tracing::warn!("cannot write {}, so the next start will compile again: {error}", file.display());
        }
        // Mapped code is better than a copy, because the system can drop its pages.
        if let Some(code) = self.map()? {
            return Ok(code);
        }
        // SAFETY: these bytes come straight from this host's own compiler.
        let component = unsafe { Component::deserialize(&self.runtime.engine, compiled) };
        let mismatch =
            |error| LoadError::new(format!("{error:#}"), "the compiler must be the same build as the server");
        self.link(&component.map_err(mismatch)?)
    }

    fn link(&self, component: &Component) -> Result<Arc<Linked>, LoadError> {
        let pre = self.runtime.linker.instantiate_pre(component).map_err(|error| {
            let remedy = "a guest may import WASI 0.2.x and 0.3.x, wasi:config, wasi:keyvalue, wasi:logging and hostler:http 0.1.x; remove the \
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
        let function = |export: &Option<(String, &str)>| {
            let Some((interface, name)) = export else { return Ok(None) };
            let index = component.get_export_index(None, interface.as_str());
            let missing = || {
                LoadError::new(
                    format!("{interface} has no function `{name}`"),
                    "build it against the current WIT",
                )
            };
            index
                .and_then(|index| component.get_export_index(Some(&index), *name))
                .map(Some)
                .ok_or_else(missing)
        };
        let [handler, middleware, events, describe, offer, answer] = self.exports.each_ref().map(function);
        let (handler, middleware, events) = (handler?, middleware?, events?);
        let (profile, answer) = ([describe?, offer?], answer?);
        let resident = self.refetch.as_ref().map(|_| self.sandbox.0.residents.count());
        let code = Arc::new(Linked {
            pre,
            handler,
            middleware,
            events,
            profile,
            answer,
            weight,
            _resident: resident,
        });
        let mut loaded = self.sandbox.0.loaded.lock();
        if loaded.len() == loaded.capacity() {
            loaded.retain(|_, code| code.strong_count() > 0);
        }
        loaded.insert(self.digest.clone(), Arc::downgrade(&code));
        Ok(code)
    }
}
