//! Certificates that come from a CA while the server runs, and the TLS-ALPN-01 proofs (RFC 8737) that earn them.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rcgen::{CertificateParams, CustomExtension, DistinguishedName};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::{Acceptor, ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::files::BySni;
use super::{TlsError, new_key, setup};

const PROTOCOL: &[u8] = b"acme-tls/1";

/// A chain and its key.
#[derive(Clone, Debug)]
pub struct Certificate(Arc<CertifiedKey>);

impl Certificate {
    /// From one text that has both, with the leaf first in the chain.
    pub fn from_pem(pem: &str) -> Result<Self, TlsError> {
        let chain =
            CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().map_err(setup)?;
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(setup)?;
        Ok(Self(CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()).map_err(setup)?.into()))
    }

    /// A new key in PEM, and the DER of a request to certify it for `name`.
    pub fn request(name: &str) -> Result<(String, Vec<u8>), TlsError> {
        let key = new_key().map_err(setup)?;
        let request = params(name)?.serialize_request(&key).map_err(setup)?;
        Ok((key.serialize_pem(), request.der().to_vec()))
    }

    /// In DER.
    pub fn leaf(&self) -> &[u8] {
        self.0.cert.first().map_or(&[], |leaf| leaf)
    }
}

fn params(name: &str) -> Result<CertificateParams, TlsError> {
    let mut params = CertificateParams::new([name.to_owned()]).map_err(setup)?;
    params.distinguished_name = DistinguishedName::new();
    Ok(params)
}

/// By exact name. It outlives each [`Tls`](super::Tls) that is made with it, so a reload loses nothing.
#[derive(Debug, Default)]
pub struct Issued {
    certificates: ArcSwap<HashMap<String, Certificate>>,
    proofs: ArcSwap<HashMap<String, Arc<ServerConfig>>>,
}

impl Issued {
    pub fn set_certificates(&self, all: impl IntoIterator<Item = (String, Certificate)>) {
        self.certificates.store(Arc::new(all.into_iter().collect()));
    }

    /// Each is a name and the SHA-256 of its key authorization.
    pub fn set_proofs(&self, all: impl IntoIterator<Item = (String, [u8; 32])>) -> Result<(), TlsError> {
        let proofs = all.into_iter().map(|(name, digest)| proof(&name, &digest).map(|proof| (name, proof)));
        self.proofs.store(Arc::new(proofs.collect::<Result<_, _>>()?));
        Ok(())
    }

    /// A CA has no client certificate, so its handshake has a setup of its own, and never becomes a connection.
    pub(super) async fn accept<S>(&self, socket: S, usual: Arc<ServerConfig>) -> Option<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await.ok()?;
        let Some(proof) = self.proof_for(&start.client_hello()) else {
            return start.into_stream(usual).await.ok();
        };
        _ = start.into_stream(proof).await.ok()?.shutdown().await;
        None
    }

    fn proof_for(&self, hello: &ClientHello<'_>) -> Option<Arc<ServerConfig>> {
        let name = hello.alpn()?.eq([PROTOCOL]).then_some(hello.server_name()?)?;
        self.proofs.load().get(name).cloned()
    }
}

fn proof(name: &str, digest: &[u8; 32]) -> Result<Arc<ServerConfig>, TlsError> {
    let (provider, key, mut params) =
        (aws_lc_rs::default_provider(), new_key().map_err(setup)?, params(name)?);
    params.custom_extensions = vec![CustomExtension::new_acme_identifier(digest)];
    let der = PrivatePkcs8KeyDer::from(key.serialize_der());
    let signer = provider.key_provider.load_private_key(der.into()).map_err(setup)?;
    // `with_single_cert` parses the certificate, and would refuse its critical extension.
    let certified = CertifiedKey::new(vec![params.self_signed(&key).map_err(setup)?.into()], signer);
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(setup)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
    config.alpn_protocols = vec![PROTOCOL.into()];
    Ok(config.into())
}

/// An issued certificate, for a name that none of the operator's files covers.
#[derive(Debug)]
pub struct IssuedOr {
    pub issued: Arc<Issued>,
    pub files: Arc<BySni>,
    pub otherwise: Arc<dyn ResolvesServerCert>,
}

impl ResolvesServerCert for IssuedOr {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let issued = hello.server_name().and_then(|name| {
            self.issued.certificates.load().get(name).filter(|_| self.files.covering(name).is_none()).cloned()
        });
        issued.map(|issued| issued.0).or_else(|| self.otherwise.resolve(hello))
    }
}
