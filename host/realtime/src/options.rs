//! `[sockets]` in a manifest.

use bytesize::ByteSize;
use hostler_core::Period;
use http::Uri;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// Other sites whose pages may connect. Default none; their handshakes get 403.
    pub origins: Origins,
    /// From a client, once inflated. Default 16 MiB; then 1009.
    pub max_message: ByteSize,
    /// How far a connection may fall behind its topics. Default 4 MiB; then 1013.
    pub queue: ByteSize,
    /// A WebSocket that has been silent this long is pinged, and closed if it stays silent as long again. Default 30 s.
    pub ping: Period,
    /// An event stream that has been silent this long gets a comment. Default 15 s.
    pub keep_alive: Period,
    /// Whether to offer permessage-deflate. Default true.
    pub deflate: bool,
    /// What this version does with the connections of earlier ones. Default: they stay.
    pub on_deploy: OnDeploy,
    /// How long this version keeps connections and streams once it is retired. Default 1 h; then 1012.
    pub drain: Period,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            origins: Origins::default(),
            max_message: ByteSize::mib(16),
            queue: ByteSize::mib(4),
            ping: Period::seconds(30),
            keep_alive: Period::seconds(15),
            deflate: true,
            on_deploy: OnDeploy::Stay,
            drain: Period::seconds(3600),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum OnDeploy {
    Stay,
    /// With their state and their topics, to the component of the same name.
    Move,
}

/// A scheme, a host in lower case, and a port.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Site {
    pub is_secure: bool,
    pub host: String,
    pub port: Option<u16>,
}

impl Site {
    /// The port is `None` where it is the scheme's own.
    pub fn of(origin: &str) -> Option<Self> {
        let uri: Uri = origin.to_ascii_lowercase().parse().ok()?;
        let is_secure = uri.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))? == "https";
        let is_bare = uri.path_and_query().is_none_or(|target| target == "/") && !origin.contains(['@', '*']);
        let port = uri.port_u16().filter(|port| *port != if is_secure { 443 } else { 80 });
        is_bare.then_some(Self { is_secure, host: uri.host()?.into(), port })
    }
}

/// `None` among them stands for any.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Origins(Vec<Option<Site>>);

impl TryFrom<Vec<String>> for Origins {
    type Error = String;

    fn try_from(written: Vec<String>) -> Result<Self, String> {
        let site = |text: String| match Site::of(&text) {
            None if text != "*" => {
                Err(format!(r#"{text:?} is not an origin; write "https://app.example", or "*" for any"#))
            }
            site => Ok(site),
        };
        written.into_iter().map(site).collect::<Result<_, _>>().map(Self)
    }
}

impl Origins {
    /// Whether a page from `origin` may connect to `authority`. A proxy may have ended TLS, so a plain connection
    /// takes its own host's pages of either scheme.
    pub(crate) fn allow(&self, origin: &str, authority: &str, is_secure: bool) -> bool {
        let page = Site::of(origin);
        let is_own = |scheme| page.is_some() && page == Site::of(&format!("{scheme}://{authority}"));
        is_own("https")
            || (!is_secure && is_own("http"))
            || self.0.iter().any(|site| site.is_none() || *site == page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_origin_and_those_listed_pass() {
        let listed = Origins::try_from(vec!["HTTPS://Friend.example:443/".into()]).unwrap();
        for (origin, authority, is_secure, passes) in [
            ("https://a.example", "A.example:443", true, true),
            ("https://a.example", "a.example", false, true),
            ("http://a.example:8080", "a.example:8080", false, true),
            ("http://[::1]:8080", "[::1]:8080", false, true),
            ("https://friend.example", "a.example", true, true),
            ("http://a.example", "a.example", true, false),
            ("http://friend.example", "a.example", false, false),
            ("https://a.example:8443", "a.example", true, false),
            ("https://a.example.evil.example", "a.example", true, false),
            ("https://evil.example@a.example", "a.example", true, false),
            ("null", "null", true, false),
            ("", "", false, false),
        ] {
            assert_eq!(listed.allow(origin, authority, is_secure), passes, "{origin} {authority}");
            assert!(Origins::try_from(vec!["*".into()]).unwrap().allow(origin, authority, is_secure));
        }
        for wrong in ["a.example", "https://a.example/page", "https://*.example", "wss://a.example"] {
            assert!(Origins::try_from(vec![wrong.into()]).is_err(), "{wrong}");
        }
    }
}
