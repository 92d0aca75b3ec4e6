//! What is asked of a server, and what a right answer is.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};

use crate::language::Language;
use crate::rig::Rig;

pub const JSON: &str = "application/json";
pub const ORIGIN: &str = "https://shop.example";
pub const HELLO: &str = "Hello from Hostler!\n";
pub const TINY: &str = r#"{"ok":true}"#;
const ECHO: &str = r#"{"id":12345,"name":"hostler","tags":["inn","horse"],"n":1.5}"#;
const _: () = assert!(ECHO.len() == 60);
static ORDER: LazyLock<String> = LazyLock::new(|| {
    let line = |n| {
        format!(
            r#"{{"sku":"OAT-{n}","name":"Rolled oats in a paper sack, size {n}","count":{n},"gift":false}}"#
        )
    };
    format!(
        r#"{{"customer":"The inn on the hill","lines":[{}]}}"#,
        Vec::from_iter((11..23).map(line)).join(",")
    )
});
static BROWSER: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let cookies =
        Vec::from_iter((0..20).map(|number| format!("crumb{number}={}", "a1B2".repeat(49)))).join("; ");
    let usual = [
        ("user-agent", "Mozilla/5.0 (X11; Linux x86_64)"),
        ("accept", "*/*"),
        ("accept-language", "en-GB,en;q=0.9"),
        ("cookie", &cookies),
    ];
    let others = (usual.len()..40)
        .map(|number| (format!("x-client-hint-{number}"), format!("value-{number}-of-a-usual-length")));
    usual.map(|(name, value)| (name.into(), value.into())).into_iter().chain(others).collect()
});
const CALL: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"add","arguments":{"a":2,"b":3},"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}"#;
const TOOL_FIELDS: [(&str, &str); 5] = [
    ("content-type", JSON),
    ("accept", "application/json, text/event-stream"),
    ("mcp-protocol-version", "2026-07-28"),
    ("mcp-method", "tools/call"),
    ("mcp-name", "add"),
];
/// Tells a subscriber that it gets whatever is published from now on.
pub const SUBSCRIBED: &str = "subscribed";

/// 60 bytes of text. The numbers show up a message that is repeated or goes to the wrong socket.
pub fn message(sender: usize, number: u64) -> Bytes {
    format!(r#"{{"from":"{sender:04}","number":"{number:010}","text":"inn and horse"}}"#).into()
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Protocol {
    /// HTTP/1.1 in the clear
    H1,
    /// HTTP/1.1 over TLS
    H1Tls,
    /// HTTP/2 over TLS
    H2,
    /// HTTP/3
    H3,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::H1 => "h1",
            Self::H1Tls => "h1-tls",
            Self::H2 => "h2",
            Self::H3 => "h3",
        }
    }

    pub fn is_h1(self) -> bool {
        matches!(self, Self::H1 | Self::H1Tls)
    }

    pub fn alpn(self) -> &'static str {
        if self.is_h1() { "http/1.1" } else { self.name() }
    }

    pub fn scheme(self) -> &'static str {
        if self == Self::H1 { "http" } else { "https" }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Tiny,
    /// A response of this many KiB.
    Kib(usize),
    Echo,
    /// The tiny request, on a new connection each time.
    Connect,
    /// The tiny request, on this many connections.
    Crowd(usize),
    /// The tiny request with 40 fields, among them 4 KiB of cookies.
    Browser,
    /// A request with three fields, for this many KiB.
    Fields(usize),
    /// The tiny answer, which an SDK guest gets from an upstream.
    Call,
    /// The same, from a `wasi:http` guest.
    WasiCall,
    /// The tiny request, passed to an upstream without a guest.
    Proxy,
    /// The tiny answer, which a guest reads from the key-value store.
    Read,
    /// The tiny request from another origin's page.
    Layers,
    /// The tiny request with a bearer token.
    Jwt,
    /// A 1 KiB order, which a guest parses and writes back.
    Order,
    /// A call of an MCP tool.
    Tool,
    /// The greeting of a new app.
    Hello(Language),
    /// A route that the host answers without a guest. Only its status is checked.
    Health,
    /// A WebSocket message that comes back.
    SocketEcho,
    /// A WebSocket message that goes to every subscriber.
    Broadcast,
}

