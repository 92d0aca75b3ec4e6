//! An issuer's signing keys: found by discovery, kept for a time, and fetched again for an unknown key id.

use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwapOption;
use hostler_core::{Budget, Charge, Handler, Period};
use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::issuer;
use super::token::{Verdicts, now};

const MAX_KEYS: usize = 100;
/// A token that names no key is tried with this many.
const MAX_TRIES: usize = 4;

pub struct Source {
    pub issuer: String,
    pub jwks: Option<String>,
    pub lifetime: Period,
    /// The least time between fetches, which is all that a flood of unknown key ids can cause.
    pub pause: Period,
    pub client: Handler,
    pub memory: Arc<Budget>,
    pub current: ArcSwapOption<KeySet>,
    pub last_fetch: Mutex<Option<(Instant, Fetched)>>,
}

type Fetched = Result<Arc<KeySet>, String>;

pub struct KeySet {
    keys: Vec<(Option<String>, Option<KeyAlgorithm>, DecodingKey)>,
    /// In milliseconds since 1970.
    pub until: u64,
    /// They go with the keys, so that none outlasts a key that is withdrawn.
    pub verdicts: Verdicts,
    _charge: Charge,
}

impl KeySet {
    pub fn fitting<'a>(&'a self, token: &'a Header) -> impl Iterator<Item = &'a DecodingKey> {
        let fits = |(id, algorithm, key): &&(Option<String>, Option<KeyAlgorithm>, DecodingKey)| {
            (token.kid.is_none() || *id == token.kid)
                && algorithm.is_none_or(|algorithm| algorithm == token.alg.into())
                && key.family() == token.alg.family()
        };
        self.keys.iter().filter(fits).map(|(.., key)| key).take(MAX_TRIES)
    }
}

impl Source {
    pub async fn for_token(self: &Arc<Self>, token: &Header) -> Fetched {
        let is_enough = |set: &Arc<KeySet>| set.until > now() && set.fitting(token).next().is_some();
        if let Some(set) = self.current.load_full().filter(is_enough) {
            return Ok(set);
        }
        // In a task, so that clients who leave cannot keep a fetch from ending.
        let source = self.clone();
        tokio::spawn(async move { source.refresh().await }).await.map_err(|error| error.to_string())?
    }

    async fn refresh(&self) -> Fetched {
        let mut last = self.last_fetch.lock().await;
        if let Some((_, fetched)) =
            last.as_ref().filter(|(at, _)| at.elapsed() < self.pause.min(self.lifetime).get())
        {
            return fetched.clone();
        }
        let fetched = self.fetch().await.map(Arc::new).inspect(|set| self.current.store(Some(set.clone())));
        last.insert((Instant::now(), fetched)).1.clone()
    }

    async fn fetch(&self) -> Result<KeySet, String> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: String,
        }
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<serde_json::Value>,
        }
        let url = match &self.jwks {
            Some(url) => url.clone(),
            None => {
                let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
                let Discovery { issuer, jwks_uri } = issuer::get(&self.client, &url).await?;
                // OpenID Connect Discovery §4.3.
                if issuer != self.issuer {
                    return Err(format!(
                        "{url} names the issuer {issuer:?}, and `issuer` is {:?}",
                        self.issuer
                    ));
                }
                jwks_uri
            }
        };
        let Document { keys } = issuer::get(&self.client, &url).await?;
        let charge = self.memory.charge(keys.iter().map(|key| 256 + key.to_string().len() as u64).sum());
        // One of an unknown kind is passed over (RFC 7517 §5), and so is a shared one, which anyone who can fetch it could sign with.
        let usable = |key| {
            let jwk: Jwk = serde_json::from_value(key).ok()?;
            let is_for_signing =
                jwk.common.public_key_use.as_ref().is_none_or(|used| *used == PublicKeyUse::Signature);
            let key = DecodingKey::from_jwk(&jwk)
                .ok()
                .filter(|key| is_for_signing && key.family() != AlgorithmFamily::Hmac)?;
            Some((jwk.common.key_id, jwk.common.key_algorithm, key))
        };
        Ok(KeySet {
            keys: keys.into_iter().filter_map(usable).take(MAX_KEYS).collect(),
            until: now() + self.lifetime.get().as_millis() as u64,
            verdicts: Verdicts::new(&self.memory),
            _charge: charge.ok_or("the tenant is over its `memory` budget")?,
        })
    }
}
