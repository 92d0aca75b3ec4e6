//! The admin API on the server's socket. Deploying through it spares a process for each app.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{Method, Request};
use sha2::{Digest, Sha256};
use tokio::net::UnixStream;

use super::operator::TIMEOUT;
use crate::load::{Connection, promptly};
use crate::servers::Process;
use crate::workload::JSON;

/// An app whose one component answers every path but `/healthz`, which the host answers.
pub struct Upload<'a> {
    pub tenant: &'a str,
    pub name: &'a str,
    pub wasm: Vec<u8>,
    /// More lines for the component's table.
    pub settings: &'a str,
}

impl Upload<'_> {
    /// Returns the app's host name once it is served.
    pub async fn deploy(self, server: &Process) -> Result<String> {
        let Self { tenant, name, wasm, settings } = self;
        let manifest = format!(
            r#"name = "{name}"
tenant = "{tenant}"
routes = [{{ path = "/healthz", builtin = "health" }}, {{ path = "/{{*rest}}", handler = "guest" }}]

[components.guest]
wasm = "guest.wasm"
{settings}"#
        );
        let deploy = async {
            let mut admin = Admin::of(&server.state()).await?;
            let (manifest, wasm) = (admin.put(manifest.into()).await?, admin.put(wasm).await?);
            let files = format!(r#"{{"files": {{"hostler.toml": "{manifest}", "guest.wasm": "{wasm}"}}}}"#);
            admin.call(Method::POST, "/v1/deploys", files.into()).await
        };
        let outcome = tokio::time::timeout(TIMEOUT, deploy).await.unwrap_or_else(|late| Err(late.into()));
        outcome.with_context(|| format!("cannot deploy {name}"))?;
        Ok(host_of(name))
    }
}

/// These figures of the first app of the server that has this state folder.
pub async fn usage<const N: usize>(state: &Path, names: [&str; N]) -> Result<[u64; N]> {
    let apps = promptly(Admin::of(state).await?.call(Method::GET, "/v1/apps", Bytes::new())).await?;
    let apps: serde_json::Value = serde_json::from_slice(&apps)?;
    let figures = names.map(|name| apps[0]["usage"][name].as_u64());
    ensure!(figures.iter().all(Option::is_some), "/v1/apps lacks one of {names:?}: {apps}");
    Ok(figures.map(Option::unwrap_or_default))
}

pub fn host_of(app: &str) -> String {
    format!("{app}.localhost")
}

/// The name of a file in the server's store, and of a component's code in its cache.
pub fn digest(file: &[u8]) -> String {
    hex::encode(Sha256::digest(file))
}

struct Admin(Connection);

impl Admin {
    async fn of(state: &Path) -> Result<Self> {
        Ok(Self(Connection::h1(UnixStream::connect(state.join("admin/socket")).await?).await?))
    }

    async fn put(&mut self, file: Vec<u8>) -> Result<String> {
        let digest = digest(&file);
        self.call(Method::PUT, &format!("/v1/blobs/{digest}"), file.into()).await?;
        Ok(digest)
    }

    async fn call(&mut self, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        let head = Request::builder().method(method).uri(path).header(HOST, "localhost");
        let response = self.0.send(head.header(CONTENT_TYPE, JSON).body(body)?).await?;
        let (status, answer) = (response.status(), String::from_utf8_lossy(response.body()));
        ensure!(status.is_success(), "{path} answers {status}: {answer}");
        Ok(response.into_body())
    }
}
