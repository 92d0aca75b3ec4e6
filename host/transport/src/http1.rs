//! HTTP/1.1 and 1.0, by hyper.

use std::future::poll_fn;
use std::io::Cursor;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};

use futures_util::{FutureExt, TryStreamExt};
use hostler_core::{Cause, Duplex, Failure, Period, Tunnel, within};
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, StatusCode, Version};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1::Parts;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio_util::io::ReaderStream;

use crate::download::Download;
use crate::interim::{Interim, Queue};
use crate::session::Session;
use crate::upload::linger;
use crate::watchdog::{Order, Watchdog};

/// The largest answer that waits for others.
const BATCHED: u64 = 16 * 1024;

pub(crate) async fn serve(io: impl Duplex + 'static, session: &Arc<Session>) -> Option<()> {
    let (queue, is_alone) = (&Queue::default(), Handle::current().metrics().num_workers() == 1);
    let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
        let is_old = request.version() == Version::HTTP_10;
        // A connection's first request may be its only one, and a wait would cost it a watchdog.
        let may_wait = is_alone && session.activity.has_served();
        let request = request.map(|body| body.map_err(upload_failure));
        async move {
            let response = session.clone().respond(request, &mut { queue }).await;
            // The answers of one turn leave together. Each write to a peer that has gone to sleep pays for waking it.
            // A large one goes at once, while it is still in the processor's cache, and so does any that another worker
            // could steal meanwhile.
            if may_wait
                && response.as_ref().is_some_and(|response| response.body().size_hint().lower() <= BATCHED)
            {
                tokio::task::yield_now().await;
            }
            response.map(|response| finish(response, is_old)).ok_or(Failure::from(Cause::Closed))
        }
    });
    let head = session.rules.limits.head() as usize;
    let mut connection = hyper::server::conn::http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(head)
        .max_buf_size(head.max(400 * 1024))
        .serve_connection(TokioIo::new(Interim::new(io, queue)), service);
    // Most short connections are over before they first wait, and never need one.
    let mut watchdog = None;
    let outcome = poll_fn(|cx| {
        loop {
            if let Poll::Ready(outcome) = connection.poll_unpin(cx) {
                return Poll::Ready(Some(outcome));
            }
            match ready!(watchdog.get_or_insert_with(|| Watchdog::new(session)).poll(cx)) {
                Order::Close => Pin::new(&mut connection).graceful_shutdown(),
                Order::Abort => return Poll::Ready(None),
            }
        }
    })
    .await?;

    let Parts { io, read_buf, .. } = connection.into_parts();
    let (io, takeover) = (io.into_inner().io, session.takeover.lock().take().filter(|_| outcome.is_ok()));
    if let Some(takeover) = takeover {
        let tunnel: Tunnel = if read_buf.is_empty() {
            Box::new(io)
        } else {
            let (reader, writer) = tokio::io::split(io);
            Box::new(tokio::io::join(Cursor::new(read_buf.to_vec()).chain(reader), writer))
        };
        // It would keep hyper's whole buffer for as long as the tunnel lasts.
        drop(read_buf);
        let mut running = takeover(tunnel);
        let watchdog = watchdog.get_or_insert_with(|| Watchdog::new(session));
        session.activity.begin();
        let is_over = poll_fn(|cx| {
            while running.poll_unpin(cx).is_pending() {
                if ready!(watchdog.poll(cx)) == Order::Abort {
                    return Poll::Ready(false);
                }
            }
            Poll::Ready(true)
        });
        // After an abort the socket fails, and the takeover gets a moment to see that.
        if !is_over.await {
            within(session.rules.timeouts.handshake, running).await;
        }
    } else if outcome.map_or_else(|error| error.is_parse(), |()| session.has_unread_upload.load(Relaxed)) {
        Box::pin(close_gently(io)).await;
    }
    Some(())
}

fn finish(mut response: http::Response<Download>, is_old: bool) -> http::Response<Download> {
    response.body_mut().ends_by_close = is_old;
    let visit = response.body().visit();
    let upgrade = visit.exchange.upgrade.as_ref().filter(|_| visit.session.takeover.lock().is_some());
    if let Some(protocol) = upgrade.and_then(|upgrade| HeaderValue::from_str(&upgrade.protocol).ok()) {
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        _ = response.headers_mut().try_insert(CONNECTION, HeaderValue::from_static("upgrade"));
        _ = response.headers_mut().try_insert(UPGRADE, protocol);
    } else if visit.session.has_unread_upload.load(Relaxed) || visit.session.connection.is_dismissed() {
        _ = response.headers_mut().try_insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

fn upload_failure(error: hyper::Error) -> Failure {
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    match cause {
        Some(cause)
            if matches!(cause.kind(), std::io::ErrorKind::InvalidData | std::io::ErrorKind::InvalidInput) =>
        {
            Cause::Malformed.because(cause.to_string())
        }
        _ => Cause::Closed.because("the body ended early"),
    }
}

/// Closing a socket with unread bytes resets it.
async fn close_gently(mut io: impl Duplex) {
    within(Period::seconds(1), io.shutdown()).await;
    linger(StreamBody::new(ReaderStream::with_capacity(io, 64 * 1024).map_ok(Frame::data))).await;
}
