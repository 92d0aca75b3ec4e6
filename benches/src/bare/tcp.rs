//! hyper: H1 in the clear, or H1 or H2 over rustls.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub async fn serve(address: SocketAddr, tls: Option<ServerConfig>) -> Result<()> {
    let tls = tls.map(|config| TlsAcceptor::from(Arc::new(config)));
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        match &tls {
            None => tokio::spawn(h1(stream)),
            Some(tls) => tokio::spawn(secure(stream, tls.clone())),
        };
    }
}

async fn h1(stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(handle)).await?)
}

async fn secure(stream: TcpStream, tls: TlsAcceptor) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(tls.accept(stream).await?);
    if stream.inner().get_ref().1.alpn_protocol() != Some(b"h2") {
        return Ok(http1::Builder::new().serve_connection(stream, service_fn(handle)).await?);
    }
    Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service_fn(handle)).await?)
}

async fn handle(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body =
        if head.method == http::Method::POST { body.collect().await?.to_bytes() } else { Bytes::new() };
    Ok(super::answer(&head.method, &head.uri, body).map(Full::new))
}
