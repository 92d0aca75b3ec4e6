//! A WebSocket on any protocol's tunnel. yawc frames and inflates. Fragments are joined here, where what they hold
//! can be charged to the tenant.

use std::io;
use std::pin::Pin;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::{FutureExt, SinkExt};
use hostler_core::realtime::{Ending, Event, Output};
use hostler_core::{Period, Tunnel, within};
use http::HeaderValue;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};
use yawc::streaming::Streaming;
use yawc::{CompressionLevel, DeflatePool, Frame, OpCode, Role, WebSocket, WebSocketError};

use crate::link::Link;
use crate::session::{Session, Wire};
use crate::{Options, code};

/// What an idle connection keeps for reading. A larger message grows it for a moment.
const READ_BUFFER: usize = 4096;
/// Smaller messages gain too little from deflate.
const DEFLATE_FROM: usize = 256;
/// RFC 6455 §5.5.
const MAX_CONTROL: usize = 125;
/// How long a client has to answer a close, and then to stop sending.
const CLOSING: Period = Period::seconds(2);

pub fn settings(options: &Options) -> yawc::Options {
    // With no context kept between messages, an idle connection needs none of deflate's 370 KiB.
    static POOL: LazyLock<DeflatePool> = LazyLock::new(|| DeflatePool::new(16));
    // yawc refuses a frame of exactly its limit.
    let most = usize::try_from(options.max_message.as_u64()).unwrap_or(usize::MAX).min(1 << 32) + 1;
    let plain = yawc::Options::default()
        .with_limits(most, most)
        .with_read_buffer_capacity(READ_BUFFER)
        .with_write_buffer_capacity(512);
    if !options.deflate {
        return plain;
    }
    plain
        .with_compression_level(CompressionLevel::fast())
        .server_no_context_takeover()
        .client_no_context_takeover()
        .with_deflate_pool(POOL.clone())
        .with_compression_threshold(DEFLATE_FROM)
}

pub async fn run(session: Session, mut tunnel: Tunnel, extensions: Option<HeaderValue>) {
    let (settings, most, ping) =
        session.options(|options| (settings(options), options.max_message.as_u64(), options.ping.get()));
    let received = &AtomicUsize::new(0);
    let extensions = extensions.as_ref().and_then(|agreed| agreed.to_str().ok());
    let io = Counting { io: &mut tunnel, received };
    let Ok(socket) = WebSocket::from_stream_with_extensions(io, Role::Server, extensions, settings)
        .map(WebSocket::into_streaming)
    else {
        return;
    };
    let pulse = Pulse { timer: Box::pin(sleep(ping)), period: ping, heard: 0, has_pinged: false };
    let mut wire =
        Socket { socket, received, framed: 0, message: None, most, unflushed: 0, pulse, has_closed: false };
    session.run(&mut wire).await;
    drop(wire);
    // Closing with unread bytes would reset the connection, and the client could lose the close frame.
    Box::pin(within(CLOSING, async {
        tunnel.shutdown().await?;
        tokio::io::copy(&mut tunnel, &mut tokio::io::sink()).await
    }))
    .await;
}

struct Socket<'a> {
    socket: Streaming<Counting<'a>>,
    /// Bytes from the client in all, and up to about the end of its last frame.
    received: &'a AtomicUsize,
    framed: usize,
    /// The fragments so far, and whether they are text.
    message: Option<(Vec<u8>, bool)>,
    most: u64,
    unflushed: usize,
    pulse: Pulse,
    /// yawc has queued a close frame of its own, in answer to the client's or to a broken frame. It is never sent,
    /// since it may have the wrong code or be too long, so from then on yawc is neither read nor asked for room.
    has_closed: bool,
}

struct Pulse {
    timer: Pin<Box<Sleep>>,
    period: Duration,
    heard: usize,
    has_pinged: bool,
}

