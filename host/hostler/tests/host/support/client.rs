//! One client interface over HTTP/1.1, HTTP/2 and HTTP/3.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::stream;
use hostler::{Body, Request};
use hostler_core::{BoxError, Failure};
use http::request::Builder;
use http::{HeaderMap, Method};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use quinn::crypto::rustls::QuicClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
    Http3,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Http1, Self::Http2, Self::Http3];
}

#[derive(Clone)]
pub struct Target {
    pub http: SocketAddr,
    pub https: SocketAddr,
    pub ca: PathBuf,
    /// A PEM file with a client certificate and its key.
    pub identity: Option<PathBuf>,
}

impl Target {
    pub async fn clients(&self, host: &str) -> Vec<Client> {
        let connect = async |protocol| self.connect(protocol, host).await.unwrap();
        futures_util::future::join_all(Protocol::ALL.map(connect)).await
    }

    pub async fn connect(&self, protocol: Protocol, host: &str) -> Result<Client, BoxError> {
        let link = match protocol {
            Protocol::Http1 => Link::Http1,
            Protocol::Http2 => {
                let (sender, connection) =
                    http2::handshake(TokioExecutor::new(), TokioIo::new(self.tls(host, "h2").await?)).await?;
                tokio::spawn(connection);
                Link::Http2(sender)
            }
            Protocol::Http3 => {
                let (mut driver, sender) =
                    h3::client::new(h3_quinn::Connection::new(self.quic(host).await?)).await?;
                tokio::spawn(async move { driver.wait_idle().await });
                Link::Http3(sender)
            }
        };
        Ok(Client { protocol, host: host.into(), target: self.clone(), link })
    }

    pub async fn tls(&self, host: &str, alpn: &str) -> Result<TlsStream<TcpStream>, BoxError> {
        let tcp = TcpStream::connect(self.https).await?;
        tcp.set_nodelay(true)?;
        Ok(tokio_rustls::TlsConnector::from(self.config(alpn)?)
            .connect(host.to_owned().try_into()?, tcp)
            .await?)
    }

    pub async fn quic(&self, host: &str) -> Result<quinn::Connection, BoxError> {
        let config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(self.config("h3")?)?));
        Ok(quinn::Endpoint::client((self.https.ip(), 0).into())?
            .connect_with(config, self.https, host)?
            .await?)
    }

    fn config(&self, alpn: &str) -> Result<Arc<rustls::ClientConfig>, BoxError> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.ca)?)?;
        let builder =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots);
        let mut config = match &self.identity {
            Some(pem) => builder.with_client_auth_cert(
                vec![CertificateDer::from_pem_file(pem)?],
                PrivateKeyDer::from_pem_file(pem)?,
            )?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![alpn.into()];
        Ok(config.into())
    }
}

type H3Sender = h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>;

#[derive(Clone)]
enum Link {
    /// A connection for each request, so that requests can overlap.
    Http1,
    Http2(http2::SendRequest<Body>),
    Http3(H3Sender),
}

#[derive(Clone)]
pub struct Client {
    pub protocol: Protocol,
    pub host: String,
    pub target: Target,
    link: Link,
}

impl Client {
    pub fn request(&self, method: &str, path: &str) -> Builder {
        http::Request::builder().method(method).uri(format!("https://{}{path}", self.host))
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.call("GET", path).await
    }

    pub async fn get_with(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        self.call_with("GET", path, fields).await
    }

    pub async fn call_with(&self, method: &str, path: &str, fields: &[(&str, &str)]) -> Reply {
        let head =
            fields.iter().fold(self.request(method, path), |head, (name, value)| head.header(*name, *value));
        self.send(head, Body::empty()).await
    }

    pub async fn call(&self, method: &str, path: &str) -> Reply {
        self.call_with(method, path, &[]).await
    }

    pub async fn post(&self, path: &str, body: impl Into<Body>) -> Reply {
        self.send(self.request(Method::POST.as_str(), path), body.into()).await
    }

    pub async fn send(&self, head: Builder, body: Body) -> Reply {
        self.try_send(head.body(body).unwrap()).await.unwrap_or_else(|error| panic!("{self}: {error:?}"))
    }

