//! quinn and h3, with a task for each request.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use bytes::{BufMut, Bytes, BytesMut};
use h3::server::RequestResolver;
use http::Response;
use http::header::CONTENT_LENGTH;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Endpoint, Incoming, ServerConfig};

pub async fn serve(address: SocketAddr, tls: rustls::ServerConfig) -> Result<()> {
    let config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    let endpoint = Endpoint::server(config, address)?;
    println!("listening on https://{}", endpoint.local_addr()?);
    while let Some(incoming) = endpoint.accept().await {
        tokio::spawn(connection(incoming));
    }
    Ok(())
}

async fn connection(incoming: Incoming) -> Result<()> {
    let mut connection = h3::server::Connection::new(h3_quinn::Connection::new(incoming.await?)).await?;
    while let Some(resolver) = connection.accept().await? {
        tokio::spawn(request(resolver));
    }
    Ok(())
}

async fn request(resolver: RequestResolver<h3_quinn::Connection, Bytes>) -> Result<()> {
    let (request, mut stream) = resolver.resolve_request().await?;
    // Even a GET is read to its end, because quinn sends STOP_SENDING for a stream that is dropped sooner.
    let mut body = BytesMut::new();
    while let Some(chunk) = stream.recv_data().await? {
        body.put(chunk);
    }

    let (mut head, body) = super::answer(request.method(), request.uri(), body.freeze()).into_parts();
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    stream.send_response(Response::from_parts(head, ())).await?;
    stream.send_data(body).await?;
    Ok(stream.finish().await?)
}
