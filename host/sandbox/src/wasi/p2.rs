//! `wasi:http/incoming-handler` 0.2.

use std::sync::{Arc, OnceLock};

use hostler_core::Request;
use http_body_util::BodyExt;
use wasmtime::Store;
use wasmtime::component::{Resource, ResourceTable, TypedFunc};
use wasmtime_wasi_http::WasiHttpView;
use wasmtime_wasi_http::p2::bindings::http::types::{IncomingRequest, ResponseOutparam, Scheme};
use wasmtime_wasi_http::p2::body::{HostOutgoingBody, StreamContext};

use super::{BODY_BUFFER, message};
use crate::call::{Call, Outcome};
use crate::memory::Footprint;
use crate::state::State;

pub type Export = TypedFunc<(Resource<IncomingRequest>, Resource<ResponseOutparam>), ()>;

pub async fn call(
    store: &mut Store<State>,
    export: &Export,
    call: &Arc<Call>,
    request: &mut Request,
) -> wasmtime::Result<Outcome> {
    // What the guest has written can stay in the body after the call, for as long as its client takes.
    let buffer = match Footprint::new(&call.site.guest.app, BODY_BUFFER) {
        Ok(buffer) => buffer,
        Err(failure) => return Ok(Err(failure)),
    };
    let (request, extensions, _loan) = message::lend(request);
    let state = store.data_mut();
    state.begin(call, extensions);
    let scheme = if request.uri().scheme_str() == Some("https") { Scheme::Https } else { Scheme::Http };
    let request = state.http().new_incoming_request(scheme, request)?;

    let refused = Arc::new(OnceLock::new());
    // Weak, because a guest can keep the handle, and an idle instance must not keep its own app alive.
    let (weak, refusal) = (Arc::downgrade(call), refused.clone());
    let out = state.http().new_response_outparam_from_callback(move |response| {
        let Some(call) = weak.upgrade() else { return };
        let keep = move |frame| {
            let _held = &buffer;
            frame
        };
        if let Err(failure) = response
            .map(|response| response.map(|body| body.map_frame(keep)))
            .map_err(message::refusal)
            .and_then(message::response)
            .and_then(|head| call.send_head(head))
        {
            refusal.get_or_init(|| failure);
        }
    })?;
    export.call_async(store, (request, out)).await?;
    Ok(refused.get().cloned().map_or(Ok(None), Err))
}

/// The library ends a body cleanly when its writer is merely dropped, as in a trap, and the client would take half
/// a response for a whole one. Returns whether there was such a body.
pub fn abort_unfinished(table: &mut ResourceTable) -> bool {
    let mut found = false;
    for body in table.iter_mut().filter_map(|entry| entry.downcast_mut::<HostOutgoingBody>()) {
        let (closed, _) = HostOutgoingBody::new(StreamContext::Response, None, 1, 1);
        std::mem::replace(body, closed).abort();
        found = true;
    }
    found
}
