//! The type-erased service that chains are built from.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, NeverError};
use tower::{Service, ServiceExt};

use crate::{Body, BoxError, Cause, Facts, Failure, Request, Response};

pub type Reply = BoxFuture<'static, Response>;

/// A shared tower service. Unlike tower's own boxed services it is called through `&self`, so a request clones
/// nothing, and a step that only picks the next handler adds no future of its own.
#[derive(Clone)]
pub struct Handler(Arc<dyn Fn(Request) -> Reply + Send + Sync>);

impl Handler {
    pub fn from_fn(handle: impl Fn(Request) -> Reply + Send + Sync + 'static) -> Self {
        Self(Arc::new(handle))
    }

    /// Adapts any tower service. An error from it is logged and answered as a [`Failure`].
    pub fn from_service<S, B>(service: S) -> Self
    where
        S: Service<Request, Response = http::Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self::from_fn(move |mut request| {
            let exchange = Facts::of(request.extensions_mut()).exchange.clone();
            Box::pin(service.clone().oneshot(request).map(move |outcome| match outcome {
                Ok(response) => response.map(Body::new),
                Err(error) => {
                    let failure = Failure::from(error.into());
                    if failure.cause == Cause::Crashed {
                        tracing::error!(
                            request = exchange.id(),
                            "a native service failed: {:?}",
                            failure.detail
                        );
                    }
                    failure.answer(&exchange)
                }
            }))
        })
    }

    pub fn handle(&self, request: Request) -> Reply {
        (self.0)(request)
    }
}

/// A tower layer from a function of the request and the rest of the chain. Every handler that it wraps shares its state.
#[derive(Clone)]
pub struct Around(Arc<Step>);

type Step = dyn Fn(Request, &Handler) -> Reply + Send + Sync;

impl Around {
    pub fn new(step: impl Fn(Request, &Handler) -> Reply + Send + Sync + 'static) -> Self {
        Self(Arc::new(step))
    }
}

impl tower::Layer<Handler> for Around {
    type Service = Handler;

    fn layer(&self, next: Handler) -> Handler {
        let step = self.0.clone();
        Handler::from_fn(move |request| step(request, &next))
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        at_once(failure.into_response())
    }
}

pub fn at_once(response: Response) -> Reply {
    Box::pin(std::future::ready(response))
}

/// Takes any body, because some tower layers wrap the request's in a type of their own.
impl<B> Service<http::Request<B>> for Handler
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = NeverError<Reply>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        self.handle(request.map(Body::new)).never_error()
    }
}
