//! Turns a client's request into one for an upstream.

use std::sync::Arc;
use std::task::{Context, Waker};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;
use hostler_core::{Body, Cause, Exchange, Facts, Failure, Peer, Request, Response, fields};
use http::header::{CONNECTION, EXPECT, FORWARDED, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use hyper_util::rt::TokioIo;

use crate::client::{SMALL, failure};
use crate::http1::Link;
use crate::pool::Pool;

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");

/// The extension of a request that is somebody else's. No cookie jar touches it.
#[derive(Clone, Default)]
pub struct Proxied {
    /// To send in the place of the endpoint's own.
    pub host: Option<Authority>,
    pub takes_trailers: bool,
    pub tunnel: Option<Tunnel>,
}

/// Joins a client's WebSocket to the upstream's, byte for byte.
#[derive(Clone)]
pub struct Tunnel {
    pub exchange: Arc<Exchange>,
    /// Called once the upstream has accepted. The tunnel is cut when its future finishes.
    pub admit: Arc<Admit>,
}

pub type Admit = dyn Fn(&Exchange) -> Result<BoxFuture<'static, ()>, Failure> + Send + Sync;

/// On HTTP/3, the end of a `GET` may come after its head. Sent on at once, it would have a chunked body and no retry.
pub async fn await_end(request: &mut Request) {
    if matches!(*request.method(), Method::GET | Method::HEAD) {
        request.body_mut().fill(SMALL).await;
    }
}

/// Says who the client is, in the place of whatever it has said itself, and takes a small body whole if it has arrived,
/// so that the request can be sent again. `prefix` is what has been taken off the path.
pub fn prepare(request: &mut Request, prefix: &str) -> Proxied {
    let facts = Facts::of(request.extensions_mut());
    let (exchange, client) = (facts.exchange.clone(), facts.client());
    let address = matches!(client.peer, Peer::Ip(_)).then(|| client.address_field().clone());
    let scheme = HeaderValue::from_static(if client.secure { "https" } else { "http" });
    let (host, headers) =
        (request.uri().authority().and_then(|host| host.as_str().parse().ok()), request.headers_mut());
    let is_claim = |name: &&HeaderName| {
        *name == FORWARDED || *name == "x-real-ip" || name.as_str().starts_with("x-forwarded-")
    };
    while let Some(name) = headers.keys().find(is_claim).cloned() {
        headers.remove(name);
    }
    let prefix = (!prefix.is_empty()).then(|| prefix.parse().ok()).flatten();
    for (name, value) in [(FOR, address), (HOST, host), (PROTO, Some(scheme)), (PREFIX, prefix)] {
        value.map(|value| headers.try_append(name, value));
    }
    // Reading the body is what tells the client to send it, and the upstream is not asked.
    if !(fields::has(headers, &EXPECT) && headers.remove(EXPECT).is_some()) {
        request.body_mut().gather(&mut Context::from_waker(Waker::noop()), SMALL);
    }
    Proxied { host: None, takes_trailers: exchange.capabilities.trailers, tunnel: None }
}

impl Tunnel {
    pub(crate) async fn open(
        &self,
        link: Link,
        mut request: Request,
        pool: Arc<Pool>,
    ) -> Result<Response, Failure> {
        let (headers, is_extended) = (request.headers_mut(), self.exchange.capabilities.extended_connect);
        headers.extend([
            (CONNECTION, HeaderValue::from_static("upgrade")),
            (UPGRADE, HeaderValue::from_static("websocket")),
        ]);
        let key = is_extended
            .then(|| BASE64_STANDARD.encode(fastrand::u128(..).to_le_bytes()).parse().ok())
            .flatten();
        headers.extend(key.map(|key| (SEC_WEBSOCKET_KEY, key)));
        let ticket = link.ticket.clone();
        let mut response = link.send(request, pool).await.map_err(failure)?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let mut upstream = TokioIo::new(hyper::upgrade::on(&mut response).await.map_err(failure)?);
        let over = (self.admit)(&self.exchange)?;
        let join = move |mut client: hostler_core::Tunnel| async move {
            let _ticket = ticket;
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut client, &mut upstream) => {}
                () = over => {}
            }
        };
        *response.body_mut() = Body::upgrade(&self.exchange, join).ok_or(Cause::Upstream)?;
        *response.status_mut() = StatusCode::OK;
        if is_extended {
            response.headers_mut().remove(SEC_WEBSOCKET_ACCEPT);
        }
        Ok(response)
    }
}
