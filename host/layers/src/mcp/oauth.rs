//! Tells clients where to get a token for an endpoint (RFC 9728). It stands outside the app's layers, since they would ask for one.

use std::sync::Arc;

use futures_util::FutureExt;
use hostler_core::{Around, Facts, Request, at_once};
use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, WWW_AUTHENTICATE};
use http::{HeaderValue, Method};
use serde_json::json;

use crate::api::openapi::sparse;

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

pub struct Resource {
    pub path: Arc<str>,
    pub issuers: Vec<String>,
    pub scopes: Vec<String>,
}

fn base(request: &Request) -> String {
    let (uri, mount) =
        (request.uri(), request.extensions().get::<Facts>().and_then(|facts| facts.mount.as_deref()));
    format!(
        "{}://{}{}",
        uri.scheme_str().unwrap_or("https"),
        uri.authority().map_or("", |it| it.as_str()),
        mount.unwrap_or_default()
    )
}

pub fn layer(resources: Vec<Resource>) -> Around {
    Around::new(move |request, next| {
        let path = request.uri().path();
        let asked = path.strip_prefix(WELL_KNOWN).filter(|_| request.method() == Method::GET);
        if let Some(Resource { path, issuers, scopes }) =
            asked.and_then(|rest| resources.iter().find(|it| rest.is_empty() || *it.path == *rest))
        {
            let resource = format!("{}{path}", base(&request));
            let metadata = json!({ "resource": resource, "authorization_servers": issuers, "scopes_supported": scopes, "bearer_methods_supported": ["header"] });
            let mut response = super::rpc::reply(sparse(metadata).to_string());
            response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
            return at_once(response);
        }
        if !resources.iter().any(|resource| *resource.path == *path) {
            return next.handle(request);
        }
        let url = format!("{}{WELL_KNOWN}{path}", base(&request));
        Box::pin(next.handle(request).map(move |mut response| {
            if let Some(challenge) = response
                .headers_mut()
                .get_mut(WWW_AUTHENTICATE)
                .filter(|it| it.as_bytes().starts_with(b"Bearer"))
            {
                let comma = if *challenge == "Bearer" { "" } else { "," };
                let whole =
                    [challenge.as_bytes(), format!(r#"{comma} resource_metadata="{url}""#).as_bytes()]
                        .concat();
                _ = HeaderValue::from_bytes(&whole).map(|whole| *challenge = whole);
            }
            response
        }))
    })
}
