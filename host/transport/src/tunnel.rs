//! Upgrades on HTTP/2 and HTTP/3, where an extended CONNECT turns one stream's two bodies into the tunnel.

use std::io;

use futures_util::{StreamExt, TryStreamExt, stream};
use hostler_core::{Body, Takeover};
use http_body::Frame;
use http_body_util::{BodyDataStream, StreamBody};
use tokio_util::io::{ReaderStream, StreamReader};

const BUFFER: usize = 16 * 1024;

/// The `:protocol` of an extended CONNECT.
#[derive(Clone)]
pub(crate) struct Connect(pub String);

/// The response body. Reading it runs the takeover, so a cancelled stream cancels that too.
pub(crate) fn open(takeover: Takeover, incoming: Body) -> Body {
    let (near, far) = tokio::io::duplex(BUFFER);
    let incoming = StreamReader::new(BodyDataStream::new(incoming).map_err(io::Error::other));
    let running =
        stream::once(takeover(Box::new(tokio::io::join(incoming, near)))).filter_map(async |()| None);
    Body::new(StreamBody::new(stream::select(
        running,
        ReaderStream::with_capacity(far, BUFFER).map_ok(Frame::data),
    )))
}
