//! A client for the admin API.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::stream;
use hostler_core::{Body, BoxError, Duplex, Failure, Period, Response, within};
use hostler_store::Canary;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::{Method, Uri};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::{Deploy, Refusal};
use crate::{Bundle, Problem, Report};

const CONNECT: Period = Period::seconds(15);
const STARTUP_TRIES: usize = 40;
const CHUNK: usize = 64 * 1024;

pub struct Client {
    route: Route,
    tenant: Option<String>,
}

enum Route {
    Local(PathBuf),
    Remote { url: Uri, token: String, tls: TlsConnector },
}

impl Client {
    /// For the server that uses this state folder.
    pub fn local(state: &Path) -> Self {
        Self { route: Route::Local(state.into()), tenant: None }
    }

    /// Acts as this tenant, with exactly its rights.
    pub fn for_tenant(self, tenant: Option<String>) -> Self {
        Self { tenant, ..self }
    }

    /// `ca` is a PEM file to trust in place of the system's roots.
    pub fn remote(url: &str, token: &str, ca: Option<&Path>) -> Result<Self, Problem> {
        let url =
            url.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("https")).ok_or_else(|| {
                Problem::new(format!("{url:?} is not an https URL"))
                    .remedy("a token travels only over TLS; write https://HOST:PORT")
            })?;
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(match ca {
            None => rustls_native_certs::load_native_certs().certs,
            Some(file) => CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect)
                .map_err(|error| Problem::new(format!("cannot read {}: {error}", file.display())))?,
        });
        let tls =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls =
            tls.with_safe_default_protocol_versions().map_err(Problem::of)?.with_root_certificates(roots);
        let tls = Arc::new(tls.with_no_client_auth()).into();
        Ok(Self { route: Route::Remote { url, token: token.trim().into(), tls }, tenant: None })
    }

    /// Uploads what the server lacks, and deploys. `progress` gets the bytes sent and the bytes to send.
    pub async fn deploy(
        &self,
        bundle: &Bundle,
        canary: Option<Canary>,
        progress: impl Fn(u64, u64) + Clone + Send + 'static,
    ) -> Result<Report, Problem> {
        let mut contents: std::collections::BTreeMap<_, _> = bundle.files.values().cloned().collect();
        let missing: Vec<String> =
            self.call(Method::POST, &["blobs", "missing"], "", &Vec::from_iter(contents.keys())).await?;
        contents.retain(|digest, _| missing.contains(digest));
        let (mut sent, total) = (0, contents.values().map(|content| content.len() as u64).sum());
        progress(0, total);
        for (digest, content) in contents {
            let (progress, length) = (progress.clone(), content.len());
            let chunks = (0..length).step_by(CHUNK).map(move |at| {
                let end = length.min(at + CHUNK);
                progress(sent + end as u64, total);
                Ok::<_, Failure>(Frame::data(content.slice(at..end)))
            });
            self.send::<()>(
                Method::PUT,
                &["blobs", &digest],
                "",
                length,
                Body::new(StreamBody::new(stream::iter(chunks))),
            )
            .await?;
            sent += length as u64;
        }
        self.call(Method::POST, &["deploys"], "", &Deploy { files: bundle.listing(), canary }).await
    }

    /// One request in JSON, to the path under `/v1` with these segments.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        body: &impl Serialize,
    ) -> Result<T, Problem> {
        let body = serde_json::to_vec(body).map_err(Problem::of)?;
        self.send(method, path, query, body.len(), body.into()).await
    }

    /// The same, with a body of `length` bytes that is sent as it is.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        length: usize,
        body: Body,
    ) -> Result<T, Problem> {
        parse(self.open(method, path, query, length, body).await?).await
    }

    /// The same, with a response that is a success and has yet to be read.
    pub async fn open(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        length: usize,
        body: Body,
    ) -> Result<Response, Problem> {
        let path: String = path
            .iter()
            .map(|segment| format!("/{}", utf8_percent_encode(segment, NON_ALPHANUMERIC)))
            .collect();
        let tenant = self
            .tenant
            .as_ref()
            .map(|name| format!("&tenant={}", utf8_percent_encode(name, NON_ALPHANUMERIC)));
        let head = http::Request::builder()
            .method(method)
            .uri(format!("/v1{path}?{query}{}", tenant.unwrap_or_default()));
        let head = head.header(CONTENT_TYPE, "application/json").header(CONTENT_LENGTH, length);
        let head = match &self.route {
            Route::Local(_) => head.header(HOST, "localhost"),
            Route::Remote { url, token, .. } => head
                .header(HOST, url.host().unwrap_or_default())
                .header(AUTHORIZATION, format!("Bearer {token}")),
        };
        let io = within(CONNECT, self.connect())
            .await
            .unwrap_or(Err("it did not answer".into()))
            .map_err(|error| self.unreachable(&error))?;
        let exchange = async {
            let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(io)).await?;
            tokio::spawn(connection);
            Ok::<_, BoxError>(sender.send_request(head.body(body)?).await?.map(Body::new))
        };
        let response = exchange.await.map_err(broken)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let Refusal { error } = parse(response).await?;
        Err(Problem::new(error.strip_prefix("error: ").unwrap_or(&error)))
    }

    async fn connect(&self) -> Result<Box<dyn Duplex>, BoxError> {
        Ok(match &self.route {
            Route::Local(state) => {
                let connect = async || {
                    let (socket, _open) = super::socket(state)?;
                    UnixStream::connect(socket).await
                };
                // A script may start the server and deploy in the next line.
                let mut outcome = connect().await;
                for _ in 0..STARTUP_TRIES {
                    if outcome.is_err() {
                        tokio::time::sleep(Period::millis(50).get()).await;
                        outcome = connect().await;
                    }
                }
                Box::new(outcome?)
            }
            Route::Remote { url, tls, .. } => {
                let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
                let tcp = TcpStream::connect((host, url.port_u16().unwrap_or(443))).await?;
                Box::new(tls.connect(ServerName::try_from(host.to_owned())?, tcp).await?)
            }
        })
    }

    fn unreachable(&self, error: &BoxError) -> Problem {
        match &self.route {
            Route::Local(state) => Problem::new(format!("no server answers in {}: {error}", state.display()))
                .remedy("start one with `hostler serve`, or give its --state; that of `hostler dev` is STATE/dev"),
            Route::Remote { url, .. } => Problem::new(format!("cannot reach {url}: {error}"))
                .remedy("the operator's file must set `admin`; for a certificate from the local CA, give --ca STATE/ca.pem"),
        }
    }
}

fn broken(error: impl std::fmt::Display) -> Problem {
    Problem::new(format!("the request to the server failed: {error}"))
        .remedy("`hostler apps` shows whether it took effect")
}

async fn parse<T: DeserializeOwned>(response: Response) -> Result<T, Problem> {
    let (status, answer) =
        (response.status(), response.into_body().collect().await.map_err(broken)?.to_bytes());
    serde_json::from_slice(&answer).map_err(|_| {
        Problem::new(format!("the server answered {status}: {:.200}", answer.escape_ascii().to_string()))
    })
}
