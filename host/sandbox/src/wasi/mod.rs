//! Unmodified `wasi:http` guests, and the WASI that every guest may import.

pub mod audit;
pub mod concurrent;
mod config;
pub mod message;
pub mod p2;
pub mod p3;

use std::sync::{Arc, LazyLock};

use http::HeaderName;
use wasmtime::component::Linker;
use wasmtime_wasi_http::{Error, ForbiddenHeaderFilter, RequestOptions, WasiBody, WasiHttpHooks};

use crate::state::State;

pub fn link(linker: &mut Linker<State>, is_concurrent: bool) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    if is_concurrent {
        wasmtime_wasi::p3::add_to_linker(linker)?;
        wasmtime_wasi_http::p3::add_to_linker(linker)?;
        p3::link_next(linker)?;
    }
    config::link(linker)
}

/// A guest may be this many chunks of this size ahead of its client.
const CHUNKS_AHEAD: usize = 16;
const CHUNK: usize = 128 * 1024;
const BODY_BUFFER: usize = CHUNKS_AHEAD * CHUNK;

type Completion = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub struct Hooks;

impl WasiHttpHooks for Hooks {
    /// Guests commonly treat a refused field as fatal, so a copy of every header would trap on `Connection`.
    /// They may set any, and the host drops the private ones from what they send.
    fn is_forbidden_header(&mut self, _: &HeaderName) -> bool {
        false
    }

    fn forbidden_header_filter(&mut self) -> ForbiddenHeaderFilter {
        static FILTER: LazyLock<ForbiddenHeaderFilter> =
            LazyLock::new(|| Arc::new(hostler_core::fields::is_private));
        FILTER.clone()
    }

    fn set_host_header(&mut self) -> bool {
        false
    }

    fn send_request(
        &mut self,
        _: http::Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Completion,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Completion), Error>> + Send> {
        Box::new(async { Err(Error::HttpRequestDenied) })
    }

    fn p2_outgoing_body_buffer_chunks(&mut self) -> usize {
        CHUNKS_AHEAD
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        CHUNK
    }

    fn p3_outgoing_body_chunk_size(&mut self) -> usize {
        CHUNK
    }
}
