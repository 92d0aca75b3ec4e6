//! Upgrades on HTTP/2 and HTTP/3, where an extended CONNECT turns one stream's two bodies into the tunnel.

use std::io;
use std::sync::Arc;

use futures_util::TryStreamExt;
use hostler_core::webtransport::Streams;
use hostler_core::{Body, Takeover};
use http_body::Frame;
use http_body_util::{BodyDataStream, StreamBody};
use tokio_util::io::{ReaderStream, StreamReader};

const BUFFER: usize = 64 * 1024;

/// An extended CONNECT.
#[derive(Clone)]
pub(crate) struct Connect {
    pub protocol: String,
    pub streams: Option<Arc<dyn Streams>>,
}

impl Connect {
    pub fn to(protocol: &str) -> Self {
        Self { protocol: protocol.into(), streams: None }
    }
}

/// The response body. The takeover has a task of its own, so that it goes on while the client is slow to read, and
/// finds its tunnel broken when the stream is cancelled.
pub(crate) fn open(takeover: Takeover, incoming: Body) -> Body {
    let (near, far) = tokio::io::duplex(BUFFER);
    let incoming = StreamReader::new(BodyDataStream::new(incoming).map_err(io::Error::other));
    tokio::spawn(takeover(Box::new(tokio::io::join(incoming, near))));
    Body::new(StreamBody::new(ReaderStream::with_capacity(far, BUFFER / 4).map_ok(Frame::data)))
}
