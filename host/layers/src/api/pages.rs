//! Swagger UI and Redoc. Each is one page that all apps share, which asks its own URL for the document.

use std::sync::LazyLock;

use hostler_core::{Handler, at_once, disk};
use http::HeaderValue;
use http::header::CONTENT_SECURITY_POLICY;

use super::openapi::Document;
use crate::files::Files;

const QUERY: &str = "openapi";
/// Nothing is fetched from elsewhere, not even an image in a description.
const POLICY: &str = "default-src 'self'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src 'self' data:; \
                      worker-src blob:; frame-ancestors 'self'";

pub const SWAGGER_UI: &str = "swagger-ui.html";
pub const REDOC: &str = "redoc.html";

static PAGES: LazyLock<Files> = LazyLock::new(|| {
    let url = format!("?{QUERY}");
    let swagger = aide::swagger::Swagger::new(&url).with_title("API").html();
    // Redoc's one outside request is for its own logo.
    let redoc = aide::redoc::Redoc::new(&url)
        .with_title("API")
        .html()
        .replace("https://cdn.redoc.ly/redoc/logo-mini.svg", "data:,");
    [(SWAGGER_UI, swagger), (REDOC, redoc)]
        .into_iter()
        .map(|(name, page)| (name.into(), disk::digest(page.as_bytes()), page.into()))
        .collect()
});

pub fn page(name: &'static str, document: Document) -> Handler {
    LazyLock::force(&PAGES);
    Handler::from_fn(move |request| {
        if request.uri().query() == Some(QUERY) {
            return at_once(document.reply(&request));
        }
        let mut response = PAGES.reply(name, request.headers());
        response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
        at_once(response)
    })
}
