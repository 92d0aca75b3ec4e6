//! The one body type, for requests and responses alike.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::{BodyExt, StreamBody};

use crate::{BoxError, Failure};

type Stream = Pin<Box<dyn HttpBody<Data = Bytes, Error = Failure> + Send>>;

/// The bytes at hand, then whatever is still to come. A body that is all at hand costs no allocation.
#[derive(Default)]
pub struct Body {
    ready: Bytes,
    rest: Option<Stream>,
}

impl Body {
    pub fn empty() -> Self {
        Self::default()
    }

    /// Adapts any body. One that already is a `Body` is not wrapped again.
    pub fn new<B>(body: B) -> Self
    where
        B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let mut slot = Some(body);
        if let Some(own) = (&mut slot as &mut dyn Any).downcast_mut::<Option<Self>>() {
            return own.take().unwrap_or_default();
        }
        let stream = slot.filter(|body| !body.is_end_stream());
        let rest = stream.map(|body| Box::pin(body.map_err(|error| Failure::from(error.into()))) as Stream);
        Self { ready: Bytes::new(), rest }
    }

    pub fn with_trailers(data: Bytes, trailers: HeaderMap) -> Self {
        Self { ready: data, rest: (!trailers.is_empty()).then(|| last(Ok(Frame::trailers(trailers)))) }
    }

    /// The whole content, if nothing is still to come.
    pub fn as_bytes(&self) -> Option<&Bytes> {
        self.rest.is_none().then_some(&self.ready)
    }

    /// How many bytes are at hand.
    pub fn buffered(&self) -> usize {
        self.ready.len()
    }

    /// Puts back the unread end of the chunk that was read last.
    pub fn unread(&mut self, data: Bytes) {
        debug_assert!(self.ready.is_empty());
        self.ready = data;
    }

    /// Pulls in what has already arrived, without waiting, until about `limit` bytes are at hand.
    /// Returns whether anything moved.
    pub fn gather(&mut self, cx: &mut Context<'_>, limit: usize) -> bool {
        let mut moved = false;
        while let Some(rest) = self.rest.as_mut().filter(|_| self.ready.len() <= limit) {
            let Poll::Ready(frame) = rest.as_mut().poll_frame(cx) else { break };
            match frame.map(|frame| frame.map(Frame::into_data)) {
                None => self.rest = None,
                Some(Ok(Ok(data))) => {
                    if rest.is_end_stream() {
                        self.rest = None;
                    }
                    self.append(data);
                }
                Some(Ok(Err(trailers))) => {
                    self.rest = Some(last(Ok(trailers)));
                    break;
                }
                Some(Err(failure)) => {
                    self.rest = Some(last(Err(failure)));
                    break;
                }
            }
            moved = true;
        }
        moved
    }

    /// Waits until all of it is at hand, and says whether it is. It is not if it has trailers, breaks, or is over `limit`.
    pub async fn fill(&mut self, limit: usize) -> bool {
        while let Some(rest) = self.rest.as_mut().filter(|_| self.ready.len() <= limit) {
            match rest.frame().await.map(|frame| frame.map(Frame::into_data)) {
                None => self.rest = None,
                Some(Ok(Ok(data))) => self.append(data),
                Some(end) => {
                    self.rest =
                        Some(last(end.map(|frame| frame.map_or_else(|trailers| trailers, Frame::data))));
                    return false;
                }
            }
        }
        self.ready.len() <= limit
    }

    /// Keeps `guard` until the body has ended or is dropped. One that is all at hand has ended already.
    pub fn keep(self, guard: impl Send + 'static) -> Self {
        if self.rest.is_none() {
            return self;
        }
        Self::new(self.map_err(move |failure| {
            let _kept = &guard;
            failure
        }))
    }

    fn append(&mut self, data: Bytes) {
        self.ready = if self.ready.is_empty() {
            data
        } else {
            let mut joined = BytesMut::from(std::mem::take(&mut self.ready));
            joined.extend_from_slice(&data);
            joined.freeze()
        };
    }
}

fn last(frame: Result<Frame<Bytes>, Failure>) -> Stream {
    Box::pin(StreamBody::new(futures_util::stream::iter([frame])))
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if !self.ready.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.ready)))));
        }
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let frame = ready!(rest.as_mut().poll_frame(cx));
        match &frame {
            Some(Ok(frame)) if frame.is_data() => {}
            // A reader that tries again must not mistake a broken body for a finished one.
            Some(Err(failure)) => self.rest = Some(last(Err(failure.clone()))),
            _ => self.rest = None,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && self.rest.as_ref().is_none_or(|rest| rest.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.map_or_else(SizeHint::default, |rest| {
            SizeHint::with_exact(rest.saturating_add(self.ready.len() as u64))
        })
    }
}

impl std::fmt::Debug for Body {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Body({} bytes{})", self.ready.len(), if self.rest.is_some() { " and more" } else { "" })
    }
}

macro_rules! from_bytes {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            fn from(data: $source) -> Self {
                Self { ready: data.into(), rest: None }
            }
        }
    )*};
}
from_bytes!(Bytes, Vec<u8>, String, &'static str);

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::Cause;

    #[test]
    fn gathering_never_changes_what_a_reader_sees() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut cx = Context::from_waker(Waker::noop());
        for _ in 0..500 {
            let chunks: Vec<Vec<u8>> =
                (0..rng.usize(..6)).map(|_| vec![rng.u8(..); rng.usize(..20)]).collect();
            let mut frames: Vec<_> =
                chunks.iter().map(|chunk| Ok(Frame::data(Bytes::from(chunk.clone())))).collect();
            let ending = rng.choice(["clean", "trailers", "error"]).unwrap();
            match ending {
                "trailers" => frames.push(Ok(Frame::trailers(HeaderMap::new()))),
                "error" => frames.push(Err(Failure::from(Cause::Crashed))),
                _ => {}
            }
            let mut body = Body::new(StreamBody::new(futures_util::stream::iter(frames)));
            body.gather(&mut cx, rng.usize(..60));
            body.gather(&mut cx, rng.usize(..60));
            let mut data = Vec::new();
            let seen = loop {
                match Pin::new(&mut body).poll_frame(&mut cx) {
                    Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                        data.extend(frame.into_data().unwrap())
                    }
                    Poll::Ready(Some(Ok(_))) => break "trailers",
                    Poll::Ready(Some(Err(_))) => break "error",
                    _ => break "clean",
                }
            };
            assert_eq!((data, seen), (chunks.concat(), ending));
        }
    }
}
