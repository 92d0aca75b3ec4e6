//! Adds the fields that harden a page in browsers. A handler's own value wins.

use std::sync::Arc;

use futures_util::FutureExt;
use hostler_core::{Around, Facts};
use http::header::{
    CONTENT_SECURITY_POLICY, REFERRER_POLICY, STRICT_TRANSPORT_SECURITY, X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
};
use http::{HeaderName, HeaderValue};
use serde::Deserialize;

use crate::option::{Switch, field};
use crate::{Build, Setting};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecurityHeaders {
    nosniff: Option<Switch>,
    frame: Option<Switch>,
    referrer: Option<Switch>,
    hsts: Option<Switch>,
    csp: Option<Switch>,
}

impl Build for SecurityHeaders {
    fn build(self, _: &Setting) -> Result<Around, String> {
        let mut fields: Vec<(HeaderName, HeaderValue)> = Vec::new();
        for (name, option, usual) in [
            (X_CONTENT_TYPE_OPTIONS, &self.nosniff, Some("nosniff")),
            (X_FRAME_OPTIONS, &self.frame, Some("DENY")),
            (REFERRER_POLICY, &self.referrer, Some("strict-origin-when-cross-origin")),
            (STRICT_TRANSPORT_SECURITY, &self.hsts, Some("max-age=31536000")),
            (CONTENT_SECURITY_POLICY, &self.csp, None),
        ] {
            match (option, usual, Switch::or(option, usual)) {
                (Some(Switch::Flag(true)), None, _) => {
                    return Err("`csp` is the policy itself, as text".into());
                }
                // A static value is cloned with no count of references.
                (None, Some(usual), _) => fields.push((name, HeaderValue::from_static(usual))),
                (.., Some(text)) => fields.push((name, field(text)?)),
                _ => {}
            }
        }
        let fields: Arc<[_]> = fields.into();
        Ok(Around::new(move |mut request, next| {
            let (fields, is_secure) = (fields.clone(), Facts::of(request.extensions_mut()).client().secure);
            Box::pin(next.handle(request).map(move |mut response| {
                let headers = response.headers_mut();
                // With room for what other layers add, so that the map grows once.
                _ = headers.try_reserve(fields.len() + 4);
                // RFC 6797 §7.2 forbids HSTS in the clear.
                for (name, value) in
                    fields.iter().filter(|(name, _)| is_secure || name != STRICT_TRANSPORT_SECURITY)
                {
                    _ = headers.try_entry(name).map(|entry| entry.or_try_insert_with(|| value.clone()));
                }
                response
            }))
        }))
    }
}
