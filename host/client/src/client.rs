//! The bottom of the stack: sends one request to the origin in its URI, on a pooled connection. It follows no redirect.

use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use hostler_core::{Body, BoxError, Cause, Failure, Handler, Period, Request, Response, fields, within};
use http::header::{CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderValue, Method, Uri};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use tokio::time::{Sleep, sleep};

use crate::dial::Dialler;
use crate::layers::replay;
use crate::pool::{Connection, Pool, Shared};
use crate::proxy::Proxied;
use crate::{Guard, Origin};

/// A connection that has not been needed for one to two of these is closed.
const IDLE: Period = Period::seconds(30);
/// Past this many origins, those that no request is using are forgotten.
const MAX_ORIGINS: usize = 1024;
/// A body of up to this size that has come with its head is taken whole.
pub const SMALL: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Version {
    /// HTTP/2 where a server offers it over TLS, and otherwise HTTP/1.1.
    #[default]
    Auto,
    Http1,
    /// In the clear too, by prior knowledge.
    Http2,
    Http3,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    pub protocol: Version,
    /// With the lookup and TLS. Default 10 s; then 502.
    pub connect_timeout: Period,
    /// For the head once the request has been sent, and for each part of the body. Default 60 s; then 504.
    pub read_timeout: Period,
    /// The CAs to trust, in the place of the system's.
    pub roots: Vec<CertificateDer<'static>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            protocol: Version::Auto,
            connect_timeout: Period::seconds(10),
            read_timeout: Period::seconds(60),
            roots: Vec::new(),
        }
    }
}

/// Its connections are its own.
pub struct Client {
    options: Options,
    dialler: Dialler,
    pools: Mutex<HashMap<(bool, Authority), Arc<Pool>>>,
    sweeper: std::sync::Once,
}

impl Client {
    pub fn new(mut options: Options, guard: impl Guard) -> Arc<Self> {
        let dialler = Dialler::new(Box::new(guard), std::mem::take(&mut options.roots));
        Arc::new(Self { options, dialler, pools: Mutex::default(), sweeper: std::sync::Once::new() })
    }

    pub fn handler(self: Arc<Self>) -> Handler {
        Handler::from_fn(move |request| {
            Box::pin(self.clone().send(request).map(|outcome| outcome.unwrap_or_else(Failure::into_response)))
        })
    }

    fn pool(self: &Arc<Self>, uri: &Uri) -> Result<Arc<Pool>, Failure> {
        let key = uri
            .scheme()
            .zip(uri.authority())
            .map(|(scheme, authority)| (*scheme != Scheme::HTTP, authority.clone()));
        let mut pools = self.pools.lock();
        if let Some(pool) = key
            .as_ref()
            .filter(|(is_other, _)| !is_other || uri.scheme() == Some(&Scheme::HTTPS))
            .and_then(|key| pools.get(key))
        {
            return Ok(pool.clone());
        }
        let pool = Arc::new(Pool::new(Origin::of(uri)?, self.options.protocol));
        if pools.len() >= MAX_ORIGINS {
            pools.retain(|_, pool| Arc::strong_count(pool) > 1);
        }
        pools.extend(key.zip(Some(pool.clone())));
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self)))));
        Ok(pool)
    }

    async fn send(self: Arc<Self>, mut request: Request) -> Result<Response, Failure> {
        if request.method() == Method::CONNECT {
            return Err(Cause::Malformed.because("CONNECT is not sent"));
        }
        let pool = self.pool(request.uri())?;
        let proxied = std::mem::take(request.extensions_mut()).remove::<Proxied>().unwrap_or_default();
        fields::strip(request.headers_mut());
        let progress = frame_body(&mut request);
        let mut reused = proxied.tunnel.is_none().then(|| pool.reuse(&self.dialler)).flatten();
        let mut response = loop {
            // The server may close an idle connection just as it is used. That is no failure, if the request can go again.
            let spare =
                reused.as_ref().filter(|_| request.method().is_idempotent()).and_then(|_| replay(&request));
            let connection = match reused.take() {
                Some(connection) => connection,
                None => {
                    Box::pin(pool.connect(&self.dialler, &self.options, proxied.tunnel.is_some())).await?
                }
            };
            match (
                self.await_head(exchange(connection, request, &pool, &proxied), progress.as_deref()).await,
                spare,
            ) {
                (Err(failure), Some(spare))
                    if matches!(failure.cause, Cause::Upstream | Cause::Unreachable) =>
                {
                    request = spare
                }
                (outcome, _) => break outcome?,
            }
        };
        fields::strip(response.headers_mut());
        response.extensions_mut().clear();
        response.body_mut().gather(&mut Context::from_waker(Waker::noop()), SMALL);
        if response.body().as_bytes().is_some() {
            return Ok(response);
        }
        Ok(response.map(|body| Body::new(Paced { body, limit: self.options.read_timeout, timer: None })))
    }

    /// The wait starts again for as long as an upload moves.
    async fn await_head(
        &self,
        head: impl Future<Output = Result<Response, Failure>>,
        progress: Option<&AtomicU32>,
    ) -> Result<Response, Failure> {
        let (mut head, limit) = (std::pin::pin!(head), self.options.read_timeout);
        loop {
            let before = progress.map(|count| count.load(Relaxed));
            match within(limit, &mut head).await {
                Some(outcome) => return outcome,
                None if before == progress.map(|count| count.load(Relaxed)) => {
                    return Err(Cause::Timeout.because(format!("the server did not answer within {limit}")));
                }
                None => {}
            }
        }
    }
}

