//! The revisions up to 2025-11-25. A session's id is signed and says all that never changes, so opening one stores nothing.

use std::sync::Arc;

use hostler_core::Response;
use http::request::Parts;
use http::{Method, StatusCode};
use serde_json::Value;

use super::board::{Signal, Slot};
use super::rpc::{self, Error, Fields, Message, Params, Raw};
use super::{Asked, Endpoint};
use crate::auth::now;

/// The newest first.
pub const VERSIONS: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];
pub const ID: &str = "mcp-session-id";
pub const LIFETIME: u64 = 7 * 24 * 3600;
const MAX_CAPABILITY: usize = 128;

pub type Session = u64;

impl Endpoint {
    fn initialize(&self, head: &Parts, id: &Value, params: &Params) -> Result<Response, Error> {
        let version = params
            .protocol_version
            .as_deref()
            .filter(|asked| VERSIONS.contains(asked))
            .unwrap_or(VERSIONS[0]);
        let mut capabilities: Fields = params
            .capabilities
            .as_ref()
            .and_then(|all| serde_json::from_str(all.get()).ok())
            .unwrap_or_default();
        capabilities.0.retain(|name, detail| {
            ["elicitation", "roots", "sampling"].contains(&&**name) && detail.get().len() <= MAX_CAPABILITY
        });
        let text = format!("{} {}", fastrand::u64(..), capabilities.text());
        let session = self.seal(head, ID)?.close(&text, now() / 1000 + LIFETIME);
        let fields =
            self.introduction().with("protocolVersion", &version).with("serverInfo", &self.server_info());
        let mut response = rpc::reply(rpc::result(id, &fields));
        session.try_into().ok().map(|session| response.headers_mut().insert(ID, session));
        Ok(response)
    }

    /// With the client's capabilities.
    fn session(&self, head: &Parts) -> Result<(Session, String), Error> {
        let id = head.headers.get(ID).ok_or(Error::http(
            StatusCode::BAD_REQUEST,
            "there is no Mcp-Session-Id: send `initialize` first",
        ))?;
        let parse = |(text, _): (String, u64)| {
            text.split_once(' ').and_then(|(number, rest)| Some((number.parse().ok()?, rest.into())))
        };
        let session = self.seal(head, ID)?.open(id.as_bytes()).and_then(parse);
        session
            .filter(|(session, _)| !self.board.state(*session).is_ended)
            .ok_or(Error::http(StatusCode::NOT_FOUND, "the session has ended"))
    }

    /// A GET or a DELETE.
    pub(super) fn serve_session(&self, head: &Parts) -> Result<Response, Error> {
        let (session, _) = self.session(head)?;
        if head.method == Method::GET {
            return self.listen_in_session(head, session);
        }
        self.board.send(Signal::End(session));
        Ok(rpc::status(StatusCode::NO_CONTENT))
    }

    pub(super) async fn post_in_session(
        self: Arc<Self>,
        head: Parts,
        message: Message,
    ) -> Result<Response, Error> {
        let Message { id, method, params, result, .. } = message;
        if let (Some(id), Some("initialize")) = (&id, method.as_deref()) {
            return self.initialize(&head, id, &params);
        }
        let (session, capabilities) = self.session(&head)?;
        let deliver = |slot, answer: Option<Raw>| self.board.send(Signal::Deliver(session, slot, answer));
        let (id, method) = match (id, method, &params.request_id) {
            (Some(id), Some(method), _) => (id, method),
            (id, method, cancelled) => {
                id.inspect(|id| deliver(Slot::Answer(id.to_string()), result));
                let cancelled =
                    cancelled.as_ref().filter(|_| method.as_deref() == Some("notifications/cancelled"));
                cancelled.inspect(|id| deliver(Slot::Cancel(id.to_string()), None));
                return Ok(rpc::status(StatusCode::ACCEPTED));
            }
        };
        match &*method {
            "ping" => {}
            "logging/setLevel" => self
                .board
                .send(Signal::Level(session, params.level.ok_or(Error::params("there is no `level`"))?)),
            "resources/subscribe" | "resources/unsubscribe" => {
                let (uri, is_wanted) =
                    (params.uri.ok_or(Error::params("there is no `uri`"))?, method == "resources/subscribe");
                if is_wanted {
                    super::listen::check_watched(self.board.state(session).watched.iter().chain([&uri]))?;
                }
                self.board.send(Signal::Watch(session, uri, is_wanted));
            }
            _ => {
                let level = self.board.state(session).level;
                return self
                    .answer(Asked { head, id, method, params, session: Some(session), capabilities, level })
                    .await;
            }
        }
        Ok(rpc::reply(rpc::result(&id, &Fields::default())))
    }
}
