//! `[acme]` in the operator's file.

use std::path::PathBuf;

use hostler_transport::Address;
use serde::Deserialize;

use crate::{Config, Problem};

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AcmeOptions {
    /// To the CA's terms of service. It must be set.
    pub agree_to_terms: bool,
    /// Default: Let's Encrypt's, for production.
    pub directory: String,
    /// Given to the CA when the account is made.
    pub email: Option<String>,
    /// A PEM file of the CAs to trust for the directory, in the place of the system's.
    pub ca: Option<PathBuf>,
    /// By default HTTP-01 if there is a plain listener, and otherwise TLS-ALPN-01.
    pub challenge: Option<Challenge>,
    /// The names for which one tenant may order a first certificate in a week; then the rest wait. Default 10, a fifth
    /// of what Let's Encrypt issues under one domain.
    pub new_names: usize,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub enum Challenge {
    #[serde(rename = "http-01")]
    Http,
    #[serde(rename = "tls-alpn-01")]
    TlsAlpn,
}

impl Default for AcmeOptions {
    fn default() -> Self {
        Self {
            agree_to_terms: false,
            directory: instant_acme::LetsEncrypt::Production.url().into(),
            email: None,
            ca: None,
            challenge: None,
            new_names: 10,
        }
    }
}

impl AcmeOptions {
    /// Returns the challenge to use.
    pub(super) fn check(&self, config: &Config) -> Result<Challenge, Problem> {
        let refuse = |at, problem, remedy| Err(config.blame(at, problem).remedy(remedy));
        let is_on = |addresses: &[Address]| addresses.iter().any(|address| *address != Address::Off);
        if !self.agree_to_terms {
            let remedy = "read the CA's terms of service, and set `agree_to_terms = true`";
            return refuse("[acme]", "a CA issues nothing until you agree to its terms", remedy);
        }
        if !self.directory.starts_with("https://") || self.directory.parse::<http::Uri>().is_err() {
            return refuse(&self.directory, "this is not an ACME directory", "give its https:// URL");
        }
        if !is_on(&config.https) {
            return refuse("[acme]", "no listener would use the certificates", "give --https an address");
        }
        match (self.challenge, is_on(&config.http)) {
            (Some(Challenge::Http), false) => {
                let remedy = r#"give --http an address, or use "tls-alpn-01""#;
                refuse("http-01", "HTTP-01 needs a plain listener", remedy)
            }
            (Some(challenge), _) => Ok(challenge),
            (None, true) => Ok(Challenge::Http),
            (None, false) => Ok(Challenge::TlsAlpn),
        }
    }
}
