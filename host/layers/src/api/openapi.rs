//! The OpenAPI 3.1 document of an app's operations.

use std::collections::HashMap;

use bytes::Bytes;
use hostler_core::{Body, Facts, Request, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::validate::PROBLEM;
use super::{JSON, Operation, Place, Schemas, parameter_name};

const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];
const PROBLEM_NAME: &str = "ProblemDetails";

/// `[api]` in a manifest.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Info {
    pub title: Option<String>,
    pub version: Option<String>,
    pub description: Option<String>,
}

/// All but its first member, `servers`, which depends on where the app is mounted.
#[derive(Clone)]
pub struct Document(Bytes);

impl Document {
    pub fn new(app: &str, info: &Info, operations: &[Operation], schemas: &Schemas) -> Result<Self, String> {
        let (mut paths, mut spellings, mut schemes) = (json!({}), HashMap::new(), Map::new());
        for operation in operations {
            // OpenAPI forbids two paths that differ only in their parameters' names.
            let shape = Vec::from_iter(
                operation.path.split('/').map(|segment| parameter_name(segment).map_or(segment, |_| "{}")),
            );
            let path: &String = spellings.entry(shape).or_insert_with(|| operation.path.replace("{*", "{"));
            let (item, method) = (&mut paths[path], operation.method.as_str().to_ascii_lowercase());
            let slot = match METHODS.contains(&&*method) {
                true => &mut item[method],
                false => &mut item["x-oai-additionalOperations"][operation.method.as_str()],
            };
            if slot.is_null() {
                *slot = describe(operation, path, schemas, &mut schemes);
            }
        }
        let mut named = schemas.named.clone();
        if operations.iter().any(|operation| operation.guards.validates) {
            named.insert(PROBLEM_NAME.into(), problem_schema());
        }
        let (title, version) = (info.title.as_deref().unwrap_or(app), info.version.as_deref().unwrap_or("1"));
        // Even an empty map gives Swagger UI an "Authorize" button.
        let schemes = Some(schemes).filter(|schemes| !schemes.is_empty());
        let document = json!({
            "openapi": "3.1.0",
            "info": sparse(json!({ "title": title, "version": version, "description": info.description })),
            "paths": paths,
            "components": sparse(json!({ "schemas": named, "securitySchemes": schemes })),
        });
        if let Some(broken) = dangling(&document, &document) {
            return Err(format!("a schema refers to {broken:?}, and there is none"));
        }
        Ok(Self(Bytes::from(document.to_string()).slice(1..)))
    }

    pub fn bytes(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn reply(&self, request: &Request) -> Response {
        let mount = request.extensions().get::<Facts>().and_then(|facts| facts.mount.as_deref());
        let start = format!(r#"{{"servers":{},"#, json!([{ "url": mount.unwrap_or("/") }]));
        let mut body = Body::new(http_body_util::Full::new(self.0.clone()));
        body.unread(start.into());
        let mut response = Response::new(body);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        response.headers_mut().insert(CACHE_CONTROL, crate::files::REVALIDATE);
        response
    }
}

fn dangling<'a>(value: &'a Value, root: &Value) -> Option<&'a str> {
    let is_broken = |pointer: &&str| {
        pointer.starts_with("#/components/")
            && root.pointer(&hostler_core::path::decode(&pointer[1..])).is_none()
    };
    match value {
        Value::Array(all) => all.iter().find_map(|inner| dangling(inner, root)),
        Value::Object(all) => value["$ref"]
            .as_str()
            .filter(is_broken)
            .or_else(|| all.values().find_map(|inner| dangling(inner, root))),
        _ => None,
    }
}

/// Without its members that are null or empty lists.
pub(crate) fn sparse(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    object
}

fn content(kind: &str, schema: Option<&Value>) -> Value {
    json!({ kind: sparse(json!({ "schema": schema })) })
}

