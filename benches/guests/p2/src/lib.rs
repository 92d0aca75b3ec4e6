//! The benchmark's routes on `wasi:http` 0.2, straight on the bindings so that no framework is measured.

use std::sync::LazyLock;

use wasip2::http::outgoing_handler;
use wasip2::http::types::{
    Fields, IncomingBody, IncomingRequest, Method, OutgoingBody, OutgoingRequest, OutgoingResponse,
    ResponseOutparam, Scheme,
};
use wasip2::io::streams::{OutputStream, StreamError};

const JSON: &str = "application/json";
const READ_SIZE: u64 = 16 * 1024;

static UPSTREAM: LazyLock<String> =
    LazyLock::new(|| std::env::var("UPSTREAM").expect("the runner sets UPSTREAM"));

struct Bench;

wasip2::http::proxy::export!(Bench);

impl wasip2::exports::http::incoming_handler::Guest for Bench {
    fn handle(request: IncomingRequest, out: ResponseOutparam) {
        let path = request.path_with_query().unwrap_or_default();
        let length = path.strip_prefix("/bytes/").and_then(|length| length.parse().ok());
        match (request.method(), path.as_str(), length) {
            (Method::Get, "/", _) => respond(out, 200, JSON, br#"{"ok":true}"#),
            (Method::Get, "/hello", _) => respond(out, 200, "text/plain", b"Hello from Hostler!\n"),
            (Method::Get, _, Some(length)) => {
                respond(out, 200, "application/octet-stream", &vec![b'x'; length])
            }
            (Method::Post, "/echo", _) => match read(request.consume().expect("the body is taken once")) {
                Ok(body) => respond(out, 200, JSON, &body),
                Err(_) => respond(out, 400, "text/plain", b"unreadable body"),
            },
            (Method::Get, "/call", _) => match call() {
                Some(body) => respond(out, 200, JSON, &body),
                None => respond(out, 502, "text/plain", b"the call failed"),
            },
            _ => respond(out, 404, "text/plain", b"not found"),
        }
    }
}

/// The body of the upstream's answer, if its status is 200.
fn call() -> Option<Vec<u8>> {
    let request = OutgoingRequest::new(Fields::new());
    request.set_scheme(Some(&Scheme::Http)).ok()?;
    request.set_authority(Some(&UPSTREAM)).ok()?;
    request.set_path_with_query(Some("/")).ok()?;
    let pending = outgoing_handler::handle(request, None).ok()?;
    pending.subscribe().block();
    let answer = pending.get()?.ok()?.ok().filter(|answer| answer.status() == 200)?;
    read(answer.consume().ok()?).ok()
}

fn read(body: IncomingBody) -> Result<Vec<u8>, StreamError> {
    let stream = body.stream().expect("the stream is taken once");
    let mut bytes = Vec::new();
    loop {
        match stream.blocking_read(READ_SIZE) {
            Ok(chunk) => bytes.extend(chunk),
            Err(StreamError::Closed) => return Ok(bytes),
            Err(error) => return Err(error),
        }
    }
}

fn respond(out: ResponseOutparam, status: u16, content_type: &str, bytes: &[u8]) {
    let headers = Fields::from_list(&[
        ("content-type".into(), content_type.into()),
        ("content-length".into(), bytes.len().to_string().into()),
    ]);
    let response = OutgoingResponse::new(headers.expect("the headers are valid"));
    if status != 200 {
        response.set_status_code(status).expect("the status is valid");
    }
    let body = response.body().expect("the body is taken once");
    ResponseOutparam::set(out, Ok(response));

    // Either step fails only when the client has left, and then nobody is there to tell.
    if write(body.write().expect("the stream is taken once"), bytes).is_ok() {
        let _ = OutgoingBody::finish(body, None);
    }
}

/// Writes as much at a time as the host allows, where `blocking_write_and_flush` stops at 4 KiB.
fn write(stream: OutputStream, mut bytes: &[u8]) -> Result<(), StreamError> {
    while !bytes.is_empty() {
        match stream.check_write()?.min(bytes.len() as u64) as usize {
            0 => stream.subscribe().block(),
            allowed => {
                stream.write(&bytes[..allowed])?;
                bytes = &bytes[allowed..];
            }
        }
    }
    Ok(())
}
