//! The words between connections that the host holds and the guests that handle their events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::{Facts, Failure, Response};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    WebSocket,
    WebTransport,
    EventStream,
}

impl Kind {
    /// What a request asks to be upgraded to, if the host can hold it.
    pub fn asked(exchange: &crate::Exchange) -> Option<Self> {
        let upgrade = exchange.upgrade.as_ref()?;
        match &*upgrade.protocol {
            "websocket" => Some(Self::WebSocket),
            "webtransport" if upgrade.streams.is_some() => Some(Self::WebTransport),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub data: Bytes,
    /// Then `data` is UTF-8.
    pub is_text: bool,
    pub label: Option<Arc<Label>>,
}

/// What only an event stream shows of a message. The texts have no line break.
#[derive(Debug, Default)]
pub struct Label {
    pub name: Option<String>,
    pub id: Option<String>,
    pub retry_ms: Option<u32>,
}

/// Why a connection ended. Every kind uses WebSocket's codes for the host's own reasons.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub code: u32,
    pub reason: String,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Open,
    Text(String),
    Binary(Vec<u8>),
    Datagram(Vec<u8>),
    StreamOpened { id: u64, is_bidirectional: bool },
    StreamData { id: u64, data: Vec<u8>, is_last: bool },
    StreamReset { id: u64, code: u32 },
    Close(Ending),
}

/// What goes to the client, in order.
#[derive(Debug)]
pub enum Output {
    Message(Message),
    OpenStream { id: u64, is_bidirectional: bool },
    Write { id: u64, data: Bytes, is_last: bool },
    Reset { id: u64, code: u32 },
}

/// One connection, as its guest controls it.
pub trait Link: Send + Sync {
    /// Ready when the client is not far behind. Only the task that is given the connection's events may wait on it.
    fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()>;
    fn send(&self, output: Output) -> Result<(), Failure>;
    fn send_datagram(&self, data: Bytes) -> Result<(), Failure>;
    /// Never the same twice.
    fn next_stream(&self) -> u64;
    fn subscribe(self: Arc<Self>, topic: &str) -> Result<(), Failure>;
    fn unsubscribe(&self, topic: &str);
    fn state(&self) -> Vec<u8>;
    fn set_state(&self, state: Vec<u8>) -> Result<(), Failure>;
    fn close(&self, ending: Ending) -> Result<(), Failure>;
}

/// What a connection's events keep of the request that opened it.
#[derive(Clone)]
pub struct Origin {
    pub facts: Facts,
    pub settings: Arc<BTreeMap<String, String>>,
}

/// A guest that handles events.
pub trait Listener: Send + Sync {
    /// Its name among its version's components.
    fn name(&self) -> &str;
    fn hear(
        self: Arc<Self>,
        origin: &Origin,
        link: Arc<dyn Link>,
        event: Event,
    ) -> BoxFuture<'static, Result<(), Failure>>;
}

pub struct Acceptance {
    pub kind: Kind,
    pub subprotocols: Vec<String>,
    pub whole_streams: bool,
    pub origin: Origin,
    /// Only an event stream can do without one.
    pub listener: Option<Arc<dyn Listener>>,
}

pub struct Published {
    pub subscribers: u32,
    /// Enough has been queued that a publisher should let the subscribers run.
    pub should_yield: bool,
}

/// One version's part in its app's connections and topics.
pub trait Venue: Send + Sync {
    /// The connection opens when the response reaches the client.
    fn accept(self: Arc<Self>, acceptance: Acceptance) -> Result<(Response, Arc<dyn Link>), Failure>;
    fn publish(&self, topic: &str, message: &Message) -> Result<Published, Failure>;
    /// Finishes when the version has been retired for as long as it may drain.
    fn drained(&self) -> BoxFuture<'_, ()>;
}
