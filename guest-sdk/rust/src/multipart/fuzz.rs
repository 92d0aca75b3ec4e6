//! Fuzzes forms: a valid one arrives whole, any reads the same however it is cut, and the limits hold.

#[path = "../fuzzer.rs"]
mod fuzzer;

use self::fuzzer::{Rng, cut, mutate, phrase, pick};
use super::*;
use crate::Body;

const WORDS: &[&str] = &[
    "\r\n",
    "\r\n\r\n",
    "\r",
    "\n",
    "--",
    "--edge",
    "\r\n--edge\r\n",
    "\r\n--edge--",
    "\"",
    "\\",
    ";",
    "=",
    " ",
    ":",
    "name=",
    "filename=\"",
    "é",
    "Content-Type: a/b; c=\"d\"\r\n",
];

/// Its name, its file's name, and its content unless that is skipped.
type Seen = (Option<String>, Option<String>, Option<Vec<u8>>);

/// `skips` has a bit for each part that is left unread.
fn read(kind: &[u8], chunks: Vec<Vec<u8>>, limits: Limits, skips: u8) -> Result<Vec<Seen>, Error> {
    let body = Body::from_chunks(chunks.into_iter().map(Ok::<_, Error>));
    let request = http::Request::builder().header(CONTENT_TYPE, kind).body(body).map_err(error::invalid)?;
    let (mut form, mut seen) = (Multipart::new(request, limits)?, Vec::new());
    while let Some(mut part) = form.next_part()? {
        let (name, file) = (part.name().map(Into::into), part.file_name().map(Into::into));
        let (mut content, is_read) = (Vec::new(), skips >> (seen.len() % 8) & 1 == 0);
        while is_read && let Some(chunk) = part.chunk()? {
            content.extend_from_slice(&chunk);
            assert!(content.len() as u64 <= limits.part_bytes.min(limits.total_bytes));
        }
        seen.push((name, file, is_read.then_some(content)));
        assert!(seen.len() <= limits.parts);
    }
    Ok(seen)
}

fn form(rng: &mut Rng) -> &'static str {
    let (edge, skips) =
        (pick(rng, &["edge", "edge", "-", "a'b c", &"e".repeat(70)]).to_owned(), rng.u8(..) & rng.u8(..));
    let (mut body, mut parts, mut largest) =
        (pick(rng, &["", "", "\r\n", "preamble\r\n"]).to_owned(), Vec::new(), 0);
    let delimiter = format!("\r\n--{edge}");
    for index in 0..rng.usize(..5) {
        let name = phrase(rng, &["a", "é", " ", "[]", "%22"], 4);
        let file = rng.bool().then(|| phrase(rng, &["a", ".txt", "../", ";", "é"], 4));
        let content =
            phrase(rng, &["\r", "\n", "\r\n", "-", "x", "\0", &delimiter[..delimiter.len() - 1]], 20);
        let content = if format!("\r\n{content}").contains(&delimiter) { String::new() } else { content };
        let padding = pick(rng, &["", "", " \t "]);
        let more =
            file.as_ref().map_or(String::new(), |file| format!("; filename=\"{file}\"\r\nContent-Type: a/b"));
        body += &format!(
            "--{edge}{padding}\r\nContent-Disposition: form-data; name=\"{name}\"{more}\r\n\r\n{content}\r\n"
        );
        largest = largest.max(content.len() as u64);
        parts.push((Some(name), file, (skips >> index & 1 == 0).then(|| content.into_bytes())));
    }
    let mut body = format!("{body}--{edge}--").into_bytes();
    let mut kind = format!("multipart/form-data; boundary=\"{edge}\"").into_bytes();

    let (mut limits, short) = (Limits::default(), rng.u64(..2));
    match rng.u8(..8) {
        0 => limits.parts = parts.len().saturating_sub(short as usize),
        1 => limits.part_bytes = largest.saturating_sub(short),
        2 => limits.total_bytes = body.len() as u64 - short,
        _ => body.extend(pick(rng, &["", "\r\n", "\r\nepilogue"]).bytes()),
    }
    let is_damaged = mutate(rng, &mut body, WORDS) | (rng.u8(..8) == 0 && mutate(rng, &mut kind, WORDS));
    let fits = parts.len() <= limits.parts
        && largest <= limits.part_bytes
        && body.len() as u64 <= limits.total_bytes;
    let (whole, pieces) =
        (read(&kind, vec![body.clone()], limits, skips), read(&kind, cut(rng, &body), limits, skips));
    let shown = body.escape_ascii();
    for outcome in [&whole, &pieces] {
        match outcome {
            Ok(seen) => assert!(is_damaged || (fits && *seen == parts), "{seen:?} from {shown}"),
            Err(Error::TooLarge) => assert!(is_damaged || !fits, "{shown}"),
            Err(Error::Invalid(why)) => assert!(is_damaged && !why.is_empty(), "{why}: {shown}"),
            Err(other) => panic!("{other:?} from {shown}"),
        }
    }
    // What follows the last boundary counts towards the total only if it comes in a chunk that is read.
    if body.len() as u64 <= limits.total_bytes {
        assert_eq!(whole.as_ref().ok(), pieces.as_ref().ok(), "{shown}");
    }
    match whole {
        Ok(_) => "taken",
        Err(Error::TooLarge) => "too large",
        Err(_) => "invalid",
    }
}

#[test]
fn fuzz_upload_forms() {
    fuzzer::run("upload forms", 500, form);
}
