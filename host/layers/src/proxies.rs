//! Believes what listed proxies say of the client's address and scheme, and nobody else.

use std::net::{IpAddr, SocketAddr};

use hostler_core::{Around, Connection, Facts, Peer, Request, fields};
use http::header::FORWARDED;
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, Uri};
use ipnet::IpNet;
use serde::Deserialize;

use crate::option::{Parsed, Words};
use crate::{Build, Setting};

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrustedProxies {
    /// Addresses, networks, and `unix`.
    networks: Words,
    /// Only one is read, since a proxy passes on unchecked those that it does not write.
    header: Option<Parsed<HeaderName>>,
}

struct Trust {
    networks: Vec<IpNet>,
    unix: bool,
    header: HeaderName,
}

fn address(text: &str) -> Option<IpAddr> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    bare.parse()
        .or_else(|_| text.parse().map(|socket: SocketAddr| socket.ip()))
        .ok()
        .map(|ip| ip.to_canonical())
}

/// Of one element of `Forwarded` (RFC 7239 §4).
fn parameter<'a>(element: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = element.split(';').filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
}

impl Trust {
    fn trusts(&self, peer: Peer) -> bool {
        match peer {
            Peer::Ip(address) => self.networks.iter().any(|network| network.contains(&address.ip())),
            Peer::Unix => self.unix,
            Peer::Local => false,
        }
    }

    /// From the nearest hop back, to the first that is not a listed proxy. All before that is the client's own word.
    fn client(&self, headers: &HeaderMap, mut peer: Peer, mut secure: bool) -> (Peer, bool) {
        let mut scheme = fields::members(headers, &PROTO).next_back().filter(|_| self.header != FORWARDED);
        for mut hop in fields::members(headers, &self.header).rev() {
            if self.header == FORWARDED {
                scheme = parameter(hop, "proto").or(scheme);
                hop = parameter(hop, "for").unwrap_or_default();
            }
            let Some(address) = address(hop) else { break };
            peer = Peer::Ip((address, 0).into());
            if !self.trusts(peer) {
                break;
            }
        }
        scheme.inspect(|scheme| secure = scheme.eq_ignore_ascii_case("https"));
        (peer, secure)
    }

    fn apply(&self, request: &mut Request) {
        let near = Facts::of(request.extensions_mut()).client();
        let (protocol, peer, secure) = (near.protocol, near.peer, near.secure);
        if !self.trusts(peer) {
            return;
        }
        let (peer, is_secure) = self.client(request.headers(), peer, secure);
        Facts::of(request.extensions_mut()).forwarded =
            Some(Connection::new(protocol, peer, is_secure, None).into());
        if is_secure != secure {
            let mut parts = request.uri().clone().into_parts();
            parts.scheme = Some(if is_secure { Scheme::HTTPS } else { Scheme::HTTP });
            _ = Uri::from_parts(parts).map(|uri| *request.uri_mut() = uri);
        }
    }
}

impl Build for TrustedProxies {
    fn build(self, _: &Setting) -> Result<Around, String> {
        let (unix, listed): (Vec<_>, Vec<_>) =
            self.networks.0.iter().partition(|word| word.eq_ignore_ascii_case("unix"));
        let network = |word: &String| {
            let wrong =
                || format!(r#"{word:?} is not an address, a network such as "10.0.0.0/8", or "unix""#);
            word.parse().ok().or_else(|| address(word).map(IpNet::from)).ok_or_else(wrong)
        };
        let networks = listed.into_iter().map(network).collect::<Result<_, _>>()?;
        let trust =
            Trust { networks, unix: !unix.is_empty(), header: self.header.map_or(FOR, |header| header.0) };
        Ok(Around::new(move |mut request, next| {
            trust.apply(&mut request);
            next.handle(request)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_client_writes_changes_who_it_is() {
        let mut rng = fastrand::Rng::with_seed(2);
        let lies =
            ["10.0.0.9", "8.8.8.8", "for=10.0.0.9;proto=https", "\"", "for=\"", "", "unknown", "[::1]:1"];
        for _ in 0..2000 {
            let header = rng.choice([FOR, FORWARDED]).unwrap();
            let trust = Trust { networks: vec!["10.0.0.0/8".parse().unwrap()], unix: false, header };
            let client =
                rng.choice(["203.0.113.7", "203.0.113.7:99", "[2001:db8::1]", "[2001:db8::1]:99"]).unwrap();
            let real = [client].into_iter().chain((0..rng.usize(..3)).map(|_| "10.1.1.1"));
            let real =
                real.map(
                    |hop| if trust.header == FOR { hop.into() } else { format!("For=\"{hop}\";proto=http") },
                );
            let hops =
                Vec::from_iter((0..rng.usize(..4)).map(|_| rng.choice(lies).unwrap().to_owned()).chain(real));
            let mut headers = HeaderMap::new();
            hops.chunks(rng.usize(1..4))
                .for_each(|line| _ = headers.append(&trust.header, line.join(", ").parse().unwrap()));
            let seen = trust.client(&headers, Peer::Ip("10.0.0.1:5".parse().unwrap()), false);
            assert_eq!(seen, (Peer::Ip((address(client).unwrap(), 0).into()), false), "{headers:?}");
        }
    }
}
