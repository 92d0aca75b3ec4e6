//! Accepts connections, hands each to its protocol, and drains them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use hostler_core::{Connection, Handler, Peer, Protocol, within};
use http::HeaderValue;
use listenfd::ListenFd;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use crate::listener::{Address, BindError, Listener};
use crate::session::Session;
use crate::socket::{Socket, Stream};
use crate::watchdog::Activity;
use crate::{Limits, Timeouts, Tls, http1, http2, http3, tls};

/// Sockets that are bound and not yet served, so that a busy port is reported before any slow work.
pub struct Listeners {
    bound: Vec<Bound>,
    inherited: ListenFd,
}

struct Bound {
    listener: Listener,
    tls: Option<Tls>,
    quic: Option<quinn::Endpoint>,
    alt_svc: Option<HeaderValue>,
}

impl Listeners {
    pub fn new() -> Self {
        Self { bound: Vec::new(), inherited: ListenFd::from_env() }
    }

    /// For a second server in the process. Inherited sockets are the first one's.
    pub fn none_inherited() -> Self {
        Self { bound: Vec::new(), inherited: ListenFd::empty() }
    }

    /// Binds one address, and returns what it really is. With `tls` an IP address also gets HTTP/3.
    pub fn bind(&mut self, address: &Address, tls: Option<&Tls>) -> Result<Address, BindError> {
        let mut bind = || {
            let (listener, udp) = Listener::bind(address, tls.is_some(), &mut self.inherited)?;
            let port = udp.as_ref().map(|udp| udp.local_addr()).transpose()?.map(|udp| udp.port());
            let alt_svc = port.and_then(|port| format!("h3=\":{port}\"; ma=86400").try_into().ok());
            let quic = udp.map(http3::endpoint).transpose()?;
            let real = listener.address()?;
            self.bound.push(Bound { listener, tls: tls.cloned(), quic, alt_svc });
            Ok(real)
        };
        bind().map_err(|error| BindError { address: address.clone(), error })
    }

    pub fn serve(self, handler: Handler, limits: Limits, timeouts: Timeouts) -> Server {
        let shared = Arc::new(Shared {
            handler,
            rules: ArcSwap::from_pointee(Rules { limits, timeouts }),
            requests: AtomicU32::new(0),
            tasks: TaskTracker::new(),
            leaving: Arc::default(),
            draining: AtomicBool::new(false),
            drain: Notify::new(),
            listeners: self.bound.iter().map(|bound| 1 + usize::from(bound.quic.is_some())).sum(),
        });
        for mut bound in self.bound {
            if let Some((endpoint, tls)) = bound.quic.take().zip(bound.tls.as_ref()) {
                shared.tasks.spawn(http3::accept(
                    endpoint,
                    tls.clone(),
                    shared.clone(),
                    bound.alt_svc.clone(),
                ));
            }
            shared.tasks.spawn(accept(bound, shared.clone()));
        }
        Server(shared)
    }
}

impl Default for Listeners {
    fn default() -> Self {
        Self::new()
    }
}

/// A running server. Dropping it starts a drain that nobody waits for.
pub struct Server(Arc<Shared>);

impl Server {
    /// For connections that open from now on.
    pub fn reconfigure(&self, limits: Limits, timeouts: Timeouts) {
        self.0.rules.store(Arc::new(Rules { limits, timeouts }));
    }

    /// Finishes when a drain begins.
    pub fn draining(&self) -> impl Future<Output = ()> + use<> {
        let shared = self.0.clone();
        async move { shared.draining().await }
    }

    /// True from the start of a shutdown, its notice included.
    pub fn leaving(&self) -> Arc<AtomicBool> {
        self.0.leaving.clone()
    }

