//! WebSockets, WebTransport sessions and event streams that the host holds, and the topics that they subscribe to.
//!
//! A handler accepts a connection, and the function that [`events!`](crate::events) exports gets what happens on it. Any
//! instance may get any event, so what a connection must remember goes in [`set_state`], never in a global. Except for
//! [`publish`], these functions act on the connection that the call has accepted, or whose event it is handling.
//!
//! ```no_run
//! use hostler_sdk::socket::{self, Event};
//! use hostler_sdk::{Error, Request, Response};
//!
//! fn join(_: Request) -> Result<Response, Error> {
//!     let response = socket::accept()?;
//!     socket::subscribe("room")?;
//!     Ok(response)
//! }
//! hostler_sdk::handler!(join);
//!
//! fn on(event: Event) -> Result<(), Error> {
//!     if let Event::Text(text) = event {
//!         socket::publish("room", text)?;
//!     }
//!     Ok(())
//! }
//! hostler_sdk::events!(on);
//! ```

use crate::bindings::hostler::http::realtime;
pub use crate::bindings::hostler::http::realtime::{
    Acceptance, Kind, Message, close, open_stream, reset_stream, send_datagram, set_state, state, subscribe,
    unsubscribe, upgrade, write_stream,
};
pub use crate::export::listener::exports::hostler::http::events::{Chunk, Ending, Event, Opened, Reset};
use crate::{Error, Response, ServerEvent, wire};

/// Accepts the WebSocket or the WebTransport session that the request asks for. The connection opens when the response
/// reaches the client. Any other request is [`Error::Invalid`].
pub fn accept() -> Result<Response, Error> {
    accept_with(&Acceptance::default())
}

pub fn accept_with(options: &Acceptance) -> Result<Response, Error> {
    wire::response(realtime::accept(upgrade().unwrap_or(Kind::Websocket), options)?)
}

/// Answers with server-sent events: those that are sent or published from now on. It holds no instance.
pub fn event_stream() -> Result<Response, Error> {
    wire::response(realtime::accept(Kind::EventStream, &Acceptance::default())?)
}

/// Waits while the client is behind.
pub fn send(message: impl Into<Message>) -> Result<(), Error> {
    realtime::send(&message.into())
}

/// Any handler may publish. Returns how many connections of this app the message is queued for.
pub fn publish(topic: &str, message: impl Into<Message>) -> Result<u32, Error> {
    realtime::publish(topic, &message.into())
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Acceptance {
    fn default() -> Self {
        Self { subprotocols: Vec::new(), whole_streams: false }
    }
}

into_cases!(Message: String => Text, &str => Text, Vec<u8> => Binary, &[u8] => Binary, ServerEvent => Event);
