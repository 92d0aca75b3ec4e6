//! Where a request is going: a scheme, a host and a port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hostler_core::{Cause, Failure};
use http::Uri;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub is_secure: bool,
    /// In lower case, with no brackets and no last dot.
    pub host: String,
    pub port: u16,
}

impl Origin {
    pub fn of(uri: &Uri) -> Result<Self, Failure> {
        let wrong = || {
            Cause::Malformed
                .because("a URL needs http:// or https://, a host, a valid port if any, and no user name")
        };
        let is_secure =
            uri.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https")).ok_or_else(wrong)?
                == "https";
        let authority = uri.authority().filter(|authority| !authority.host().is_empty()).ok_or_else(wrong)?;
        let port = match authority.as_str().strip_prefix(authority.host()).ok_or_else(wrong)? {
            "" => {
                if is_secure {
                    443
                } else {
                    80
                }
            }
            rest => rest.strip_prefix(':').and_then(|port| port.parse().ok()).ok_or_else(wrong)?,
        };
        Ok(Self {
            is_secure,
            host: authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase(),
            port,
        })
    }

    /// The addresses that its host states by itself: a literal's own, and loopback for `localhost` and the names under it
    /// (RFC 6761 §6.3). Empty for a name that has to be looked up.
    pub fn stated(&self) -> Vec<IpAddr> {
        match self.host.rsplit('.').next() {
            Some("localhost") => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            _ => self.host.parse().into_iter().collect(),
        }
    }

    /// Whether it says by itself that it is not on the public internet.
    pub fn is_plainly_private(&self) -> bool {
        self.stated().into_iter().any(|address| !crate::address::is_public(address))
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (scheme, Self { host, port, .. }) = (if self.is_secure { "https" } else { "http" }, self);
        if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}")
        } else {
            write!(f, "{scheme}://{host}:{port}")
        }
    }
}
