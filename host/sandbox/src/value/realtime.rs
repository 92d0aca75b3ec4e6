//! The `realtime` interface: accepting a connection, acting on it, and publishing.

use std::future::poll_fn;
use std::sync::Arc;

use hostler_core::realtime::{Acceptance, Ending, Kind, Label, Link, Message, Origin, Output, Venue};
use hostler_core::{Cause, Failure};
use wasmtime::Result;

use super::bindings::hostler::http::realtime;
use super::{Answer, answer, convert, wit};
use crate::state::State;

/// The name, or the id, of a server event.
const MAX_LABEL: usize = 1024;

fn message(message: realtime::Message) -> Result<Message, Failure> {
    Ok(match message {
        realtime::Message::Text(text) => Message { data: text.into(), is_text: true, label: None },
        realtime::Message::Binary(data) => Message { data: data.into(), is_text: false, label: None },
        realtime::Message::Event(realtime::ServerEvent { name, id, retry_ms, data }) => {
            if name.iter().chain(&id).any(|text| text.len() > MAX_LABEL || text.contains(['\r', '\n', '\0']))
            {
                return Err(Cause::Malformed
                    .because(format!("an event's name or id is one line of up to {MAX_LABEL} bytes")));
            }
            Message { data: data.into(), is_text: true, label: Some(Label { name, id, retry_ms }.into()) }
        }
    })
}

impl State {
    fn venue(&self) -> Result<&Arc<dyn Venue>, Failure> {
        self.app().venue.as_ref().ok_or(Cause::Denied.into())
    }

    fn link(&self) -> Result<&Arc<dyn Link>, Failure> {
        self.current.as_ref().and_then(|current| current.handles.link.as_ref()).ok_or(Cause::Closed.into())
    }

    /// Like a chunk of a body, it is progress, which refills the call's budgets.
    fn put(&self, output: Output) -> Result<impl Future<Output = ()> + use<'_>, Failure> {
        let link = self.link()?;
        link.send(output)?;
        self.current.iter().for_each(|current| current.call.exchange.advance());
        Ok(poll_fn(|cx| link.poll_room(cx)))
    }

    async fn put_and_wait(&mut self, output: Result<Output, Failure>) -> Result<(), Failure> {
        self.put(output?)?.await;
        Ok(())
    }
}

impl realtime::Host for State {
    fn upgrade(&mut self) -> Result<Option<realtime::Kind>> {
        Ok(Kind::asked(&self.request()?.call.exchange).map(|kind| match kind {
            Kind::WebSocket => realtime::Kind::Websocket,
            Kind::WebTransport => realtime::Kind::Webtransport,
            Kind::EventStream => realtime::Kind::EventStream,
        }))
    }

    fn accept(&mut self, kind: realtime::Kind, options: realtime::Acceptance) -> Answer<wit::Response> {
        let venue = self.venue().cloned();
        let current = self.request()?;
        if current.handles.link.is_some() {
            return Ok(Err(wit::Error::Other("this call has a connection already".into())));
        }
        let kind = match kind {
            realtime::Kind::Websocket => Kind::WebSocket,
            realtime::Kind::Webtransport => Kind::WebTransport,
            realtime::Kind::EventStream => Kind::EventStream,
        };
        let (facts, site) = (current.facts().clone(), &current.call.site);
        let (origin, listener) = (Origin { facts, settings: site.settings.clone() }, site.guest.listener());
        let realtime::Acceptance { subprotocols, whole_streams } = options;
        match venue.and_then(|venue| {
            venue.accept(Acceptance { kind, subprotocols, whole_streams, origin, listener })
        }) {
            Ok((response, link)) => {
                current.handles.link = Some(link);
                convert::wit_response(response, self).map(Ok)
            }
            Err(failure) => answer(Err(failure)),
        }
    }

    async fn publish(&mut self, topic: String, written: realtime::Message) -> Answer<u32> {
        let published = message(written).and_then(|message| self.venue()?.publish(&topic, &message));
        if published.as_ref().is_ok_and(|published| published.should_yield) {
            tokio::task::yield_now().await;
        }
        answer(published.map(|published| published.subscribers))
    }

    fn subscribe(&mut self, topic: String) -> Answer<()> {
        answer(self.link().and_then(|link| link.clone().subscribe(&topic)))
    }

    fn unsubscribe(&mut self, topic: String) -> Answer<()> {
        answer(self.link().map(|link| link.unsubscribe(&topic)))
    }

    async fn send(&mut self, written: realtime::Message) -> Answer<()> {
        answer(self.put_and_wait(message(written).map(Output::Message)).await)
    }

    fn close(&mut self, code: u32, reason: String) -> Answer<()> {
        answer(self.link().and_then(|link| link.close(Ending { code, reason })))
    }

    fn state(&mut self) -> Answer<Vec<u8>> {
        answer(self.link().map(|link| link.state()))
    }

    fn set_state(&mut self, state: Vec<u8>) -> Answer<()> {
        answer(self.link().and_then(|link| link.set_state(state)))
    }

    fn send_datagram(&mut self, data: Vec<u8>) -> Answer<()> {
        answer(self.link().and_then(|link| link.send_datagram(data.into())))
    }

    fn open_stream(&mut self, is_bidirectional: bool) -> Answer<u64> {
        let id = self.link().map(|link| link.next_stream());
        answer(id.and_then(|id| self.put(Output::OpenStream { id, is_bidirectional }).map(|_| id)))
    }

    async fn write_stream(&mut self, id: u64, data: Vec<u8>, is_last: bool) -> Answer<()> {
        answer(self.put_and_wait(Ok(Output::Write { id, data: data.into(), is_last })).await)
    }

    fn reset_stream(&mut self, id: u64, code: u32) -> Answer<()> {
        answer(self.put(Output::Reset { id, code }).map(drop))
    }
}
