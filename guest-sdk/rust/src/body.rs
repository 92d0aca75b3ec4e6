//! A body: bytes at hand, a handle to one in the host, or one that is made as it is sent.

use std::any::Any;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as HttpBody, Frame, SizeHint};

use crate::bindings::hostler::http::types::Content;
use crate::service::block_on;
use crate::{BoxError, Error, Writer, error, wire};

const CHUNK: u32 = 64 * 1024;

type Next = Option<Result<Frame<Bytes>, Error>>;

/// Passing on a body that came from the host copies nothing, whatever its size.
pub struct Body {
    pub(crate) kind: Kind,
    pub(crate) trailers: Option<Box<HeaderMap>>,
}

pub(crate) enum Kind {
    Bytes(Vec<u8>),
    Held(Content),
    Stream { next: Box<dyn FnMut() -> Next + Send>, length: Option<u64> },
    Written(Write),
}

pub(crate) type Write = Box<dyn FnOnce(&mut Writer) -> Result<(), BoxError> + Send>;

impl Body {
    pub fn empty() -> Self {
        Vec::new().into()
    }

    /// A body that is streamed: each chunk is sent when it is made, and an error aborts the stream.
    pub fn from_chunks<C: Into<Bytes>, E: Into<BoxError>>(
        chunks: impl IntoIterator<Item = Result<C, E>, IntoIter: Send + 'static>,
    ) -> Self {
        let mut frames = chunks
            .into_iter()
            .map(|chunk| chunk.map(|chunk| Frame::data(chunk.into())).map_err(error::unwrap));
        Kind::Stream { next: Box::new(move || frames.next()), length: None }.into()
    }

    /// A body that `write` writes once the head has gone out. An error aborts the stream.
    pub fn from_fn(write: impl FnOnce(&mut Writer) -> Result<(), BoxError> + Send + 'static) -> Self {
        Kind::Written(Box::new(write)).into()
    }

    /// Adapts another library's body.
    pub fn new(body: impl HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        let length = body.size_hint().exact();
        let mut body = Some(body);
        if let Some(own) = (&mut body as &mut dyn Any).downcast_mut::<Option<Self>>() {
            return own.take().unwrap_or_default();
        }
        let mut body = body.map(Box::pin);
        let next = move || {
            let body = body.as_mut()?;
            let frame = block_on(poll_fn(|cx| body.as_mut().poll_frame(cx)));
            frame.and_then(|frame| frame.transpose().map_err(error::unwrap)).transpose()
        };
        Kind::Stream { next: Box::new(next), length }.into()
    }

    /// How many bytes are left, when that is known.
    pub fn length(&self) -> Option<u64> {
        match &self.kind {
            Kind::Bytes(bytes) => Some(bytes.len() as u64),
            Kind::Held(content) => content.length(),
            Kind::Stream { length, .. } => *length,
            Kind::Written(_) => None,
        }
    }

    /// Waits for the next chunk; `None` at the end.
    pub fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            match &mut self.kind {
                Kind::Bytes(bytes) => return Ok((!bytes.is_empty()).then(|| std::mem::take(bytes).into())),
                Kind::Held(content) => match content.read(CHUNK)? {
                    Some(chunk) => return Ok(Some(chunk.into())),
                    None => {
                        self.trailers = Some(wire::headers(content.trailers()?)?)
                            .filter(|map| !map.is_empty())
                            .map(Box::new)
                    }
                },
                Kind::Stream { next, length } => match next().transpose()?.map(Frame::into_data) {
                    Some(Ok(chunk)) => {
                        *length = length.map(|length| length.saturating_sub(chunk.len() as u64));
                        return Ok(Some(chunk));
                    }
                    Some(Err(frame)) => self.trailers = frame.into_trailers().ok().map(Box::new),
                    None => {}
                },
                Kind::Written(write) => {
                    let mut writer = Writer::default();
                    std::mem::replace(write, Box::new(|_| Err(Error::Closed.into())))(&mut writer)
                        .map_err(error::unwrap)?;
                    self.trailers = (!writer.trailers.is_empty()).then(|| writer.trailers.into());
                    self.kind = Kind::Bytes(writer.buffer);
                    continue;
                }
            }
            self.kind = Kind::Bytes(Vec::new());
        }
    }

    /// Known once the body has been read to its end.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_deref()
    }

    /// Reads the rest into memory. The server's body limit bounds a request's.
    pub fn bytes(mut self) -> Result<Vec<u8>, Error> {
        self.collect()
    }

    pub fn text(self) -> Result<String, Error> {
        String::from_utf8(self.bytes()?).map_err(|_| Error::Invalid("the body is not UTF-8".into()))
    }

    pub(crate) fn collect(&mut self) -> Result<Vec<u8>, Error> {
        let mut all = Vec::from(self.chunk()?.unwrap_or_default());
        while let Some(chunk) = self.chunk()? {
            all.extend_from_slice(&chunk);
        }
        Ok(all)
    }
}

/// Polling waits in the host, so it is always ready.
impl HttpBody for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Next> {
        let chunk = self.chunk();
        Poll::Ready(
            chunk
                .map(|chunk| {
                    chunk
                        .map(Frame::data)
                        .or_else(|| self.trailers.take().map(|trailers| Frame::trailers(*trailers)))
                })
                .transpose(),
        )
    }

    fn is_end_stream(&self) -> bool {
        self.trailers.is_none() && matches!(&self.kind, Kind::Bytes(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        self.length().map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::empty()
    }
}

impl std::fmt::Debug for Body {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Body").field("length", &self.length()).finish()
    }
}

impl From<Kind> for Body {
    fn from(kind: Kind) -> Self {
        Self { kind, trailers: None }
    }
}

impl From<()> for Body {
    fn from((): ()) -> Self {
        Self::empty()
    }
}

macro_rules! from_bytes {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            fn from(data: $source) -> Self {
                Kind::Bytes(data.into()).into()
            }
        }
    )*};
}
from_bytes!(Vec<u8>, Bytes, String, &str, &[u8]);
