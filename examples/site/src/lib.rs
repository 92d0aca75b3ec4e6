//! The site's two forms: a login that asks for no password, and an upload that is weighed and not kept.

use hostler_sdk::http::header::{CACHE_CONTROL, HeaderValue};
use hostler_sdk::multipart::{Limits, Multipart};
use hostler_sdk::{Error, Request, Response, context, extract, metrics, reply};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

const MAX_NAME: usize = 40;
const LIMITS: Limits = Limits { parts: 20, part_bytes: 10 << 20, total_bytes: 10 << 20 };

#[derive(Deserialize)]
struct Login {
    name: String,
}

#[derive(Serialize)]
struct Receipt {
    name: String,
    bytes: usize,
    sha256: String,
}

fn handle(request: Request) -> Result<Response, Error> {
    let answer = match (request.method().as_str(), context::route().as_str()) {
        ("POST", "/upload") => json!({ "files": weigh(request)? }),
        ("POST", _) => json!({ "name": log_in(extract::json(request)?)? }),
        ("DELETE", _) => context::clear_session().map(|()| json!({ "name": null }))?,
        _ => json!({ "name": context::session() }),
    };
    let mut response = reply::json(&answer)?;
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}
hostler_sdk::handler!(handle);

/// This is a demo, so any name is let in. A real site checks a password here. The login comes as JSON, which another
/// site's form cannot send.
fn log_in(Login { name }: Login) -> Result<String, Error> {
    let name = name.trim();
    if !(1..=MAX_NAME).contains(&name.chars().count()) || name.contains(char::is_control) {
        return Err(Error::Invalid(format!("a name is one line of 1 to {MAX_NAME} characters")));
    }
    context::set_session(name)?;
    metrics::count("logins", &[], 1.0)?;
    Ok(name.into())
}

/// Each file is digested as it arrives, so only one chunk is ever in memory.
fn weigh(request: Request) -> Result<Vec<Receipt>, Error> {
    let (mut form, mut receipts) = (Multipart::new(request, LIMITS)?, Vec::new());
    while let Some(mut part) = form.next_part()? {
        let Some(name) = part.file_name().filter(|name| !name.is_empty()).map(String::from) else { continue };
        let (mut digest, mut bytes) = (Sha256::new(), 0);
        while let Some(chunk) = part.chunk()? {
            digest.update(&chunk);
            bytes += chunk.len();
        }
        metrics::observe("upload_bytes", &[], bytes as f64, &[1e3, 1e5, 1e6])?;
        receipts.push(Receipt { name, bytes, sha256: hex::encode(digest.finalize()) });
    }
    Ok(receipts)
}
