//! What is asked of a server, and what a right answer is.

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};

pub const JSON: &str = "application/json";
pub const TINY: &str = r#"{"ok":true}"#;
const ECHO: &str = r#"{"id":12345,"name":"hostler","tags":["inn","horse"],"n":1.5}"#;
const _: () = assert!(ECHO.len() == 60);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Protocol {
    /// HTTP/1.1 in the clear
    H1,
    /// HTTP/2 over TLS
    H2,
    /// HTTP/3
    H3,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::H1 => "h1",
            Self::H2 => "h2",
            Self::H3 => "h3",
        }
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
    /// A route that the host answers without a guest. Only its status is checked.
    Health,
}

impl Workload {
    pub fn name(self) -> String {
        match self {
            Self::Tiny => "tiny".into(),
            Self::Kib(kib) => format!("{kib}k"),
            Self::Echo => "echo".into(),
            Self::Connect => "connect".into(),
            Self::Health => "health".into(),
        }
    }

    pub fn path(self) -> String {
        match self {
            Self::Tiny | Self::Connect => "/".into(),
            Self::Kib(_) => format!("/bytes/{}", self.response_length()),
            Self::Echo => "/echo".into(),
            Self::Health => "/healthz".into(),
        }
    }

    /// The JSON to POST. Without it the request is a GET.
    pub fn upload(self) -> Option<&'static str> {
        (self == Self::Echo).then_some(ECHO)
    }

    pub fn response_length(self) -> usize {
        match self {
            Self::Tiny | Self::Connect => TINY.len(),
            Self::Kib(kib) => kib * 1024,
            Self::Echo => ECHO.len(),
            Self::Health => 0,
        }
    }

    pub fn verify(self, response: &Response<Bytes>) -> Result<()> {
        let (status, body, length) = (response.status(), response.body(), self.response_length());
        ensure!(status == StatusCode::OK, "the status is {status}");
        ensure!(
            self == Self::Health || body.len() == length,
            "the body has {} bytes, not {length}",
            body.len()
        );
        match self {
            Self::Tiny | Self::Connect => {
                ensure!(body == TINY, "the body is {body:?}");
                let content_type = response.headers().get(CONTENT_TYPE);
                ensure!(content_type.is_some_and(|value| value == JSON), "the type is {content_type:?}");
            }
            Self::Echo => ensure!(body == ECHO, "the body is {body:?}"),
            Self::Kib(_) | Self::Health => {}
        }
        Ok(())
    }
}
