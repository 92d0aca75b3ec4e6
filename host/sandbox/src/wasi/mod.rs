//! Unmodified `wasi:http` guests, and the WASI that every guest may import.

pub mod audit;
pub mod concurrent;
mod config;
mod hooks;
mod keyvalue;
mod logging;
pub mod message;
pub mod p2;
pub mod p3;

use wasmtime::component::Linker;

pub use self::hooks::Hooks;
use crate::state::State;

pub fn link(linker: &mut Linker<State>, is_concurrent: bool) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    if is_concurrent {
        wasmtime_wasi::p3::add_to_linker(linker)?;
        wasmtime_wasi_http::p3::add_to_linker(linker)?;
        p3::link_next(linker)?;
    }
    keyvalue::link(linker)?;
    logging::link(linker)?;
    config::link(linker)
}

/// A guest may be this many chunks of this size ahead of its client.
const CHUNKS_AHEAD: usize = 16;
const CHUNK: usize = 128 * 1024;
const BODY_BUFFER: usize = CHUNKS_AHEAD * CHUNK;
