//! A published message as a note between nodes: a line of JSON, and then its data.

use hostler_core::realtime::{Label, Message};

type Head<Text> = (Text, bool, Option<(Option<Text>, Option<Text>, Option<u32>)>);

pub fn pack(topic: &str, Message { data, is_text, label }: &Message) -> Vec<u8> {
    let label = label.as_ref().map(|label| (label.name.as_deref(), label.id.as_deref(), label.retry_ms));
    let head: Head<&str> = (topic, *is_text, label);
    [&serde_json::to_vec(&head).unwrap_or_default(), &b"\n"[..], data].concat()
}

pub fn unpack(note: Vec<u8>) -> Option<(String, Message)> {
    let end = note.iter().position(|byte| *byte == b'\n')?;
    let (topic, is_text, label): Head<String> = serde_json::from_slice(&note[..end]).ok()?;
    let label = label.map(|(name, id, retry_ms)| Label { name, id, retry_ms }.into());
    Some((topic, Message { data: bytes::Bytes::from(note).split_off(end + 1), is_text, label }))
}
