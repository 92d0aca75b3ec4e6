//! An HTTP/1.1 server for the host to call, which counts what reaches it and can be killed and brought back.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use hostler::Body;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::ms;

#[derive(Default)]
pub struct Seen {
    connections: AtomicUsize,
    open: AtomicUsize,
    requests: AtomicUsize,
    is_dead: AtomicBool,
    pages: Mutex<HashMap<String, String>>,
}

pub struct Upstream {
    pub address: SocketAddr,
    seen: Arc<Seen>,
    tasks: JoinSet<()>,
}

impl Upstream {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut upstream =
            Self { address: listener.local_addr().unwrap(), seen: Arc::default(), tasks: JoinSet::new() };
        upstream.tasks.spawn(accept(listener, upstream.seen.clone()));
        upstream
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Closes its listener and every connection, whatever they are in the middle of.
    pub async fn kill(&mut self) {
        self.tasks.shutdown().await;
    }

    /// While it is not `healthy`, it hangs up on each connection, so that attempts can be counted.
    pub async fn revive(&mut self, healthy: bool) {
        self.seen.is_dead.store(!healthy, Relaxed);
        if self.tasks.is_empty() {
            self.tasks.spawn(accept(TcpListener::bind(self.address).await.unwrap(), self.seen.clone()));
        }
    }

    /// From now on the path answers with this.
    pub fn publish(&self, path: &str, page: impl ToString) {
        self.seen.pages.lock().insert(path.into(), page.to_string());
    }

    pub fn connections(&self) -> usize {
        self.seen.connections.load(Relaxed)
    }

    pub fn open(&self) -> usize {
        self.seen.open.load(Relaxed)
    }

    pub fn requests(&self) -> usize {
        self.seen.requests.load(Relaxed)
    }
}

async fn accept(listener: TcpListener, seen: Arc<Seen>) {
    let mut connections = JoinSet::new();
    loop {
        let ((socket, peer), seen) = (listener.accept().await.unwrap(), seen.clone());
        seen.connections.fetch_add(1, Relaxed);
        if seen.is_dead.load(Relaxed) {
            continue;
        }
        connections.spawn(async move {
            seen.open.fetch_add(1, Relaxed);
            let service = service_fn(|request| answer(request, peer, &seen));
            _ = http1::Builder::new().serve_connection(TokioIo::new(socket), service).await;
            seen.open.fetch_sub(1, Relaxed);
        });
    }
}

async fn answer(
    request: http::Request<Incoming>,
    peer: SocketAddr,
    seen: &Seen,
) -> Result<http::Response<Body>, Infallible> {
    let before = seen.requests.fetch_add(1, Relaxed);
    if let Some(page) = seen.pages.lock().get(request.uri().path()) {
        return Ok(http::Response::new(page.clone().into()));
    }
    let mut report = format!("method={}\ntarget={}\nport={}\n", request.method(), request.uri(), peer.port());
    for (name, value) in request.headers() {
        report += &format!("header:{name}={}\n", value.to_str().unwrap());
    }
    let mut head = http::Response::builder();
    match request.uri().path() {
        "/echo" => return Ok(head.body(Body::new(request.into_body())).unwrap()),
        "/hang" => std::future::pending().await,
        "/slow" => tokio::time::sleep(ms(500)).await,
        "/busy" => head = head.status(503),
        "/flaky" if before.is_multiple_of(2) => head = head.status(503).header("retry-after", "1"),
        "/moved" => head = head.status(302).header("location", "/elsewhere"),
        "/cookies" => {
            let fields =
                [("set-cookie", "a=1"), ("set-cookie", "b=2"), ("connection", "x-hop"), ("x-hop", "1")];
            head = fields.into_iter().fold(head, |head, (name, value)| head.header(name, value));
        }
        _ => {}
    }
    Ok(head.body(report.into()).unwrap())
}
