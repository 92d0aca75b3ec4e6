//! What HTTP/2 and HTTP/3 share: running a stream, and sending a response on it.

use std::cell::RefCell;
use std::task::{Context, Waker};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::header::DATE;
use http::response::Parts;
use http::{HeaderMap, HeaderValue};
use http_body::Body;
use http_body_util::BodyExt;

use crate::download::Download;
use crate::session::Line;

/// The sending half of a stream. `None` means that it is beyond use. Dropped before its end, it resets the stream.
pub(crate) trait Sink: Line {
    async fn head(&mut self, head: Parts, is_last: bool) -> Option<()>;
    async fn data(&mut self, data: Bytes, is_last: bool) -> Option<()>;
    async fn end(&mut self, trailers: Option<HeaderMap>) -> Option<()>;
}

/// Runs a stream in the connection's task until it first waits, and from then on in its own. Most never wait, so
/// they cost no task, and the responses to one batch of requests leave together.
pub(crate) fn start<T: Send + 'static>(stream: impl Future<Output = T> + Send + 'static) {
    let mut stream = Box::pin(stream);
    if stream.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
        tokio::spawn(stream);
    }
}

pub(crate) async fn send(response: http::Response<Download>, sink: &mut impl Sink) -> Option<()> {
    let (mut head, body) = response.into_parts();
    _ = head.headers.try_entry(DATE).map(|entry| entry.or_try_insert_with(date));
    sink.head(head, body.is_end_stream()).await?;
    send_body(body, sink).await
}

pub(crate) async fn send_body(mut body: impl Body<Data = Bytes> + Unpin, sink: &mut impl Sink) -> Option<()> {
    while !body.is_end_stream() {
        let frame = unless_cancelled(body.frame(), sink).await?.transpose().ok()?;
        match frame.map(|frame| frame.into_data()) {
            Some(Ok(data)) => sink.data(data, body.is_end_stream()).await?,
            Some(Err(trailers)) => return sink.end(trailers.into_trailers().ok()).await,
            None => return sink.end(None).await,
        }
    }
    Some(())
}

async fn unless_cancelled<T>(work: impl Future<Output = T>, sink: &mut impl Sink) -> Option<T> {
    tokio::select! {
        biased;
        value = work => Some(value),
        () = sink.cancelled() => None,
    }
}

fn date() -> HeaderValue {
    thread_local!(static LAST: RefCell<(u64, HeaderValue)> = const { RefCell::new((0, HeaderValue::from_static(""))) });
    let now = SystemTime::now();
    let second = now.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs());
    LAST.with_borrow_mut(|last| {
        if last.0 != second
            && let Ok(date) = httpdate::fmt_http_date(now).try_into()
        {
            *last = (second, date);
        }
        last.1.clone()
    })
}
