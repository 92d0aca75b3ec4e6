//! Sorts a connection's WebTransport streams and datagrams by session (draft-ietf-webtrans-http3, RFC 9297).

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use bytes::BufMut;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use h3::error::Code;
use h3::proto::frame::SettingId;
use h3::proto::varint::{BufExt, BufMutExt};
use hostler_core::webtransport::{Arrival, Opened, Receiver, Sender, Streams};
use hostler_core::{Cause, Failure};
use parking_lot::Mutex;
use quinn::{SendDatagramError, SendStream, VarInt, WriteError};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use web_transport_proto::{error_from_http3, error_to_http3};

use super::frames::Frames;

/// What a stream of each kind begins with, before its session's id.
pub const BIDIRECTIONAL: u64 = 0x41;
pub const UNIDIRECTIONAL: u64 = 0x54;
pub const MAX_SESSIONS_SETTING: SettingId = SettingId(0xc671706a);
const SESSION_GONE: u32 = 0x170d7b68;
/// Streams and datagrams that a session has yet to take. Past it, streams wait and datagrams are dropped.
const BACKLOG: usize = 256;

#[derive(Default)]
pub struct Sessions {
    /// By the id of their CONNECT stream.
    open: Mutex<HashMap<u64, mpsc::Sender<Arrival>>>,
    /// Started with the first session, so that other connections never look for datagrams.
    datagrams: OnceLock<AbortOnDropHandle<Option<()>>>,
}

impl Sessions {
    pub fn open(self: &Arc<Self>, quic: &quinn::Connection, id: u64) -> Arc<dyn Streams> {
        let (sender, arrivals) = mpsc::channel(BACKLOG);
        self.open.lock().insert(id, sender);
        let (sessions, connection) = (Arc::downgrade(self), quic.clone());
        let sort = async move {
            loop {
                let mut datagram = connection.read_datagram().await.ok()?;
                let session = datagram
                    .get_var()
                    .ok()
                    .and_then(|quarter| sessions.upgrade()?.find(quarter.checked_mul(4)?));
                // A copy, so that a small datagram does not keep a whole batch of packets.
                session.map(|session| session.try_send(Arrival::Datagram(datagram.to_vec().into())));
                tokio::task::coop::consume_budget().await;
            }
        };
        self.datagrams.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(sort)));
        Arc::new(Session { id, quic: quic.clone(), arrivals: arrivals.into(), sessions: self.clone() })
    }

    fn find(&self, id: u64) -> Option<mpsc::Sender<Arrival>> {
        self.open.lock().get(&id).cloned()
    }

    /// Gives a stream to the session that it names next. With no such session, it is refused.
    pub async fn adopt(&self, mut frames: Frames, send: Option<SendStream>) -> Option<()> {
        let sender = send.map(sender);
        frames.source.stop = Some(Code::from(u64::from(SESSION_GONE)));
        let session = self.find(frames.varint().await.ok()??)?;
        session.send(Arrival::Stream(receiver(frames), sender)).await.ok()
    }
}

struct Session {
    id: u64,
    quic: quinn::Connection,
    arrivals: Mutex<mpsc::Receiver<Arrival>>,
    sessions: Arc<Sessions>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.sessions.open.lock().remove(&self.id);
    }
}

impl Streams for Session {
    fn poll_arrival(&self, cx: &mut Context<'_>) -> Poll<Arrival> {
        // The sender lasts as long as this does.
        std::task::ready!(self.arrivals.lock().poll_recv(cx)).map_or(Poll::Pending, Poll::Ready)
    }

    fn open(&self, is_bidirectional: bool) -> BoxFuture<'static, Option<Opened>> {
        let (quic, mut header) = (self.quic.clone(), Vec::new());
        header.write_var(if is_bidirectional { BIDIRECTIONAL } else { UNIDIRECTIONAL });
        header.write_var(self.id);
        Box::pin(async move {
            let (mut send, receive) = match is_bidirectional {
                true => quic.open_bi().await.map(|(send, receive)| (send, Some(receive))).ok()?,
                false => (quic.open_uni().await.ok()?, None),
            };
            send.write_all(&header).await.ok()?;
            Some((sender(send), receive.map(|receive| receiver(receive.into()))))
        })
    }

    fn send_datagram(&self, data: &[u8]) -> Result<(), Failure> {
        let mut datagram = Vec::with_capacity(data.len() + 8);
        datagram.write_var(self.id / 4);
        datagram.put_slice(data);
        self.quic.send_datagram(datagram.into()).map_err(|error| match error {
            SendDatagramError::TooLarge => Cause::BodyTooLarge.into(),
            SendDatagramError::ConnectionLost(_) => Cause::Closed.into(),
            _ => Cause::Malformed.because("the client takes no datagrams"),
        })
    }
}

fn application_code(code: u64) -> u32 {
    error_from_http3(code).unwrap_or(0)
}

fn receiver(frames: Frames) -> Receiver {
    futures_util::stream::try_unfold(frames, |mut frames| async move {
        match frames.is_at_end().await {
            Ok(true) => Ok(None),
            Ok(false) => Ok(frames.some(u64::MAX).await.ok().map(|chunk| (chunk, frames))),
            Err(_) => Err(frames.source.reset.map_or(0, application_code)),
        }
    })
    .boxed()
}

fn sender(stream: SendStream) -> Box<dyn Sender> {
    Box::new(Outgoing { stream, delivered: None, is_settled: false })
}

struct Outgoing {
    stream: SendStream,
    /// Once it has been finished.
    delivered: Option<BoxFuture<'static, ()>>,
    /// The client has all of it, or has stopped reading.
    is_settled: bool,
}

impl Sender for Outgoing {
    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[u8]) -> Poll<Result<usize, u32>> {
        Pin::new(&mut self.stream).poll_write(cx, data).map_err(|error| match error {
            WriteError::Stopped(code) => {
                self.is_settled = true;
                application_code(code.into())
            }
            _ => 0,
        })
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let finish = || {
            _ = self.stream.finish();
            self.stream.stopped().map(drop).boxed()
        };
        self.delivered.get_or_insert_with(finish).poll_unpin(cx).map(|()| self.is_settled = true)
    }

    fn reset(&mut self, code: u32) {
        _ = self.stream.reset(VarInt::from_u64(error_to_http3(code)).unwrap_or_default());
    }
}

impl Drop for Outgoing {
    /// quinn would end it cleanly, unless the client has stopped it: then it rightly answers with the client's code.
    /// A stream that has been reset already ignores this.
    fn drop(&mut self) {
        if !self.is_settled {
            _ = self.stream.reset(SESSION_GONE.into());
        }
    }
}
