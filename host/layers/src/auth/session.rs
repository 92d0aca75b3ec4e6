//! A session in a signed cookie.

use std::sync::Arc;

use cookie::{Cookie, SameSite};
use futures_util::FutureExt;
use hostler_core::{Around, Cause, Facts, Failure, Period, Response, Session, at_once, fields};
use http::header::{CACHE_CONTROL, SET_COOKIE};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde::Deserialize;

use super::token::now;
use crate::https_redirect::redirect;
use crate::option::Words;
use crate::seal::Seal;
use crate::{Build, Setting};

/// Of keys, and of cookies with the session's name, since each is tried with each.
const MAX_TRIES: usize = 8;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sessions {
    /// The names of secrets. The first signs, and all verify.
    keys: Words,
    cookie: Option<String>,
    max_age: Period,
    secure: bool,
    same_site: String,
    /// Refuse a request that has no session.
    required: bool,
    /// Send it to this path instead.
    login: Option<String>,
}

impl Default for Sessions {
    fn default() -> Self {
        let (keys, max_age) = (Words(vec!["SESSION_KEY".into()]), Period::millis(7 * 24 * 3600 * 1000));
        Self {
            keys,
            cookie: None,
            max_age,
            secure: true,
            same_site: "lax".into(),
            required: false,
            login: None,
        }
    }
}

impl Sessions {
    /// Browsers let no other host set a `__Host-` cookie, such as another tenant's under the same domain.
    pub fn cookie_name(&self, app: &str) -> String {
        self.cookie.clone().unwrap_or(format!("{}{app}-session", if self.secure { "__Host-" } else { "" }))
    }

    pub fn is_required(&self) -> bool {
        self.required || self.login.is_some()
    }

    /// The secret that has to exist.
    pub fn signing_key(&self) -> Option<&str> {
        self.keys.0.first().map(String::as_str)
    }
}

struct Jar {
    options: Sessions,
    /// With its attributes and no value.
    blank: Cookie<'static>,
    setting: Setting,
}

struct Opened {
    text: String,
    expiry: u64,
    has_old_key: bool,
}

impl Jar {
    fn open(&self, headers: &HeaderMap, signer: &Seal) -> Option<Opened> {
        fields::cookies(headers, self.blank.name()).take(MAX_TRIES).find_map(|value| {
            let mut older = self
                .options
                .keys
                .0
                .iter()
                .skip(1)
                .filter_map(|key| Seal::new(&self.setting, key, self.blank.name()));
            let current = signer.open(value);
            let has_old_key = current.is_none();
            let (text, expiry) = current.or_else(|| older.find_map(|seal| seal.open(value)))?;
            Some(Opened { text, expiry, has_old_key })
        })
    }

    fn send(&self, text: Option<String>, expiry: u64, signer: &Seal, response: &mut Response) {
        let mut cookie = self.blank.clone();
        if let Some(text) = text {
            cookie.set_value(signer.close(&text, expiry));
            cookie.set_max_age(cookie::time::Duration::seconds(expiry.saturating_sub(now() / 1000) as i64));
        } else {
            cookie.set_max_age(cookie::time::Duration::ZERO);
        }
        _ = cookie.to_string().try_into().map(|cookie| response.headers_mut().try_append(SET_COOKIE, cookie));
        // A shared cache would hand the cookie to others.
        _ = response.headers_mut().try_insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }

    fn refusal(&self, facts: &Facts) -> Option<Response> {
        let login = |path| {
            redirect(StatusCode::SEE_OTHER, format!("{}{path}", facts.mount.as_deref().unwrap_or_default()))
        };
        let refusal = || Cause::Unauthenticated.because("this needs a session").into_response();
        self.options.login.as_ref().map(login).or(self.options.required.then(refusal))
    }
}

impl Build for Sessions {
    fn build(self, setting: &Setting) -> Result<Around, String> {
        let name = self.cookie_name(setting.owner.rsplit('/').next().unwrap_or_default());
        if name.len() > 128 || name.parse::<http::HeaderName>().is_err() {
            return Err(format!("{name:?} is not a cookie's name"));
        }
        let same_site = match &*self.same_site.to_ascii_lowercase() {
            "lax" => SameSite::Lax,
            "strict" => SameSite::Strict,
            "none" if self.secure => SameSite::None,
            _ => return Err(r#"`same_site` is "lax", "strict" or, if the cookie is secure, "none""#.into()),
        };
        if !(1..=MAX_TRIES).contains(&self.keys.0.len()) {
            return Err(format!("`keys` names from 1 to {MAX_TRIES} secrets"));
        }
        if self.login.as_ref().is_some_and(|path| !path.starts_with('/')) {
            return Err(r#"`login` is a path of the app, such as "/login""#.into());
        }
        let blank = Cookie::build((name, ""))
            .path("/")
            .http_only(true)
            .secure(self.secure)
            .same_site(same_site)
            .build();
        let jar = Arc::new(Jar { options: self, blank, setting: setting.clone() });
        Ok(Around::new(move |mut request, next| {
            let name = jar.options.signing_key().unwrap_or_default();
            let exchange = &Facts::of(request.extensions_mut()).exchange;
            let signer = match Seal::needed(&jar.setting, name, jar.blank.name(), exchange) {
                Ok(signer) => signer,
                Err(failure) => return at_once(failure.answer(exchange)),
            };
            let (opened, facts) = (jar.open(request.headers(), &signer), Facts::of(request.extensions_mut()));
            match &opened {
                Some(opened) => facts.exchange.expire_at(opened.expiry),
                None => {
                    if let Some(refusal) = jar.refusal(facts) {
                        return at_once(refusal);
                    }
                }
            }
            let renewal = opened.as_ref().filter(|opened| opened.has_old_key).map(|opened| opened.expiry);
            let (is_known, jar) = (opened.is_some(), jar.clone());
            let session = facts.session.insert(Session::new(opened.map(|opened| opened.text)).into()).clone();
            Box::pin(next.handle(request).map(move |mut response| {
                // A handler that failed has not logged anyone in.
                let is_changed =
                    session.is_changed() && (Failure::behind(&response).is_none() || session.get().is_none());
                let fresh =
                    is_changed.then(|| (now() + jar.options.max_age.get().as_millis() as u64).div_ceil(1000));
                if let Some(expiry) = fresh.or(renewal.filter(|_| !session.is_changed())) {
                    jar.send(session.get(), expiry, &signer, &mut response);
                } else if is_known && !response.headers().contains_key(CACHE_CONTROL) {
                    _ = response.headers_mut().try_insert(CACHE_CONTROL, HeaderValue::from_static("private"));
                }
                fields::vary(response.headers_mut(), "Cookie");
                response
            }))
        }))
    }
}
