//! The client's side of a connection. It is here so that both sides read frames under the same bounds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use h3::error::Code;
use hostler_core::{Cause, Failure, Period, Request, Response};
use http_body::Body as _;
use tokio_util::task::AbortOnDropHandle;

use super::fields;
use super::frames::{Fault, Frames, GOAWAY, HEADERS, SETTINGS};
use super::stream::{Incoming, Outgoing, Side, UNEXPECTED};
use crate::{Limits, multiplex};

/// Interim responses before the final one.
const MAX_INTERIM: usize = 16;

pub struct Http3Client {
    quic: quinn::Connection,
    limits: Limits,
    stall: Period,
    is_going_away: Arc<AtomicBool>,
    _control: (quinn::SendStream, AbortOnDropHandle<()>),
}

impl Side for Http3Client {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn quic(&self) -> &quinn::Connection {
        &self.quic
    }
}

impl Drop for Http3Client {
    fn drop(&mut self) {
        self.quic.close(super::varint(Code::H3_NO_ERROR), b"");
    }
}

impl Http3Client {
    /// `stall` bounds each wait for the server to take more of a request.
    pub async fn start(quic: quinn::Connection, stall: Period) -> Option<Arc<Self>> {
        let mut control = quic.open_uni().await.ok()?;
        // The stream's type, and settings that are all at their defaults.
        control.write_all(&[0, SETTINGS as u8, 0]).await.ok()?;
        let is_going_away = Arc::<AtomicBool>::default();
        let listening = AbortOnDropHandle::new(tokio::spawn(listen(quic.clone(), is_going_away.clone())));
        Some(Arc::new(Self {
            quic,
            limits: Limits::default(),
            stall,
            is_going_away,
            _control: (control, listening),
        }))
    }

    pub fn is_open(&self) -> bool {
        !self.is_going_away.load(Relaxed) && self.quic.close_reason().is_none()
    }

    /// The request must have an absolute URI, and no connection-specific field.
    pub async fn send(self: Arc<Self>, request: Request) -> Result<Response, Failure> {
        let (send, receive) =
            self.quic.open_bi().await.map_err(|error| Cause::Unreachable.because(error.to_string()))?;
        let mut sink = Outgoing { stream: send, stall: self.stall, reset: Some(Code::H3_REQUEST_CANCELLED) };
        let (head, body) = request.into_parts();
        let (authority, target) = (
            head.uri.authority().map_or("", |it| it.as_str()),
            head.uri.path_and_query().map_or("/", |it| it.as_str()),
        );
        let pseudo = [
            (":method", head.method.as_str()),
            (":scheme", "https"),
            (":authority", authority),
            (":path", target),
        ];
        let lost = || Cause::Upstream.because("the stream was lost");
        sink.write(fields::encode(pseudo, &head.headers).ok_or_else(lost)?, body.is_end_stream())
            .await
            .ok_or_else(lost)?;
        let upload = (!body.is_end_stream()).then(|| {
            AbortOnDropHandle::new(tokio::spawn(async move { multiplex::send_body(body, &mut sink).await }))
        });

        let mut incoming = Incoming::new(receive, self);
        match incoming.response().await {
            Ok(response) => Ok(response.map(|()| incoming.into_body().keep(upload))),
            Err(fault) => Err(Cause::Upstream.because(incoming.fail(fault).detail)),
        }
    }
}

impl Incoming<Http3Client> {
    async fn response(&mut self) -> Result<http::Response<()>, Fault> {
        for _ in 0..MAX_INTERIM {
            let (HEADERS, length) = self.frames.header().await?.ok_or(Fault::Gone)? else {
                return Err(UNEXPECTED);
            };
            let response = fields::response(&self.section(length).await?)?;
            if !response.status().is_informational() {
                return Ok(response);
            }
        }
        Err(Fault::Stream(Code::H3_EXCESSIVE_LOAD))
    }
}

/// Keeps the server's unidirectional streams open, as it must, and looks for a GOAWAY on its control stream.
async fn listen(quic: quinn::Connection, is_going_away: Arc<AtomicBool>) {
    let read = async |stream: quinn::RecvStream| {
        let mut frames = Frames::from(stream);
        let is_control = frames.varint().await? == Some(0);
        while is_control && let Some((kind, length)) = frames.header().await? {
            is_going_away.fetch_or(kind == GOAWAY, Relaxed);
            frames.skip(length).await?;
        }
        frames.skip(u64::MAX).await
    };
    let streams = futures_util::stream::unfold((), |()| async { Some((quic.accept_uni().await.ok()?, ())) });
    futures_util::StreamExt::for_each_concurrent(streams, None, |stream| async { _ = read(stream).await })
        .await;
}
