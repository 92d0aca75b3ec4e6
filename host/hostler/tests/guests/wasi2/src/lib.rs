//! A `wasi:http` 0.2 handler: the shared routes, and the misbehaviour that only 0.2's resources allow.

use std::cell::RefCell;
use std::io::Write;
use std::time::Duration;

use routes::{Action, Header, PARTIAL, Reply, Uri};
use wasip2::clocks::monotonic_clock;
use wasip2::http::outgoing_handler;
use wasip2::http::types::{
    ErrorCode, Fields, IncomingBody, IncomingRequest, Method, OutgoingBody, OutgoingRequest,
    OutgoingResponse, ResponseOutparam, Scheme,
};
use wasip2::io::streams::{InputStream, StreamError};

const READ_SIZE: u64 = 64 * 1024;

thread_local! {
    /// The child comes first, because a resource must be dropped before its parent.
    static KEPT: RefCell<Option<(InputStream, IncomingBody, IncomingRequest)>> = const { RefCell::new(None) };
}

struct Handler;
wasip2::http::proxy::export!(Handler);

impl wasip2::exports::http::incoming_handler::Guest for Handler {
    fn handle(request: IncomingRequest, out: ResponseOutparam) {
        let head = routes::head!(
            request.method(),
            request.scheme(),
            request.authority(),
            request.path_with_query(),
            request.headers().entries()
        );
        match head.target.as_str() {
            "/body-before-head" => body_before_head(out),
            "/no-response" => {}
            "/leak-body" => leak_body(out),
            "/keep" => keep(request, out),
            "/kept" => send(out, Reply::ok(read_kept().unwrap_or_else(|| "error".into()))),
            _ => act(routes::route(head), request, out),
        }
    }
}

fn act(action: Action, request: IncomingRequest, out: ResponseOutparam) {
    match action {
        Action::Reply(reply) => send(out, reply),
        Action::Echo(headers) => echo(request.consume().unwrap(), send_head(out, 200, &headers)),
        Action::Sleep(duration, reply) => {
            sleep(duration);
            send(out, reply);
        }
        Action::TrapAfterHead(pause) => {
            let body = send_head(out, 200, &[]);
            write(&body, [PARTIAL.into()]);
            sleep(pause);
            routes::trap();
        }
        Action::Fetch(url) => send(out, Reply::fetched(fetch(&url))),
    }
}

fn send(out: ResponseOutparam, reply: Reply) {
    let body = send_head(out, reply.status, &reply.headers);
    if write(&body, reply.chunks) {
        // `/short` fails here, and it is the host that must tell the client.
        _ = OutgoingBody::finish(body, None);
    }
}

fn send_head(out: ResponseOutparam, status: u16, headers: &[Header]) -> OutgoingBody {
    let fields = Fields::new();
    for (name, value) in headers {
        fields.append(name, value).unwrap();
    }
    let response = OutgoingResponse::new(fields);
    response.set_status_code(status).unwrap();
    let body = response.body().unwrap();
    ResponseOutparam::set(out, Ok(response));
    body
}

/// Returns whether the host took every chunk. A reader that leaves early is no reason to trap.
fn write(body: &OutgoingBody, chunks: impl IntoIterator<Item = Vec<u8>>) -> bool {
    let mut stream = body.write().unwrap();
    chunks.into_iter().all(|chunk| stream.write_all(&chunk).is_ok())
}

/// Any failure drops `to` unfinished, which tells the host that the body is incomplete.
fn echo(from: IncomingBody, to: OutgoingBody) {
    let stream = from.stream().unwrap();
    let mut end = None;
    write(
        &to,
        std::iter::from_fn(|| stream.blocking_read(READ_SIZE).map_err(|error| end = Some(error)).ok()),
    );
    if !matches!(end, Some(StreamError::Closed)) {
        return;
    }
    drop(stream);
    let trailers = IncomingBody::finish(from);
    trailers.subscribe().block();
    if let Some(Ok(Ok(trailers))) = trailers.get() {
        // The received trailers are a child resource, which cannot be given away.
        _ = OutgoingBody::finish(to, trailers.as_ref().map(Fields::clone));
    }
}

fn sleep(duration: Duration) {
    monotonic_clock::subscribe_duration(duration.as_nanos() as u64).block();
}

fn fetch(url: &Uri) -> Result<u16, ErrorCode> {
    let request = OutgoingRequest::new(Fields::new());
    routes::set_url!(request, url);
    let response = outgoing_handler::handle(request, None)?;
    response.subscribe().block();
    Ok(response.get().unwrap().unwrap()?.status())
}

fn body_before_head(out: ResponseOutparam) {
    let response = OutgoingResponse::new(Fields::new());
    let body = response.body().unwrap();
    let complete = write(&body, Reply::pattern(64 << 20).chunks);
    ResponseOutparam::set(out, Ok(response));
    if complete {
        _ = OutgoingBody::finish(body, None);
    }
}

fn leak_body(out: ResponseOutparam) {
    let body = send_head(out, 200, &[]);
    let stream = body.write().unwrap();
    _ = stream.blocking_write_and_flush(PARTIAL.as_bytes());
    std::mem::forget((stream, body));
}

fn keep(request: IncomingRequest, out: ResponseOutparam) {
    let body = request.consume().unwrap();
    KEPT.set(Some((body.stream().unwrap(), body, request)));
    send(out, Reply::ok("kept"));
}

fn read_kept() -> Option<String> {
    let data = KEPT.with_borrow(|kept| kept.as_ref()?.0.blocking_read(READ_SIZE).ok())?;
    Some(format!("read:{}", String::from_utf8_lossy(&data)))
}
