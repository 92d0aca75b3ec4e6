//! HTTP/3 on quinn.
//!
//! h3 supplies the wire types and qpack the field coding, but the streams are read here: h3's own server buffers
//! a frame whole before any limit applies, ends a dropped response cleanly, and passes malformed requests on.

pub mod client;
mod control;
mod fields;
mod frames;
mod request;
mod stream;
mod webtransport;

use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{future, io};

use h3::error::Code;
use hostler_core::{Connection, Period, Protocol, within};
use http::HeaderValue;
use quinn::{Connecting, Endpoint, VarInt};
use rustls::pki_types::CertificateDer;
use tokio_util::task::TaskTracker;

use self::control::Control;
use crate::options::{CONNECTION_WINDOW, STREAM_WINDOW};
use crate::server::Shared;
use crate::session::Session;
use crate::watchdog::{Order, Watchdog};
use crate::{Tls, multiplex, tls};

/// With this many handshakes under way, a client must first show that its address is its own.
const RETRY_FROM: usize = 256;
/// A peer that answers no ping for this long is gone. The `idle` timeout is the watchdog's business.
const SILENCE: Duration = Duration::from_secs(30);

/// quinn remembers each stream that was reset until the connection closes, so after this many the client is asked to
/// open another.
const MAX_BROKEN_STREAMS: usize = 10_000;

/// In each direction. Past it, the oldest are dropped.
const DATAGRAM_BUFFER: usize = 128 * 1024;

pub(crate) fn endpoint(socket: UdpSocket) -> io::Result<Endpoint> {
    Endpoint::new(quinn::EndpointConfig::default(), None, socket, Arc::new(quinn::TokioRuntime))
}

/// Made for each connection, so that a reload reaches the next. `base` has the key that signs Retry tokens.
fn server_config(base: &quinn::ServerConfig, tls: &Tls, shared: &Shared) -> Arc<quinn::ServerConfig> {
    let mut transport = quinn::TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(shared.rules().limits.streams.get().into())
        .max_concurrent_uni_streams(shared.rules().limits.streams.get().saturating_add(8).into())
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(CONNECTION_WINDOW.into())
        .send_window(CONNECTION_WINDOW.into())
        .datagram_receive_buffer_size(Some(DATAGRAM_BUFFER))
        .datagram_send_buffer_size(DATAGRAM_BUFFER)
        .max_idle_timeout(SILENCE.try_into().ok())
        .keep_alive_interval(Some(SILENCE / 3));
    let mut config = base.clone();
    (config.crypto, config.transport) = (tls.quic(), transport.into());
    config.into()
}

pub(crate) async fn accept(endpoint: Endpoint, tls: Tls, shared: Arc<Shared>, alt_svc: Option<HeaderValue>) {
    let mut base = quinn::ServerConfig::with_crypto(tls.quic());
    base.max_incoming(4096).incoming_buffer_size_total(16 << 20);
    endpoint.set_server_config(Some(base.clone()));
    let handshakes = Arc::new(AtomicUsize::new(0));
    while let Some(Some(incoming)) = shared.until_drain(endpoint.accept()).await {
        if shared.is_full() || shared.is_draining() {
            incoming.refuse();
        } else if handshakes.load(Relaxed) >= RETRY_FROM && !incoming.remote_address_validated() {
            _ = incoming.retry();
        } else if let Ok(incoming) = incoming.accept_with(server_config(&base, &tls, &shared)) {
            handshakes.fetch_add(1, Relaxed);
            shared.tasks.spawn(connect(incoming, handshakes.clone(), shared.clone(), alt_svc.clone()));
        }
    }
    endpoint.set_server_config(None);
}

async fn connect(
    incoming: Connecting,
    handshakes: Arc<AtomicUsize>,
    shared: Arc<Shared>,
    alt_svc: Option<HeaderValue>,
) -> Option<()> {
    let quic = shared.until_drain(within(shared.rules().timeouts.handshake, incoming)).await;
    handshakes.fetch_sub(1, Relaxed);
    let quic = quic??.ok()?;
    let chain = quic.peer_identity().and_then(|identity| identity.downcast::<Vec<CertificateDer>>().ok());
    let certificate = chain.and_then(|chain| tls::leaf(&chain));
    let connection = Connection::new(Protocol::Http3, quic.remote_address().into(), true, certificate);
    let mut session = Session::new(shared, connection, Arc::default(), alt_svc);
    session.has_datagrams = quic.max_datagram_size().is_some();
    let link =
        Arc::new(Link { quic, session: session.into(), sessions: Arc::default(), broken_streams: 0.into() });
    serve(&link).await;
    if link.quic.close_reason().is_none() {
        link.close(Code::H3_NO_ERROR);
        // The endpoint sends the close from its own task, which a process that is exiting would not wait for.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Some(())
}

/// What the streams of one connection share.
struct Link {
    quic: quinn::Connection,
    session: Arc<Session>,
    sessions: Arc<webtransport::Sessions>,
    broken_streams: AtomicUsize,
}

impl Link {
    fn close(&self, code: Code) {
        self.quic.close(varint(code), b"");
    }
}

impl stream::Side for Link {
    fn limits(&self) -> &crate::Limits {
        &self.session.rules.limits
    }

    fn quic(&self) -> &quinn::Connection {
        &self.quic
    }
}

fn varint(code: Code) -> VarInt {
    VarInt::from_u64(code.value()).unwrap_or(VarInt::MAX)
}

async fn serve(link: &Arc<Link>) -> Option<()> {
    let stall: Period = link.session.rules.timeouts.stall;
    let mut control = within(link.session.rules.timeouts.handshake, Control::open(link)).await??;
    let mut watchdog = Watchdog::new(&link.session);
    let requests = TaskTracker::new();
    let mut next_stream = 0;
    let mut delivered = std::pin::pin!(async {
        requests.wait().await;
        until_quiet(&link.quic).await;
    });
    loop {
        tokio::select! {
            biased;
            order = future::poll_fn(|cx| watchdog.poll(cx)) => match order {
                Order::Close if requests.close() => within(stall, control.go_away(next_stream)).await??,
                Order::Close => {}
                Order::Abort => return None,
            },
            stream = link.quic.accept_bi() => {
                let (mut send, mut receive) = stream.ok()?;
                if requests.is_closed() {
                    _ = (send.reset(varint(Code::H3_REQUEST_REJECTED)), receive.stop(varint(Code::H3_REQUEST_REJECTED)));
                } else {
                    next_stream = u64::from(send.id()) + 4;
                    multiplex::start(requests.track_future(request::serve(send, receive, link.clone())));
                    if link.broken_streams.load(Relaxed) > MAX_BROKEN_STREAMS && requests.close() {
                        within(stall, control.go_away(next_stream)).await??;
                    }
                    tokio::task::coop::consume_budget().await;
                }
            }
            stream = link.quic.accept_uni() => control.accept(stream.ok()?),
            () = &mut delivered, if requests.is_closed() => return Some(()),
        }
    }
}

/// Closing a QUIC connection discards what is unacknowledged. Once no stream data has been sent, or sent again,
/// for several round trips, there is none.
async fn until_quiet(quic: &quinn::Connection) {
    loop {
        let sent = quic.stats().frame_tx.stream;
        tokio::time::sleep(Duration::from_millis(200) + 8 * quic.rtt()).await;
        if quic.stats().frame_tx.stream == sent {
            return;
        }
    }
}
