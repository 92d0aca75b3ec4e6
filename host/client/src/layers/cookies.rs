//! A cookie jar (RFC 6265). It needs the real URL, so it belongs inside a balancer. It never touches a proxied request,
//! since it would hand one client's session to the next.

use std::sync::Arc;

use cookie_store::{Cookie, CookieDomain, CookieStore};
use hostler_core::Handler;
use http::HeaderMap;
use http::header::{COOKIE, SET_COOKIE};
use parking_lot::Mutex;
use serde::Deserialize;
use url::Url;

use crate::proxy::Proxied;

/// Past these, a new cookie is ignored.
const MAX_COOKIES: usize = 300;
const MAX_COOKIE: usize = 4096;

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cookies {}

fn store(jar: &mut CookieStore, url: &Url, headers: &HeaderMap) {
    let lines = headers.get_all(SET_COOKIE).iter().filter(|line| line.len() <= MAX_COOKIE);
    for cookie in lines.filter_map(|line| Cookie::parse(line.to_str().ok()?.to_owned(), url).ok()) {
        // The library refuses another site's domain, but knows no public suffixes.
        let is_too_wide = matches!(&cookie.domain, CookieDomain::Suffix(domain) if psl::domain_str(domain).is_none() && url.host_str() != Some(domain));
        if jar.iter_any().count() >= MAX_COOKIES {
            *jar = CookieStore::from_cookies(jar.iter_any().cloned().map(Ok::<_, ()>), false)
                .unwrap_or_default();
        }
        let is_known = || jar.contains_any(&String::from(&cookie.domain), &cookie.path, cookie.name());
        if !is_too_wide && (jar.iter_any().count() < MAX_COOKIES || is_known()) {
            _ = jar.insert(cookie, url);
        }
    }
}

fn pairs(jar: &CookieStore, url: &Url) -> Vec<String> {
    jar.get_request_values(url).map(|(name, value)| format!("{name}={value}")).collect()
}

impl tower::Layer<Handler> for Cookies {
    type Service = Handler;

    fn layer(&self, inner: Handler) -> Handler {
        let jar = Arc::<Mutex<CookieStore>>::default();
        Handler::from_fn(move |mut request| {
            let is_own = request.extensions().get::<Proxied>().is_none();
            let Some(Ok(url)) = is_own.then(|| Url::parse(&request.uri().to_string())) else {
                return inner.handle(request);
            };
            let own = request
                .headers()
                .get_all(COOKIE)
                .iter()
                .filter_map(|line| line.to_str().ok().map(String::from));
            let line = Vec::from_iter(own.chain(pairs(&jar.lock(), &url))).join("; ");
            request
                .headers_mut()
                .extend(line.parse().ok().filter(|_| !line.is_empty()).map(|line| (COOKIE, line)));
            let (reply, jar) = (inner.handle(request), jar.clone());
            Box::pin(async move {
                let response = reply.await;
                store(&mut jar.lock(), &url, response.headers());
                response
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_sets_cookies_only_for_itself_and_only_so_many() {
        let (mut jar, url) = (CookieStore::default(), |text: &str| Url::parse(text).unwrap());
        let lines = [
            "own=1",
            "wide=1; Domain=shop.co.uk",
            "other=1; Domain=bank.co.uk",
            "suffix=1; Domain=co.uk",
            "safe=1; Secure; Path=/a",
        ];
        store(
            &mut jar,
            &url("https://www.shop.co.uk/"),
            &lines.iter().map(|line| (SET_COOKIE, line.parse().unwrap())).collect(),
        );
        for (to, count) in [
            ("https://www.shop.co.uk/a", 3),
            ("http://www.shop.co.uk/a", 2),
            ("https://api.shop.co.uk/", 1),
            ("https://bank.co.uk/", 0),
        ] {
            assert_eq!(pairs(&jar, &url(to)).len(), count, "{to}");
        }
        store(
            &mut jar,
            &url("https://a.example/"),
            &(0..1000).map(|at| (SET_COOKIE, format!("c{at}=1").parse().unwrap())).collect(),
        );
        assert_eq!(jar.iter_any().count(), MAX_COOKIES);
    }
}
