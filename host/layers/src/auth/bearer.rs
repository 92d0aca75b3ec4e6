//! Verifies JSON Web Tokens against an issuer's public keys.

use std::sync::Arc;

use hostler_core::{Around, Period};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, AlgorithmFamily, Validation};
use serde::Deserialize;

use super::keys::Source;
use super::token::{self, Claims, Pass, Refusal, Verdict, Verifier, now};
use crate::option::Words;
use crate::{Build, Setting};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bearer {
    issuer: String,
    audience: Words,
    /// In place of discovery.
    jwks: Option<String>,
    #[serde(default)]
    optional: bool,
    /// For clocks that differ. Default 5 s.
    leeway: Option<Period>,
    /// How long keys are kept. Default 5 min.
    cache: Option<Period>,
    /// The least time between fetches. Default 2 s.
    refetch: Option<Period>,
}

struct Jwt {
    keys: Arc<Source>,
    rules: Validation,
}

impl Build for Bearer {
    fn build(self, setting: &Setting) -> Result<Around, String> {
        if self.audience.0.is_empty() {
            return Err("`audience` is empty, so no token could pass".into());
        }
        let mut rules = Validation::new(Algorithm::RS256);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        rules.set_issuer(&[&self.issuer]);
        rules.set_audience(&self.audience.0);
        (rules.validate_nbf, rules.leeway) = (true, self.leeway.map_or(5, |leeway| leeway.get().as_secs()));
        let keys = Source {
            issuer: self.issuer,
            jwks: self.jwks,
            lifetime: self.cache.unwrap_or(Period::seconds(300)),
            pause: self.refetch.unwrap_or(Period::seconds(2)),
            client: setting.client.clone(),
            memory: setting.memory.clone(),
            current: Default::default(),
            last_fetch: Default::default(),
        };
        Ok(token::layer(Jwt { keys: keys.into(), rules }, self.optional, setting.log.clone()))
    }
}

fn explain(error: jsonwebtoken::errors::Error) -> Refusal {
    Refusal::Invalid(match error.kind() {
        ErrorKind::ExpiredSignature => "it has expired",
        ErrorKind::ImmatureSignature => "its time has not come",
        ErrorKind::InvalidAudience => "it is for another audience",
        ErrorKind::InvalidIssuer => "it is from another issuer",
        ErrorKind::InvalidSignature => "its signature is wrong",
        ErrorKind::MissingRequiredClaim(_) => "it lacks exp, iss or aud",
        _ => "it is not a signed JWT",
    })
}

impl Verifier for Jwt {
    const NAME: &str = "bearer";

    fn recall(&self, token: &[u8]) -> Option<Verdict> {
        self.keys.current.load().as_ref()?.verdicts.get(token, now())
    }

    async fn verify(self: Arc<Self>, token: &[u8]) -> Verdict {
        let header = jsonwebtoken::decode_header(token).map_err(explain)?;
        if header.alg.family() == AlgorithmFamily::Hmac || header.crit.is_some() {
            return Err(Refusal::Invalid("it is not signed with a public key, or has critical extensions"));
        }
        let set = self.keys.for_token(&header).await.map_err(Refusal::Unknown)?;
        let mut rules = self.rules.clone();
        rules.algorithms = vec![header.alg];
        let mut refusal = Refusal::Invalid("the issuer has no such key");
        for key in set.fitting(&header) {
            match jsonwebtoken::decode::<Claims>(token, key, &rules) {
                Ok(data) => {
                    let verdict = Pass::new(data.claims, rules.leeway);
                    set.verdicts.put(token, &verdict, set.until);
                    return verdict;
                }
                Err(error) if *error.kind() == ErrorKind::InvalidSignature => refusal = explain(error),
                Err(error) => return Err(explain(error)),
            }
        }
        Err(refusal)
    }
}
