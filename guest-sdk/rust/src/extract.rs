//! Reads the usual things from a request. With `?`, an error is a 400, or a 413 for a body over its limit.

use http::header::{AUTHORIZATION, COOKIE};
#[cfg(any(feature = "json", feature = "forms"))]
use {
    crate::{Error, Request},
    serde::de::DeserializeOwned,
};

/// Of a form or a JSON document. For more, read the body and parse it yourself.
pub const MAX_BODY: usize = 4 << 20;

pub fn cookie<'a, B>(request: &'a http::Request<B>, name: &str) -> Option<&'a str> {
    let mut pairs =
        request.headers().get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    str::from_utf8(
        pairs.find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))?,
    )
    .ok()
}

/// The token as it was sent. For what a layer has verified, see [`context::claims`](crate::context::claims).
pub fn bearer<B>(request: &http::Request<B>) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

#[cfg(any(feature = "json", feature = "forms"))]
fn body(request: &mut Request, wanted: &str, suffix: &str) -> Result<Vec<u8>, Error> {
    let kind = request
        .headers()
        .get(http::header::CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok()?.split(';').next());
    let kind = kind.unwrap_or_default().trim().to_ascii_lowercase();
    if kind != wanted && !kind.ends_with(suffix) {
        return Err(Error::Invalid(format!("the Content-Type is not {wanted}")));
    }
    let (mut body, mut all) = (std::mem::take(request.body_mut()), Vec::new());
    while let Some(chunk) = body.chunk()? {
        if all.len() + chunk.len() > MAX_BODY {
            return Err(Error::TooLarge);
        }
        all.extend_from_slice(&chunk);
    }
    Ok(all)
}

#[cfg(feature = "json")]
pub(crate) fn json_body(request: &mut Request) -> Result<Vec<u8>, Error> {
    body(request, "application/json", "+json")
}

#[cfg(feature = "json")]
pub fn json<T: DeserializeOwned>(mut request: Request) -> Result<T, Error> {
    serde_json::from_slice(&json_body(&mut request)?).map_err(crate::error::invalid)
}

/// Into a struct, where a repeated key fills a `Vec`, or into a list of pairs.
#[cfg(feature = "forms")]
pub fn query<T: DeserializeOwned>(request: &Request) -> Result<T, Error> {
    serde_html_form::from_str(request.uri().query().unwrap_or_default()).map_err(crate::error::invalid)
}

/// A form without files, read as a [`query`] is. For one with files, see [`multipart`](crate::multipart).
#[cfg(feature = "forms")]
pub fn form<T: DeserializeOwned>(mut request: Request) -> Result<T, Error> {
    const KIND: &str = "application/x-www-form-urlencoded";
    serde_html_form::from_bytes(&body(&mut request, KIND, KIND)?).map_err(crate::error::invalid)
}

#[cfg(all(test, feature = "forms"))]
mod tests {
    use super::*;

    #[test]
    fn a_query_and_a_form_are_decoded_alike() {
        let (text, pairs) =
            ("a=%C3%A9+1&a=", [["a", "é 1"], ["a", ""]].map(|[name, value]| (name.into(), value.into())));
        let request = |kind| {
            http::Request::post(format!("/?{text}")).header("content-type", kind).body(text.into()).unwrap()
        };
        assert_eq!(query::<Vec<(String, String)>>(&request("text/plain")).unwrap(), pairs);
        assert_eq!(
            form::<Vec<(String, String)>>(request("Application/X-WWW-Form-Urlencoded; a=b")).unwrap(),
            pairs
        );
        assert!(matches!(form::<Vec<(String, String)>>(request("text/plain")), Err(Error::Invalid(_))));
    }
}
