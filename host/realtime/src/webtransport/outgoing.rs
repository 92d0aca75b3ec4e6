//! The sending half of one of a session's streams, from waiting for it to open until the client has all of it.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hostler_core::webtransport::{Opened, Receiver, Sender, Streams};

/// What a chunk takes beyond its bytes.
const CHUNK: usize = 64;

enum Stream {
    Opening { opening: BoxFuture<'static, Option<Opened>>, is_bidirectional: bool },
    Open(Box<dyn Sender>),
}

pub struct Outgoing {
    stream: Stream,
    chunks: VecDeque<Bytes>,
    pub bytes: usize,
    pub is_ended: bool,
    reset: Option<u32>,
}

pub enum Progress {
    /// It is bidirectional, and has opened.
    Readable(Receiver),
    /// The client has stopped reading, with this code.
    Stopped(u32),
    Done,
}

impl Outgoing {
    pub fn open(sender: Box<dyn Sender>) -> Self {
        Self::of(Stream::Open(sender))
    }

    pub fn opening(streams: &dyn Streams, is_bidirectional: bool) -> Self {
        Self::of(Stream::Opening { opening: streams.open(is_bidirectional), is_bidirectional })
    }

    fn of(stream: Stream) -> Self {
        Self { stream, chunks: VecDeque::new(), bytes: 0, is_ended: false, reset: None }
    }

    /// Until it is open: 1 if it is bidirectional, and 0 if not.
    pub fn kind_to_open(&self) -> Option<usize> {
        match self.stream {
            Stream::Opening { is_bidirectional, .. } => Some(is_bidirectional.into()),
            Stream::Open(_) => None,
        }
    }

    pub fn write(&mut self, data: Bytes, is_last: bool) {
        if !self.is_ended && !data.is_empty() {
            self.bytes += data.len() + CHUNK;
            self.chunks.push_back(data);
        }
        self.is_ended |= is_last;
    }

    pub fn reset(&mut self, code: u32) {
        self.reset = Some(code);
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Progress> {
        let sender = match &mut self.stream {
            Stream::Open(sender) => sender,
            Stream::Opening { opening, .. } => {
                let Some((sender, receiver)) = ready!(opening.poll_unpin(cx)) else {
                    return Poll::Ready(Progress::Done);
                };
                self.stream = Stream::Open(sender);
                return receiver
                    .map_or_else(|| self.poll(cx), |receiver| Poll::Ready(Progress::Readable(receiver)));
            }
        };
        if let Some(code) = self.reset {
            sender.reset(code);
            return Poll::Ready(Progress::Done);
        }
        while let Some(chunk) = self.chunks.front_mut() {
            match ready!(sender.poll_write(cx, chunk)) {
                Ok(written) => {
                    chunk.advance(written);
                    self.bytes -=
                        written + self.chunks.pop_front_if(|chunk| chunk.is_empty()).map_or(0, |_| CHUNK);
                }
                Err(code) => return Poll::Ready(Progress::Stopped(code)),
            }
        }
        if self.is_ended { sender.poll_finish(cx).map(|()| Progress::Done) } else { Poll::Pending }
    }
}
