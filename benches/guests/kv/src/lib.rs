//! Answers with the value of one key, which it reads for each request.

use hostler_sdk::http::header::{CONTENT_TYPE, HeaderValue};
use hostler_sdk::{Error, Request, Response, kv};

const KEY: &str = "hot";

fn handle(_: Request) -> Result<Response, Error> {
    let mut response = Response::new(kv::get(KEY)?.map_or_else(seed, Ok)?.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}
hostler_sdk::handler!(handle);

/// Runs during the warm-up. It reads the value back, so that no right answer bypasses the store.
fn seed() -> Result<Vec<u8>, Error> {
    kv::set(KEY, r#"{"ok":true}"#, None)?;
    kv::get(KEY)?.ok_or_else(|| Error::Other("the key is missing after it was set".into()))
}