    /// Gives notice, stops accepting, closes idle connections, and waits for requests in flight.
    /// Returns false if the drain timeout cut some of them.
    pub async fn drain(self) -> bool {
        let shared = self.0.clone();
        shared.leaving.store(true, Ordering::SeqCst);
        if let Some(notice) = shared.rules().timeouts.notice {
            tokio::time::sleep(notice.get()).await;
        }
        drop(self);
        within(shared.rules().timeouts.drain, shared.tasks.wait()).await.is_some()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.leaving.store(true, Ordering::SeqCst);
        self.0.draining.store(true, Ordering::SeqCst);
        self.0.drain.notify_waiters();
        self.0.tasks.close();
    }
}

pub(crate) struct Rules {
    pub limits: Limits,
    pub timeouts: Timeouts,
}

pub(crate) struct Shared {
    pub handler: Handler,
    rules: ArcSwap<Rules>,
    pub requests: AtomicU32,
    /// One for each listener, and one for each connection.
    pub tasks: TaskTracker,
    listeners: usize,
    leaving: Arc<AtomicBool>,
    draining: AtomicBool,
    drain: Notify,
}

impl Shared {
    pub fn rules(&self) -> Arc<Rules> {
        self.rules.load_full()
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::SeqCst)
    }

    pub async fn draining(&self) {
        let drain = self.drain.notified();
        if !self.is_draining() {
            drain.await;
        }
    }

    pub fn is_full(&self) -> bool {
        self.tasks.len() >= self.listeners + self.rules().limits.connections.get() as usize
    }

    /// `None` once a drain has begun.
    pub async fn until_drain<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            value = work => Some(value),
            () = self.draining() => None,
        }
    }
}

async fn accept(Bound { listener, tls, alt_svc, .. }: Bound, shared: Arc<Shared>) {
    let accepting = async {
        while !shared.is_draining() {
            match listener.accept().await {
                Ok(_) if shared.is_full() => {}
                Ok((stream, peer)) => match tls.clone() {
                    None => drop(shared.tasks.spawn(serve_plain(stream, peer, shared.clone()))),
                    Some(tls) => drop(shared.tasks.spawn(serve_tls(
                        stream,
                        peer,
                        shared.clone(),
                        tls,
                        alt_svc.clone(),
                    ))),
                },
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                // Out of descriptors or memory: retrying at once would spin.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    };
    shared.until_drain(accepting).await;
}

async fn serve_plain(stream: Stream, peer: Peer, shared: Arc<Shared>) -> Option<()> {
    let activity = Arc::new(Activity::default());
    let mut socket = Socket::new(stream, activity.clone());
    let protocol =
        shared.until_drain(within(shared.rules().timeouts.handshake, socket.sniff())).await??.ok()?;
    let session =
        Arc::new(Session::new(shared, Connection::new(protocol, peer, false, None), activity, None));
    match protocol {
        Protocol::Http2 => Box::pin(http2::serve(socket, &session)).await,
        _ => http1::serve(socket, &session).await,
    }
}

async fn serve_tls(
    stream: Stream,
    peer: Peer,
    shared: Arc<Shared>,
    tls: Tls,
    alt_svc: Option<HeaderValue>,
) -> Option<()> {
    let activity = Arc::new(Activity::default());
    let handshake = tls.accept(Socket::new(stream, activity.clone()));
    let mut stream = shared.until_drain(within(shared.rules().timeouts.handshake, handshake)).await???;
    activity.await_head();
    let (_, state) = stream.get_mut();
    // Room for a whole coalesced write, so that it leaves in one system call.
    state.set_buffer_limit(Some(2 * crate::coalesce::CAPACITY));
    let protocol = if state.alpn_protocol() == Some(b"h2") { Protocol::Http2 } else { Protocol::Http1 };
    let certificate = state.peer_certificates().and_then(tls::leaf);
    let session =
        Arc::new(Session::new(shared, Connection::new(protocol, peer, true, certificate), activity, alt_svc));
    match protocol {
        Protocol::Http2 => Box::pin(http2::serve(stream, &session)).await,
        _ => http1::serve(stream, &session).await,
    }
}
