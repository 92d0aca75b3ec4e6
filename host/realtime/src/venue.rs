//! One version's part in its app's connections: accepting them, and letting them go once it is retired.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use futures_util::future::{BoxFuture, OptionFuture};
use hostler_core::realtime::{self, Acceptance, Kind, Listener, Message, Published};
use hostler_core::{Body, Cause, Exchange, Failure, Peer, Protocol, Response, within};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, SEC_WEBSOCKET_EXTENSIONS};
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::link::{BASE, Link, Seat};
use crate::session::Session;
use crate::{Hub, Options, event_stream, handshake, websocket, webtransport};

pub struct Venue {
    pub(crate) hub: Arc<Hub>,
    pub(crate) options: Options,
    /// By name. Weak, since each of them holds this.
    listeners: Mutex<BTreeMap<String, Weak<dyn Listener>>>,
    drained: CancellationToken,
}

impl Venue {
    pub fn new(hub: &Arc<Hub>, options: Options) -> Arc<Self> {
        Arc::new(Self {
            hub: hub.clone(),
            options,
            listeners: Mutex::default(),
            drained: CancellationToken::new(),
        })
    }

    /// Lets earlier versions' connections move to it.
    pub fn enrol(&self, listener: &Arc<dyn Listener>) {
        self.listeners.lock().insert(listener.name().into(), Arc::downgrade(listener));
    }

    /// The answer to a handshake that is malformed, or that comes from another site's page.
    pub fn refusal(&self, exchange: &Exchange) -> Option<Response> {
        handshake::refusal(exchange, &self.options)
    }

    /// Keeps an event stream alive, and leaves any other response as it is.
    pub fn keep_alive(&self, response: Response) -> Response {
        event_stream::keep_alive(response, self.options.keep_alive)
    }

    /// For a socket that is only passed through. The future finishes when it has to be cut.
    pub fn admit_tunnel(self: &Arc<Self>, exchange: &Exchange) -> Result<BoxFuture<'static, ()>, Failure> {
        self.seat(exchange)?;
        let (venue, expiry, mut closed) = (self.clone(), exchange.expiry(), self.hub.is_closed.subscribe());
        Ok(Box::pin(async move {
            tokio::select! {
                () = venue.drained.cancelled() => {}
                Some(()) = OptionFuture::from(expiry) => {}
                _ = closed.wait_for(|is_closed| *is_closed) => {}
            }
        }))
    }

    /// Makes the request count as a connection.
    fn seat(&self, exchange: &Exchange) -> Result<(), Failure> {
        let connection = &exchange.connection;
        let is_shared = connection.protocol != Protocol::Http1 || connection.peer == Peer::Local;
        exchange.become_session(
            is_shared
                .then(|| self.hub.connections.charge(1).ok_or_else(|| over("connections")))
                .transpose()?,
        );
        Ok(())
    }

    pub(crate) fn listener(&self, name: &str) -> Option<Arc<dyn Listener>> {
        self.listeners.lock().get(name)?.upgrade()
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.drained.is_cancelled()
    }

    /// The timer does not keep the version, and ends with it.
    pub(crate) fn retire(self: &Arc<Self>) {
        let (hub, drained, limit) = (self.hub.clone(), self.drained.clone(), self.options.drain);
        tokio::spawn(async move {
            if within(limit, drained.cancelled()).await.is_none() {
                drained.cancel();
                hub.review();
            }
        });
    }
}

fn over(budget: &str) -> Failure {
    Cause::Overloaded.because(format!("the tenant is over its `{budget}` budget"))
}

impl Drop for Venue {
    fn drop(&mut self) {
        self.drained.cancel();
    }
}

impl realtime::Venue for Venue {
    fn accept(
        self: Arc<Self>,
        acceptance: Acceptance,
    ) -> Result<(Response, Arc<dyn realtime::Link>), Failure> {
        let Acceptance { kind, subprotocols, whole_streams, origin, listener } = acceptance;
        let exchange = origin.facts.exchange.clone();
        let upgrade = exchange.upgrade.as_deref().filter(|_| Kind::asked(&exchange) == Some(kind));
        let mut headers = HeaderMap::new();
        match (kind, upgrade) {
            (Kind::EventStream, _) => {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static(event_stream::MEDIA_TYPE));
                headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
            }
            (_, None) => return Err(Cause::Malformed.because(format!("this is not a {kind:?} handshake"))),
            _ if listener.is_none() => {
                return Err(Cause::Crashed
                    .because("a component that accepts sockets must export hostler:http/events"));
            }
            (Kind::WebSocket, Some(upgrade)) => {
                headers = handshake::websocket(
                    upgrade,
                    !exchange.capabilities.extended_connect,
                    &subprotocols,
                    &self.options,
                )?;
            }
            (Kind::WebTransport, _) => {
                drop(headers.insert("sec-webtransport-http3-draft", HeaderValue::from_static("draft02")))
            }
        }

        let memory = (self.hub.memory)(BASE as u64).ok_or_else(|| over("memory"))?;
        self.seat(&exchange)?;

        let streams = upgrade.and_then(|upgrade| upgrade.streams.clone());
        let seat = Seat { venue: self.clone(), listener };
        let link = Arc::new(Link::new(self.hub.next_number(), kind, seat, streams.clone(), memory));
        self.hub.add(&link);
        let session = Session::new(link.clone(), origin);
        let extensions = headers.get(SEC_WEBSOCKET_EXTENSIONS).cloned();
        let body = match (kind, streams) {
            (Kind::EventStream, _) => Some(event_stream::body(session)),
            (_, Some(streams)) => Body::upgrade(&exchange, move |tunnel| {
                webtransport::run(session, tunnel, streams, whole_streams)
            }),
            (_, None) => Body::upgrade(&exchange, move |tunnel| websocket::run(session, tunnel, extensions)),
        };
        let mut response = Response::new(body.unwrap_or_default());
        *response.headers_mut() = headers;
        Ok((response, link))
    }

    fn publish(&self, topic: &str, message: &Message) -> Result<Published, Failure> {
        self.hub.publish(topic, message)
    }

    fn drained(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.drained.cancelled())
    }
}
