//! The layers that `use` names.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostler_client::{Breaker, Concurrency, Cookies, Origin, Retry, Timeout};
use hostler_core::{Around, Cause, Handler};
use hostler_layers::api::Validate;
use hostler_layers::auth::{Bearer, Introspect, Scopes, Sessions};
use hostler_layers::{
    AccessLog, BodyLimit, Build, Compress, Cors, Etag, HttpsRedirect, RateLimit, RequestId, SecurityHeaders,
    Setting, TrustedProxies,
};
use tower::Layer;

use super::Kit;
use crate::manifest::{Manifest, Target};
use crate::tenants::Ledger;
use crate::{Problem, random_secret};

pub const COOKIES: &str = "cookies";
pub const CORS: &str = "cors";
pub const SCOPES: &str = "scopes";
pub const SESSION: &str = "session";
pub const RATE_LIMIT: &str = "rate-limit";
pub const VALIDATE: &str = "validate";
pub const TOKEN_LAYERS: [&str; 2] = ["bearer", "introspect"];
pub const OUTBOUND_LAYERS: &[&str] = &["timeout", "retry", "breaker", "concurrency", COOKIES];
pub const INBOUND_LAYERS: &[&str] = &[
    "access-log",
    "bearer",
    "body-limit",
    "compress",
    "concurrency",
    CORS,
    "etag",
    "https-redirect",
    "introspect",
    RATE_LIMIT,
    "request-id",
    "security-headers",
    SESSION,
    "timeout",
    "trusted-proxies",
    VALIDATE,
];

fn build<T: Build>(target: &Target, setting: &Setting) -> Result<Around, Problem> {
    target.options::<T>()?.build(setting).map_err(|why| target.refuse(why))
}

impl Kit {
    pub fn layer(&self, target: &Target, inner: Handler) -> Result<Handler, Problem> {
        Ok(match &*target.name {
            "timeout" => target.options::<Timeout>()?.layer(inner),
            "retry" => target.options::<Retry>()?.layer(inner),
            "breaker" => target.options::<Breaker>()?.layer(inner),
            COOKIES => target.options::<Cookies>()?.layer(inner),
            // A layer is made once for each place where it is written, so the routes of a group share its limit.
            _ => match target.made.get() {
                Some(made) => made.layer(inner),
                None => {
                    let made = self.make(target)?;
                    target.made.get_or_init(|| made).layer(inner)
                }
            },
        })
    }

    fn make(&self, target: &Target) -> Result<Around, Problem> {
        let setting = &self.setting;
        match &*target.name {
            "access-log" => build::<AccessLog>(target, setting),
            "bearer" => self.verifier::<Bearer>(target),
            "body-limit" => build::<BodyLimit>(target, setting),
            "compress" => build::<Compress>(target, setting),
            "concurrency" => Ok(target.options::<Concurrency>()?.into()),
            CORS => build::<Cors>(target, setting),
            "etag" => build::<Etag>(target, setting),
            "https-redirect" => build::<HttpsRedirect>(target, setting),
            "introspect" => self.verifier::<Introspect>(target),
            RATE_LIMIT => build::<RateLimit>(target, setting),
            "request-id" => build::<RequestId>(target, setting),
            SCOPES => build::<Scopes>(target, setting),
            "security-headers" => build::<SecurityHeaders>(target, setting),
            SESSION if self.app.is_some() => build::<Sessions>(target, setting),
            "trusted-proxies" => build::<TrustedProxies>(target, setting),
            VALIDATE if self.app.is_some() => {
                Ok(target.options::<Validate>()?.build(setting, self.api.lock().find_rules()))
            }
            _ => Err(target.refuse("it belongs to one app").remedy("move it to that app's hostler.toml")),
        }
    }

    fn verifier<T: Build>(&self, target: &Target) -> Result<Around, Problem> {
        let (mut all, key) = (self.verifiers.lock(), format!("{} {}", target.name, target.options));
        if let Some(made) = all.get(&key) {
            return Ok(made.clone());
        }
        target.options::<T>()?;
        let listed = target.issuer().filter(|origin| origin.is_secure || origin.is_plainly_private());
        let listed =
            listed.ok_or_else(|| target.refuse("the issuer's URL must be https, or a private address"))?;
        let client = self.setting.client.clone();
        // A discovery document may name any URL, and must not lead to a private address that the manifest does not list.
        let client = Handler::from_fn(move |request| match Origin::of(request.uri()) {
            Ok(origin) if origin == listed || (origin.is_secure && !origin.is_plainly_private()) => {
                client.handle(request)
            }
            Ok(_) => Cause::Prohibited
                .because("it is neither the issuer's own origin nor a public https one")
                .into(),
            Err(failure) => failure.into(),
        });
        let made = build::<T>(target, &Setting { client, ..self.setting.clone() })?;
        Ok(all.entry(key).or_insert(made).clone())
    }
}

/// Makes each signing key that is not among the app's secrets yet.
pub async fn make_keys(manifest: &Manifest, ledger: &Ledger) -> Result<(), Problem> {
    let mut names = BTreeSet::new();
    for target in manifest.targets() {
        if target.is_builtin(SESSION) {
            names.extend(target.options::<Sessions>()?.signing_key().map(String::from));
        }
        names.extend(target.is_builtin(super::MCP).then(|| hostler_layers::mcp::KEY.into()));
    }
    names.retain(|name| !ledger.secrets.load().contains_key(name));
    for name in names {
        let key = random_secret()?;
        match &ledger.data {
            Some(data) => data.offer_secret(name, key).await?,
            None => drop(ledger.secrets.rcu(|all| {
                Arc::new(
                    all.iter()
                        .chain([(&name, &key)])
                        .map(|(name, value)| (name.clone(), value.clone()))
                        .collect(),
                )
            })),
        }
    }
    Ok(())
}
