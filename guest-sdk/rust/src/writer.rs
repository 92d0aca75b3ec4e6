//! Writes a body over time.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

pub use crate::bindings::hostler::http::realtime::ServerEvent;
use crate::bindings::hostler::http::streaming;
use crate::{Error, wire};

/// Each write goes to the client at once, and waits while the client is behind. Once the client has left, everything
/// fails with [`Error::Closed`], and the guest has a second to tidy up.
#[derive(Default)]
pub struct Writer {
    /// `None` where the body is read inside the guest, as in a unit test.
    pub(crate) host: Option<streaming::Writer>,
    pub(crate) buffer: Vec<u8>,
    pub(crate) trailers: HeaderMap,
}

impl Writer {
    pub fn write(&mut self, chunk: impl AsRef<[u8]>) -> Result<(), Error> {
        match &self.host {
            Some(host) => host.write(chunk.as_ref())?,
            None => self.buffer.extend_from_slice(chunk.as_ref()),
        }
        Ok(())
    }

    /// Like sleeping, but it fails as soon as the client leaves.
    pub fn pause(&mut self, time: Duration) -> Result<(), Error> {
        self.host.as_ref().map_or(Ok(()), |host| host.pause(wire::millis(time)))
    }

    /// For the end of the body. HTTP/1.1 sends only those that the response names in a `Trailer` field.
    pub fn trailer(&mut self, name: HeaderName, value: HeaderValue) {
        self.trailers.append(name, value);
    }

    /// One server-sent event. Its data may have any line breaks, and its name and its id none.
    pub fn event(&mut self, event: impl Into<ServerEvent>) -> Result<(), Error> {
        let ServerEvent { name, id, retry_ms, data } = event.into();
        let mut text = String::new();
        for (field, value) in
            [("event", name), ("id", id), ("retry", retry_ms.map(|millis| millis.to_string()))]
        {
            match value {
                Some(value) if value.contains(['\r', '\n', '\0']) => {
                    return Err(Error::Invalid(format!("an event's {field} is one line")));
                }
                Some(value) => text += &format!("{field}: {value}\n"),
                None => {}
            }
        }
        let data = data.replace("\r\n", "\n").replace(['\r', '\n'], "\ndata: ");
        self.write(format!("{text}data: {data}\n\n"))
    }

    /// One line of NDJSON.
    #[cfg(feature = "json")]
    pub fn json_line(&mut self, value: &impl serde::Serialize) -> Result<(), Error> {
        self.write(serde_json::to_string(value).map_err(|error| Error::Other(error.to_string()))? + "\n")
    }
}

impl ServerEvent {
    pub fn new(data: impl Into<String>) -> Self {
        Self { name: None, id: None, retry_ms: None, data: data.into() }
    }

    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// A client that connects again sends the last one that it got; see [`last_event_id`](crate::reply::last_event_id).
    pub fn id(self, id: impl ToString) -> Self {
        Self { id: Some(id.to_string()), ..self }
    }

    /// How long the client waits before it connects again.
    pub fn retry(self, wait: Duration) -> Self {
        Self { retry_ms: Some(wire::millis(wait)), ..self }
    }
}

impl From<&str> for ServerEvent {
    fn from(data: &str) -> Self {
        Self::new(data)
    }
}
