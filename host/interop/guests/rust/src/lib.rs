//! The contract that every SDK's suite runs.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use hostler_sdk::socket::{self, Event};
use hostler_sdk::{Body, BoxError, Error, Next, Request, Response, context, http, kv, outbound, reply, sql};

fn with_status(status: u16, body: impl Into<Body>) -> Result<Response, BoxError> {
    Ok(http::Response::builder().status(status).body(body.into())?)
}

#[inline(never)]
fn misbehave() -> Response {
    panic!("thrown on purpose")
}

fn handle(request: Request) -> Result<Response, BoxError> {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let (head, mut body) = request.into_parts();
    let found = |value: Option<Vec<u8>>| {
        with_status(if value.is_some() { 200 } else { 404 }, value.unwrap_or_default())
    };
    Ok(match Vec::from_iter(head.uri.path()[1..].split('/'))[..] {
        ["inspect", ..] => {
            let probe = head.headers.get("x-probe").map_or(Ok(""), |probe| probe.to_str())?;
            let text = format!(
                "method={}\ntarget={}\nprobe={probe}\n",
                head.method,
                head.uri.path_and_query().ok_or("no target")?
            );
            http::Response::builder()
                .status(201)
                .header("set-cookie", "a=1")
                .header("set-cookie", "b=2")
                .body(text.into())?
        }
        ["echo"] => Response::new(body),
        ["length"] => {
            let mut length = 0;
            while let Some(chunk) = body.chunk()? {
                length += chunk.len();
            }
            reply::text(length.to_string())
        }
        [route @ ("stream" | "break")] => {
            let breaks = route == "break";
            Response::new(Body::from_fn(move |out| {
                out.write("one\n")?;
                out.pause(Duration::from_millis(300))?;
                assert!(!breaks);
                Ok(out.write("two\n")?)
            }))
        }
        ["count"] => reply::text((COUNT.fetch_add(1, Relaxed) + 1).to_string()),
        ["config", key] => found(context::config(key).map(Vec::from))?,
        ["kv", key] if head.method == "PUT" => with_status(204, kv::set(key, body.bytes()?, None)?)?,
        ["kv", key] => found(kv::get(key)?)?,
        ["sql"] => reply::text(
            sql::query("SELECT ? + 1", &[41.into()])?.rows[0][0].as_integer().ok_or("no number")?.to_string(),
        ),
        ["fetch"] => outbound::send(outbound::request("POST", head.uri.query().unwrap_or_default(), "ping")?)
            .or_else(|_| with_status(502, "failed"))?,
        ["log"] => {
            println!("to stdout");
            eprintln!("to stderr");
            Response::default()
        }
        ["throw"] => misbehave(),
        ["random"] => reply::text(format!(
            "{} {:x}",
            std::hash::RandomState::new().hash_one(1),
            std::hash::RandomState::new().hash_one(2)
        )),
        ["socket"] => socket::accept()?,
        _ => reply::text("Hello from Hostler!\n"),
    })
}
hostler_sdk::handler!(handle);

fn sign(mut request: Request, next: Next) -> Result<Response, BoxError> {
    if request.headers().contains_key("x-deny") {
        return with_status(403, "denied");
    }
    let name = context::setting("name").unwrap_or_default();
    request.headers_mut().insert("x-probe", name.parse()?);
    let mut response = next.run(request);
    response.headers_mut().append("x-trail", name.parse()?);
    Ok(response)
}
hostler_sdk::middleware!(sign);

fn on(event: Event) -> Result<(), Error> {
    match event {
        Event::Text(text) => {
            let number = socket::state()?.first().unwrap_or(&0) + 1;
            socket::set_state(&[number])?;
            socket::send(format!("{number}:{text}"))
        }
        Event::Binary(data) => socket::send(data),
        _ => Ok(()),
    }
}
hostler_sdk::events!(on);
