//! One TLS setup for TCP and QUIC, so that certificates and client verification cannot differ between them.

mod files;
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
use tokio_rustls::TlsAcceptor;

pub use self::files::CertificateFiles;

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

#[derive(Clone)]
pub struct Tls(Arc<ArcSwap<Configs>>);

struct Configs {
    tcp: Arc<ServerConfig>,
    quic: Arc<QuicServerConfig>,
}

impl Tls {
    /// The local CA, if one is needed, is kept in `state`.
    pub fn new(options: &TlsOptions, state: &Path) -> Result<Self, TlsError> {
        let setup = |error: &dyn ToString| TlsError::Setup(error.to_string());
        let provider = Arc::new(aws_lc_rs::default_provider());
        let certificates: Arc<dyn ResolvesServerCert> = match &options.certificates[..] {
            [] => Arc::new(local_ca::LocalCa::open(state, &provider)?),
            files => Arc::new(files::BySni::load(files, &provider)?),
        };
        let verifier = match (&options.client_ca, options.client_auth) {
            (None, None) => WebPkiClientVerifier::no_client_auth(),
            (None, Some(_)) => return Err(TlsError::NoClientCa),
            (Some(file), auth) => {
                let mut roots = RootCertStore::empty();
                for certificate in files::certificates(file)? {
                    roots.add(certificate).map_err(blame(file, files::WANT_CERTIFICATE))?;
                }
                let strict = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                let verifier =
                    if auth == Some(ClientAuth::Optional) { strict.allow_unauthenticated() } else { strict };
                verifier.build().map_err(|error| setup(&error))?
            }
        };
        // Early data stays off, as rustls has it: a replayed request would run a handler twice.
        let mut tcp = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| setup(&error))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(certificates);
        let mut quic = tcp.clone();
        tcp.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        quic.alpn_protocols = vec![b"h3".into()];
        let quic = Arc::new(quic.try_into().map_err(|error| setup(&error))?);
        Ok(Self(Arc::new(ArcSwap::from_pointee(Configs { tcp: tcp.into(), quic }))))
    }

    /// Handshakes from now on use `other`, and no session from before can be resumed.
    pub fn replace(&self, other: &Self) {
        self.0.store(other.0.load_full());
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.0.load().tcp.clone().into()
    }

    pub(crate) fn quic(&self) -> Arc<QuicServerConfig> {
        self.0.load().quic.clone()
    }
}

pub(crate) fn leaf(chain: &[CertificateDer<'_>]) -> Option<Bytes> {
    chain.first().map(|leaf| Bytes::copy_from_slice(leaf))
}
