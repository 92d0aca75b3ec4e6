//! Tools that ask their client for input.

use hostler_sdk::mcp::{Call, Mcp, Nothing, Reply};
use serde_json::{Value, json};

use crate::Outcome;

fn form(properties: Value) -> Value {
    let schema = json!({ "type": "object", "properties": properties });
    json!({ "method": "elicitation/create", "params": { "message": "Please say", "requestedSchema": schema } })
}

fn field(name: &str) -> Value {
    form(json!({ name: { "type": "string" } }))
}

fn sample() -> Value {
    let messages = json!([{ "role": "user", "content": crate::text("Name a horse") }]);
    json!({ "method": "sampling/createMessage", "params": { "messages": messages, "maxTokens": 100 } })
}

fn roots() -> Value {
    json!({ "method": "roots/list", "params": {} })
}

/// Asks until every request has an answer, and then repeats the answers.
fn asking(requests: Value) -> impl Fn(Nothing, &Call) -> Outcome {
    move |_, call| {
        let is_answered =
            requests.as_object().into_iter().flatten().all(|(key, _)| call.answers[key].is_object());
        Ok(if is_answered {
            format!("state-ok {}", call.answers).into()
        } else {
            Reply::ask(requests.clone()).state("asked")
        })
    }
}

fn in_rounds(_: Nothing, call: &Call) -> Outcome {
    Ok(match call.state.as_deref() {
        None => Reply::ask(json!({ "step1": field("name") })).state("first"),
        Some("first") => Reply::ask(json!({ "step2": field("color") })).state("second"),
        Some(_) => call.answers.to_string().into(),
    })
}

pub fn add(mcp: Mcp) -> Mcp {
    let defaults = form(json!({
        "name": { "type": "string", "default": "John Doe" },
        "age": { "type": "integer", "default": 30 },
        "score": { "type": "number", "default": 95.5 },
        "status": { "type": "string", "enum": ["active", "inactive", "pending"], "default": "active" },
        "verified": { "type": "boolean", "default": true },
    }));
    let (plain, titled) = (
        json!(["option1", "option2", "option3"]),
        json!([{ "const": "value1", "title": "One" }, { "const": "value2", "title": "Two" }]),
    );
    let choices = form(json!({
        "untitledSingle": { "type": "string", "enum": plain },
        "titledSingle": { "type": "string", "oneOf": titled },
        "legacyEnum": { "type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"] },
        "untitledMulti": { "type": "array", "items": { "type": "string", "enum": plain } },
        "titledMulti": { "type": "array", "items": { "anyOf": titled } },
    }));
    let tools = [
        ("test_sampling", json!({ "horse": sample() })),
        ("test_missing_capability", json!({ "horse": sample() })),
        ("test_elicitation", json!({ "user": field("username") })),
        ("test_streaming_elicitation", json!({ "user": field("username") })),
        ("test_elicitation_sep1034_defaults", json!({ "user": defaults })),
        ("test_elicitation_sep1330_enums", json!({ "user": choices })),
        ("test_input_required_result_elicitation", json!({ "user_name": field("name") })),
        ("test_input_required_result_sampling", json!({ "capital_question": sample() })),
        ("test_input_required_result_capabilities", json!({ "horse": sample() })),
        ("test_input_required_result_list_roots", json!({ "client_roots": roots() })),
        ("test_input_required_result_request_state", json!({ "confirm": field("ok") })),
        ("test_input_required_result_tampered_state", json!({ "confirm": field("ok") })),
        (
            "test_input_required_result_multiple_inputs",
            json!({ "user_name": field("name"), "greeting": sample(), "client_roots": roots() }),
        ),
    ];
    let mcp = tools
        .into_iter()
        .fold(mcp, |mcp, (name, requests)| mcp.tool(name, "Asks for input", asking(requests)));
    mcp.tool("test_input_required_result_multi_round", "Asks twice", in_rounds).prompt(
        "test_input_required_result_prompt",
        "Asks for input",
        asking(json!({ "user_context": field("context") })),
    )
}
