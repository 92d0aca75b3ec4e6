//! A WebSocket client on H1 that verifies what it receives.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::SinkExt;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_rustls::TlsConnector;
use yawc::{DeflatePool, Frame, OpCode, Options, Role, WebSocket};

use super::client::{SERVER_NAME, tcp, tls};
use crate::cpu::field;
use crate::rig::Rig;

const HANDSHAKE: &str = "connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\n\
    sec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==\r\n";
/// As browsers word it.
const OFFER: &str = "sec-websocket-extensions: permessage-deflate; client_max_window_bits\r\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Plain,
    Tls,
    TlsDeflate,
}

trait Io: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

pub struct Dialer {
    address: SocketAddr,
    tls: Option<TlsConnector>,
    options: Options,
}

impl Dialer {
    pub fn new(address: SocketAddr, wire: Wire, rig: &Rig) -> Result<Self> {
        let tls = (wire != Wire::Plain).then(|| tls("http/1.1", rig.certificate.clone())).transpose()?;
        let mut options = Options::default();
        if wire == Wire::TlsDeflate {
            // A compressor for each of thousands of clients would take gigabytes.
            options = options.with_low_latency_compression().with_deflate_pool(DeflatePool::new(1));
        }
        Ok(Self { address, tls: tls.map(|config| Arc::new(config).into()), options })
    }

    /// yawc's own handshake does not tell whether the server has agreed to deflate.
    pub async fn open(&self, path: &str) -> Result<Socket> {
        let stream = tcp(self.address).await?;
        let stream: Box<dyn Io> = match &self.tls {
            Some(tls) => Box::new(tls.connect(SERVER_NAME.try_into()?, stream).await?),
            None => Box::new(stream),
        };
        let mut stream = BufReader::with_capacity(512, stream);
        let deflates = self.options.compression.is_some();
        let offer = if deflates { OFFER } else { "" };
        let request = format!("GET {path} HTTP/1.1\r\nhost: {}\r\n{HANDSHAKE}{offer}\r\n", self.address);
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;

        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(stream.read_line(&mut head).await? > 0, "the server hung up during the handshake");
        }
        head.make_ascii_lowercase();
        let agreed = field(&head, "sec-websocket-extensions");
        let is_accepted = head.starts_with("http/1.1 101") && agreed.is_some() == deflates;
        ensure!(is_accepted, "the handshake is answered with {head:?}");
        Ok(Socket(WebSocket::from_stream_with_extensions(
            stream,
            Role::Client,
            agreed,
            self.options.clone(),
        )?))
    }
}

pub struct Socket(WebSocket<BufReader<Box<dyn Io>>>);

impl Socket {
    pub async fn send(&mut self, text: &Bytes) -> Result<()> {
        Ok(self.0.send(Frame::text(text.clone())).await?)
    }

    /// Fails unless the next message is this text.
    pub async fn expect(&mut self, text: &[u8]) -> Result<()> {
        loop {
            let frame = self.0.next_frame().await.context("a socket broke")?;
            let (opcode, payload) = (frame.opcode(), frame.payload());
            if opcode != OpCode::Ping {
                ensure!(opcode == OpCode::Text && payload == text, "a socket got {opcode:?} {payload:?}");
                return Ok(());
            }
        }
    }

    pub async fn echo(&mut self, text: &Bytes) -> Result<()> {
        self.send(text).await?;
        self.expect(text).await
    }
}
