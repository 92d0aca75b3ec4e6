//! Asks the issuer about opaque tokens (RFC 7662).

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use form_urlencoded::byte_serialize;
use hostler_core::{Around, Period};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde::Deserialize;
use serde_json::Value;

use super::issuer;
use super::token::{self, Claims, Pass, Refusal, Verdict, Verdicts, Verifier, now};
use crate::option::Words;
use crate::{Build, Setting};

/// How long a refusal is remembered, at most.
const REFUSAL: Period = Period::seconds(5);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Introspect {
    url: String,
    client_id: String,
    client_secret: Secret,
    audience: Option<Words>,
    #[serde(default)]
    optional: bool,
    /// How long a verdict is kept, and so how long a revoked token may still pass. Default 30 s.
    cache: Option<Period>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"write { secret = "NAME" }, or the text itself"#)]
enum Secret {
    Named { secret: String },
    Plain(String),
}

struct Endpoint {
    options: Introspect,
    setting: Setting,
    verdicts: Verdicts,
}

impl Build for Introspect {
    fn build(self, setting: &Setting) -> Result<Around, String> {
        let optional = self.optional;
        let endpoint =
            Endpoint { options: self, setting: setting.clone(), verdicts: Verdicts::new(&setting.memory) };
        Ok(token::layer(endpoint, optional, setting.log.clone()))
    }
}

impl Endpoint {
    async fn ask(&self, token: &[u8]) -> Result<Claims, String> {
        let secret = match &self.options.client_secret {
            Secret::Plain(text) => text.clone(),
            Secret::Named { secret: name } => self
                .setting
                .secrets
                .load()
                .get(name)
                .ok_or(format!("the secret {name:?} is not set"))?
                .clone(),
        };
        // RFC 6749 §2.3.1 escapes both before they are joined.
        let escape = |bytes: &[u8]| String::from_iter(byte_serialize(bytes));
        let credentials =
            format!("{}:{}", escape(self.options.client_id.as_bytes()), escape(secret.as_bytes()));
        let request = http::Request::post(&self.options.url)
            .header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(credentials)))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(format!("token={}&token_type_hint=access_token", escape(token)).into());
        issuer::ask(&self.setting.client, request.map_err(|error| error.to_string())?).await
    }

    fn judge(&self, mut claims: Claims) -> Verdict {
        let (time, seconds) = (|key| claims.get(key).and_then(Value::as_f64), now() as f64 / 1e3);
        let is_for = |wanted: &String| match claims.get("aud") {
            Some(Value::Array(all)) => all.iter().any(|one| one == wanted),
            one => one.is_some_and(|one| one == wanted),
        };
        let kind = claims.get("token_type").and_then(Value::as_str).unwrap_or_default().to_ascii_lowercase();
        if claims.get("active") != Some(&Value::Bool(true)) || time("exp").is_some_and(|end| end <= seconds) {
            return Err(Refusal::Invalid("it is not active"));
        }
        // Some issuers describe a refresh token as they do an access token, but with no type and no audience.
        if !matches!(&*kind, "bearer" | "access_token")
            && (!kind.is_empty() || self.options.audience.is_none())
        {
            return Err(Refusal::Invalid("the issuer does not call it a bearer token"));
        }
        if self.options.audience.as_ref().is_some_and(|wanted| !wanted.0.iter().any(is_for)) {
            return Err(Refusal::Invalid("it is for another audience"));
        }
        claims.remove("active");
        Pass::new(claims, 0)
    }
}

impl Verifier for Endpoint {
    const NAME: &str = "introspect";

    fn recall(&self, token: &[u8]) -> Option<Verdict> {
        self.verdicts.get(token, now())
    }

    async fn verify(self: Arc<Self>, token: &[u8]) -> Verdict {
        let verdict = self.judge(self.ask(token).await.map_err(Refusal::Unknown)?);
        let kept = self.options.cache.unwrap_or(Period::seconds(30));
        let kept = if verdict.is_ok() { kept } else { kept.min(REFUSAL) };
        self.verdicts.put(token, &verdict, now() + kept.get().as_millis() as u64);
        verdict
    }
}
