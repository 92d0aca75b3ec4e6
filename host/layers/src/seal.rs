//! Text that a client holds and cannot change: `EXPIRY.TEXT.MAC`, in seconds since 1970 and unpadded base64url.
//!
//! The HMAC-SHA256 also covers the tenant, the app and a purpose, so it is worth nothing anywhere else, even under the same key.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use hostler_core::log::Kind;
use hostler_core::{Cause, Exchange, Failure};

use crate::Setting;
use crate::auth::now;

const MIN_KEY: usize = 32;

pub struct Seal {
    key: hmac::Key,
    context: String,
}

impl Seal {
    /// With the key that is in this secret.
    pub fn new(setting: &Setting, secret: &str, purpose: &str) -> Option<Self> {
        let secrets = setting.secrets.load();
        let key = hmac::Key::new(
            hmac::HMAC_SHA256,
            secrets.get(secret).filter(|key| key.len() >= MIN_KEY)?.as_bytes(),
        );
        Some(Self { key, context: format!("{}\n{purpose}\n", setting.owner) })
    }

    /// The same, for a request that fails without it.
    pub fn needed(
        setting: &Setting,
        secret: &str,
        purpose: &str,
        exchange: &Exchange,
    ) -> Result<Self, Failure> {
        Self::new(setting, secret, purpose).ok_or_else(|| {
            let why = format!("the secret {secret:?} is not set, or has under {MIN_KEY} bytes");
            setting.log.record(Kind::Fault, "-", Some(exchange), &why);
            Cause::Crashed.into()
        })
    }

    pub fn close(&self, text: &str, expiry: u64) -> String {
        let content = format!("{expiry}.{}", BASE64.encode(text));
        format!(
            "{content}.{}",
            BASE64.encode(hmac::sign(&self.key, [&*self.context, &*content].concat().as_bytes()))
        )
    }

    /// The text and its expiry, if that has not come.
    pub fn open(&self, sealed: &[u8]) -> Option<(String, u64)> {
        let (content, mac) = str::from_utf8(sealed).ok()?.rsplit_once('.')?;
        hmac::verify(&self.key, [&*self.context, content].concat().as_bytes(), &BASE64.decode(mac).ok()?)
            .ok()?;
        let (expiry, text) = content.split_once('.')?;
        Some((
            String::from_utf8(BASE64.decode(text).ok()?).ok()?,
            expiry.parse().ok().filter(|expiry| *expiry > now() / 1000)?,
        ))
    }
}
