//! HTTP/2 and HTTP/3 frames by hand, since no client library would send these.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::connections::plain;
use crate::support::Host;

pub const AUTHORITY: &str = "probe.localhost";

/// HPACK and QPACK agree on a short literal value: the name's index, the length, the text.
fn literal(name: u8, value: &str) -> Vec<u8> {
    [&[name, value.len() as u8], value.as_bytes()].concat()
}

pub mod http2 {
    use super::*;

    pub const DATA: u8 = 0;
    pub const HEADERS: u8 = 1;
    pub const RST_STREAM: u8 = 3;
    pub const SETTINGS: u8 = 4;
    pub const PING: u8 = 6;
    pub const GOAWAY: u8 = 7;
    pub const CONTINUATION: u8 = 9;

    pub async fn connect(host: &Host) -> TcpStream {
        let mut io = plain(host).await;
        io.set_nodelay(true).unwrap();
        io.write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(SETTINGS, 0, 0, &[])[..]].concat())
            .await
            .unwrap();
        io
    }

    pub fn header(kind: u8, flags: u8, stream: u32, length: usize) -> Vec<u8> {
        [&(length as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes()].concat()
    }

    pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
        [&header(kind, flags, stream, payload.len()), payload].concat()
    }

    pub fn get(stream: u32, path: &str) -> Vec<u8> {
        let (get_over_http, end_of_head_and_stream) = (vec![0x82, 0x86], 0x5);
        let fields = [get_over_http, literal(0x01, AUTHORITY), literal(0x04, path)].concat();
        frame(HEADERS, end_of_head_and_stream, stream, &fields)
    }

    pub fn cancel(stream: u32) -> Vec<u8> {
        frame(RST_STREAM, 0, stream, &u32::from(h2::Reason::CANCEL).to_be_bytes())
    }

    /// The payload of the next frame of this kind, unless the connection ends first.
    pub async fn next(io: &mut TcpStream, kind: u8) -> Option<Vec<u8>> {
        loop {
            let mut header = [0; 9];
            io.read_exact(&mut header).await.ok()?;
            let mut payload = vec![0; u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize];
            io.read_exact(&mut payload).await.ok()?;
            if header[3] == kind {
                return Some(payload);
            }
        }
    }

    /// Returns once the server has read `frames`, or with `None` if it hangs up.
    pub async fn deliver(io: &mut TcpStream, frames: impl Iterator<Item = Vec<u8>>) -> Option<()> {
        let wire: Vec<u8> = frames.chain([frame(PING, 0, 0, &[0; 8])]).flatten().collect();
        io.write_all(&wire).await.ok()?;
        next(io, PING).await.map(drop)
    }
}

pub mod http3 {
    use super::*;

    pub const DATA: u8 = 0;
    pub const HEADERS: u8 = 1;
    pub const SETTINGS: u8 = 4;

    pub fn header(kind: u8, length: usize) -> Vec<u8> {
        [&[kind][..], &(length as u64 | 0b11 << 62).to_be_bytes()].concat()
    }

    pub fn get(path: &str) -> Vec<u8> {
        let get_over_https = vec![0, 0, 0xd1, 0xd7];
        let fields = [get_over_https, literal(0x50, AUTHORITY), literal(0x51, path)].concat();
        [header(HEADERS, fields.len()), fields].concat()
    }

    pub async fn open(quic: &quinn::Connection, start: &[u8]) -> (quinn::SendStream, quinn::RecvStream) {
        let (mut send, receive) = quic.open_bi().await.unwrap();
        send.write_all(start).await.unwrap();
        (send, receive)
    }
}
