//! Upgrades, the same on every protocol.
//!
//! A request that asks for one arrives as a GET whose exchange has an [`Upgrade`]. A service accepts by answering 200
//! with [`Body::upgrade`]. That is a body like any other, so it passes through every layer, even one that wraps it,
//! and a layer that replaces the response cancels the upgrade.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Poll;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::webtransport::Streams;
use crate::{Body, Exchange, Failure};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// The connection on HTTP/1.1, and the stream on HTTP/2 and HTTP/3.
pub type Tunnel = Box<dyn Duplex>;
pub type Takeover = Box<dyn FnOnce(Tunnel) -> BoxFuture<'static, ()> + Send>;

pub struct Upgrade {
    /// What the client asks to speak, in lower case, such as `websocket`.
    pub protocol: String,
    /// The handshake as the client sent it, whatever layers have made of it since.
    pub head: http::request::Parts,
    /// For `webtransport` on HTTP/3.
    pub streams: Option<Arc<dyn Streams>>,
    is_offered: AtomicBool,
    delivered: Mutex<Option<Takeover>>,
}

impl Upgrade {
    pub fn new<B>(
        protocol: &str,
        request: &http::Request<B>,
        streams: Option<Arc<dyn Streams>>,
    ) -> Box<Self> {
        let (mut head, ()) = http::Request::new(()).into_parts();
        (head.uri, head.headers) = (request.uri().clone(), request.headers().clone());
        Box::new(Self {
            head,
            streams,
            protocol: protocol.to_ascii_lowercase(),
            is_offered: false.into(),
            delivered: Mutex::new(None),
        })
    }

    /// For the transport: the takeover that `body` carries, if it carries one.
    pub async fn accepted(&self, body: &mut Body) -> Option<Takeover> {
        self.is_offered.load(SeqCst).then_some(())?;
        let frame = body.frame().await;
        let takeover = self.delivered.lock().take();
        if let Some(frame) = frame {
            *body = Body::new(StreamBody::new(futures_util::StreamExt::chain(
                futures_util::stream::iter([frame]),
                http_body_util::BodyStream::new(std::mem::take(body)),
            )));
        }
        takeover
    }
}

impl Body {
    /// Accepts the upgrade that `exchange` asks for, or is `None` if it asks for none. `run` is called with the tunnel
    /// once the head has gone out.
    pub fn upgrade<F>(
        exchange: &Arc<Exchange>,
        run: impl FnOnce(Tunnel) -> F + Send + 'static,
    ) -> Option<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        exchange.upgrade.as_ref()?.is_offered.store(true, SeqCst);
        let mut takeover: Option<Takeover> = Some(Box::new(|tunnel| Box::pin(run(tunnel))));
        let exchange = exchange.clone();
        // Being read is how the takeover gets through wrappers: only a body that reaches the transport is read by it.
        Some(Self::new(StreamBody::new(futures_util::stream::poll_fn(move |_| {
            if let Some((upgrade, takeover)) = exchange.upgrade.as_ref().zip(takeover.take()) {
                *upgrade.delivered.lock() = Some(takeover);
            }
            Poll::Ready(None::<Result<Frame<Bytes>, Failure>>)
        }))))
    }
}
