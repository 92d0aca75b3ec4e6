//! Single requests on one H1 connection, to any of the server's hosts.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::HOST;
use http::{Request, Response, StatusCode};

use super::client::{Client, Connection};
use super::{GRACE, promptly};
use crate::rig::Rig;
use crate::workload::Protocol;

pub struct Session(Connection);

impl Session {
    pub async fn open(address: SocketAddr, rig: &Rig) -> Result<Self> {
        let client = Client::new(Protocol::H1, address, rig.certificate.clone())?;
        Ok(Self(tokio::time::timeout(GRACE, client.connect()).await.context("cannot connect")??))
    }

    /// Waits for as long as the server takes.
    pub async fn get(&mut self, host: &str, path: &str) -> Result<Response<Bytes>> {
        self.0.send(Request::get(path).header(HOST, host).body(Bytes::new())?).await
    }

    /// Fails unless `GET /` succeeds with a body that starts with `expected`.
    pub async fn expect(&mut self, host: &str, expected: &str) -> Result<()> {
        let response = promptly(self.get(host, "/")).await?;
        let (status, body) = (response.status(), response.body());
        ensure!(
            status == StatusCode::OK && body.starts_with(expected.as_bytes()),
            "{host} answers {status} with {body:?}, not {expected:?}"
        );
        Ok(())
    }
}
