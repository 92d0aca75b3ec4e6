//! A WebTransport session's streams and datagrams, as the transport hands them over. Error codes are the application's.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::Failure;

/// Its chunks, or the code that it was reset with. Dropped early, it asks the client to stop.
pub type Receiver = BoxStream<'static, Result<Bytes, u32>>;

/// An error is the code with which the client stopped reading. Dropped before its end, it resets the stream.
pub trait Sender: Send {
    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[u8]) -> Poll<Result<usize, u32>>;
    /// Ready when the client has all of it.
    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<()>;
    fn reset(&mut self, code: u32);
}

pub enum Arrival {
    Stream(Receiver, Option<Box<dyn Sender>>),
    Datagram(Bytes),
}

pub type Opened = (Box<dyn Sender>, Option<Receiver>);

pub trait Streams: Send + Sync {
    fn poll_arrival(&self, cx: &mut Context<'_>) -> Poll<Arrival>;
    /// Waits while the client allows no more. `None` if the connection is lost.
    fn open(&self, is_bidirectional: bool) -> BoxFuture<'static, Option<Opened>>;
    fn send_datagram(&self, data: &[u8]) -> Result<(), Failure>;
}
