//! One request at a time over H1, H2 or H3, with whole bodies.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use bytes::{BufMut, Bytes, BytesMut};
use http::{Request, Response};
use http_body_util::{BodyExt, Either, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use quinn::Endpoint;
use quinn::crypto::rustls::QuicClientConfig;
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::duplex::Upload;
use crate::workload::Protocol;

pub const SERVER_NAME: &str = "localhost";

type Outgoing = Either<Full<Bytes>, Upload>;
pub type H3Sender = h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>;

pub struct Client {
    address: SocketAddr,
    dialer: Dialer,
}

enum Dialer {
    H1,
    H1Tls(TlsConnector),
    H2(TlsConnector),
    H3(Endpoint),
}

impl Client {
    pub fn new(protocol: Protocol, address: SocketAddr, trusted: CertificateDer<'static>) -> Result<Self> {
        let dialer = match protocol {
            Protocol::H1 => Dialer::H1,
            Protocol::H1Tls => Dialer::H1Tls(Arc::new(tls(protocol.alpn(), trusted)?).into()),
            Protocol::H2 => Dialer::H2(Arc::new(tls(protocol.name(), trusted)?).into()),
            Protocol::H3 => {
                let crypto = QuicClientConfig::try_from(tls(protocol.name(), trusted)?)?;
                let mut endpoint = Endpoint::client((address.ip(), 0).into())?;
                endpoint.set_default_client_config(quinn::ClientConfig::new(Arc::new(crypto)));
                Dialer::H3(endpoint)
            }
        };
        Ok(Self { address, dialer })
    }

    pub async fn connect(&self) -> Result<Connection> {
        match &self.dialer {
            Dialer::H1 => Connection::h1(tcp(self.address).await?).await,
            Dialer::H1Tls(tls) => {
                Connection::h1(tls.connect(SERVER_NAME.try_into()?, tcp(self.address).await?).await?).await
            }
            Dialer::H2(tls) => {
                let stream = tls.connect(SERVER_NAME.try_into()?, tcp(self.address).await?).await?;
                let (sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
                tokio::spawn(driver);
                Ok(Connection::H2(sender))
            }
            Dialer::H3(endpoint) => {
                let quic = endpoint.connect(self.address, SERVER_NAME)?.await?;
                let (mut driver, sender) = h3::client::new(h3_quinn::Connection::new(quic)).await?;
                tokio::spawn(async move { driver.wait_idle().await });
                Ok(Connection::H3(sender))
            }
        }
    }

    /// Lets QUIC connections finish closing, so that the server does not spend the next run on them.
    pub async fn close(&self) {
        if let Dialer::H3(endpoint) = &self.dialer {
            endpoint.wait_idle().await;
        }
    }
}

pub async fn tcp(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Offers one cipher, one key exchange and no resumption, so that all servers do the same cryptography.
pub fn tls(alpn: &str, trusted: CertificateDer<'static>) -> Result<ClientConfig> {
    let provider = CryptoProvider {
        cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![aws_lc_rs::kx_group::X25519],
        ..aws_lc_rs::default_provider()
    };
    let mut roots = RootCertStore::empty();
    roots.add(trusted)?;
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![alpn.into()];
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// A handle on a connection, which closes when its last handle is dropped.
pub enum Connection {
    H1(http1::SendRequest<Outgoing>),
    H2(http2::SendRequest<Outgoing>),
    H3(H3Sender),
}

impl Connection {
    pub async fn h1(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self> {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(Self::H1(sender))
    }

    /// Makes a handle for each concurrent stream. H1 has only one.
    pub fn share(self, streams: usize) -> Vec<Self> {
        match self {
            Self::H1(_) => vec![self],
            Self::H2(sender) => vec![sender; streams].into_iter().map(Self::H2).collect(),
            Self::H3(sender) => vec![sender; streams].into_iter().map(Self::H3).collect(),
        }
    }

    pub async fn send(&mut self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let whole = |body| Either::Left(Full::new(body));
        let response = match self {
            Self::H1(sender) => {
                sender.ready().await?;
                sender.send_request(request.map(whole)).await?
            }
            Self::H2(sender) => sender.send_request(request.map(whole)).await?,
            Self::H3(sender) => return send_h3(sender, request).await,
        };
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}

async fn send_h3(sender: &mut H3Sender, request: Request<Bytes>) -> Result<Response<Bytes>> {
    let (head, upload) = request.into_parts();
    let mut stream = sender.send_request(Request::from_parts(head, ())).await?;
    if !upload.is_empty() {
        stream.send_data(upload).await?;
    }
    stream.finish().await?;

    let response = stream.recv_response().await?;
    let mut body = BytesMut::new();
    while let Some(chunk) = stream.recv_data().await? {
        body.put(chunk);
    }
    Ok(response.map(|()| body.freeze()))
}
