//! 1xx responses on HTTP/1.1, which hyper's server cannot send.
//!
//! hyper flushes its stream only when it has written all that it has, so then they cannot land inside another response.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::session::Line;

/// Between a connection's service and its stream, which are in one task.
#[derive(Default)]
pub(crate) struct Queue {
    is_full: AtomicBool,
    heads: Mutex<Vec<u8>>,
}

impl Line for &Queue {
    /// Waits until the stream has taken it, so that the final response cannot overtake it.
    async fn interim(&mut self, head: http::Response<()>) -> Option<()> {
        let mut wire = format!(
            "HTTP/1.1 {} {}\r\n",
            head.status().as_str(),
            head.status().canonical_reason().unwrap_or("Early Hints")
        )
        .into_bytes();
        for (name, value) in head.headers() {
            wire.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        *self.heads.lock() = [&wire[..], b"\r\n"].concat();
        self.is_full.store(true, Relaxed);
        std::future::poll_fn(
            |_| if self.is_full.load(Relaxed) { Poll::Pending } else { Poll::Ready(Some(())) },
        )
        .await
    }

    /// hyper drops the request then.
    async fn cancelled(&mut self) {
        std::future::pending().await
    }
}

pub(crate) struct Interim<'a, T> {
    pub io: T,
    queue: &'a Queue,
    unsent: Bytes,
}

impl<'a, T: AsyncWrite + Unpin> Interim<'a, T> {
    pub fn new(io: T, queue: &'a Queue) -> Self {
        Self { io, queue, unsent: Bytes::new() }
    }

    #[inline]
    fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.io).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.unsent.advance(written),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Interim<'_, T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Interim<'_, T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_unsent(cx))?;
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unsent(cx))?;
        if self.queue.is_full.load(Relaxed) {
            self.unsent = std::mem::take(&mut *self.queue.heads.lock()).into();
            self.queue.is_full.store(false, Relaxed);
            cx.waker().wake_by_ref();
            ready!(self.poll_unsent(cx))?;
        }
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
