//! Sends a request that came in the clear to the same URL with `https`.

use std::num::NonZeroU16;

use hostler_core::{Around, Cause, Facts, Response, at_once};
use http::header::LOCATION;
use http::{HeaderValue, StatusCode};
use serde::Deserialize;

use crate::{Build, Setting};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpsRedirect {
    /// By default 443, or the server's own HTTPS port for a request that named a port.
    port: Option<NonZeroU16>,
}

pub(crate) fn redirect(status: StatusCode, location: String) -> Response {
    let Ok(location) = HeaderValue::try_from(location) else {
        return Cause::Malformed.because("the URL cannot be a Location").into_response();
    };
    let mut response = Response::default();
    *response.status_mut() = status;
    response.headers_mut().insert(LOCATION, location);
    response
}

impl Build for HttpsRedirect {
    fn build(self, setting: &Setting) -> Result<Around, String> {
        let own = setting.https_port.clone();
        Ok(Around::new(move |mut request, next| {
            let facts = Facts::of(request.extensions_mut());
            if facts.client().secure {
                return next.handle(request);
            }
            let (mount, uri) = (facts.mount.clone().unwrap_or_default(), request.uri());
            let port =
                self.port.map(u16::from).or(uri.port().and(own.get().copied())).filter(|port| *port != 443);
            let port = port.map(|port| format!(":{port}")).unwrap_or_default();
            let (host, target) =
                (uri.host().unwrap_or_default(), uri.path_and_query().map_or("/", |it| it.as_str()));
            at_once(redirect(StatusCode::PERMANENT_REDIRECT, format!("https://{host}{port}{mount}{target}")))
        }))
    }
}
