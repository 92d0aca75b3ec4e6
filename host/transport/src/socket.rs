//! A TCP or Unix stream that tells the watchdog what it is doing.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use hostler_core::Protocol;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

use crate::watchdog::Activity;

pub(crate) type Stream = tokio_util::either::Either<TcpStream, UnixStream>;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
/// Up to here, joining the slices and calling `send` is cheaper than `writev`.
const SMALL_WRITE: usize = 1536;

pub(crate) struct Socket {
    stream: Stream,
    activity: Arc<Activity>,
    /// Read while sniffing, and not yet handed on.
    ahead: BytesMut,
}

impl Socket {
    pub fn new(stream: Stream, activity: Arc<Activity>) -> Self {
        Self { stream, activity, ahead: BytesMut::new() }
    }

    /// Tells cleartext HTTP/2 from HTTP/1 by the first bytes, which stay to be read.
    pub async fn sniff(&mut self) -> io::Result<Protocol> {
        self.ahead.reserve(2048);
        while !self.ahead.starts_with(HTTP2_PREFACE) {
            if !HTTP2_PREFACE.starts_with(&self.ahead) || self.stream.read_buf(&mut self.ahead).await? == 0 {
                return Ok(Protocol::Http1);
            }
        }
        Ok(Protocol::Http2)
    }

    fn wrote(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if outcome.is_pending() && self.activity.wants_reset() {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        self.activity.wrote(outcome.is_ready());
        outcome
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let (true, Stream::Left(tcp)) = (self.activity.wants_reset(), &self.stream) {
            _ = socket2::SockRef::from(tcp).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.ahead.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        } else {
            let length = self.ahead.len().min(buf.remaining());
            buf.put_slice(&self.ahead[..length]);
            self.ahead.advance(length);
            if self.ahead.is_empty() {
                self.ahead = BytesMut::new();
            }
        }
        self.activity.read();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.wrote(outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [only] = slices {
            return self.poll_write(cx, only);
        }
        if slices.iter().map(|slice| slice.len()).sum::<usize>() <= SMALL_WRITE {
            let mut joined = [0; SMALL_WRITE];
            let length = io::Write::write_vectored(&mut &mut joined[..], slices)?;
            return self.poll_write(cx, &joined[..length]);
        }
        let outcome = match &mut self.stream {
            Stream::Left(tcp) => Pin::new(tcp).poll_write_vectored(cx, slices),
            Stream::Right(unix) => Pin::new(unix).poll_write_vectored(cx, slices),
        };
        self.wrote(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
