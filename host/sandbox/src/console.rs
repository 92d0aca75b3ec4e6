//! A guest's stdout and stderr, line by line into its app's log. Writing never waits.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hostler_core::Exchange;
use hostler_core::log::{Kind, Log, MAX_ENTRY};
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

/// The most that one write takes, which bounds the time that the host spends on it.
const MAX_WRITE: usize = 16 * 1024;

/// With twice this much at most from each end of stderr, an entry has room for the backtrace.
const LAST_WORDS: usize = 1024;

pub struct Console {
    log: Arc<Log>,
    component: Arc<str>,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    exchange: Option<Arc<Exchange>>,
    /// The unfinished lines of stdout and stderr.
    lines: [Vec<u8>; 2],
    /// The start and the end of what this request has written to stderr.
    stderr: [String; 2],
}

impl Console {
    pub fn new(log: Arc<Log>, component: Arc<str>) -> Arc<Self> {
        Arc::new(Self { log, component, open: Mutex::default() })
    }

    pub fn stream(self: &Arc<Self>, kind: Kind) -> Stream {
        Stream { console: self.clone(), kind }
    }

    /// Files what follows under another request.
    pub fn attend(&self, exchange: Option<Arc<Exchange>>) {
        let mut open = self.open.lock();
        self.end_line(&mut open, Kind::Stdout);
        self.end_line(&mut open, Kind::Stderr);
        (open.exchange, open.stderr) = (exchange, Default::default());
    }

    /// For the entry of a trap. Some runtimes give their reason first, and others last.
    pub fn last_words(&self) -> String {
        let mut open = self.open.lock();
        self.end_line(&mut open, Kind::Stderr);
        open.stderr.concat()
    }

    fn write(&self, kind: Kind, bytes: &[u8]) {
        let mut open = self.open.lock();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let line = &mut open.lines[usize::from(kind == Kind::Stderr)];
            line.extend_from_slice(piece);
            if line.ends_with(b"\n") || line.len() >= MAX_ENTRY {
                self.end_line(&mut open, kind);
            }
        }
    }

    fn end_line(&self, open: &mut Open, kind: Kind) {
        let line = &mut open.lines[usize::from(kind == Kind::Stderr)];
        if !line.trim_ascii_end().is_empty() {
            let text = String::from_utf8_lossy(line.trim_ascii_end());
            self.log.record(kind, &self.component, open.exchange.as_deref(), &text);
            if kind == Kind::Stderr {
                // Concealed before it is cut, so that no part of a secret is left.
                let text = self.log.conceal(&text);
                let kept = &mut open.stderr[usize::from(open.stderr[0].len() >= LAST_WORDS)];
                kept.extend(["\nstderr: ", &text[..text.floor_char_boundary(LAST_WORDS)]]);
                while let Some(next) = open.stderr[1]
                    .get(1..)
                    .and_then(|rest| rest.find('\n'))
                    .filter(|_| open.stderr[1].len() > LAST_WORDS)
                {
                    open.stderr[1].drain(..=next);
                }
            }
        }
        line.clear();
    }
}

#[derive(Clone)]
pub struct Stream {
    console: Arc<Console>,
    kind: Kind,
}

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stream {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for Stream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.console.write(self.kind, &bytes[..bytes.len().min(MAX_WRITE)]);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE)
    }
}

#[async_trait::async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let length = bytes.len().min(MAX_WRITE);
        self.console.write(self.kind, &bytes[..length]);
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
