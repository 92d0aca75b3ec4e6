//! A route as a tool. A call becomes a request with the caller's credentials, and meets every layer that any other would.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_core::{Budget, Exchange, Facts, Handler, Request, Response, path};
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::call::tool_error;
use super::rpc::{Fields, Raw};
use super::{MAX_MESSAGE, facts};
use crate::api::openapi::sparse;
use crate::api::{JSON, Operation, Place, Schemas, media_type, parameter_name, read_body};

const BODY: &str = "body";
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct RouteTool {
    method: Method,
    path: String,
    query: Vec<String>,
    body: Option<Form>,
    app: Handler,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// The arguments that are not parameters are its members.
    Spread,
    /// It is the argument `body`.
    Whole,
}

/// Tells the guest that its client has left, unless its answer was read.
struct Departure(Option<Arc<Exchange>>);

impl Drop for Departure {
    fn drop(&mut self) {
        self.0.iter().for_each(|exchange| exchange.abandon());
    }
}

impl RouteTool {
    /// With its entry for the list. A model never chooses a field, so those come only from the client's own request.
    pub fn new(operation: &Operation, schemas: &Schemas, app: Handler) -> Result<(Self, Value), String> {
        let (about, mut parameters) = (&operation.about, operation.parameters(schemas));
        if about.body_type().is_some_and(|kind| kind != JSON) {
            return Err("a tool's body is application/json".into());
        }
        parameters.retain(|parameter| parameter.place != Place::Header);
        let mut properties = Map::from_iter(parameters.iter().map(|it| (it.name.clone(), it.schema.clone())));
        let mut required =
            Vec::from_iter(parameters.iter().filter(|it| it.is_required).map(|it| json!(it.name)));
        let body = about.body.as_ref().map(|written| {
            let schema = schemas.resolve(written);
            let is_plain = ["allOf", "anyOf", "oneOf"].iter().all(|key| schema[key].is_null());
            match schema["properties"]
                .as_object()
                .filter(|own| is_plain && !own.keys().any(|key| properties.contains_key(key)))
            {
                Some(own) => {
                    properties.extend(own.clone());
                    required.extend(schema["required"].as_array().into_iter().flatten().cloned());
                    Form::Spread
                }
                None => {
                    properties.insert(BODY.into(), written.clone());
                    required.push(BODY.into());
                    Form::Whole
                }
            }
        });
        let (method, path) = (operation.method.clone(), operation.path.clone());
        let said =
            Vec::from_iter([&about.summary, &about.description].into_iter().flatten().map(String::as_str));
        let entry = json!({
            "name": operation.name,
            "description": if said.is_empty() { format!("{method} {path}") } else { said.join("\n\n") },
            "inputSchema": schemas.standalone(&sparse(json!({ "type": "object", "properties": properties, "required": required })))?,
            "annotations": { "readOnlyHint": method.is_safe(), "idempotentHint": method.is_idempotent() },
        });
        let query = parameters.into_iter().filter(|it| it.place == Place::Query).map(|it| it.name).collect();
        Ok((Self { method, path, query, body, app }, entry))
    }

    fn target(&self, arguments: &mut Fields) -> Result<String, String> {
        let plain =
            |value: &Raw| serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
        let mut target = String::new();
        for segment in self.path.split('/').skip(1) {
            let Some(name) = parameter_name(segment) else {
                target.extend(["/", segment]);
                continue;
            };
            let value: String = arguments
                .0
                .remove(name)
                .as_ref()
                .map(plain)
                .ok_or(format!("The argument {name:?} is required."))?;
            for part in value.splitn(if segment.starts_with("{*") { usize::MAX } else { 1 }, '/') {
                // These would lead to another route.
                if matches!(part, "" | "." | "..") {
                    return Err(format!("The argument {name:?} cannot be part of a path."));
                }
                target.extend(["/"].into_iter().chain(utf8_percent_encode(part, SEGMENT)));
            }
        }
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (name, value) in self
            .query
            .iter()
            .filter_map(|name| arguments.0.remove_entry(name))
            .filter(|(_, value)| value.get() != "null")
        {
            if value.get().len() > usize::from(u16::MAX) {
                return Err(format!("The argument {name:?} is too long for a URL."));
            }
            let members = serde_json::from_str::<Vec<Raw>>(value.get()).unwrap_or_else(|_| vec![value]);
            query.extend_pairs(members.iter().map(|member| (&name, plain(member))));
        }
        Ok(Some(query.finish())
            .filter(|query| !query.is_empty())
            .into_iter()
            .fold(target, |path, query| format!("{path}?{query}")))
    }

