//! What an app says of its routes, and what follows from that: an OpenAPI document, its pages, and validation.

mod check;
pub mod openapi;
pub mod pages;
mod schemas;
mod validate;

use std::collections::BTreeMap;

use http::Method;
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::check::{Checker, Compiler, Fault};
pub use self::schemas::Schemas;
pub use self::validate::{Rules, Validate};
pub(crate) use self::validate::{media_type, read_body};

pub const JSON: &str = "application/json";

/// A route's `describe`, or one of a component's operations. `params`, `query` and `headers` are schemas of objects.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Description {
    pub name: Option<String>,
    pub summary: Option<String>,
    pub description: Option<String>,
    pub tags: Option<Vec<String>>,
    pub params: Option<Value>,
    pub query: Option<Value>,
    pub headers: Option<Value>,
    pub body: Option<Value>,
    /// The body's media type. Default JSON.
    pub accepts: Option<String>,
    pub responses: BTreeMap<String, Reply>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    pub description: Option<String>,
    pub schema: Option<Value>,
    #[serde(rename = "type")]
    pub media_type: Option<String>,
}

impl Description {
    /// Checks it, and brings its schemas, which are written in `folder`, under the app's roof.
    pub fn import(&mut self, schemas: &mut Schemas, folder: &str, read: schemas::Read) -> Result<(), String> {
        let is_status = |key: &str| {
            key == "default"
                || matches!(
                    key.as_bytes(),
                    [b'1'..=b'5', b'X', b'X'] | [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9']
                )
        };
        if let Some(wrong) = self.responses.keys().find(|key| !is_status(key)) {
            return Err(format!(r#"{wrong:?} is not a status such as 200, "4XX" or "default""#));
        }
        let own = [&mut self.params, &mut self.query, &mut self.headers, &mut self.body];
        for schema in
            own.into_iter().chain(self.responses.values_mut().map(|reply| &mut reply.schema)).flatten()
        {
            schemas.import(schema, folder, read)?;
        }
        // JSON Schema ignores what it does not know, so `{ limit = { … } }` would silently check nothing.
        let is_listless = |schema: &&Value| {
            !schemas.resolve(schema).is_null() && !schemas.resolve(schema)["properties"].is_object()
        };
        match [&self.params, &self.query, &self.headers].into_iter().flatten().find(is_listless) {
            Some(_) => Err("`params`, `query` and `headers` are schemas of objects: write { properties = { NAME = { … } } }".into()),
            None => Ok(()),
        }
    }

    /// What this says, and where it is silent what `other` does.
    pub fn over(self, other: Self) -> Self {
        Self {
            name: self.name.or(other.name),
            summary: self.summary.or(other.summary),
            description: self.description.or(other.description),
            tags: self.tags.or(other.tags),
            params: self.params.or(other.params),
            query: self.query.or(other.query),
            headers: self.headers.or(other.headers),
            body: self.body.or(other.body),
            accepts: self.accepts.or(other.accepts),
            responses: other.responses.into_iter().chain(self.responses).collect(),
        }
    }

    /// `None` if it takes no body.
    pub fn body_type(&self) -> Option<&str> {
        self.accepts.as_deref().or(self.body.as_ref().map(|_| JSON))
    }
}

/// One method on one path.
pub struct Operation {
    pub method: Method,
    /// As a route's is written.
    pub path: String,
    /// No two of an app have the same.
    pub name: String,
    pub about: Description,
    pub guards: Guards,
}

/// What the layers in front of an operation ask for.
#[derive(Clone, Default)]
pub struct Guards {
    /// Whether the token is optional.
    pub token: Option<bool>,
    pub scopes: Vec<String>,
    /// The name of a session's cookie that is required.
    pub cookie: Option<String>,
    pub validates: bool,
    pub limits_rate: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Path,
    Query,
    Header,
}

impl Place {
    pub fn name(self) -> &'static str {
        ["path", "query", "header"][self as usize]
    }
}

pub struct Parameter {
    pub place: Place,
    pub name: String,
    pub schema: Value,
    pub is_required: bool,
}

/// The name in a segment such as `{id}` or `{*rest}`.
pub fn parameter_name(segment: &str) -> Option<&str> {
    Some(segment.strip_prefix('{')?.strip_suffix('}')?.trim_start_matches('*'))
}

impl Operation {
    fn places(&self) -> [(Place, Option<&Value>); 3] {
        let Description { params, query, headers, .. } = &self.about;
        [(Place::Path, params.as_ref()), (Place::Query, query.as_ref()), (Place::Header, headers.as_ref())]
    }

    /// About how much it adds to a document.
    pub fn bytes(&self, schemas: &Schemas) -> usize {
        let (about, parameters) =
            (&self.about, self.places().into_iter().filter_map(|(_, object)| Some(schemas.resolve(object?))));
        let inline =
            parameters.chain(&about.body).chain(about.responses.values().flat_map(|reply| &reply.schema));
        let texts = [&about.summary, &about.description]
            .into_iter()
            .chain(about.responses.values().map(|reply| &reply.description));
        inline
            .map(|schema| schema.to_string().len())
            .chain(texts.flatten().chain(about.tags.iter().flatten()).map(String::len))
            .sum()
    }

    pub fn parameters(&self, schemas: &Schemas) -> Vec<Parameter> {
        let (mut all, none) = (Vec::new(), Map::new());
        for (place, object) in self.places() {
            let object = object.map_or(&Value::Null, |object| schemas.resolve(object));
            let properties = object["properties"].as_object().unwrap_or(&none);
            let names: Vec<&str> = match place {
                Place::Path => self.path.split('/').filter_map(parameter_name).collect(),
                _ => properties.keys().map(String::as_str).collect(),
            };
            all.extend(names.into_iter().map(|name| Parameter {
                place,
                name: name.into(),
                schema:
                    properties.get(name).map_or_else(|| serde_json::json!({ "type": "string" }), never_null),
                is_required: place == Place::Path
                    || object["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name)),
            }));
        }
        all
    }
}

/// A type's optional field may be null, and a parameter can only be absent.
fn never_null(schema: &Value) -> Value {
    let mut schema = schema.clone();
    let Some(keywords) = schema.as_object_mut() else { return schema };
    keywords.retain(|key, value| key != "default" || !value.is_null());
    for (key, null) in
        [("type", "null".into()), ("enum", Value::Null), ("anyOf", serde_json::json!({ "type": "null" }))]
    {
        if let Some(Value::Array(choices)) = keywords.get_mut(key).filter(|choices| choices.get(1).is_some())
        {
            choices.retain(|choice| *choice != null);
            if let ("type", [only]) = (key, &choices[..]) {
                keywords[key] = only.clone();
            }
        }
    }
    schema
}
