//! The floor: the workloads served natively by the libraries under Hostler, at their defaults, on one thread.

mod quic;
mod sockets;
mod tcp;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode, Uri};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::workload::{JSON, Protocol, TINY};

static FILLER: LazyLock<Vec<u8>> = LazyLock::new(|| vec![b'x'; 100 << 20]);

#[derive(clap::Args)]
pub struct Options {
    protocol: Protocol,
    /// Serve the WebSocket workloads instead, on H1
    #[arg(long)]
    sockets: bool,
    /// The certificate, in PEM; H2 and H3 need it
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its key, in PEM
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

pub async fn serve(options: Options) -> Result<()> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    match options.protocol {
        Protocol::H1 if options.sockets => sockets::serve(address).await,
        Protocol::H1 => tcp::serve(address, None).await,
        Protocol::H1Tls | Protocol::H2 => tcp::serve(address, Some(tls(options)?)).await,
        Protocol::H3 => quic::serve(address, tls(options)?).await,
    }
}

fn tls(options: Options) -> Result<ServerConfig> {
    let (cert, key) = options.cert.zip(options.key).context("H2 and H3 need --cert and --key")?;
    let cert = CertificateDer::from_pem_file(cert).context("cannot read the certificate")?;
    let key = PrivateKeyDer::from_pem_file(key).context("cannot read the key")?;
    let mut config =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![cert], key)?;
    config.alpn_protocols = vec![options.protocol.alpn().into()];
    Ok(config)
}

fn answer(method: &Method, uri: &Uri, body: Bytes) -> Response<Bytes> {
    let filler = || FILLER.get(..uri.path().strip_prefix("/bytes/")?.parse().ok()?);
    match (method, uri.path()) {
        (&Method::GET, "/") => respond(StatusCode::OK, JSON, TINY.into()),
        (&Method::POST, "/echo") => respond(StatusCode::OK, JSON, body),
        (&Method::GET, _) if let Some(filler) = filler() => {
            respond(StatusCode::OK, "application/octet-stream", filler.into())
        }
        _ => respond(StatusCode::NOT_FOUND, "text/plain", "not found".into()),
    }
}

fn respond(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
