//! One TLS setup for TCP and QUIC, so that certificates and client verification cannot differ between them.

mod files;
mod issued;
mod local_ca;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use quinn::crypto::rustls::QuicServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::server::{ResolvesServerCert, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub use self::files::{CertificateFiles, read_certificates};
pub use self::issued::{Certificate, Issued};

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TlsOptions {
    /// A handshake gets the first that is valid for its SNI name, or else the first. With none, a local CA signs.
    pub certificates: Vec<CertificateFiles>,
    /// A PEM file of the CAs that sign client certificates. It turns on mutual TLS.
    pub client_ca: Option<PathBuf>,
    pub client_auth: Option<ClientAuth>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    /// The default when there is a `client_ca`.
    Required,
    /// A client may come without a certificate, though never with a bad one.
    Optional,
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("{}: {problem}\n  = {remedy}", .file.display())]
    File { file: PathBuf, problem: String, remedy: &'static str },
    #[error(
        "tls.client_auth is set without tls.client_ca\n  = name the PEM file of the CAs that sign your clients"
    )]
    NoClientCa,
    #[error("cannot set up TLS: {0}")]
    Setup(String),
}

/// Turns a library's error into one that names the file and the way out.
fn blame<E: ToString>(file: &Path, remedy: &'static str) -> impl Fn(E) -> TlsError {
    move |error| TlsError::File { file: file.into(), problem: error.to_string(), remedy }
}

fn setup(error: impl ToString) -> TlsError {
    TlsError::Setup(error.to_string())
}

/// rcgen's default, P-384, makes each handshake several times dearer.
fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

#[derive(Clone)]
pub struct Tls(Arc<ArcSwap<Configs>>);

struct Configs {
    tcp: Arc<ServerConfig>,
    quic: Arc<QuicServerConfig>,
    files: Arc<files::BySni>,
    issued: Option<Arc<Issued>>,
}

impl Tls {
    /// The local CA, if one is needed, is kept in `state`.
    pub fn new(options: &TlsOptions, state: &Path, issued: Option<Arc<Issued>>) -> Result<Self, TlsError> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let files = Arc::new(files::BySni::load(&options.certificates, &provider)?);
        let mut certificates: Arc<dyn ResolvesServerCert> = match &options.certificates[..] {
            [] => Arc::new(local_ca::LocalCa::open(state, &provider)?),
            _ => files.clone(),
        };
        if let Some(issued) = issued.clone() {
            certificates =
                Arc::new(issued::IssuedOr { issued, files: files.clone(), otherwise: certificates });
        }
        let verifier = match (&options.client_ca, options.client_auth) {
            (None, None) => WebPkiClientVerifier::no_client_auth(),
            (None, Some(_)) => return Err(TlsError::NoClientCa),
            (Some(file), auth) => {
                let mut roots = RootCertStore::empty();
                for certificate in read_certificates(file)? {
                    roots.add(certificate).map_err(blame(file, files::WANT_CERTIFICATE))?;
                }
                let strict = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                let verifier =
                    if auth == Some(ClientAuth::Optional) { strict.allow_unauthenticated() } else { strict };
                verifier.build().map_err(setup)?
            }
        };
        // Early data stays off, as rustls has it: a replayed request would run a handler twice.
        let mut tcp = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(setup)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(certificates);
        let mut quic = tcp.clone();
        tcp.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        quic.alpn_protocols = vec![b"h3".into()];
        let quic = Arc::new(quic.try_into().map_err(setup)?);
        Ok(Self(Arc::new(ArcSwap::from_pointee(Configs { tcp: tcp.into(), quic, files, issued }))))
    }

    /// Handshakes from now on use `other`, and no session from before can be resumed.
    pub fn replace(&self, other: &Self) {
        self.0.store(other.0.load_full());
    }

    /// Whether one of the operator's certificates is valid for `name`.
    pub fn has_file_for(&self, name: &str) -> bool {
        self.0.load().files.covering(name).is_some()
    }

    pub(crate) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, socket: S) -> Option<TlsStream<S>> {
        let configs = self.0.load_full();
        match &configs.issued {
            // Boxed, so that it adds nothing to the size of each connection's task.
            Some(issued) => Box::pin(issued.accept(socket, configs.tcp.clone())).await,
            None => TlsAcceptor::from(configs.tcp.clone()).accept(socket).await.ok(),
        }
    }

    pub(crate) fn quic(&self) -> Arc<QuicServerConfig> {
        self.0.load().quic.clone()
    }
}

pub(crate) fn leaf(chain: &[CertificateDer<'_>]) -> Option<Bytes> {
    chain.first().map(|leaf| Bytes::copy_from_slice(leaf))
}
