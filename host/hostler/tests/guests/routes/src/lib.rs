//! The routes that the `wasi2` and `wasi3` guests share, apart from any version of `wasi:http`.

use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub use http::Uri;

wit_bindgen::generate!({
    inline: "
        package wasi:config@0.2.0-rc.1;

        interface store {
            variant error { upstream(string), io(string) }
            get: func(key: string) -> result<option<string>, error>;
        }

        world reader { import store; }
    ",
});

pub type Header = (String, Vec<u8>);

/// The request line and headers, as the guest sees them.
pub struct Head {
    pub method: String,
    pub scheme: String,
    pub authority: String,
    pub target: String,
    pub headers: Vec<Header>,
}

/// What is left for a guest to do through its own version of `wasi:http`.
pub enum Action {
    /// Send this response.
    Reply(Reply),
    /// Send a head with these headers, then the request's body and trailers as they arrive.
    Echo(Vec<Header>),
    /// Sleep, then send the reply.
    Sleep(Duration, Reply),
    /// Send the head and [`PARTIAL`], sleep, then trap.
    TrapAfterHead(Duration),
    /// GET this URL, and answer with [`Reply::fetched`].
    Fetch(Uri),
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<Header>,
    pub chunks: Box<dyn Iterator<Item = Vec<u8>>>,
}

/// The start of a body that never ends cleanly.
pub const PARTIAL: &str = "partial";

impl Reply {
    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self { status: 200, headers: Vec::new(), chunks: Box::new(std::iter::once(body.into())) }
    }

    /// `length` bytes, of which byte `i` is `i % 251`: a prime period shows up a lost or repeated chunk.
    pub fn pattern(length: u64) -> Self {
        let block = (0..251).collect::<Vec<u8>>().repeat(256);
        let starts = (0..length).step_by(block.len());
        let chunks =
            starts.map(move |start| block[..(length - start).min(block.len() as u64) as usize].to_vec());
        Self { chunks: Box::new(chunks), ..Self::ok("") }
    }

    /// The status of an outbound request, or the `Debug` text of its error.
    pub fn fetched(outcome: Result<u16, impl Debug>) -> Self {
        Self::ok(outcome.map_or_else(|error| format!("{error:?}"), |status| status.to_string()))
    }

    fn not_found() -> Self {
        Self { status: 404, ..Self::ok("not found") }
    }
}

/// Chooses the action for a request. `/spin` and `/trap` never return.
pub fn route(head: Head) -> Action {
    static COUNT: AtomicU64 = AtomicU64::new(0);

    let (path, query) = head.target.split_once('?').unwrap_or((&head.target, ""));
    let segments: Vec<_> = path.splitn(3, '/').skip(1).collect();
    Action::Reply(match segments[..] {
        [""] => Reply::ok("hello"),
        [first, ..] if first.starts_with("inspect") => inspect(&head),
        ["count"] => Reply::ok((COUNT.fetch_add(1, Ordering::Relaxed) + 1).to_string()),
        ["echo"] => return Action::Echo(trailer_header(head)),
        ["bytes", length] => Reply::pattern(length.parse().unwrap()),
        ["sleep", ms] => {
            return Action::Sleep(Duration::from_millis(ms.parse().unwrap()), Reply::ok("slept"));
        }
        ["spin"] => loop {
            std::hint::spin_loop();
        },
        ["trap"] => trap(),
        ["trap-after-head"] => return Action::TrapAfterHead(Duration::from_millis(100)),
        ["short"] => Reply { headers: vec![header("content-length", "10")], ..Reply::ok("short") },
        ["login", text] => Reply { headers: vec![header("hostler-set-session", text)], ..Reply::ok("") },
        ["copy-headers"] => copy_headers(head.headers),
        ["fetch"] => return Action::Fetch(query.parse().unwrap()),
        ["config", key] => wasi::config::store::get(key).unwrap().map_or_else(Reply::not_found, Reply::ok),
        _ => Reply::not_found(),
    })
}

/// HTTP/1.1 sends only the trailers that the head announces, so an echo repeats the announcement.
pub fn trailer_header(head: Head) -> Vec<Header> {
    head.headers.into_iter().filter(|(name, _)| name == "trailer").collect()
}

pub fn trap() -> ! {
    panic!("this route traps on purpose")
}

fn inspect(Head { method, scheme, authority, target, headers }: &Head) -> Reply {
    let mut text = format!("method={method}\nscheme={scheme}\nauthority={authority}\ntarget={target}\n");
    for (name, value) in headers {
        text += &format!("header:{name}={}\n", String::from_utf8_lossy(value));
    }
    Reply { headers: vec![header("content-type", "text/plain; charset=utf-8")], ..Reply::ok(text) }
}

/// Acts as a careless proxy does: some of these headers are not a guest's to set.
fn copy_headers(mut headers: Vec<Header>) -> Reply {
    headers.extend([
        header("host", "x"),
        header("connection", "close"),
        header("hostler-peer", "forged"),
        header("set-cookie", "a=1"),
        header("set-cookie", "b=2"),
    ]);
    Reply { headers, ..Reply::ok("") }
}

fn header(name: &str, value: &str) -> Header {
    (name.into(), value.into())
}

/// Builds a [`Head`]. The two versions' requests, `Method`s and `Scheme`s read alike but share no trait.
#[macro_export]
macro_rules! head {
    ($method:expr, $scheme:expr, $authority:expr, $target:expr, $headers:expr) => {
        $crate::Head {
            method: match $method {
                Method::Other(name) => name,
                known => format!("{known:?}").trim_start_matches("Method::").to_uppercase(),
            },
            scheme: match $scheme {
                Some(Scheme::Http) => "http".into(),
                Some(Scheme::Https) => "https".into(),
                Some(Scheme::Other(name)) => name,
                None => String::new(),
            },
            authority: $authority.unwrap_or_default(),
            target: $target.unwrap_or_default(),
            headers: $headers,
        }
    };
}

/// Points either version's outbound request at a [`Uri`].
#[macro_export]
macro_rules! set_url {
    ($request:ident, $url:ident) => {
        let scheme = if $url.scheme_str() == Some("https") { Scheme::Https } else { Scheme::Http };
        $request.set_scheme(Some(&scheme)).unwrap();
        $request.set_authority($url.authority().map(|authority| authority.as_str())).unwrap();
        $request.set_path_with_query($url.path_and_query().map(|target| target.as_str())).unwrap();
    };
}
