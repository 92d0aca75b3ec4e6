//! Lets in the callers whose key is among the app's secrets, as `key.NAME`, up to a quota in the key-value store.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_sdk::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use hostler_sdk::http::response::Builder;
use hostler_sdk::{BoxError, Next, Request, Response, context, kv};
use sha2::{Digest, Sha256};

fn caller(request: &Request) -> Option<String> {
    let (scheme, credentials) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let credentials = String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?).ok()?;
    let (name, key) = credentials.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    // Digests are compared, so the time that it takes says nothing about the key.
    (Sha256::digest(key) == Sha256::digest(context::secret(&format!("key.{name}"))?)).then(|| name.into())
}

fn guard(mut request: Request, next: Next) -> Result<Response, BoxError> {
    let Some(name) = caller(&request) else {
        return Ok(Builder::new()
            .status(401)
            .header(WWW_AUTHENTICATE, "Basic realm=\"gateway\"")
            .body("Who are you?\n".into())?);
    };
    let quota: i64 =
        context::setting("requests_an_hour").ok_or("the route sets no requests_an_hour")?.parse()?;
    let left = quota - kv::increment(&format!("used.{name}"), 1, Some(Duration::from_secs(3600)))?;
    if left < 0 {
        return Ok(Builder::new().status(429).body("That is all for this hour.\n".into())?);
    }
    // The pool learns who is calling, and never the key.
    request.headers_mut().remove(AUTHORIZATION);
    request.headers_mut().insert("x-caller", name.try_into()?);
    let mut response = next.run(request);
    response.headers_mut().insert("x-requests-left", left.into());
    Ok(response)
}
hostler_sdk::middleware!(guard);

#[cfg(test)]
mod tests {
    use hostler_sdk::testing::Context;

    use super::*;

    #[test]
    fn only_a_callers_own_key_names_it() {
        Context { secrets: [("key.ada".into(), "sesame".into())].into(), ..Context::default() }.enter();
        let with = |credentials: &str| {
            let field = format!("Basic {}", BASE64_STANDARD.encode(credentials));
            caller(
                &hostler_sdk::http::Request::builder().header(AUTHORIZATION, field).body(().into()).unwrap(),
            )
        };
        assert_eq!(
            ["ada:sesame", "ada:", "bo:sesame", "ada"].map(with),
            [Some("ada".into()), None, None, None]
        );
    }
}