    fn request(&self, arguments: &str, outer: &Parts) -> Result<Request, String> {
        let mut arguments: Fields = serde_json::from_str(arguments).map_err(|error| error.to_string())?;
        let mut uri = outer.uri.clone().into_parts();
        uri.path_and_query = Some(
            self.target(&mut arguments)?
                .parse()
                .map_err(|error| format!("The arguments make no URL: {error}"))?,
        );
        let body = self.body.map(|form| match form {
            Form::Spread => arguments.text(),
            Form::Whole => arguments.0.get(BODY).map(|body| body.get().into()).unwrap_or_default(),
        });
        let mut request = Request::default();
        (*request.method_mut(), *request.uri_mut()) =
            (self.method.clone(), Uri::from_parts(uri).map_err(|error| error.to_string())?);
        path::normalise_uri(request.uri_mut()).map_err(|failure| failure.to_string())?;

        let is_about_message = |name: &HeaderName| {
            ["accept", "content-", "expect", "if-", "mcp-", "range"]
                .iter()
                .any(|start| name.as_str().starts_with(start))
        };
        let headers = request.headers_mut();
        headers.extend(
            outer
                .headers
                .iter()
                .filter(|(name, _)| !is_about_message(name))
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, */*;q=0.5"));
        if let Some(body) = body {
            headers.extend([
                (CONTENT_TYPE, HeaderValue::from_static(JSON)),
                (CONTENT_LENGTH, body.len().into()),
            ]);
            *request.body_mut() = body.into();
        }
        // What the endpoint's own layers have attached says nothing about this route, except for who is calling.
        let own = facts(outer);
        let mut facts = Facts::new(own.exchange.sequel().into());
        (facts.mount, facts.forwarded) = (own.mount.clone(), own.forwarded.clone());
        (facts.identity, facts.trace) = (own.identity.clone(), own.trace.clone());
        request.extensions_mut().clone_from(&outer.extensions);
        request.extensions_mut().insert(facts);
        Ok(request)
    }

    pub async fn call(&self, arguments: &str, outer: &Parts, memory: &Arc<Budget>) -> Fields {
        let mut request = match self.request(arguments, outer) {
            Ok(request) => request,
            Err(why) => return tool_error(&why),
        };
        let (url, mut departure) = (
            request.uri().to_string(),
            Departure(Some(Facts::of(request.extensions_mut()).exchange.clone())),
        );
        let mut response = self.app.handle(request).await;
        if media_type(response.headers()) == "text/event-stream" {
            return tool_error("The route answers with a stream that has no end.");
        }
        // In base64, or as a JSON string, it has to fit a message.
        match read_body(response.body_mut(), MAX_MESSAGE / 4, memory).await {
            Ok((content, _held)) => {
                departure.0 = None;
                result(&response, &content, &url)
            }
            Err(failure) => tool_error(&format!("The route's answer cannot be read: {failure}")),
        }
    }
}

fn result(response: &Response, content: &[u8], url: &str) -> Fields {
    let (kind, status) = (media_type(response.headers()), response.status());
    if !status.is_success() {
        return tool_error(format!("{status}\n{}", String::from_utf8_lossy(content)).trim_end());
    }
    let block = match (kind.split('/').next(), str::from_utf8(content)) {
        (Some(media @ ("image" | "audio")), _) => {
            json!({ "type": media, "mimeType": kind, "data": BASE64_STANDARD.encode(content) })
        }
        (_, Ok("")) => json!({ "type": "text", "text": status.to_string() }),
        (_, Ok(text)) => json!({ "type": "text", "text": text }),
        _ => {
            json!({ "type": "resource", "resource": { "uri": url, "mimeType": kind, "blob": BASE64_STANDARD.encode(content) } })
        }
    };
    let mut fields = Fields::default().with("content", &[block]);
    let object = (kind == JSON && content.trim_ascii_start().starts_with(b"{"))
        .then(|| serde_json::from_slice(content).ok());
    fields.0.extend(object.flatten().map(|object| ("structuredContent".into(), object)));
    fields
}
