//! How much of the host's memory an instance's WASI handles hold.

use std::any::Any;

use hostler_core::fields;
use wasmtime::component::ResourceTable;
use wasmtime_wasi_http::p2::bindings::http::types::{Method, Scheme};
use wasmtime_wasi_http::p2::types::{HostOutgoingRequest, HostOutgoingResponse};
use wasmtime_wasi_http::{FieldMap, p3};

use super::BODY_BUFFER;
use super::keyvalue::Cas;

/// For any handle, and for the stream or future that may stand behind it.
const HANDLE: usize = 512;
/// What a header map spends on a field, beyond what `fields::size` counts.
const FIELD: usize = 128;
/// So much is part of what every instance is charged.
const FREE: usize = 64 * 1024;

pub fn bytes(table: &mut ResourceTable) -> usize {
    let (mut bytes, mut buffers) = (0, 0usize);
    for (headers, text, has_buffer) in table.iter_mut().map(|entry| parts(entry)) {
        bytes += HANDLE + text + headers.map_or(0, |headers| fields::size(headers) + FIELD * headers.len());
        buffers += usize::from(has_buffer);
    }
    // The call itself is charged for its response's buffer.
    bytes.saturating_sub(FREE) + buffers.saturating_sub(1) * BODY_BUFFER
}

/// An entry's fields, the length of its other text, and whether a 0.2 body is buffered in it.
fn parts(entry: &dyn Any) -> (Option<&FieldMap>, usize, bool) {
    if let Some(response) = entry.downcast_ref::<HostOutgoingResponse>() {
        (Some(&response.headers), 0, response.body.is_some())
    } else if let Some(request) = entry.downcast_ref::<HostOutgoingRequest>() {
        let method = if let Method::Other(name) = &request.method { Some(name) } else { None };
        let scheme = if let Some(Scheme::Other(name)) = &request.scheme { Some(name) } else { None };
        let texts = [method, scheme, request.authority.as_ref(), request.path_with_query.as_ref()];
        (Some(&request.headers), texts.into_iter().flatten().map(String::len).sum(), request.body.is_some())
    } else if let Some(request) = entry.downcast_ref::<p3::Request>() {
        let authority = request.authority.as_ref().map_or(0, |authority| authority.as_str().len());
        let target = request.path_with_query.as_ref().map_or(0, |target| target.as_str().len());
        (Some(&request.headers), request.method.as_str().len() + authority + target, false)
    } else if let Some(response) = entry.downcast_ref::<p3::Response>() {
        (Some(&response.headers), 0, false)
    } else if let Some(Cas(key, value)) = entry.downcast_ref() {
        (None, key.len() + value.as_ref().map_or(0, Vec::len), false)
    } else {
        (entry.downcast_ref(), 0, false)
    }
}
