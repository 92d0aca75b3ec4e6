//! Tools, resources and prompts for the app's `mcp` routes. The host speaks the protocol.
//!
//! ```
//! use hostler_sdk::mcp::{Call, Mcp};
//! # use {hostler_sdk::Error, schemars::JsonSchema, serde::Deserialize};
//!
//! #[derive(Deserialize, JsonSchema)]
//! struct Pair { a: f64, b: f64 }
//!
//! fn add(pair: Pair, _: &Call) -> Result<String, Error> {
//!     Ok((pair.a + pair.b).to_string())
//! }
//!
//! fn offer() -> Mcp {
//!     Mcp::default().tool("add", "Add two numbers", add)
//! }
//! hostler_sdk::mcp!(offer);
//!
//! assert!(offer().offer().contains(r#""required":["a","b"]"#));
//! ```
//!
//! `Error::Invalid` from a tool is shown to the model, and any other error only to the log. The caller's identity is in
//! [`context::claims`](crate::context::claims).

mod reply;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub use self::reply::Reply;
pub use crate::bindings::hostler::http::mcp_client::{Change, Level, changed, log, progress};
pub use crate::export::provider::exports::hostler::http::mcp::{Kind, Question};
use crate::{BoxError, Error, error};

/// What the client has said beside the arguments.
#[derive(Default)]
pub struct Call {
    /// Of the tool or the prompt, or the resource's URI.
    pub name: String,
    pub capabilities: Value,
    /// After [`Reply::ask`], the client's answers under the same keys. They are not checked.
    pub answers: Value,
    /// From [`Reply::state`].
    pub state: Option<String>,
}

/// The arguments of a tool or a prompt that has none.
#[derive(serde::Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Nothing {}

type Function = Box<dyn Fn(Value, &Call) -> Result<Reply, Error>>;

#[derive(Default)]
pub struct Mcp {
    lists: BTreeMap<&'static str, Vec<Value>>,
    /// With its name or URI template, and a resource's media type.
    functions: Vec<(Kind, &'static str, &'static str, Function)>,
}

fn schema<A: JsonSchema>() -> Value {
    let mut schema = schemars::schema_for!(A);
    schema.remove("title");
    schema.into()
}

/// The value of each `{name}`, which takes all up to the text that follows it.
fn variables(template: &str, mut uri: &str) -> Option<Map<String, Value>> {
    let (mut pieces, mut found) = (template.split('{'), Map::new());
    uri = uri.strip_prefix(pieces.next()?)?;
    for piece in pieces {
        let (name, text) = piece.split_once('}')?;
        let (value, rest) = if text.is_empty() { (uri, "") } else { uri.split_once(text)? };
        found.insert(name.into(), percent_encoding::percent_decode_str(value).decode_utf8_lossy().into());
        uri = rest;
    }
    uri.is_empty().then_some(found)
}

impl Mcp {
    fn add<A: DeserializeOwned, R: Into<Reply>, E: Into<BoxError>>(
        mut self,
        (kind, name, media_type): (Kind, &'static str, &'static str),
        function: impl Fn(A, &Call) -> Result<R, E> + 'static,
    ) -> Self {
        let call = move |arguments, call: &Call| {
            function(serde_json::from_value(arguments).map_err(error::invalid)?, call)
                .map(Into::into)
                .map_err(error::unwrap)
        };
        self.functions.push((kind, name, media_type, Box::new(call)));
        self
    }

    fn list(mut self, list: &'static str, entry: Value) -> Self {
        self.lists.entry(list).or_default().push(entry);
        self
    }

    /// The host checks the arguments against `A`'s schema.
    pub fn tool<A: DeserializeOwned + JsonSchema, R: Into<Reply>, E: Into<BoxError>>(
        self,
        name: &'static str,
        description: &str,
        function: impl Fn(A, &Call) -> Result<R, E> + 'static,
    ) -> Self {
        self.list("tools", json!({ "name": name, "description": description, "inputSchema": schema::<A>() }))
            .add((Kind::Tool, name, ""), function)
    }