fn describe(operation: &Operation, path: &str, schemas: &Schemas, schemes: &mut Map<String, Value>) -> Value {
    let (about, guards, mut names) =
        (&operation.about, &operation.guards, path.split('/').filter_map(parameter_name));
    let parameters = Vec::from_iter(operation.parameters(schemas).into_iter().map(|parameter| {
        let name = (parameter.place == Place::Path).then(|| names.next()).flatten().unwrap_or(&parameter.name);
        let (place, required, schema) = (parameter.place.name(), parameter.is_required, &parameter.schema);
        sparse(json!({ "name": name, "in": place, "required": required, "description": schema["description"].as_str(), "schema": schema }))
    }));
    let mut needs = Map::new();
    if let Some(cookie) = &guards.cookie {
        let name = cookie.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        schemes.insert(name.clone(), json!({ "type": "apiKey", "in": "cookie", "name": cookie }));
        needs.insert(name, json!([]));
    }
    let mut security =
        Vec::from_iter((guards.token == Some(true) && guards.scopes.is_empty()).then(|| needs.clone()));
    if guards.token.is_some() || !guards.scopes.is_empty() {
        schemes.insert("bearer".into(), json!({ "type": "http", "scheme": "bearer" }));
        needs.insert("bearer".into(), json!(guards.scopes));
    }
    security.extend((!needs.is_empty()).then_some(needs));
    sparse(json!({
        "operationId": operation.name,
        "summary": about.summary,
        "description": about.description,
        "tags": about.tags,
        "responses": responses(operation, !parameters.is_empty(), !security.is_empty()),
        "parameters": parameters,
        "requestBody": about.body_type().map(|kind| json!({ "required": true, "content": content(kind, about.body.as_ref()) })),
        "security": security,
    }))
}

/// Its own, and those of its layers.
fn responses(Operation { about, guards, .. }: &Operation, has_parameters: bool, is_guarded: bool) -> Value {
    let reason = |status: &str| {
        status.parse().ok().and_then(|status: StatusCode| status.canonical_reason()).unwrap_or("Any answer")
    };
    let mut all = Map::new();
    for (status, reply) in &about.responses {
        let kind = reply.media_type.as_deref().or(reply.schema.as_ref().map(|_| JSON));
        let description = reply.description.as_deref().unwrap_or(reason(status));
        all.insert(status.clone(), sparse(json!({ "description": description, "content": kind.map(|kind| content(kind, reply.schema.as_ref())) })));
    }
    if all.is_empty() {
        all.insert("default".into(), json!({ "description": reason("default") }));
    }
    let (checks_body, problem) = (
        guards.validates && about.body_type().is_some(),
        json!({ "$ref": format!("#/components/schemas/{PROBLEM_NAME}") }),
    );
    for (status, applies, schema) in [
        ("400", checks_body, Some(&problem)),
        ("401", is_guarded, None),
        ("403", !guards.scopes.is_empty(), None),
        ("413", checks_body, Some(&problem)),
        ("415", checks_body, Some(&problem)),
        ("422", checks_body || (guards.validates && has_parameters), Some(&problem)),
        ("429", guards.limits_rate, None),
    ] {
        if applies {
            let reply = all.entry(status).or_insert(json!({ "description": reason(status) }));
            reply["content"][if schema.is_some() { PROBLEM } else { "text/plain" }] =
                sparse(json!({ "schema": schema }));
        }
    }
    all.into()
}

fn problem_schema() -> Value {
    let text = json!({ "type": "string" });
    let error = json!({
        "type": "object",
        "required": ["in", "pointer", "detail"],
        "properties": { "in": { "enum": ["path", "query", "header", "body"] }, "pointer": text, "detail": text },
    });
    json!({
        "description": "Problem details (RFC 9457)",
        "type": "object",
        "required": ["title", "status"],
        "properties": {
            "type": text, "title": text, "status": { "type": "integer" }, "detail": text,
            "errors": { "type": "array", "items": error },
        },
    })
}