impl Socket<'_> {
    fn join(&mut self, frame: Frame) -> Result<Option<Event>, Ending> {
        self.has_closed |= frame.opcode() == OpCode::Close;
        // yawc checks only pings.
        if frame.opcode().is_control() && frame.payload().len() > MAX_CONTROL {
            return Err(code::ending(code::PROTOCOL, "the control frame is too large"));
        }
        let is_last = frame.is_fin();
        let (mut data, is_text) = match (frame.opcode(), self.message.take()) {
            (opcode @ (OpCode::Text | OpCode::Binary), None) => (Vec::new(), opcode == OpCode::Text),
            (OpCode::Continuation, Some(message)) => message,
            (OpCode::Ping | OpCode::Pong, message) => {
                self.message = message;
                return Ok(None);
            }
            (OpCode::Close, _) => {
                let code = frame.close_code().map_or(code::NO_CODE, |code| u16::from(code).into());
                return Err(code::ending(code, frame.close_reason().ok().flatten().unwrap_or_default()));
            }
            _ => return Err(code::ending(code::PROTOCOL, "the fragments are out of order")),
        };
        if (data.len() + frame.payload().len()) as u64 > self.most {
            return Err(code::ending(code::TOO_LARGE, "the message is too large"));
        }
        data.extend_from_slice(frame.payload());
        Ok(match (is_last, is_text) {
            (true, true) => Some(Event::Text(
                String::from_utf8(data).map_err(|_| code::ending(code::NOT_UTF8, "the text is not UTF-8"))?,
            )),
            (true, false) => Some(Event::Binary(data)),
            (false, _) => {
                self.message = Some((data, is_text));
                None
            }
        })
    }

    fn broken(&mut self, error: &WebSocketError) -> Ending {
        self.has_closed = true;
        match error {
            WebSocketError::IoError(error) if error.kind() == io::ErrorKind::InvalidInput => {
                code::ending(code::PROTOCOL, "the message does not inflate")
            }
            WebSocketError::ConnectionClosed | WebSocketError::IoError(_) => code::lost(),
            WebSocketError::FrameTooLarge => code::ending(code::TOO_LARGE, "the message is too large"),
            WebSocketError::InvalidUTF8 => code::ending(code::NOT_UTF8, "the text is not UTF-8"),
            error => code::ending(code::PROTOCOL, &error.to_string()),
        }
    }

    /// Pings a silent client, and gives up on one that stays silent.
    fn poll_pulse(&mut self, cx: &mut Context<'_>) -> Result<(), Ending> {
        let pulse = &mut self.pulse;
        while pulse.timer.poll_unpin(cx).is_ready() {
            pulse.timer.as_mut().reset(Instant::now() + pulse.period);
            let received = self.received.load(Relaxed);
            let is_silent = std::mem::replace(&mut pulse.heard, received) == received;
            if std::mem::replace(&mut pulse.has_pinged, is_silent) && is_silent {
                return Err(code::ending(code::GOING_AWAY, "it did not answer a ping"));
            }
            if is_silent {
                self.socket.start_send_unpin(Frame::ping("")).map_err(|_| code::lost())?;
                self.unflushed += 1;
            }
        }
        Ok(())
    }
}

impl Wire for Socket<'_> {
    /// Every ping is answered, so reading on would let a client that never reads fill the memory.
    const READS_WHILE_BEHIND: bool = false;

    fn poll_fill(&mut self, cx: &mut Context<'_>, link: &Link) -> Poll<Result<(), Ending>> {
        // Nothing may follow a close frame.
        while !self.has_closed {
            ready!(self.socket.poll_ready_unpin(cx)).map_err(|_| code::lost())?;
            let Some(Output::Message(message)) = link.pop() else { break };
            // An empty message needs a flush too.
            self.unflushed = message.data.len() + 1;
            let frame = if message.is_text { Frame::text(message.data) } else { Frame::binary(message.data) };
            self.socket.start_send_unpin(frame).map_err(|_| code::lost())?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Ending>> {
        if self.unflushed > 0 {
            ready!(self.socket.poll_flush_unpin(cx)).map_err(|_| code::lost())?;
            self.unflushed = 0;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_event(&mut self, cx: &mut Context<'_>, _: &Link) -> Poll<Result<Event, Ending>> {
        loop {
            let Poll::Ready(frame) = self.socket.poll_next_frame(cx) else {
                self.poll_pulse(cx)?;
                return Poll::Pending;
            };
            let frame = frame.map_err(|error| self.broken(&error))?;
            self.framed = self.received.load(Relaxed);
            if let Some(event) = self.join(frame)? {
                return Poll::Ready(Ok(event));
            }
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            ready!(self.socket.poll_ready_unpin(cx)).map_err(|_| code::lost())?;
        }
    }

    fn buffered(&self) -> usize {
        self.received.load(Relaxed) - self.framed
            + self.message.as_ref().map_or(0, |(data, _)| data.len())
            + self.unflushed
    }

    async fn close(&mut self, ending: &Ending) {
        let frame = match ending.code {
            code::LOST => return,
            code::NO_CODE => Frame::from((OpCode::Close, "")),
            code => Frame::close((code as u16).into(), &ending.reason),
        };
        // Not `send`, which would let yawc's own close frame out first.
        if self.socket.start_send_unpin(frame).is_ok()
            && self.socket.flush().await.is_ok()
            && !self.has_closed
        {
            let answer = async {
                while self.socket.next_frame().await.is_ok_and(|frame| !frame.opcode().is_control()) {}
            };
            within(CLOSING, answer).await;
        }
    }
}

struct Counting<'a> {
    io: &'a mut Tunnel,
    received: &'a AtomicUsize,
}

impl AsyncRead for Counting<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        // Only the session's own task counts.
        self.received.store(self.received.load(Relaxed) + buf.filled().len() - before, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Counting<'_> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
