//! Serves one request stream.

use std::sync::Arc;

use h3::error::Code;
use hostler_core::within;
use quinn::{RecvStream, SendStream};

use super::frames::{Fault, HEADERS};
use super::stream::{Incoming, Outgoing, UNEXPECTED};
use super::{Link, fields, webtransport};
use crate::multiplex;
use crate::tunnel::Connect;

pub async fn serve(send: SendStream, receive: RecvStream, link: Arc<Link>) {
    if respond(send, receive, link.clone()).await.is_none() {
        link.broken_streams.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    }
}

async fn respond(send: SendStream, receive: RecvStream, link: Arc<Link>) -> Option<()> {
    let session = link.session.clone();
    let timeouts = &session.rules.timeouts;
    let mut incoming = Incoming::new(receive, link);
    let head = within(timeouts.headers, incoming.head()).await;
    let Some(head) = head.unwrap_or(Err(Fault::Stream(Code::H3_REQUEST_INCOMPLETE))).transpose() else {
        return Box::pin(incoming.link.sessions.adopt(incoming.frames, Some(send))).await;
    };
    let mut sink = Outgoing { stream: send, stall: timeouts.stall, reset: Some(Code::H3_INTERNAL_ERROR) };
    match head {
        Ok(mut request) => {
            if let Some(connect) = request.extensions_mut().get_mut::<Connect>()
                && connect.protocol == "webtransport"
            {
                connect.streams =
                    Some(incoming.link.sessions.open(&incoming.link.quic, sink.stream.id().into()));
            }
            multiplex::send(
                session.respond(request.map(|()| incoming.into_body()), &mut sink).await?,
                &mut sink,
            )
            .await
        }
        Err(fault) => {
            let failure = incoming.fail(fault);
            sink.reset =
                Some(if let Fault::Stream(code) = fault { code } else { Code::H3_REQUEST_INCOMPLETE });
            drop(incoming);
            (fault == Fault::FieldsTooLarge).then_some(())?;
            Box::pin(multiplex::send(session.refuse(failure), &mut sink)).await
        }
    }
}

impl Incoming<Link> {
    /// `None` for a stream that belongs to a WebTransport session.
    async fn head(&mut self) -> Result<Option<http::Request<()>>, Fault> {
        let first = self.frames.varint().await?;
        if first == Some(webtransport::BIDIRECTIONAL) {
            return Ok(None);
        }
        match self.frames.header_from(first).await? {
            Some((HEADERS, length)) => fields::request(&self.section(length).await?).map(Some),
            Some(_) => Err(UNEXPECTED),
            None => Err(Fault::Stream(Code::H3_REQUEST_INCOMPLETE)),
        }
    }
}