    pub async fn try_send(&self, mut request: Request) -> Result<Reply, BoxError> {
        if let Some(bytes) = request.body().as_bytes().filter(|bytes| !bytes.is_empty()) {
            let length = bytes.len().into();
            request.headers_mut().entry("content-length").or_insert(length);
        }
        let response = match self.link.clone() {
            Link::Http1 => {
                *request.uri_mut() = request.uri().path_and_query().unwrap().clone().into();
                request.headers_mut().insert("host", self.host.parse()?);
                let (mut sender, connection) =
                    http1::handshake(TokioIo::new(self.target.tls(&self.host, "http/1.1").await?)).await?;
                tokio::spawn(connection);
                sender.send_request(request).await?.map(Body::new)
            }
            Link::Http2(mut sender) => sender.send_request(request).await?.map(Body::new),
            Link::Http3(sender) => send_http3(sender, request).await?,
        };
        let (parts, body) = response.into_parts();
        Ok(Reply { status: parts.status.as_u16(), headers: parts.headers, body })
    }
}

async fn send_http3(mut sender: H3Sender, request: Request) -> Result<http::Response<Body>, BoxError> {
    let (head, mut body) = request.into_parts();
    let (mut upload, mut download) = sender.send_request(http::Request::from_parts(head, ())).await?.split();
    tokio::spawn(async move {
        while let Some(frame) = body.frame().await {
            match frame?.into_data() {
                Ok(data) => upload.send_data(data).await?,
                Err(trailers) => upload.send_trailers(trailers.into_trailers().unwrap()).await?,
            }
        }
        Ok::<_, BoxError>(upload.finish().await?)
    });
    let head = download.recv_response().await?;
    // h3 closes the connection when its last sender goes.
    let frames = stream::try_unfold((download, sender), async |(mut download, sender)| {
        let frame = match download.recv_data().await?.map(|mut data| data.copy_to_bytes(data.remaining())) {
            Some(data) => Some(Frame::data(data)),
            None => download.recv_trailers().await?.map(Frame::trailers),
        };
        Ok::<_, BoxError>(frame.map(|frame| (frame, (download, sender))))
    });
    Ok(head.map(|()| Body::new(StreamBody::new(frames))))
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} over {:?}", self.host, self.protocol)
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Body,
}

impl Reply {
    /// Every value of the field, joined by commas.
    pub fn header(&self, name: &str) -> String {
        self.headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect::<Vec<_>>().join(",")
    }

    pub async fn bytes(self) -> Result<Bytes, Failure> {
        Ok(self.body.collect().await?.to_bytes())
    }

    /// The body of a 200.
    pub async fn text(self) -> String {
        let (status, text) = self.outcome().await;
        assert_eq!(status, 200, "{text}");
        text
    }

    pub async fn json(self) -> (u16, serde_json::Value) {
        let (status, text) = self.outcome().await;
        (status, text.parse().unwrap_or_else(|_| panic!("{status} {text}")))
    }

    pub async fn outcome(self) -> (u16, String) {
        (self.status, String::from_utf8(self.bytes().await.unwrap().into()).unwrap())
    }

    /// Asserts that a guest's report on the request has each of these lines.
    pub async fn shows(self, lines: &[&str]) -> String {
        let report = self.text().await;
        assert!(
            lines.iter().all(|line| report.lines().any(|seen| seen == *line)),
            "wanted {lines:?} in:\n{report}"
        );
        report
    }
}

/// A body of no declared length.
pub fn streamed(
    chunks: impl IntoIterator<Item = Bytes, IntoIter: Send + 'static>,
    trailers: Option<HeaderMap>,
) -> Body {
    let frames = chunks.into_iter().map(Frame::data).chain(trailers.map(Frame::trailers));
    Body::new(StreamBody::new(stream::iter(frames.map(Ok::<_, Failure>))))
}

/// A body that sends `first` and then nothing more, without ending.
pub fn unending(first: &'static str) -> Body {
    let frames = futures_util::StreamExt::chain(
        stream::iter([Ok::<_, Failure>(Frame::data(first.into()))]),
        stream::pending(),
    );
    Body::new(StreamBody::new(frames))
}
