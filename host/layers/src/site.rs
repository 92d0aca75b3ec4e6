//! A route that serves a folder, or one file.

use std::sync::Arc;

use hostler_core::{Cause, Facts, Failure, Handler, Request, Response, at_once};
use http::{HeaderValue, StatusCode};
use serde::Deserialize;

use crate::files::{File, Files, REVALIDATE};
use crate::https_redirect::redirect;
use crate::option::{Switch, field};

/// The route's `with`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Static {
    /// What a folder answers with. Default `index.html`.
    index: Option<Switch>,
    /// For a page that is not a file, as a single-page app needs.
    fallback: Option<String>,
    /// `Cache-Control`. Default `no-cache`.
    cache: Option<String>,
}

struct Site {
    files: Arc<Files>,
    root: String,
    has_wildcard: bool,
    index: Option<String>,
    fallback: Option<String>,
    cache: HeaderValue,
}

impl Static {
    /// If the route `has_wildcard`, its last parameter is a path below `root`.
    pub fn build(self, files: Arc<Files>, root: &str, has_wildcard: bool) -> Result<Handler, String> {
        let fallback = self.fallback.map(|name| format!("{root}/{}", name.trim_start_matches('/')));
        if let Some(missing) = fallback.as_ref().filter(|path| files.get(path).is_none()) {
            return Err(format!("the `fallback`, {missing}, is not among the files"));
        }
        let index = Switch::or(&self.index, Some("index.html")).map(Into::into);
        let cache = self.cache.as_deref().map_or(Ok(REVALIDATE), field)?;
        let site = Site { files, root: root.into(), has_wildcard, index, fallback, cache };
        if !has_wildcard && site.files.get(root).or(site.index_of(root)).is_none() {
            return Err(format!(
                "{root} is a folder with no index: to serve its files, end the `path` with /{{*file}}"
            ));
        }
        Ok(Handler::from_fn(move |request| at_once(site.reply(&request))))
    }
}

impl Site {
    fn index_of(&self, folder: &str) -> Option<&File> {
        self.files.get(&[folder.trim_end_matches('/'), "/", self.index.as_ref()?].concat())
    }

    fn reply(&self, request: &Request) -> Response {
        let (facts, uri) = (request.extensions().get::<Facts>(), request.uri());
        let rest = facts
            .and_then(|facts| facts.params.last())
            .filter(|_| self.has_wildcard)
            .map_or("", |(_, rest)| rest);
        let path = [&*self.root, if rest.is_empty() { "" } else { "/" }, rest].concat();
        if let Some(file) = self.files.get(&path).or_else(|| self.files.get(&self.root)) {
            return file.reply(request.headers(), self.cache.clone());
        }
        // A page names the other files, so it is never cached for as long as they are.
        if let Some(index) = self.index_of(&path) {
            if uri.path().ends_with('/') || !self.has_wildcard {
                return index.reply(request.headers(), REVALIDATE);
            }
            // Its relative links need the slash.
            let mount = facts.and_then(|facts| facts.mount.as_deref()).unwrap_or_default();
            let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            return redirect(StatusCode::MOVED_PERMANENTLY, format!("{mount}{}/{query}", uri.path()));
        }
        // A missing script or image is a 404 even so, unless a browser is navigating to it.
        let is_navigation = hostler_core::fields::members(request.headers(), &http::header::ACCEPT)
            .any(|kind| kind.starts_with("text/html"));
        let is_page = is_navigation || !rest.rsplit('/').next().unwrap_or_default().contains('.');
        match self.fallback.as_ref().filter(|_| is_page).and_then(|path| self.files.get(path)) {
            Some(page) => {
                let mut response = page.reply(request.headers(), REVALIDATE);
                hostler_core::fields::vary(response.headers_mut(), "Accept");
                response
            }
            None => Failure::from(Cause::NotFound).into_response(),
        }
    }
}
