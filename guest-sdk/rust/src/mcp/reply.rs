//! What a tool, a resource or a prompt gives back.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Kind;

/// Text converts into one, and so does an `Option`, whose `None` means that there is no such thing.
pub struct Reply(Form);

enum Form {
    Missing,
    Blocks(Vec<Value>),
    Whole(Value),
}

impl Reply {
    /// Content blocks in MCP's own form. In a prompt, each is a message from the user.
    pub fn blocks(blocks: impl IntoIterator<Item = Value>) -> Self {
        Self(Form::Blocks(blocks.into_iter().collect()))
    }

    /// An image or a sound, or any bytes for a resource.
    pub fn bytes(media_type: &str, bytes: &[u8]) -> Self {
        let kind = if media_type.starts_with("audio/") { "audio" } else { "image" };
        Self::blocks([json!({ "type": kind, "mimeType": media_type, "data": BASE64_STANDARD.encode(bytes) })])
    }

    /// A tool's object, as structured content and as text.
    pub fn structured(value: Value) -> Self {
        Self::result(
            json!({ "content": [{ "type": "text", "text": value.to_string() }], "structuredContent": value }),
        )
    }

    /// The whole result in MCP's own form.
    pub fn result(result: Value) -> Self {
        Self(Form::Whole(result))
    }

    /// Asks the client for input: each key has a request such as `{"method": "elicitation/create", "params": …}`. The function
    /// is then called again, perhaps on another instance, with [`Call::answers`](super::Call::answers).
    pub fn ask(requests: Value) -> Self {
        Self::result(json!({ "inputRequests": requests }))
    }

    /// What to remember until then. The client can read it and cannot change it.
    pub fn state(mut self, state: &str) -> Self {
        if let Form::Whole(result) = &mut self.0 {
            result["requestState"] = state.into();
        }
        self
    }

    pub(super) fn into_result(self, kind: Kind, uri: &str, media_type: &str) -> Option<Value> {
        let content = |block: Value| match block.get("data") {
            Some(data) => json!({ "uri": uri, "mimeType": block["mimeType"], "blob": data }),
            None => json!({ "uri": uri, "mimeType": media_type, "text": block["text"] }),
        };
        Some(match (self.0, kind) {
            (Form::Missing, _) => return None,
            (Form::Whole(result), _) => result,
            (Form::Blocks(all), Kind::Resource) => {
                json!({ "contents": Vec::from_iter(all.into_iter().map(content)) })
            }
            (Form::Blocks(all), Kind::Prompt) => {
                json!({ "messages": Vec::from_iter(all.into_iter().map(|block| json!({ "role": "user", "content": block }))) })
            }
            (Form::Blocks(all), _) => json!({ "content": all }),
        })
    }
}

impl From<&str> for Reply {
    fn from(text: &str) -> Self {
        Self::blocks([json!({ "type": "text", "text": text })])
    }
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl<T: Into<Self>> From<Option<T>> for Reply {
    fn from(reply: Option<T>) -> Self {
        reply.map_or(Self(Form::Missing), Into::into)
    }
}
