//! One long `POST /echo`, whose answer is read and verified while the request is still being sent.

use std::convert::Infallible;
use std::hash::{DefaultHasher, Hasher};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use http::header::{CONTENT_LENGTH, HOST};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Frame};

use super::client::{Client, Connection, H3Sender};
use crate::rig::Rig;
use crate::workload::{Protocol, Workload};

const TIMEOUT: Duration = Duration::from_secs(300);

/// The noise that an upload repeats. Its length is prime, so that no buffer's size hides a misplaced chunk.
static BLOCK: LazyLock<Bytes> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    let mut next = || {
        hasher.write_u8(0);
        hasher.finish() as u8
    };
    (0..65_521).map(|_| next()).collect()
});

pub async fn echo(address: SocketAddr, protocol: Protocol, length: usize, rig: &Rig) -> Result<()> {
    let path = Workload::Echo.path();
    let request = match protocol {
        Protocol::H1 | Protocol::H1Tls => Request::post(path).header(HOST, address.to_string()),
        Protocol::H2 | Protocol::H3 => Request::post(format!("https://{address}{path}")),
    };
    let request = request.header(CONTENT_LENGTH, length).body(Upload { left: length })?;

    let client = Client::new(protocol, address, rig.certificate.clone())?;
    let exchange = async { exchange(client.connect().await?, request).await };
    let received = tokio::time::timeout(TIMEOUT, exchange).await.context("the echo did not end")??;
    ensure!(received == length, "the body has {received} bytes, not {length}");
    client.close().await;
    Ok(())
}

/// Returns the length of the answer.
async fn exchange(mut connection: Connection, request: Request<Upload>) -> Result<usize> {
    let mut response = match &mut connection {
        Connection::H1(sender) => sender.send_request(request.map(Either::Right)).await?,
        Connection::H2(sender) => sender.send_request(request.map(Either::Right)).await?,
        Connection::H3(sender) => return exchange_h3(sender, request).await,
    };
    ensure!(response.status() == StatusCode::OK, "the status is {}", response.status());
    let mut received = 0;
    while let Some(frame) = response.frame().await {
        received = verify(received, frame?.into_data().unwrap_or_default())?;
    }
    Ok(received)
}

async fn exchange_h3(sender: &mut H3Sender, request: Request<Upload>) -> Result<usize> {
    let (head, upload) = request.into_parts();
    let (mut outgoing, mut incoming) = sender.send_request(Request::from_parts(head, ())).await?.split();
    let send = async {
        for chunk in upload {
            outgoing.send_data(chunk).await?;
        }
        anyhow::Ok(outgoing.finish().await?)
    };
    let receive = async {
        let status = incoming.recv_response().await?.status();
        ensure!(status == StatusCode::OK, "the status is {status}");
        let mut received = 0;
        while let Some(chunk) = incoming.recv_data().await? {
            received = verify(received, chunk)?;
        }
        Ok(received)
    };
    Ok(tokio::try_join!(receive, send)?.0)
}

/// Compares `data` with what was sent from `offset` on, and returns the offset after it.
fn verify(mut offset: usize, mut data: impl Buf) -> Result<usize> {
    while data.has_remaining() {
        let sent = &BLOCK[offset % BLOCK.len()..];
        let count = sent.len().min(data.chunk().len());
        ensure!(data.chunk()[..count] == sent[..count], "the echo is wrong after byte {offset}");
        data.advance(count);
        offset += count;
    }
    Ok(offset)
}

pub struct Upload {
    left: usize,
}

impl Iterator for Upload {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let count = self.left.min(BLOCK.len());
        self.left -= count;
        (count > 0).then(|| BLOCK.slice(..count))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.next().map(|chunk| Ok(Frame::data(chunk))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_may_be_cut_anywhere_but_not_shifted() {
        let sent: Vec<u8> = Upload { left: 200_000 }.flatten().collect();
        assert_eq!(sent.chunks(70_000).try_fold(0, verify).unwrap(), 200_000);
        assert!(verify(0, &sent[65_536..]).is_err());
    }
}
