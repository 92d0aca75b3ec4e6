//! A `hostler:http` guest that leans on the host's limits. Each route stops by itself, so that a host that lacks
//! the limit fails a test and spares the machine.

use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

use hostler_sdk::bindings::hostler::http::streaming::{self, Writer};
use hostler_sdk::bindings::hostler::http::types::Content;
use hostler_sdk::{BoxError, Next, Request, Response};

hostler_sdk::handler!(handle);
hostler_sdk::middleware!(call);

const MIB: usize = 1 << 20;

fn handle(mut request: Request) -> Result<Response, BoxError> {
    let many = || (0..40_000).flat_map(|at| field(&format!("x-{at}"), "")).collect::<Vec<_>>();
    match request.uri().path() {
        "/fill" => {
            let _held = black_box(vec![1u8; 24 * MIB]);
            sleep(Duration::from_millis(500));
        }
        "/leak-large" => leak(512, MIB, &[]),
        "/leak-many" => leak(20_000, 0, &[]),
        "/leak-trailers" => leak(8192, 0, &field("x-large", &"x".repeat(60_000))),
        "/flood" => (0..1024).for_each(|_| println!("{}", "flood ".repeat(200))),
        "/flood-one-line" => print!("{}", "flood ".repeat(MIB)),
        "/many-headers" => send(&many(), &[])?,
        "/many-trailers" => send(&[], &many())?,
        "/bad-name" => send(&field("x-a: 1\r\nx-b", "1"), &[])?,
        "/cut-header" => send(&[0xff; 9], &[])?,
        "/overlong" => send(&field("content-length", "2"), &[])?,
        "/vast" => send(&field("content-length", &i64::MAX.to_string()), &[])?,
        "/two-lengths" => send(&["4", "2"].map(|length| field("content-length", length)).concat(), &[])?,
        "/discard" => while request.body_mut().chunk()?.is_some() {},
        // A function pointer is an index into the table.
        "/table" => return Ok(Response::new((black_box(leak as *const ()) as usize).to_string().into())),
        _ => {}
    }
    Ok(Response::default())
}

fn call(mut request: Request, next: Next) -> Response {
    let fate = request.uri().query().unwrap_or_default().to_owned();
    assert_ne!(fate, "trap-before");
    // As a careless proxy does: these are not a guest's to set.
    for (name, value) in [("host", "elsewhere"), ("connection", "close")] {
        request.headers_mut().append(name, value.try_into().unwrap());
    }
    let response = next.run(request);
    assert_ne!(fate, "trap-after");
    response
}

fn leak(count: usize, size: usize, trailers: &[u8]) {
    let data = vec![1; size];
    (0..count).for_each(|_| std::mem::forget(Content::from_bytes(&data, trailers)));
}

/// Goes straight to the contract, since the `http` crate would refuse these fields.
fn send(headers: &[u8], trailers: &[u8]) -> Result<(), BoxError> {
    let writer = streaming::respond(200, headers)?;
    writer.write(b"body")?;
    Ok(Writer::finish(writer, trailers)?)
}

fn field(name: &str, value: &str) -> Vec<u8> {
    let lengths = [name, value].map(|text| (text.len() as u32).to_le_bytes());
    [lengths.as_flattened(), name.as_bytes(), value.as_bytes()].concat()
}