    /// `A` has a text field for each argument.
    pub fn prompt<A: DeserializeOwned + JsonSchema, R: Into<Reply>, E: Into<BoxError>>(
        self,
        name: &'static str,
        description: &str,
        function: impl Fn(A, &Call) -> Result<R, E> + 'static,
    ) -> Self {
        let schema = schema::<A>();
        let arguments = Vec::from_iter(schema["properties"].as_object().into_iter().flatten().map(|(name, property)| {
            let is_required = schema["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
            json!({ "name": name, "description": property["description"].as_str().unwrap_or(name), "required": is_required })
        }));
        self.list("prompts", json!({ "name": name, "description": description, "arguments": arguments }))
            .add((Kind::Prompt, name, ""), function)
    }

    /// `uri` may be a template such as `notes://{id}`, and then `A` has a text field for each variable.
    pub fn resource<A: DeserializeOwned, R: Into<Reply>, E: Into<BoxError>>(
        self,
        uri: &'static str,
        description: &str,
        media_type: &'static str,
        function: impl Fn(A, &Call) -> Result<R, E> + 'static,
    ) -> Self {
        let (list, key) =
            if uri.contains('{') { ("resourceTemplates", "uriTemplate") } else { ("resources", "uri") };
        self.list(list, json!({ key: uri, "name": uri, "description": description, "mimeType": media_type }))
            .add((Kind::Resource, uri, media_type), function)
    }

    /// Suggests values for a prompt's or a template's argument, from its name and what has been typed.
    pub fn complete(
        self,
        name: &'static str,
        function: impl Fn(&str, &str) -> Vec<String> + 'static,
    ) -> Self {
        self.add((Kind::Completion, name, ""), move |asked: Value, _| {
            let text = |key| asked["argument"][key].as_str().unwrap_or_default();
            let values = function(text("name"), text("value"));
            let completion = json!({ "values": values[..values.len().min(100)], "total": values.len(), "hasMore": values.len() > 100 });
            Ok::<_, Error>(Reply::result(json!({ "completion": completion })))
        })
    }

    pub fn offer(&self) -> String {
        json!(self.lists).to_string()
    }

    pub fn answer(
        &self,
        Question { kind, name, arguments, capabilities, answers, state }: Question,
    ) -> Result<Option<String>, Error> {
        let parse = |json: &str| json.parse::<Value>().map_err(error::invalid);
        let answers = answers.as_deref().map(parse).transpose()?.unwrap_or_default();
        let call = Call { name, capabilities: parse(&capabilities)?, answers, state };
        for (_, own, media_type, function) in self.functions.iter().filter(|(own, ..)| *own == kind) {
            let arguments = match kind {
                Kind::Resource => variables(own, &call.name).map(Value::Object),
                _ => (*own == call.name).then(|| parse(&arguments)).transpose()?,
            };
            if let Some(arguments) = arguments {
                return Ok(function(arguments, &call)?
                    .into_result(kind, &call.name, media_type)
                    .map(|result| result.to_string()));
            }
        }
        Ok(None)
    }
}

/// Exports an [`Mcp`](crate::mcp::Mcp). It takes a function that makes one.
#[macro_export]
macro_rules! mcp {
    ($make:expr) => {
        const _: () = {
    ::std::thread_local!(static MCP: $crate::mcp::Mcp = $make());
            struct Export;
            impl $crate::export::provider::exports::hostler::http::mcp::Guest for Export {
                fn offer() -> String {
                    MCP.with($crate::mcp::Mcp::offer)
                }

                fn answer(question: $crate::mcp::Question) -> Result<Option<String>, $crate::Error> {
                    MCP.with(|mcp| mcp.answer(question))
                }
            }
            #[cfg(target_arch = "wasm32")]
    $crate::export::provider::export_provider!(Export with_types_in $crate::export::provider);
            let _ = <Export as $crate::export::provider::exports::hostler::http::mcp::Guest>::offer;
        };
    };
}
