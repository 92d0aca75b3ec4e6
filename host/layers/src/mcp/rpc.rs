//! JSON-RPC, as MCP uses it. What only a guest reads stays text.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use hostler_core::mcp::Level;
use hostler_core::{Body, Failure, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::api::JSON;
use crate::api::openapi::sparse;

/// Of an object that the host takes apart on a worker.
const MAX_MEMBERS: usize = 10_000;

pub type Raw = Box<RawValue>;

#[derive(Deserialize)]
pub struct Message {
    jsonrpc: String,
    #[serde(default, deserialize_with = "id")]
    pub id: Option<Value>,
    pub method: Option<String>,
    #[serde(default)]
    pub params: Params,
    /// Of the client's answer to a request of the server's.
    pub result: Option<Raw>,
}

/// Those of every method.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Params {
    #[serde(rename = "_meta")]
    pub meta: Meta,
    pub name: Option<String>,
    pub uri: Option<String>,
    pub arguments: Option<Raw>,
    pub cursor: Option<String>,
    pub input_responses: Option<Raw>,
    pub request_state: Option<String>,
    #[serde(rename = "ref")]
    pub reference: Option<Reference>,
    pub argument: Option<Raw>,
    pub context: Option<Raw>,
    pub protocol_version: Option<String>,
    pub capabilities: Option<Raw>,
    pub level: Option<Level>,
    #[serde(deserialize_with = "id")]
    pub request_id: Option<Value>,
    pub notifications: super::listen::Filter,
}

#[derive(Deserialize)]
pub struct Reference {
    #[serde(alias = "uri")]
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Meta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    pub version: Option<String>,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    pub capabilities: Option<Raw>,
    #[serde(rename = "io.modelcontextprotocol/logLevel")]
    pub level: Option<Level>,
    #[serde(rename = "progressToken", deserialize_with = "id")]
    pub progress: Option<Value>,
}

fn id<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    let text = Raw::deserialize(deserializer)?;
    let id = (text.get().len() <= 512).then(|| text.get().parse().ok()).flatten();
    id.filter(|id: &Value| id.is_string() || id.is_number())
        .map(Some)
        .ok_or(serde::de::Error::custom("an id is a number or short text"))
}

impl Message {
    pub fn parse(json: &[u8]) -> Result<Self, Error> {
        if json.trim_ascii_start().starts_with(b"[") {
            return Err(Error::http(StatusCode::BAD_REQUEST, "send one message, and not a batch"));
        }
        match serde_json::from_slice::<Self>(json) {
            Ok(message) if message.jsonrpc == "2.0" && (message.id.is_some() || message.method.is_some()) => {
                Ok(message)
            }
            Ok(_) => Err(Error::http(StatusCode::BAD_REQUEST, "this is not a JSON-RPC 2.0 message")),
            Err(error) => {
                Err(Error::new(StatusCode::BAD_REQUEST, if error.is_data() { -32600 } else { -32700 }, error))
            }
        }
    }
}

/// The answer to a message that could not be parsed. If only its parameters are wrong, the client is told under its id.
pub fn unreadable(json: &[u8], error: Error, is_stateless: bool) -> Response {
    #[derive(Deserialize)]
    struct Envelope {
        #[serde(deserialize_with = "id")]
        id: Option<Value>,
        #[serde(rename = "params")]
        _params: serde::de::IgnoredAny,
    }
    match serde_json::from_slice(json) {
        Ok(Envelope { id, .. }) if json.trim_ascii_start().starts_with(b"{") => {
            Error { code: -32602, status: if is_stateless { error.status } else { StatusCode::OK }, ..error }
                .into_response(id.as_ref())
        }
        _ => error.into_response(None),
    }
}

/// An object whose members are not looked into.
#[derive(Clone, Default, Serialize)]
pub struct Fields(pub BTreeMap<String, Raw>);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> serde::de::Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "an object of up to {MAX_MEMBERS} members")
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        for _ in 0..=MAX_MEMBERS {
            let Some((key, value)) = members.next_entry()? else { return Ok(self) };
            self.0.insert(key, value);
        }
        Err(serde::de::Error::invalid_length(MAX_MEMBERS + 1, &self))
    }
}

impl Fields {
    pub fn with(mut self, key: &str, value: &impl Serialize) -> Self {
        self.0.extend(to_raw_value(value).ok().map(|value| (key.into(), value)));
        self
    }

    pub fn or(self, key: &str, value: &impl Serialize) -> Self {
        if self.0.contains_key(key) { self } else { self.with(key, value) }
    }

    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Option<T> {
        serde_json::from_str(self.0.get(key)?.get()).ok()
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

pub struct Error {
    pub status: StatusCode,
    code: i32,
    message: String,
    data: Value,
}

impl Error {
    pub fn new(status: StatusCode, code: i32, message: impl ToString) -> Self {
        Self { status, code, message: format!("{:.1000}", message.to_string()), data: Value::Null }
    }

    pub fn http(status: StatusCode, message: impl ToString) -> Self {
        Self::new(status, -32600, message)
    }

    pub fn params(message: impl ToString) -> Self {
        Self::new(StatusCode::OK, -32602, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::OK, -32603, message)
    }

    pub fn no_method(method: &str, status: StatusCode) -> Self {
        Self::new(status, -32601, format!("there is no method {method:?}"))
    }

    pub fn data(self, data: Value) -> Self {
        Self { data, ..self }
    }

    pub fn text(&self, id: Option<&Value>) -> String {
        let error = sparse(json!({ "code": self.code, "message": self.message, "data": self.data }));
        sparse(json!({ "jsonrpc": "2.0", "id": id, "error": error })).to_string()
    }

    pub fn into_response(self, id: Option<&Value>) -> Response {
        let mut response = reply(self.text(id));
        *response.status_mut() = self.status;
        response
            .headers_mut()
            .extend((self.status == StatusCode::SERVICE_UNAVAILABLE).then(|| (RETRY_AFTER, 1.into())));
        response
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure.cause.status() {
            status if status.is_client_error() => Self::http(status, failure),
            status => Self::new(status, -32603, status),
        }
    }
}

pub fn result(id: &Value, fields: &Fields) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{}}}"#, fields.text())
}

pub fn notification(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": sparse(params) })
        .to_string()
}

pub fn reply(message: String) -> Response {
    let mut response = Response::new(message.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    response
}

pub fn status(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

/// In JSON a line break can only be white space, so each message fits one `data` line.
pub fn stream(messages: impl Stream<Item = String> + Send + 'static) -> Response {
    let events =
        messages.map(|message| format!("event: message\ndata: {}\n\n", message.replace(['\r', '\n'], " ")));
    let mut response = Response::new(Body::new(StreamBody::new(
        events.map(|event| Ok::<_, Failure>(Frame::data(Bytes::from(event)))),
    )));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
