//! An MCP guest. The names that begin with `test` or `json` are those that the protocol's conformance suite calls.

mod input;

use std::thread::sleep;
use std::time::Duration;

use hostler_sdk::mcp::{self, Call, Change, Level, Mcp, Nothing, Reply};
use hostler_sdk::{Error, context};
use schemars::{JsonSchema, Schema, json_schema};
use serde::Deserialize;
use serde_json::{Value, json};

type Outcome = Result<Reply, Error>;

#[derive(Deserialize, JsonSchema)]
struct Pair {
    arg1: String,
    arg2: String,
}

#[derive(Deserialize, JsonSchema)]
struct Link {
    #[serde(rename = "resourceUri")]
    uri: String,
}

#[derive(Deserialize, JsonSchema)]
struct Region {
    #[schemars(extend("x-mcp-header" = "Region"))]
    region: String,
}

/// The suite checks that these keywords reach it unchanged.
fn contact(schema: &mut Schema) {
    *schema = json_schema!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": { "address": { "$anchor": "addressDef", "type": "object" } },
        "properties": {
            "address": { "$ref": "#/$defs/address" },
            "contactMethod": { "enum": ["phone", "email"] },
            "phone": { "type": "string" },
            "email": { "type": "string" },
        },
        "allOf": [{ "anyOf": [{ "required": ["phone"] }, { "required": ["email"] }] }],
        "if": { "properties": { "contactMethod": { "const": "phone" } }, "required": ["contactMethod"] },
        "then": { "required": ["phone"] },
        "else": { "required": ["email"] },
        "additionalProperties": false,
    });
}

#[derive(Deserialize, JsonSchema)]
#[schemars(transform = contact)]
struct Contact {}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn image() -> Value {
    json!({ "type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo=" })
}

fn embedded(uri: &str) -> Value {
    json!({ "type": "resource", "resource": { "uri": uri, "mimeType": "text/plain", "text": "oats" } })
}

/// A function of no arguments.
fn plain<R: Into<Reply>>(make: impl Fn() -> Result<R, Error>) -> impl Fn(Nothing, &Call) -> Outcome {
    move |_, _| make().map(Into::into)
}

fn in_steps(count: u32, step: impl Fn(u32) -> Result<(), Error>) -> Result<&'static str, Error> {
    (0..count).try_for_each(|number| step(number).map(|()| sleep(Duration::from_millis(50)))).map(|()| "done")
}

fn offer() -> Mcp {
    let progress = |step| mcp::progress(f64::from(step) * 50.0, Some(100.0), None);
    let logging = || in_steps(3, |step| mcp::log(Level::Info, &format!("step\n{step}")));
    let mcp = Mcp::default()
        .tool("test_simple_text", "Says a word", plain(|| Ok("hello")))
        .tool("test_image_content", "Shows an image", plain(|| Ok(Reply::blocks([image()]))))
        .tool("test_audio_content", "Plays a sound", plain(|| Ok(Reply::bytes("audio/wav", b"RIFF"))))
        .tool(
            "test_embedded_resource",
            "Embeds a resource",
            plain(|| Ok(Reply::blocks([embedded("test://a")]))),
        )
        .tool(
            "test_multiple_content_types",
            "Mixes",
            plain(|| Ok(Reply::blocks([text("all"), image(), embedded("test://a")]))),
        )
        .tool("test_error_handling", "Refuses", plain(|| Err::<&str, _>(Error::Invalid("not today".into()))))
        .tool("test_tool_with_progress", "Takes steps", plain(move || in_steps(3, progress)))
        .tool("test_tool_with_logging", "Logs", plain(logging))
        .tool("test_logging_tool", "Logs", plain(logging))
        .tool(
            "test_trigger_tool_change",
            "Announces",
            plain(|| mcp::changed(&Change::Tools).map(|()| "told")),
        )
        .tool(
            "test_trigger_prompt_change",
            "Announces",
            plain(|| mcp::changed(&Change::Prompts).map(|()| "told")),
        )
        .tool(
            "touch",
            "Announces",
            plain(|| mcp::changed(&Change::Resource("test://static-text".into())).map(|()| "told")),
        )
        .tool("endless", "Takes steps for an hour", plain(move || in_steps(72_000, progress)))
        .tool("trap", "Traps", plain(|| -> Outcome { panic!("a secret reason") }))
        .tool("whoami", "Shows the caller's claims", plain(|| Ok(context::claims().unwrap_or_default())))
        .tool("locate", "Has a mirrored argument", |Region { region }, _| Ok::<_, Error>(region))
        .tool("json_schema_2020_12_tool", "Has a rich schema", |Contact {}, _| Ok::<_, Error>("noted"))
        .resource("test://static-text", "Text", "text/plain", plain(|| Ok("oats")))
        .resource("test://watched-resource", "Text", "text/plain", plain(|| Ok("hay")))
        .resource(
            "test://static-binary",
            "Bytes",
            "image/png",
            plain(|| Ok(Reply::bytes("image/png", b"\x89PNG"))),
        )
        .resource("test://template/{id}/data", "By id", "application/json", |found: Value, _| {
            Ok::<_, Error>(found.to_string())
        })
        .prompt("test_simple_prompt", "A word", plain(|| Ok("hello")))
        .prompt("test_prompt_with_arguments", "Two words", |Pair { arg1, arg2 }, _| {
            Ok::<_, Error>(format!("{arg1} {arg2}"))
        })
        .prompt("test_prompt_with_embedded_resource", "A resource", |Link { uri }, _| {
            Ok::<_, Error>(Reply::blocks([embedded(&uri)]))
        })
        .prompt("test_prompt_with_image", "An image", plain(|| Ok(Reply::blocks([image(), text("look")]))))
        .complete("test_prompt_with_arguments", |name, typed| vec![format!("{typed}-{name}")]);
    input::add(mcp)
}
hostler_sdk::mcp!(offer);
