//! The operator's certificates, chosen by SNI.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde::Deserialize;

use super::{TlsError, blame};

pub const WANT_CERTIFICATE: &str =
    "give a PEM file with a BEGIN CERTIFICATE block; in a chain, the leaf comes first";
const WANT_KEY: &str = "give a PEM file with an unencrypted RSA, ECDSA or Ed25519 PRIVATE KEY block";

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct CertificateFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug)]
pub struct BySni(Vec<Arc<CertifiedKey>>);

impl BySni {
    pub fn load(files: &[CertificateFiles], provider: &CryptoProvider) -> Result<Self, TlsError> {
        files.iter().map(|files| files.load(provider).map(Arc::new)).collect::<Result<_, _>>().map(Self)
    }

    pub fn covering(&self, name: &str) -> Option<&Arc<CertifiedKey>> {
        let name = ServerName::try_from(name).ok()?;
        self.0.iter().find(|key| {
            let leaf = key.end_entity_cert().and_then(ParsedCertificate::try_from);
            leaf.and_then(|leaf| rustls::client::verify_server_name(&leaf, &name)).is_ok()
        })
    }
}

impl CertificateFiles {
    fn load(&self, provider: &CryptoProvider) -> Result<CertifiedKey, TlsError> {
        let chain = read_certificates(&self.cert)?;
        let key = PrivateKeyDer::from_pem_slice(read(&self.key, WANT_KEY)?.as_bytes())
            .map_err(blame(&self.key, WANT_KEY))?;
        let key = provider.key_provider.load_private_key(key).map_err(blame(&self.key, WANT_KEY))?;
        let certified = CertifiedKey::new(chain, key);
        match certified.keys_match() {
            Ok(()) => Ok(certified),
            Err(rustls::Error::InconsistentKeys(_)) => {
                let problem =
                    format!("this is not the key of the first certificate in {}", self.cert.display());
                Err(blame(
                    &self.key,
                    "give the key that the certificate was issued for, and put the leaf first",
                )(problem))
            }
            Err(error) => Err(blame(&self.cert, WANT_CERTIFICATE)(error)),
        }
    }
}

/// All that a PEM file has, which is at least one.
pub fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    CertificateDer::pem_slice_iter(read(file, WANT_CERTIFICATE)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
        .map_err(blame(file, WANT_CERTIFICATE))
}

/// A byte order mark would hide the first block, and silently so in a chain.
fn read(file: &Path, remedy: &'static str) -> Result<String, TlsError> {
    Ok(std::fs::read_to_string(file).map_err(blame(file, remedy))?.replace('\u{feff}', ""))
}

impl ResolvesServerCert for BySni {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().filter(|_| self.0.len() > 1);
        name.and_then(|name| self.covering(name)).or(self.0.first()).cloned()
    }
}
