//! What the host knows about a request, beyond its head and body.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::log::{Kind, Log};
use crate::{Budget, Charge, Failure, Upgrade};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Http1,
    Http2,
    Http3,
}

/// What this request's connection can do. Code behind the transport asks this and not the protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    pub trailers: bool,
    /// An upgrade takes one stream and not the connection (RFC 8441, RFC 9220).
    pub extended_connect: bool,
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

    /// The peer as text, made once for all of the connection's requests.
    pub fn peer_field(&self) -> &HeaderValue {
        self.peer_field
            .get_or_init(|| self.peer.to_string().try_into().unwrap_or(HeaderValue::from_static("")))
    }
}

/// One request as its client experiences it, shared by the transport and everything that works on it.
#[derive(Default)]
pub struct Exchange {
    pub connection: Arc<Connection>,
    pub capabilities: Capabilities,
    id: OnceLock<String>,
    progress: AtomicU64,
    client_behind: AtomicBool,
    abandoned: AtomicBool,
    departure: Notify,
    upload_failure: OnceLock<Failure>,
    /// The log and the name of the guest that writes the response body.
    writer: OnceLock<(Arc<Log>, Arc<str>)>,
    pub upgrade: Option<Box<Upgrade>>,
}

impl Exchange {
    pub fn new(
        connection: Arc<Connection>,
        capabilities: Capabilities,
        upgrade: Option<Box<Upgrade>>,
    ) -> Self {
        let (id, progress, client_behind, abandoned, departure, upload_failure, writer) = Default::default();
        Self {
            connection,
            capabilities,
            id,
            progress,
            client_behind,
            abandoned,
            departure,
            upload_failure,
            writer,
            upgrade,
        }
    }

    pub fn id(&self) -> &str {
        self.id.get_or_init(|| format!("{:016x}", fastrand::u64(..)))
    }

    /// A count that changes whenever body bytes move to or from the client.
    pub fn progress(&self) -> u64 {
        self.progress.load(Ordering::Relaxed)
    }

    pub fn advance(&self) {
        self.progress.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether the transport is waiting for the client to take more of the response. Its own timeout bounds that
    /// wait, so the time is not held against whoever writes the response.
    pub fn is_client_behind(&self) -> bool {
        self.client_behind.load(Ordering::Relaxed)
    }

    pub fn set_client_behind(&self, is_behind: bool) {
        self.client_behind.store(is_behind, Ordering::Relaxed);
    }

    /// Records that the client left before its response was complete.
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::SeqCst);
        self.departure.notify_waiters();
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::SeqCst)
    }

    /// Never finishes for a request that is answered in full.
    pub async fn abandoned(&self) {
        let departure = self.departure.notified();
        if !self.is_abandoned() {
            departure.await;
        }
    }

    /// Records that the client's body broke a rule. It outranks whatever the handler makes of the broken body.
    pub fn fail_upload(&self, failure: Failure) {
        self.upload_failure.get_or_init(|| failure);
    }

    pub fn upload_failure(&self) -> Option<&Failure> {
        self.upload_failure.get()
    }

    pub fn report_to(&self, log: &Arc<Log>, component: &Arc<str>) {
        self.writer.get_or_init(|| (log.clone(), component.clone()));
    }

    /// Logs why the response could not be delivered, in the log of whoever wrote it.
    pub fn report(&self, failure: &Failure) {
        let text = format!("the response was aborted: {}", self.upload_failure().unwrap_or(failure).detail);
        match (self.writer.get(), self.upload_failure()) {
            (Some((log, component)), None) => log.record(Kind::Fault, component, Some(self), &text),
            (Some((log, component)), Some(_)) => log.record(Kind::Note, component, Some(self), &text),
            (None, None) => tracing::error!(request = %self.id(), "{}", text.escape_debug()),
            (None, Some(_)) => {}
        }
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("connection", &self.connection).finish_non_exhaustive()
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
}

impl Facts {
    pub fn new(exchange: Arc<Exchange>) -> Self {
        Self { exchange, mount: None, route: None, params: Vec::new(), values: Vec::new() }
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
