//! The Model Context Protocol over Streamable HTTP: revision 2026-07-28, which is stateless, and the earlier ones, which have sessions.

mod board;
mod call;
mod listen;
mod menu;
pub mod oauth;
mod route_tool;
mod rpc;
mod session;
mod stateless;

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use hostler_core::mcp::{Audience, Kind, Level};
use hostler_core::{Exchange, Facts, Failure, Handler, Origins, Request, Response};
use http::header::{ALLOW, ORIGIN};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::board::Board;
pub use self::menu::Menu;
use self::rpc::{Error, Fields, Message, Params};
use self::session::Session;
use crate::Setting;
use crate::api::{JSON, media_type, read_body};
use crate::seal::Seal;

/// The secret that signs session ids and guests' state.
pub const KEY: &str = "MCP_KEY";
const VERSION: &str = "mcp-protocol-version";
/// Of a message in either direction.
const MAX_MESSAGE: usize = 8 << 20;

/// The route's `with`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Whose tools, resources and prompts it has. By default, every component's.
    pub components: Option<Vec<String>>,
    /// Whether it has the routes that say `mcp`. Default true.
    pub routes: Option<bool>,
    /// For OAuth resource metadata. By default, the issuer of its `bearer` layer.
    pub authorization_servers: Vec<String>,
    origins: Origins,
    instructions: Option<String>,
}

/// Makes a request count as a connection. The future finishes when that has to end.
pub type Admit = Box<dyn Fn(&Exchange) -> Result<BoxFuture<'static, ()>, Failure> + Send + Sync>;

pub struct Endpoint {
    pub options: Options,
    pub menu: Menu,
    pub name: String,
    pub version: String,
    pub board: Arc<Board>,
    pub admit: Admit,
    /// The app answers for names that nobody has listed.
    pub takes_any_host: bool,
    pub setting: Setting,
}

/// One request from a client, in either revision.
struct Asked {
    head: Parts,
    id: Value,
    method: String,
    params: Params,
    /// `None` in the stateless revision.
    session: Option<Session>,
    capabilities: String,
    level: Option<Level>,
}

impl From<Endpoint> for Handler {
    fn from(endpoint: Endpoint) -> Self {
        let endpoint = Arc::new(endpoint);
        Self::from_fn(move |request| {
            let serving = endpoint.clone().serve(request);
            Box::pin(async { serving.await.unwrap_or_else(|error| error.into_response(None)) })
        })
    }
}

fn facts(head: &Parts) -> &Facts {
    static NONE: std::sync::LazyLock<Facts> = std::sync::LazyLock::new(Facts::default);
    head.extensions.get().unwrap_or(&NONE)
}

impl Endpoint {
    /// With DNS rebinding, any site's page can be of the same origin as a server that answers for any name.
    fn allows_origin(&self, head: &Parts) -> bool {
        let Some(origin) = head.headers.get(ORIGIN) else { return true };
        let (host, authority) =
            (head.uri.host().unwrap_or_default(), head.uri.authority().map_or("", |it| it.as_str()));
        let is_fixed = host.rsplit('.').next() == Some("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        match is_fixed || !self.takes_any_host {
            true => self.options.origins.allow(
                origin.to_str().unwrap_or_default(),
                authority,
                facts(head).client().secure,
            ),
            false => self.options.origins.lists(origin.as_bytes()),
        }
    }

    async fn serve(self: Arc<Self>, request: Request) -> Result<Response, Error> {
        let (head, mut body) = request.into_parts();
        if head.extensions.get::<Audience>().is_some() {
            return Err(Error::http(StatusCode::FORBIDDEN, "a tool cannot call an MCP endpoint"));
        }
        if !self.allows_origin(&head) {
            return Err(Error::http(StatusCode::FORBIDDEN, "this Origin is not among the route's `origins`"));
        }
        let is_stateless = head
            .headers
            .get(VERSION)
            .is_some_and(|version| !session::VERSIONS.iter().any(|old| version == old));
        match head.method {
            Method::POST => {}
            Method::GET | Method::DELETE if !is_stateless && head.headers.contains_key(session::ID) => {
                return self.serve_session(&head);
            }
            _ => {
                let mut response =
                    Error::http(StatusCode::METHOD_NOT_ALLOWED, "POST a message, or name a session")
                        .into_response(None);
                response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
                return Ok(response);
            }
        }
        if !media_type(&head.headers).eq_ignore_ascii_case(JSON) {
            return Err(Error::http(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must be application/json"));
        }
        let (json, _held) = read_body(&mut body, MAX_MESSAGE, &self.setting.memory).await?;
        let message = match Message::parse(&json) {
            Ok(message) => message,
            Err(error) => return Ok(rpc::unreadable(&json, error, is_stateless)),
        };
        let id = message.id.clone();
        let outcome = match is_stateless || message.params.meta.version.is_some() {
            true => self.post_stateless(head, message).await,
            false => self.post_in_session(head, message).await,
        };
        Ok(outcome.unwrap_or_else(|error| error.into_response(id.as_ref())))
    }

    /// What it signs is good only for the same caller.
    fn seal(&self, head: &Parts, purpose: &str) -> Result<Seal, Failure> {
        let facts = facts(head);
        let caller = facts.identity.as_ref().map_or("", |identity| &identity.name);
        Seal::needed(&self.setting, KEY, &format!("mcp {purpose:?} {caller:?}"), &facts.exchange)
    }

    fn server_info(&self) -> Value {
        json!({ "name": self.name, "version": self.version })
    }

    /// A deploy can add to any list, so all are offered.
    fn introduction(&self) -> Fields {
        let list = json!({ "listChanged": true });
        let resources = json!({ "listChanged": true, "subscribe": true });
        let capabilities = json!({ "tools": list, "prompts": list, "resources": resources, "completions": {}, "logging": {} });
        let fields = Fields::default().with("capabilities", &capabilities);
        self.options.instructions.iter().fold(fields, |fields, text| fields.with("instructions", text))
    }

    /// The methods that both revisions have.
    async fn answer(self: Arc<Self>, asked: Asked) -> Result<Response, Error> {
        if let Some(list) = self.menu.list(&asked.method) {
            if asked.params.cursor.is_some() {
                return Err(Error::params("the list has one page, and no cursor"));
            }
            return Ok(rpc::reply(self.result(&asked, list.clone(), true)));
        }
        let kind = match &*asked.method {
            "tools/call" => Kind::Tool,
            "resources/read" => Kind::Resource,
            "prompts/get" => Kind::Prompt,
            "completion/complete" => Kind::Completion,
            // In a session, a 404 would mean that it has ended.
            other => {
                return Err(Error::no_method(
                    other,
                    if asked.session.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND },
                ));
            }
        };
        self.call(kind, asked).await
    }

    /// The whole message. What may be cached is not, since it depends on the caller and on deploys.
    fn result(&self, asked: &Asked, mut fields: Fields, is_cacheable: bool) -> String {
        if asked.session.is_none() {
            fields = fields
                .or("resultType", &"complete")
                .or("_meta", &json!({ "io.modelcontextprotocol/serverInfo": self.server_info() }));
            if is_cacheable {
                fields = fields.or("ttlMs", &0).or("cacheScope", &"private");
            }
        }
        rpc::result(&asked.id, &fields)
    }
}
