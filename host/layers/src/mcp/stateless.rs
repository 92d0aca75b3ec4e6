//! Revision 2026-07-28: each request says all about itself, in its body and again in its fields.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_core::Response;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::rpc::{self, Error, Fields, Message};
use super::{Asked, Endpoint, VERSION};

const CURRENT: &str = "2026-07-28";

/// A gateway may have routed or allowed the request by its fields, so they must say what the body does.
fn mirrored(headers: &HeaderMap, name: &str, wanted: Option<&str>) -> Result<(), Error> {
    let decode = |line: &http::HeaderValue| {
        let text = line.as_bytes().trim_ascii();
        let encoded = text.strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?="));
        encoded.map_or(Some(text.into()), |encoded| BASE64_STANDARD.decode(encoded).ok())
    };
    match headers.get_all(name).iter().map(decode).eq(wanted.map(|wanted| Some(wanted.as_bytes().to_vec()))) {
        true => Ok(()),
        false => Err(Error::new(
            StatusCode::BAD_REQUEST,
            -32020,
            format!("the {name} field differs from the body"),
        )),
    }
}

impl Endpoint {
    pub(super) async fn post_stateless(
        self: Arc<Self>,
        head: Parts,
        message: Message,
    ) -> Result<Response, Error> {
        let Message { id: Some(id), method: Some(method), mut params, .. } = message else {
            return Ok(rpc::status(StatusCode::ACCEPTED));
        };
        let Some((version, capabilities)) = params.meta.version.take().zip(params.meta.capabilities.take())
        else {
            return Err(Error::new(
                StatusCode::BAD_REQUEST,
                -32602,
                "_meta lacks the protocol's version or the client's capabilities",
            ));
        };
        mirrored(&head.headers, VERSION, Some(&version))?;
        mirrored(&head.headers, "mcp-method", Some(&method))?;
        match &*method {
            "tools/call" | "prompts/get" => mirrored(&head.headers, "mcp-name", params.name.as_deref())?,
            "resources/read" => mirrored(&head.headers, "mcp-name", params.uri.as_deref())?,
            _ => {}
        }
        if version != CURRENT {
            let error =
                Error::new(StatusCode::BAD_REQUEST, -32022, "this version of the protocol is not supported");
            return Err(error.data(json!({ "supported": [CURRENT], "requested": format!("{version:.100}") })));
        }
        let mirrors = self.menu.mirrors(params.name.as_deref().filter(|_| method == "tools/call"));
        if !mirrors.is_empty() {
            let arguments: Fields = params
                .arguments
                .as_ref()
                .and_then(|all| serde_json::from_str(all.get()).ok())
                .unwrap_or_default();
            for (argument, field) in mirrors {
                let written = || {
                    arguments
                        .0
                        .get(argument)
                        .map(|value| value.get().to_owned())
                        .filter(|value| value != "null")
                };
                mirrored(
                    &head.headers,
                    field,
                    arguments.get::<String>(argument).or_else(written).as_deref(),
                )?;
            }
        }
        let (level, capabilities) = (params.meta.level, capabilities.get().into());
        let asked = Asked { head, id, method, params, session: None, capabilities, level };
        match &*asked.method {
            "server/discover" => Ok(rpc::reply(self.result(
                &asked,
                self.introduction().with("supportedVersions", &[CURRENT]),
                true,
            ))),
            "subscriptions/listen" => self.listen(asked),
            _ => self.answer(asked).await,
        }
    }
}
