//! Cross-origin requests, as the Fetch standard has them. It answers preflights itself.

use std::sync::Arc;

use futures_util::FutureExt;
use hostler_core::{Around, Origins, Period, Request, Response, at_once, fields};
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde::Deserialize;

use crate::option::{Words, field};
use crate::{Build, Setting};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cors {
    origins: Origins,
    methods: Option<Words>,
    /// By default, whichever are asked for.
    headers: Option<Words>,
    expose: Option<Words>,
    #[serde(default)]
    credentials: bool,
    max_age: Option<Period>,
}

struct Policy {
    origins: Origins,
    /// For every answer to an allowed origin, and besides for a preflight or for any other.
    always: HeaderMap,
    preflight: HeaderMap,
    expose: Option<HeaderValue>,
}

/// The method that a preflight asks about, if the request is one.
pub fn preflight_method(request: &Request) -> Option<Method> {
    let headers = Some(request.headers())
        .filter(|headers| request.method() == Method::OPTIONS && headers.contains_key(ORIGIN))?;
    Method::from_bytes(headers.get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}

impl Policy {
    fn allowed(&self, request: &Request) -> Option<HeaderValue> {
        let origin = request.headers().get(ORIGIN).filter(|origin| self.origins.lists(origin.as_bytes()))?;
        Some(if self.origins.is_any() { HeaderValue::from_static("*") } else { origin.clone() })
    }

    fn answer_preflight(&self, request: &Request) -> Response {
        let mut response = Response::default();
        *response.status_mut() = StatusCode::NO_CONTENT;
        let headers = response.headers_mut();
        if let Some(origin) = self.allowed(request) {
            headers.extend(
                request
                    .headers()
                    .get(ACCESS_CONTROL_REQUEST_HEADERS)
                    .map(|asked| (ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())),
            );
            headers.extend(self.preflight.clone());
            self.grant(origin, headers);
        }
        fields::vary(headers, "Origin, Access-Control-Request-Method, Access-Control-Request-Headers");
        response
    }

    fn grant(&self, origin: HeaderValue, headers: &mut HeaderMap) {
        _ = headers.try_insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        self.always.iter().for_each(|(name, value)| _ = headers.try_insert(name, value.clone()));
    }

    /// This is the policy, so a handler or an upstream cannot widen it.
    fn finish(&self, origin: Option<HeaderValue>, headers: &mut HeaderMap) {
        for name in [ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_ALLOW_CREDENTIALS] {
            if fields::has(headers, &name) {
                headers.remove(name);
            }
        }
        if let Some(origin) = origin {
            self.grant(origin, headers);
            self.expose.clone().map(|names| headers.try_append(ACCESS_CONTROL_EXPOSE_HEADERS, names));
        }
        // Without it a cache would give one origin the answer that was made for another, or for none.
        fields::vary(headers, "Origin");
    }
}

impl Build for Cors {
    fn build(self, _: &Setting) -> Result<Around, String> {
        let origins = self.origins;
        if origins.is_any() && self.credentials {
            return Err(
                r#"with `credentials`, "*" would let every site act as your users: list the origins"#.into(),
            );
        }
        let list = |words: Words| field(&words.0.join(", "));
        let methods = self
            .methods
            .map_or("GET, HEAD, POST, PUT, PATCH, DELETE, QUERY".into(), |words| words.0.join(", "));
        let mut preflight = HeaderMap::from_iter([
            (ACCESS_CONTROL_ALLOW_METHODS, field(&methods.to_ascii_uppercase())?),
            (ACCESS_CONTROL_MAX_AGE, self.max_age.map_or(600, |age| age.get().as_secs()).into()),
        ]);
        preflight
            .extend(self.headers.map(list).transpose()?.map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names)));
        let always = HeaderMap::from_iter(
            self.credentials.then(|| (ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"))),
        );
        let policy =
            Arc::new(Policy { origins, always, preflight, expose: self.expose.map(list).transpose()? });
        Ok(Around::new(move |request, next| {
            if preflight_method(&request).is_some() {
                return at_once(policy.answer_preflight(&request));
            }
            let (origin, policy) = (policy.allowed(&request), policy.clone());
            Box::pin(next.handle(request).map(move |mut response| {
                policy.finish(origin, response.headers_mut());
                response
            }))
        }))
    }
}
