//! Joins HTTP/2 frames into large writes.
//!
//! h2 flushes after every DATA frame, which costs a TLS record and a system call each. Here a flush does nothing,
//! and the connection's task sends the buffer once it has no more to do.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) const CAPACITY: usize = 128 * 1024;

/// h2 owns one handle and the connection's task keeps the other, so the lock is never contended.
pub(crate) struct Coalesce<T>(Arc<Mutex<Inner<T>>>);

struct Inner<T> {
    io: T,
    buffer: BytesMut,
}

impl<T: AsyncWrite + Unpin> Coalesce<T> {
    pub fn pair(io: T) -> (Self, Self) {
        let inner = Arc::new(Mutex::new(Inner { io, buffer: BytesMut::new() }));
        (Self(inner.clone()), Self(inner))
    }

    pub fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_send(cx)
    }

    /// Whether h2 may be waiting for room.
    pub fn is_full(&self) -> bool {
        self.0.lock().buffer.len() >= CAPACITY
    }
}

impl<T: AsyncWrite + Unpin> Inner<T> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.buffer.is_empty() {
            match ready!(Pin::new(&mut self.io).poll_write(cx, &self.buffer))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                // An idle connection keeps no buffer.
                written if written == self.buffer.len() => self.buffer = BytesMut::new(),
                written => self.buffer.advance(written),
            }
        }
        Pin::new(&mut self.io).poll_flush(cx)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Coalesce<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().io).poll_read(cx, buf)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Coalesce<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut inner = self.0.lock();
        if inner.buffer.len() >= CAPACITY {
            ready!(inner.poll_send(cx))?;
        }
        let room = CAPACITY - inner.buffer.len();
        let total = slices.iter().map(|slice| slice.len()).sum::<usize>().min(room);
        // One large frame is nearly always followed by more.
        inner.buffer.reserve(if total > 8192 { room } else { total });
        let mut left = total;
        for slice in slices {
            let length = slice.len().min(left);
            inner.buffer.extend_from_slice(&slice[..length]);
            left -= length;
        }
        Poll::Ready(Ok(total))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut inner = self.0.lock();
        ready!(inner.poll_send(cx))?;
        Pin::new(&mut inner.io).poll_shutdown(cx)
    }
}
