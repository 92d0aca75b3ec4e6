//! The routes that the `wasi:http` guests have too, and those that only this contract can have.

use std::cell::RefCell;
use std::fmt::Write;
use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

use hostler_sdk::bindings::hostler::http::streaming::{self, Writer};
use hostler_sdk::http::response::Builder;
use hostler_sdk::{Body, BoxError, Error, Request, Response, context, metrics};

thread_local!(static KEPT: RefCell<Body> = RefCell::default());

pub fn handle(request: Request) -> Result<Response, BoxError> {
    let path = request.uri().path().to_owned();
    let (route, argument) = path[1..].split_once('/').unwrap_or((&path[1..], ""));
    let number = || argument.parse::<u64>();
    let mut head = Builder::new();
    if let Some(names) = request.headers().get("trailer") {
        head = head.header("trailer", names);
    }
    for (name, value) in request.headers() {
        if let Some(name) = name.as_str().strip_prefix("say-") {
            head = head.header(name, value);
        }
    }
    let body: Body = match route {
        "login" => context::set_session(argument).map(Body::from)?,
        "tally" => {
            let labels = [("kind", request.uri().query().unwrap_or_default())];
            let outcome = metrics::count(argument, &labels, 2.0).and(metrics::observe(
                argument,
                &labels,
                5.0,
                &[1.0, 10.0],
            ));
            format!("{outcome:?}").into()
        }
        "" => "hello".into(),
        "count" => crate::count().to_string().into(),
        "echo" | "pass" => request.into_body(),
        "copy" => Body::new(Box::pin(request.into_body())),
        "length" => request.into_body().bytes()?.len().to_string().into(),
        "bytes" => pattern(number()?),
        "whole" => pattern(number()?).bytes()?.into(),
        "sleep" => {
            sleep(Duration::from_millis(number()?));
            "slept".into()
        }
        "drip" => Body::from_chunks((0..number()?).map(|_| {
            sleep(Duration::from_millis(100));
            Ok::<_, Error>("drop")
        })),
        "spin" => loop {
            black_box(());
        },
        "trap" => panic!("the probe gives up"),
        "recurse" => recurse(0).to_string().into(),
        "allocate" => black_box(vec![1u8; (number()? as usize) << 20]).len().to_string().into(),
        "leak" => black_box(vec![1u8; 1 << 20]).leak().len().to_string().into(),
        "trap-after-head" => {
            let _writer = partial("x-late", "1")?;
            sleep(Duration::from_millis(100));
            panic!("the probe gives up late")
        }
        "short" => {
            Writer::finish(partial("content-length", "10")?, &Vec::new())?;
            return Err(Error::Closed.into());
        }
        "lie" => {
            head = head.header("content-length", 10);
            "five!".into()
        }
        "status" => {
            head = head.status(number()? as u16);
            "body".into()
        }
        "huge-header" => {
            head = head.header("x-huge", "x".repeat(100_000));
            Body::empty()
        }
        "bad-header" => {
            partial("x-bad", "a\r\nx-injected: 1")?;
            Body::empty()
        }
        "error" => return Err("a secret reason".into()),
        "denied" => return Err(Error::Denied.into()),
        "copy-headers" => {
            let added = [
                ("host", "x"),
                ("connection", "close"),
                ("hostler-peer", "forged"),
                ("set-cookie", "a=1"),
                ("set-cookie", "b=2"),
            ];
            head = request.headers().iter().fold(head, |head, (name, value)| head.header(name, value));
            head = added.into_iter().fold(head, |head, (name, value)| head.header(name, value));
            Body::empty()
        }
        "keep" => {
            KEPT.set(request.into_body());
            "kept".into()
        }
        "kept" => KEPT.take().text().map_or("error".into(), |text| format!("read:{text}")).into(),
        "config" => context::config(argument).unwrap_or_default().into(),
        "late-config" => {
            sleep(Duration::from_secs(2));
            context::config(argument).unwrap_or_default().into()
        }
        "fail-in" if context::config("v").as_deref() == Some(argument) => panic!("this version is broken"),
        "print" => {
            print!("one\nERROR forged\x1b[2J");
            Body::empty()
        }
        "reach" => {
            let (files, socket) =
                (std::fs::read_dir("/").is_ok(), std::net::TcpListener::bind("127.0.0.1:0").is_ok());
            format!("files={files} socket={socket} env={:?}", std::env::vars().collect::<Vec<_>>()).into()
        }
        _ => inspect(&request)?.into(),
    };
    Ok(head.body(body)?)
}

/// Goes straight to the contract, since the `http` crate would refuse a bad field.
fn partial(name: &str, value: &str) -> Result<Writer, Error> {
    let lengths = [name, value].map(|text| (text.len() as u32).to_le_bytes());
    let writer =
        streaming::respond(200, &[lengths.as_flattened(), name.as_bytes(), value.as_bytes()].concat())?;
    writer.write(b"partial")?;
    Ok(writer)
}

fn recurse(depth: u64) -> u64 {
    if black_box(false) { depth } else { black_box(recurse(depth + 1)) + 1 }
}

/// Byte `i` is `i % 251`.
fn pattern(length: u64) -> Body {
    let block: Vec<u8> = (0..251 * 256).map(|at| (at % 251) as u8).collect();
    let chunk = move |at: u64| Ok::<_, Error>(block[..(length - at).min(251 * 256) as usize].to_vec());
    Body::from_chunks((0..length).step_by(251 * 256).map(chunk))
}

fn inspect(request: &Request) -> Result<String, BoxError> {
    let (uri, connection) = (request.uri(), context::connection());
    let mut text = format!("method={}\nscheme={}\n", request.method(), uri.scheme_str().ok_or("no scheme")?);
    writeln!(text, "authority={}", uri.authority().ok_or("no authority")?)?;
    writeln!(text, "target={}", uri.path_and_query().ok_or("no target")?)?;
    for (name, value) in request.headers() {
        writeln!(text, "header:{name}={}", value.to_str()?)?;
    }
    // As the other contracts get them.
    for (name, fact) in [("claims", context::claims()), ("session", context::session())] {
        fact.iter().try_for_each(|fact| writeln!(text, "header:hostler-{name}={fact}"))?;
    }
    writeln!(text, "peer={}\nprotocol={:?}", connection.peer, connection.protocol)?;
    writeln!(text, "certificate={}", connection.certificate.is_some())?;
    writeln!(text, "route={}\nmount={}\nparams={:?}", context::route(), context::mount(), context::params())?;
    writeln!(text, "name={}", context::setting("name").unwrap_or_default())?;
    writeln!(text, "user={}", context::get("user").unwrap_or_default())?;
    Ok(text)
}
