//! What the host knows about a request, beyond its head and body.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::HeaderValue;
use parking_lot::Mutex;

use crate::{Budget, Charge, Exchange, Identity, Session, trace};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Http1,
    Http2,
    Http3,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Http1, Self::Http2, Self::Http3];

    pub fn version(self) -> &'static str {
        ["1.1", "2", "3"][self as usize]
    }
}

/// What this request's connection can do. Code behind the transport asks this and not the protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    pub trailers: bool,
    /// An upgrade takes one stream and not the connection (RFC 8441, RFC 9220).
    pub extended_connect: bool,
    pub early_hints: bool,
    /// It can carry WebTransport.
    pub datagrams: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Peer {
    Ip(SocketAddr),
    Unix,
    /// A call through the library, with no socket.
    #[default]
    Local,
}

impl From<SocketAddr> for Peer {
    /// An IPv4 client of a dual-stack listener gets its IPv4 address.
    fn from(address: SocketAddr) -> Self {
        Self::Ip(SocketAddr::new(address.ip().to_canonical(), address.port()))
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix => f.write_str("unix"),
            Self::Local => f.write_str("local"),
        }
    }
}

#[derive(Debug, Default)]
pub struct Connection {
    pub protocol: Protocol,
    pub peer: Peer,
    pub secure: bool,
    /// The client's verified certificate in DER, under mutual TLS.
    pub certificate: Option<Bytes>,
    peer_field: OnceLock<HeaderValue>,
    address_field: OnceLock<HeaderValue>,
    seat: Mutex<Option<Charge>>,
    /// The address of the seat's budget, so that the usual request takes no lock.
    seated_in: AtomicUsize,
    is_dismissed: AtomicBool,
}

impl Connection {
    pub fn new(protocol: Protocol, peer: Peer, secure: bool, certificate: Option<Bytes>) -> Self {
        Self { protocol, peer, secure, certificate, ..Self::default() }
    }

    /// Counts the connection against `budget`, in the place of any other. If there is no room, it is dismissed.
    pub fn seat(&self, budget: &Arc<Budget>) -> bool {
        let address = Arc::as_ptr(budget).addr();
        if self.seated_in.load(Ordering::Relaxed) == address || self.peer == Peer::Local {
            return true;
        }
        let Some(charge) = budget.charge(1) else {
            self.is_dismissed.store(true, Ordering::Relaxed);
            return false;
        };
        let mut seat = self.seat.lock();
        self.seated_in.store(address, Ordering::Relaxed);
        *seat = Some(charge);
        true
    }

    /// The transport closes such a connection once its requests are answered.
    pub fn is_dismissed(&self) -> bool {
        self.is_dismissed.load(Ordering::Relaxed)
    }

    /// The peer as text, without a port.
    pub fn address_field(&self) -> &HeaderValue {
        let address = || {
            if let Peer::Ip(address) = self.peer { address.ip().to_string().try_into().ok() } else { None }
        };
        self.address_field.get_or_init(|| address().unwrap_or_else(|| self.peer_field().clone()))
    }

    /// The peer as text, made once for all of the connection's requests.
    pub fn peer_field(&self) -> &HeaderValue {
        self.peer_field
            .get_or_init(|| self.peer.to_string().try_into().unwrap_or(HeaderValue::from_static("")))
    }
}

/// The extension that every request carries.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Facts {
    pub exchange: Arc<Exchange>,
    /// The prefix that was taken off the path to reach a mounted app.
    pub mount: Option<Arc<str>>,
    /// The matched route's path as the manifest spells it.
    pub route: Option<Arc<str>>,
    /// The route's parameters, percent-decoded.
    pub params: Vec<(Arc<str>, String)>,
    /// What layers have attached for the rest of the chain. Guests cannot write keys under `hostler.`.
    pub values: Vec<(String, String)>,
    /// The client's connection to a trusted proxy, as that reports it.
    pub forwarded: Option<Arc<Connection>>,
    pub identity: Option<Arc<Identity>>,
    pub session: Option<Arc<Session>>,
    pub trace: Option<trace::Context>,
}

impl Facts {
    pub fn new(exchange: Arc<Exchange>) -> Self {
        let (mount, route, params, values, forwarded, identity, session, trace) = Default::default();
        Self { exchange, mount, route, params, values, forwarded, identity, session, trace }
    }

    /// The client's own connection, which is not the exchange's if a trusted proxy is between.
    pub fn client(&self) -> &Connection {
        self.forwarded.as_ref().unwrap_or(&self.exchange.connection)
    }

    /// The facts among `extensions`. A request that came through no transport gets blank ones.
    pub fn of(extensions: &mut http::Extensions) -> &mut Self {
        extensions.get_or_insert_default()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn set(&mut self, key: String, value: String) {
        self.values.retain(|(name, _)| *name != key);
        self.values.push((key, value));
    }
}
