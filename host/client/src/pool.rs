//! One client's connections to one origin.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hostler_core::{Body, Cause, Failure, within};
use hostler_transport::Http3Client;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;

use crate::dial::{CONNECTION_WINDOW, Dialler, STREAM_WINDOW, unreachable};
use crate::{Options, Origin, Ticket, Version, http1};

const MAX_IDLE: usize = 1024;

pub struct Pool {
    pub origin: Origin,
    state: Mutex<State>,
    /// Held while connecting, until the origin has shown that it needs a connection for each request.
    connecting: tokio::sync::Mutex<()>,
    is_http1: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The last used is the next used, so the rest can go.
    idle: Vec<http1::Link>,
    /// The fewest there have been since the last sweep.
    unneeded: usize,
    shared: Option<(Shared, IpAddr)>,
    has_shared: bool,
}

#[derive(Clone)]
pub enum Shared {
    Http2(http2::SendRequest<Body>, Ticket),
    Http3(Arc<Http3Client>, Ticket),
}

pub enum Connection {
    Own(http1::Link),
    Shared(Shared),
}

impl Pool {
    pub fn new(origin: Origin, version: Version) -> Self {
        let is_http1 = version == Version::Http1 || (version == Version::Auto && !origin.is_secure);
        Self { origin, state: Mutex::default(), connecting: Default::default(), is_http1: is_http1.into() }
    }

    pub fn give_back(&self, link: http1::Link) {
        let idle = &mut self.state.lock().idle;
        idle.extend((idle.len() < MAX_IDLE).then_some(link));
    }

    pub fn reuse(&self, dialler: &Dialler) -> Option<Connection> {
        let permits = |address| dialler.guard.permits(&self.origin, address);
        loop {
            let mut state = self.state.lock();
            let is_open = |shared: &Shared| match shared {
                Shared::Http2(sender, _) => !sender.is_closed(),
                Shared::Http3(client, _) => client.is_open(),
            };
            state.shared.take_if(|(shared, address)| !is_open(shared) || !permits(*address));
            if let Some((shared, _)) = state.shared.clone() {
                state.has_shared = true;
                return Some(Connection::Shared(shared));
            }
            let mut link = state.idle.pop()?;
            state.unneeded = state.unneeded.min(state.idle.len());
            drop(state);
            if link.is_usable() && permits(link.address) {
                return Some(Connection::Own(link));
            }
        }
    }

    /// After a failure, which may mean that the server is closing it. Requests that are on it go on.
    pub fn forget_shared(&self) {
        self.state.lock().shared = None;
    }

    /// Drops what has not been needed since the last sweep, and says whether anything is left.
    pub fn sweep(&self) -> bool {
        let state = &mut *self.state.lock();
        state.idle.drain(..state.unneeded.min(state.idle.len()));
        state.unneeded = state.idle.len();
        state.shared.take_if(|_| !std::mem::take(&mut state.has_shared));
        !state.idle.is_empty() || state.shared.is_some()
    }

    /// An upgrade needs a connection of its own, on HTTP/1.1.
    pub async fn connect(
        &self,
        dialler: &Dialler,
        options: &Options,
        is_upgrade: bool,
    ) -> Result<Connection, Failure> {
        let connect = async {
            if is_upgrade || self.is_http1.load(Relaxed) {
                return self.open(dialler, options, Version::Http1).await;
            }
            let turn = self.connecting.lock().await;
            let _turn = (!self.is_http1.load(Relaxed)).then_some(turn);
            match self.reuse(dialler) {
                Some(connection) => Ok(connection),
                None => self.open(dialler, options, options.protocol).await,
            }
        };
        let late = || {
            Err(unreachable(
                &self.origin,
                format_args!("it did not answer within {}", options.connect_timeout),
            ))
        };
        within(options.connect_timeout, connect).await.unwrap_or_else(late)
    }

    async fn open(
        &self,
        dialler: &Dialler,
        options: &Options,
        version: Version,
    ) -> Result<Connection, Failure> {
        let origin = &self.origin;
        let mut ticket = dialler.guard.admit(http1::BUFFER as u64)?;
        let (shared, address) = if version == Version::Http3 {
            origin.is_secure.then_some(()).ok_or(Cause::Malformed.because("HTTP/3 needs an https URL"))?;
            ticket = dialler.guard.admit(2 * u64::from(CONNECTION_WINDOW))?;
            let (client, address) = dialler.quic(origin, options.read_timeout).await?;
            (Shared::Http3(client, ticket), address)
        } else {
            let offers: &[&str] = match version {
                Version::Http1 => &["http/1.1"],
                Version::Http2 => &["h2"],
                _ => &["h2", "http/1.1"],
            };
            let ((io, is_http2), address) = dialler.tcp(origin, offers).await?;
            if !is_http2 && version != Version::Http2 {
                self.is_http1.fetch_or(version == Version::Auto, Relaxed);
                let link = http1::Link::start(io, address, ticket).await;
                return link.map(Connection::Own).map_err(|error| unreachable(origin, error));
            }
            ticket = dialler.guard.admit(CONNECTION_WINDOW.into())?;
            let handshake = http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(options.read_timeout.get() / 2)
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_header_list_size(http1::BUFFER as u32)
                .handshake(TokioIo::new(io));
            let (sender, connection) = handshake.await.map_err(|error| unreachable(origin, error))?;
            tokio::spawn(connection);
            (Shared::Http2(sender, ticket), address)
        };
        let state = &mut *self.state.lock();
        (state.shared, state.has_shared) = (Some((shared.clone(), address)), true);
        Ok(Connection::Shared(shared))
    }
}
