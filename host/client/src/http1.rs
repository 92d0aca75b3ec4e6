//! One HTTP/1.1 connection. It has no task: the request that has it drives it, which spares two hops for each request.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hostler_core::{Body, Request, Response, Tunnel};
use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;

use crate::Ticket;
use crate::pool::Pool;

/// The most that is read at once, and so the largest head of a response.
pub const BUFFER: usize = 128 * 1024;

pub struct Link {
    sender: SendRequest<Body>,
    /// `None` once it has closed.
    connection: Option<BoxFuture<'static, hyper::Result<()>>>,
    pub address: IpAddr,
    pub ticket: Ticket,
}

impl Link {
    pub async fn start(io: Tunnel, address: IpAddr, ticket: Ticket) -> hyper::Result<Self> {
        let (sender, connection) = Builder::new().max_buf_size(BUFFER).handshake(TokioIo::new(io)).await?;
        let mut link = Self { sender, connection: Some(connection.with_upgrades().boxed()), address, ticket };
        poll_fn(|cx| link.poll_idle(cx)).await?;
        Ok(link)
    }

    fn drive(&mut self, cx: &mut Context<'_>) {
        self.connection.take_if(|connection| connection.poll_unpin(cx).is_ready());
    }

    fn poll_idle(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.drive(cx);
        self.sender.poll_ready(cx)
    }

    /// False if the server has closed it meanwhile, as far as the runtime has heard.
    pub fn is_usable(&mut self) -> bool {
        // Out of budget, the socket would look silent.
        let idle = tokio::task::coop::unconstrained(poll_fn(|cx| self.poll_idle(cx)));
        matches!(idle.now_or_never(), Some(Ok(()))) && self.connection.is_some()
    }

    /// The connection goes back to `pool` once the exchange is whole, and is closed if it is given up.
    pub async fn send(mut self, request: Request, pool: Arc<Pool>) -> hyper::Result<Response> {
        // The requests of one turn leave together, as the server's answers do.
        tokio::task::yield_now().await;
        let is_upload = request.body().as_bytes().is_none();
        let mut response = pin!(self.sender.send_request(request));
        // An upload has to go on while its caller is writing it and not yet reading the answer.
        if is_upload {
            tokio::spawn(
                async move { poll_fn(|cx| self.poll_idle(cx)).await.map(|()| pool.give_back(self)) },
            );
            return Ok(response.await?.map(Body::new));
        }
        // Only the connection makes the response ready, so that needs no waker of its own.
        let response = poll_fn(|cx| {
            self.drive(cx);
            response.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        });
        let unconstrained = tokio::task::coop::unconstrained(response);
        Ok(unconstrained
            .await?
            .map(|body| Body::new(Download { body, link: Some((self, pool)), is_whole: false })))
    }
}

struct Download {
    body: Incoming,
    link: Option<(Link, Arc<Pool>)>,
    is_whole: bool,
}

impl HttpBody for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut frame = Pin::new(&mut self.body).poll_frame(cx);
        if frame.is_pending() {
            self.link.iter_mut().for_each(|(link, _)| link.drive(cx));
            frame = Pin::new(&mut self.body).poll_frame(cx);
        }
        let frame = ready!(frame);
        self.is_whole = frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if let Some((link, pool)) = self.link.take().filter(|_| self.is_whole || self.body.is_end_stream()) {
            pool.give_back(link);
        }
    }
}
