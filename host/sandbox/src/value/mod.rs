//! The `hostler:http` contract: one call in, one record out.

mod content;
mod context;
mod convert;
mod data;
pub mod events;
pub mod mcp;
mod next;
mod outbound;
mod realtime;
mod streaming;

use std::future::poll_fn;
use std::mem::discriminant;
use std::sync::Arc;
use std::task::Poll;

use hostler_core::data::Sql;
use hostler_core::realtime::Link;
use hostler_core::{Body, Cause, Failure, Request, Response, fields};
use http::header::EXPECT;
use http::{HeaderMap, Uri};
use http_body::Body as _;
use wasmtime::Store;
use wasmtime::component::{ComponentType, HasSelf, Linker, Lower, Resource, TypedFunc};

use self::bindings::hostler::http::types as wit;
pub use self::content::Content;
use crate::call::{Call, INLINE, Outcome};
use crate::state::State;

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit",
        inline: "package hostler:host; world guest { include hostler:http/imports@0.1.0; export hostler:http/events@0.1.0; export hostler:http/mcp@0.1.0; }",
        world: "hostler:host/guest",
        imports: {
            "hostler:http/types.[method]content.read": async | trappable,
            "hostler:http/streaming.[method]writer.write": async | trappable,
            "hostler:http/streaming.[static]writer.finish": async | trappable,
            "hostler:http/streaming.[method]writer.pause": async | trappable,
            "hostler:http/streaming.early-hints": async | trappable,
            "hostler:http/realtime.publish": async | trappable,
            "hostler:http/realtime.send": async | trappable,
            "hostler:http/realtime.write-stream": async | trappable,
            "hostler:http/outbound.send": async | trappable,
            "hostler:http/outbound.[static]pending.wait": async | trappable,
            "hostler:http/mcp-client.progress": async | trappable,
            "hostler:http/mcp-client.log": async | trappable,
            "hostler:http/kv": async | trappable,
            "hostler:http/sql": async | trappable,
            "hostler:http/next.run": async | trappable,
            default: trappable,
        },
        with: { "hostler:http/types.content": crate::value::Content },
    });
}

pub fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    bindings::Guest::add_to_linker::<_, HasSelf<State>>(linker, |state| state)
}

pub type Export = TypedFunc<(Borrowed<'static>,), (Result<Option<wit::Response>, wit::Error>,)>;

/// The WIT `request`, by reference, so that its only copy is the one into the guest.
#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Borrowed<'a> {
    method: wit::Method,
    scheme: wit::Scheme,
    authority: &'a str,
    target: &'a str,
    headers: wit::Headers,
    body: BorrowedBody<'a>,
}

#[derive(ComponentType, Lower)]
#[component(variant)]
pub enum BorrowedBody<'a> {
    #[component(name = "empty")]
    Empty,
    #[component(name = "bytes")]
    Bytes(&'a [u8]),
    #[component(name = "held")]
    Held(Resource<Content>),
}

/// What a guest's handles stand for during one request.
#[derive(Default)]
pub struct Handles {
    contents: Vec<(u32, Content)>,
    writer: Option<(u32, streaming::Sender)>,
    given: Option<Box<Given>>,
    /// The response behind the last error from `next`, with whatever inner layers added to it.
    failure: Option<Box<Response>>,
    /// The connection that the call has accepted, or whose event it is.
    link: Option<Arc<dyn Link>>,
    pending: Vec<(u32, outbound::Task)>,
    sql: Option<Box<dyn Sql>>,
}

/// What a middleware has been given, and nearly always passes on.
struct Given {
    uri: Uri,
    /// The fields of its request, and then those of the last response.
    shown: HeaderMap,
}

/// The outer error is a trap, after which the instance is not used again.
pub async fn call(
    store: &mut Store<State>,
    export: &Export,
    call: &Arc<Call>,
    request: &mut Request,
) -> wasmtime::Result<Outcome> {
    let mut body = std::mem::take(request.body_mut());
    let state = store.data_mut();
    let current = state.begin(call, std::mem::take(request.extensions_mut()));
    let (is_handler, headers) = (call.site.next.is_none(), convert::wit_headers(request.headers()));
    if !is_handler {
        let shown = std::mem::take(request.headers_mut());
        current.handles.given = Some(Box::new(Given { uri: request.uri().clone(), shown }));
    } else if body.as_bytes().is_none() && is_small(&body) && !fields::has(request.headers(), &EXPECT) {
        poll_fn(|cx| Poll::Ready(body.gather(cx, INLINE))).await;
    }
    let inline = body.as_bytes().filter(|bytes| bytes.len() <= if is_handler { INLINE } else { 0 });
    let uri = request.uri();
    let request = Borrowed {
        method: convert::wit_method(request.method()),
        scheme: convert::wit_scheme(uri),
        authority: uri.authority().map_or("localhost", |authority| authority.as_str()),
        target: uri.path_and_query().map_or("/", |target| target.as_str()),
        headers,
        body: match inline {
            Some(bytes) if bytes.is_empty() => BorrowedBody::Empty,
            Some(bytes) => BorrowedBody::Bytes(bytes),
            None => BorrowedBody::Held(state.hold(body)?),
        },
    };
    let (returned,) = export.call_async(&mut *store, (request,)).await?;

    let state = store.data_mut();
    Ok(match returned {
        Ok(response) => response.map(|response| convert::response(response, state)).transpose(),
        Err(error) => match state.request()?.handles.take_failure(&error) {
            Some(response) => Ok(Some(response)),
            None => Err(convert::failure(error)),
        },
    })
}

fn is_small(body: &Body) -> bool {
    body.size_hint().exact().is_some_and(|length| length <= INLINE as u64)
}

impl Handles {
    fn take_failure(&mut self, error: &wit::Error) -> Option<Response> {
        let is_its = |response: &mut Box<Response>| {
            Failure::behind(response)
                .and_then(convert::chain_error)
                .is_some_and(|own| discriminant(&own) == discriminant(error))
        };
        self.failure.take_if(is_its).map(|response| *response)
    }
}

impl State {
    fn request(&mut self) -> wasmtime::Result<&mut crate::current::Current> {
        self.current
            .as_mut()
            .ok_or_else(|| wasmtime::format_err!("it asked about the request while there was none"))
    }

    fn new_handle(&mut self) -> wasmtime::Result<u32> {
        self.last_handle =
            self.last_handle.checked_add(1).ok_or_else(|| wasmtime::format_err!("it ran out of handles"))?;
        Ok(self.last_handle)
    }
}

fn invalid(what: impl std::fmt::Display) -> Failure {
    Cause::Crashed.because(format!("it made an invalid message: {what}"))
}

/// What an import returns. The outer error is a trap.
type Answer<T> = wasmtime::Result<Result<T, wit::Error>>;

fn answer<T>(outcome: Result<T, Failure>) -> Answer<T> {
    Ok(outcome.map_err(convert::error))
}
