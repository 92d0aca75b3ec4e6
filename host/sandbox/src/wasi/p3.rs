//! `wasi:http` 0.3, as a handler or a middleware. The two worlds export the same function.

use std::future::poll_fn;
use std::sync::Arc;

use hostler_core::log::Kind;
use hostler_core::{Exchange, Failure, Request, Response};
use http_body_util::BodyExt;
use tokio::sync::oneshot;
use wasmtime::Store;
use wasmtime::component::{Accessor, Linker, Resource, TypedFunc};
use wasmtime_wasi_http::p3::bindings::http::types::ErrorCode;
use wasmtime_wasi_http::{WasiHttpView, p3};

use super::message::{self, Lent, Loan};
use crate::call::{Call, Outcome};
use crate::state::State;

type Answer = Result<Resource<p3::Response>, ErrorCode>;
pub type Export = TypedFunc<(Resource<p3::Request>,), (Answer,)>;

pub async fn call(
    store: &mut Store<State>,
    export: &Export,
    call: &Arc<Call>,
    request: &mut Request,
) -> wasmtime::Result<Outcome> {
    let (request, extensions, _loan) = message::lend(request);
    store.data_mut().begin(call, extensions);
    let serving = async |accessor: &Accessor<State>| {
        let outcome = serve(accessor, export, request, None, |head| call.send_head(head)).await?;
        // A task that is left running would see the next request.
        let is_quiet = |cx: &mut std::task::Context<'_>| accessor.poll_no_interesting_tasks(cx);
        match outcome {
            Ok(()) => poll_fn(is_quiet).await,
            Err(failure) if !poll_fn(|cx| std::task::Poll::Ready(is_quiet(cx).is_ready())).await => {
                wasmtime::bail!("{}", failure.detail)
            }
            Err(failure) => return Ok(Err(failure)),
        }
        Ok(Ok(None))
    };
    store.run_concurrent(serving).await?
}

/// One request, until its response body has been read or dropped: the store's event loop moves that body even when
/// no guest task is left. Each frame counts as progress on `pace`.
pub async fn serve(
    accessor: &Accessor<State>,
    export: &Export,
    request: http::Request<Lent>,
    pace: Option<Arc<Exchange>>,
    send_head: impl FnOnce(Response) -> Result<(), Failure>,
) -> wasmtime::Result<Result<(), Failure>> {
    let paced = move |frame| {
        pace.as_deref().map(Exchange::advance);
        frame
    };
    let request = request.map(|body| body.map_frame(paced.clone()));
    let request = accessor.with(|mut store| {
        let http = store.get().http();
        http.table.push(p3::Request::from_http(http.hooks, request).0)
    })?;
    let response = match export.call_concurrent(accessor, (request,)).await? {
        (Ok(response),) => response,
        (Err(code),) => return Ok(Err(message::refusal(code))),
    };
    let response = accessor
        .with(|mut store| store.get().table.delete(response)?.into_http(&mut store, async { Ok(()) }))?;

    let (reading, read) = oneshot::channel::<()>();
    let response = response.map(|body| {
        body.map_frame(move |frame| {
            let _held = &reading;
            paced(frame)
        })
    });
    let sent = message::response(response).and_then(send_head);
    _ = read.await;
    Ok(sent)
}

/// The `handler` that a middleware imports is the rest of its chain. A failure there reaches it as a response.
pub fn link_next(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    let mut handler = linker.instance("wasi:http/handler@0.3.0")?;
    handler.func_wrap_concurrent("handle", |accessor, (request,)| {
        Box::pin(async move { Ok((next(accessor, request).await?,)) })
    })
}

async fn next(accessor: &Accessor<State>, request: Resource<p3::Request>) -> wasmtime::Result<Answer> {
    let reply = accessor.with(|mut store| {
        let request = match store.get().table.delete(request)?.into_http(&mut store, async { Ok(()) }) {
            Ok((request, _options)) => request.map(message::body),
            Err(error) => return error.downcast().map(Err),
        };
        let current = store
            .get()
            .current
            .as_ref()
            .ok_or_else(|| wasmtime::format_err!("it called on with no request"))?;
        Ok(current.forward(request).map_err(|failure| {
            current.call.log(Kind::Fault, &failure.detail);
            ErrorCode::InternalError(Some(failure.detail.into()))
        }))
    })?;
    let response = match reply {
        Ok(reply) => reply.await,
        Err(code) => return Ok(Err(code)),
    };
    accessor.with(|mut store| {
        let (head, body) = response.into_parts();
        let (body, loan) = Lent::new(body);
        let response = http::Response::from_parts(head, body);
        if let Some(current) = &mut store.get().current {
            current.loans.retain(Loan::is_out);
            current.loans.push(loan);
        }
        let http = store.get().http();
        Ok(Ok(http.table.push(p3::Response::from_http(http.hooks, response).0)?))
    })
}