impl Workload {
    pub fn name(self) -> String {
        match self {
            Self::Tiny => "tiny".into(),
            Self::Kib(kib @ 2048..) => format!("{}m", kib / 1024),
            Self::Kib(kib) | Self::Fields(kib) => format!("{kib}k"),
            Self::Crowd(connections) => format!("c{connections}"),
            Self::Browser => "browser".into(),
            Self::Echo | Self::SocketEcho => "echo".into(),
            Self::Broadcast => "broadcast".into(),
            Self::Connect => "connect".into(),
            Self::Call => "call".into(),
            Self::WasiCall => "wasi-call".into(),
            Self::Proxy => "proxy".into(),
            Self::Read => "read".into(),
            Self::Layers => "stack".into(),
            Self::Jwt => "jwt".into(),
            Self::Order => "validate".into(),
            Self::Tool => "tool".into(),
            Self::Hello(language) => language.name().into(),
            Self::Health => "health".into(),
        }
    }

    pub fn is_socket(self) -> bool {
        matches!(self, Self::SocketEcho | Self::Broadcast)
    }

    pub fn needs_upstream(self) -> bool {
        matches!(self, Self::Call | Self::WasiCall | Self::Proxy)
    }

    pub fn path(self) -> String {
        match self {
            Self::Crowd(_) | Self::Browser => "/".into(),
            Self::Tiny | Self::Connect | Self::Proxy | Self::Read | Self::Layers | Self::Jwt => "/".into(),
            Self::Call | Self::WasiCall => "/call".into(),
            Self::Kib(_) | Self::Fields(_) => format!("/bytes/{}", self.response_length()),
            Self::Echo | Self::SocketEcho | Self::Order => "/echo".into(),
            Self::Tool => "/mcp".into(),
            Self::Hello(_) => "/hello".into(),
            Self::Broadcast => "/subscribe".into(),
            Self::Health => "/healthz".into(),
        }
    }

    /// The JSON to POST. Without it the request is a GET.
    pub fn upload(self) -> Option<&'static str> {
        match self {
            Self::Echo => Some(ECHO),
            Self::Order => Some(&ORDER),
            Self::Tool => Some(CALL),
            _ => None,
        }
    }

    /// The request's fields, beside `Host` and the length.
    pub fn headers(self, rig: &Rig) -> Vec<(&'static str, String)> {
        match self {
            Self::Fields(_) => BROWSER[..3].iter().map(|(name, value)| (&**name, value.clone())).collect(),
            Self::Browser => BROWSER.iter().map(|(name, value)| (&**name, value.clone())).collect(),
            Self::Layers => vec![("origin", ORIGIN.into())],
            Self::Jwt => vec![("authorization", format!("Bearer {}", rig.issuer.token))],
            Self::Tool => TOOL_FIELDS.map(|(name, value)| (name, value.into())).into(),
            _ => Vec::from_iter(self.upload().map(|_| ("content-type", JSON.into()))),
        }
    }

    /// The text that has to come back.
    fn answer(self) -> Option<&'static str> {
        match self {
            Self::Kib(_)
            | Self::Fields(_)
            | Self::Health
            | Self::Tool
            | Self::SocketEcho
            | Self::Broadcast => None,
            Self::Echo | Self::Order => self.upload(),
            Self::Hello(_) => Some(HELLO),
            _ => Some(TINY),
        }
    }

    pub fn response_length(self) -> usize {
        if let Self::Kib(kib) | Self::Fields(kib) = self {
            kib * 1024
        } else {
            self.answer().map_or(0, str::len)
        }
    }

    pub fn verify(self, response: &Response<Bytes>) -> Result<()> {
        let (status, body, length) = (response.status(), response.body(), self.response_length());
        ensure!(status == StatusCode::OK, "the status is {status}");
        if self == Self::Tool {
            let message: serde_json::Value = serde_json::from_slice(body)?;
            ensure!(message["result"]["content"][0]["text"] == "5", "the body is {body:?}");
        }
        ensure!(
            matches!(self, Self::Health | Self::Tool) || body.len() == length,
            "the body has {} bytes, not {length}",
            body.len()
        );
        if let Some(answer) = self.answer() {
            ensure!(body == answer, "the body is {body:?}");
            let content_type = response.headers().get(CONTENT_TYPE);
            ensure!(
                matches!(self, Self::Echo | Self::Hello(_))
                    || content_type.is_some_and(|value| value == JSON),
                "the type is {content_type:?}"
            );
        }
        Ok(())
    }
}
