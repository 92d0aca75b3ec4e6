//! HTTP/2, on h2 directly, because hyper's server can neither join writes nor send interim responses.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use hostler_core::{Cause, Failure, Period, within};
use http::HeaderMap;
use http::response::Parts;
use http_body::Frame;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::coalesce::Coalesce;
use crate::multiplex::{self, Sink};
use crate::options::{CONNECTION_WINDOW, STREAM_WINDOW};
use crate::session::{Line, Session};
use crate::tunnel::Connect;
use crate::watchdog::{Order, Watchdog};

/// Up to here, the last chunk of a body is queued without asking for room: it is in memory already.
const SMALL_TAIL: usize = 16 * 1024;

pub(crate) async fn serve(io: impl AsyncRead + AsyncWrite + Unpin, session: &Arc<Session>) -> Option<()> {
    let (limits, timeouts) = (&session.rules.limits, &session.rules.timeouts);
    let (io, output) = Coalesce::pair(io);
    let mut handshake = pin!(
        h2::server::Builder::new()
            .max_concurrent_streams(limits.streams.get())
            .max_header_list_size(limits.head())
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            // A client that gives up on every stream at once is not a reset flood.
            .max_pending_accept_reset_streams(limits.streams.get() as usize)
            .enable_connect_protocol()
            .handshake::<_, Bytes>(io)
    );
    let handshake = poll_fn(|cx| {
        let outcome = handshake.as_mut().poll(cx);
        if outcome.is_pending() {
            _ = output.poll_send(cx);
        }
        outcome
    });
    let mut connection = session.shared.until_drain(within(timeouts.handshake, handshake)).await??.ok()?;

    let mut watchdog = Watchdog::new(session);
    poll_fn(|cx| {
        loop {
            match connection.poll_accept(cx) {
                Poll::Ready(Some(Ok((mut request, head)))) => {
                    if let Some(protocol) = request.extensions_mut().remove::<h2::ext::Protocol>() {
                        request.extensions_mut().insert(Connect::to(protocol.as_str()));
                    }
                    let mut sink = Outgoing { head, body: None, stall: timeouts.stall, is_ended: false };
                    let session = session.clone();
                    multiplex::start(async move {
                        multiplex::send(session.respond(request.map(Incoming), &mut sink).await?, &mut sink)
                            .await
                    });
                }
                Poll::Ready(_) => return Poll::Ready(Some(())),
                Poll::Pending => {
                    let was_full = output.is_full();
                    match output.poll_send(cx) {
                        Poll::Ready(Err(_)) => return Poll::Ready(None),
                        Poll::Ready(Ok(())) if was_full => continue,
                        _ => {}
                    }
                    match ready!(watchdog.poll(cx)) {
                        Order::Close => connection.graceful_shutdown(),
                        Order::Abort => return Poll::Ready(None),
                    }
                }
            }
        }
    })
    .await?;
    drop(connection);
    // After a protocol error, the GOAWAY that names it may still be in the buffer.
    within(timeouts.handshake, poll_fn(|cx| output.poll_send(cx))).await?.ok()
}

struct Incoming(RecvStream);

impl http_body::Body for Incoming {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = match ready!(self.0.poll_data(cx)) {
            Some(data) => Some(data.and_then(|data| {
                self.0.flow_control().release_capacity(data.len())?;
                Ok(Frame::data(data))
            })),
            None => {
                ready!(self.0.poll_trailers(cx)).transpose().map(|trailers| trailers.map(Frame::trailers))
            }
        };
        Poll::Ready(frame.map(|frame| frame.map_err(|error| Cause::Closed.because(error.to_string()))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}

struct Outgoing {
    head: SendResponse<Bytes>,
    body: Option<SendStream<Bytes>>,
    stall: Period,
    is_ended: bool,
}

impl Sink for Outgoing {
    async fn head(&mut self, head: Parts, is_last: bool) -> Option<()> {
        self.body = Some(self.head.send_response(http::Response::from_parts(head, ()), is_last).ok()?);
        self.is_ended = is_last;
        Some(())
    }

    async fn data(&mut self, mut data: Bytes, is_last: bool) -> Option<()> {
        let body = self.body.as_mut()?;
        let must_wait = data.len() > if is_last { SMALL_TAIL } else { 0 };
        while must_wait && !data.is_empty() {
            body.reserve_capacity(data.len());
            while body.capacity() == 0 {
                within(self.stall, poll_fn(|cx| body.poll_capacity(cx))).await??.ok()?;
            }
            if body.capacity() >= data.len() {
                break;
            }
            body.send_data(data.split_to(body.capacity().min(data.len())), false).ok()?;
        }
        if is_last || !data.is_empty() {
            body.send_data(data, is_last).ok()?;
        }
        self.is_ended = is_last;
        Some(())
    }

    async fn end(&mut self, trailers: Option<HeaderMap>) -> Option<()> {
        let Some(trailers) = trailers else { return self.data(Bytes::new(), true).await };
        self.body.as_mut()?.send_trailers(trailers).ok()?;
        self.is_ended = true;
        Some(())
    }
}

impl Line for Outgoing {
    async fn interim(&mut self, head: http::Response<()>) -> Option<()> {
        self.head.send_informational(head).ok()
    }

    async fn cancelled(&mut self) {
        _ = poll_fn(|cx| match &mut self.body {
            Some(body) => body.poll_reset(cx),
            None => self.head.poll_reset(cx),
        })
        .await;
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        if !self.is_ended {
            self.head.send_reset(Reason::INTERNAL_ERROR);
        }
    }
}