async fn sweep(client: Weak<Client>) -> Option<()> {
    loop {
        sleep(IDLE.get()).await;
        client.upgrade()?.pools.lock().retain(|_, pool| pool.sweep() || Arc::strong_count(pool) > 1);
    }
}

/// Makes the declared length the real one where that is known, and returns a count of a streamed body's chunks.
fn frame_body(request: &mut Request) -> Option<Arc<AtomicU32>> {
    let is_expected = matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH);
    if let Some(length) = request.body().size_hint().exact()
        && (length > 0 || is_expected || fields::has(request.headers(), &CONTENT_LENGTH))
    {
        _ = request.headers_mut().try_insert(CONTENT_LENGTH, length.into());
    }
    let progress = request.body().as_bytes().is_none().then(Arc::<AtomicU32>::default)?;
    let count = progress.clone();
    let counted = std::mem::take(request.body_mut()).inspect_frame(move |_| _ = count.fetch_add(1, Relaxed));
    *request.body_mut() = Body::new(counted);
    Some(progress)
}

async fn exchange(
    connection: Connection,
    mut request: Request,
    pool: &Arc<Pool>,
    proxied: &Proxied,
) -> Result<Response, Failure> {
    let mut uri = std::mem::take(request.uri_mut()).into_parts();
    uri.authority = proxied.host.clone().or(uri.authority);
    let target = uri.path_and_query.get_or_insert(PathAndQuery::from_static("/")).clone();
    if proxied.takes_trailers {
        _ = request.headers_mut().try_insert(TE, HeaderValue::from_static("trailers"));
    }
    *request.version_mut() = http::Version::HTTP_11;
    let shared = match connection {
        Connection::Shared(shared) => shared,
        Connection::Own(link) => {
            *request.uri_mut() = target.into();
            let is_unframed =
                request.body().as_bytes().is_none() && !fields::has(request.headers(), &CONTENT_LENGTH);
            let headers = request.headers_mut();
            headers
                .extend(uri.authority.and_then(|host| host.as_str().parse().ok()).map(|host| (HOST, host)));
            headers.extend(is_unframed.then(|| (TRANSFER_ENCODING, HeaderValue::from_static("chunked"))));
            return match &proxied.tunnel {
                Some(tunnel) => Box::pin(tunnel.open(link, request, pool.clone())).await,
                None => link.send(request, pool.clone()).await.map_err(failure),
            };
        }
    };
    *request.uri_mut() = Uri::from_parts(uri).map_err(|error| Cause::Malformed.because(error.to_string()))?;
    let (outcome, ticket) = match shared {
        Shared::Http2(mut sender, ticket) => (
            sender.send_request(request).await.map(|response| response.map(Body::new)).map_err(failure),
            ticket,
        ),
        Shared::Http3(client, ticket) => (Box::pin(client.send(request)).await, ticket),
    };
    if outcome.as_ref().is_err_and(|failure| matches!(failure.cause, Cause::Upstream | Cause::Unreachable)) {
        pool.forget_shared();
    }
    Ok(outcome?.map(|body| body.keep(ticket)))
}

/// A request whose own body breaks is no failure of the server's.
pub(crate) fn failure(error: hyper::Error) -> Failure {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    if error.is_user() {
        Cause::Malformed.because(Failure::from(BoxError::from(error)).detail)
    } else {
        Cause::Upstream.because(text)
    }
}

/// A response body that may not stall.
struct Paced {
    body: Body,
    limit: Period,
    timer: Option<Pin<Box<Sleep>>>,
}

impl HttpBody for Paced {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let limit = self.limit;
        let Poll::Ready(mut frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(limit.get()))).poll_unpin(cx));
            return Poll::Ready(Some(Err(
                Cause::Timeout.because(format!("the server sent nothing for {limit}"))
            )));
        };
        self.timer = None;
        frame.iter_mut().flatten().filter_map(Frame::trailers_mut).for_each(fields::strip);
        Poll::Ready(frame.map(|frame| frame.map_err(|failure| Cause::Upstream.because(failure.detail))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
