//! HTTP-01 (RFC 8555 §8.3). The answer is the token and the account's thumbprint, so any node can give it with no
//! lookup, and it proves nothing for any other account.

use std::collections::HashSet;

use arc_swap::ArcSwapOption;
use hostler_core::{Body, Facts, Request, Response};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};

const PATH: &str = "/.well-known/acme-challenge/";

/// The thumbprint, and the names that have been ordered.
#[derive(Default)]
pub struct Answers(ArcSwapOption<(String, HashSet<String>)>);

impl Answers {
    pub fn set(&self, thumbprint: Option<String>, names: HashSet<String>) {
        self.0.store(thumbprint.map(|thumbprint| (thumbprint, names).into()));
    }

    /// `None` for a request that is an app's to answer.
    pub fn to(&self, request: &mut Request) -> Option<Response> {
        let token = request.uri().path().strip_prefix(PATH).filter(|token| is_token(token))?.to_owned();
        let (known, host) = (self.0.load_full()?, request.uri().host()?.to_ascii_lowercase());
        let (thumbprint, names) = &*known;
        let is_plain = !Facts::of(request.extensions_mut()).client().secure;
        (is_plain && request.method() == Method::GET && names.contains(&host)).then(|| {
            let mut response = Response::new(Body::from(format!("{token}.{thumbprint}")));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
            response
        })
    }
}

/// At least 128 bits in base64url. Nothing else is echoed.
fn is_token(text: &str) -> bool {
    (22..=256).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}
