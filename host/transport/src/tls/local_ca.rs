//! A CA made on first start, for servers that were given no certificate.
//!
//! Clients refuse `*.localhost` as a wildcard, so each name gets its own leaf when it is first asked for. All leaves
//! share one stored key, which lets a client pin it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs, io};

use hostler_core::disk;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SigningKey};
use time::{Duration, OffsetDateTime};

use super::{TlsError, blame, new_key};

/// Clients choose the names, so the cache is emptied when it is this full.
const MAX_LEAVES: usize = 1024;
const LEAF_LIFE: Duration = Duration::days(90);
const REMEDY: &str =
    "the state folder must be writable; if the file is damaged, delete it and a new one is made";

pub struct LocalCa {
    issuer: Issuer<'static, KeyPair>,
    key: KeyPair,
    signer: Arc<dyn SigningKey>,
    leaves: Mutex<HashMap<String, (OffsetDateTime, Arc<CertifiedKey>)>>,
}

impl LocalCa {
    pub fn open(state: &Path, provider: &CryptoProvider) -> Result<Self, TlsError> {
        let (certificate, leaf_key) = (state.join("ca.pem"), state.join("leaf.key"));
        let (ca_key, is_new) = key(&state.join("ca.key"))?;
        let mut params = params(Duration::days(3650));
        params.distinguished_name.push(DnType::CommonName, "Hostler local CA");
        // Two state folders make two CAs, which a trust store must be able to tell apart.
        let tag: String =
            params.key_identifier(&ca_key).iter().take(6).map(|byte| format!("{byte:02x}")).collect();
        params.distinguished_name.push(DnType::OrganizationalUnitName, tag);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        if is_new || !certificate.exists() {
            let pem = params.self_signed(&ca_key).map_err(blame(&certificate, REMEDY))?.pem();
            disk::write(&certificate, pem.as_bytes()).map_err(blame(&certificate, REMEDY))?;
        }
        let (key, _) = key(&leaf_key)?;
        let der = PrivatePkcs8KeyDer::from(key.serialize_der());
        let signer = provider.key_provider.load_private_key(der.into()).map_err(blame(&leaf_key, REMEDY))?;
        Ok(Self { issuer: Issuer::new(params, ca_key), key, signer, leaves: Mutex::default() })
    }

    fn sign(&self, name: &str) -> Result<CertifiedKey, rcgen::Error> {
        let mut names = vec![name.to_owned(), "localhost".into(), "127.0.0.1".into(), "::1".into()];
        names.dedup();
        let mut params = params(LEAF_LIFE);
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        params.distinguished_name.push(DnType::CommonName, "Hostler");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(CertifiedKey::new(vec![params.signed_by(&self.key, &self.issuer)?.into()], self.signer.clone()))
    }
}

fn params(life: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - Duration::days(1), now + life);
    // rcgen derives the serial from the key, and browsers refuse two certificates with one issuer and serial.
    params.serial_number = Some(fastrand::u64(1..).into());
    params
}

/// Reads the key, or makes it, and says whether it is new.
fn key(file: &Path) -> Result<(KeyPair, bool), TlsError> {
    match fs::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let key = new_key().map_err(blame(file, REMEDY))?;
            disk::write(file, key.serialize_pem().as_bytes()).map_err(blame(file, REMEDY))?;
            Ok((key, true))
        }
        pem => {
            Ok((KeyPair::from_pem(&pem.map_err(blame(file, REMEDY))?).map_err(blame(file, REMEDY))?, false))
        }
    }
}

impl ResolvesServerCert for LocalCa {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or("localhost");
        let now = OffsetDateTime::now_utc();
        if let Some((_, leaf)) = self.leaves.lock().get(name).filter(|(made, _)| now - *made < LEAF_LIFE / 2)
        {
            return Some(leaf.clone());
        }
        let leaf = Arc::new(self.sign(name).ok()?);
        let mut leaves = self.leaves.lock();
        if leaves.len() >= MAX_LEAVES {
            leaves.clear();
        }
        leaves.insert(name.into(), (now, leaf.clone()));
        Some(leaf)
    }
}

impl fmt::Debug for LocalCa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LocalCa")
    }
}
