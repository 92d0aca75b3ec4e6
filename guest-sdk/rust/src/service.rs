//! Runs a tower service, such as an axum `Router`, in a guest.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use tower_service::Service;

use crate::{Body, BoxError, Error, Request, Response, error};

/// Calls a tower service and waits for its response. [`service!`](crate::service) does this for every request.
pub fn call<S, B>(mut service: S, request: Request) -> Result<Response, Error>
where
    S: Service<Request, Response = http::Response<B>, Error: Into<BoxError>>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    block_on(poll_fn(|cx| service.poll_ready(cx)))?.map_err(error::unwrap)?;
    Ok(block_on(service.call(request))?.map_err(error::unwrap)?.map(Body::new))
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Everything that the host offers waits in the host, so a future that is pending and has not woken itself never will.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> Result<T, Error> {
    let mut future = pin!(future);
    let woken = Arc::new(Woken(false.into()));
    let waker = Waker::from(woken.clone());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return Ok(value),
            Poll::Pending if woken.0.swap(false, Relaxed) => {}
            Poll::Pending => {
                return Err(Error::Other(
                    "a future waits for something that no guest has, such as a task".into(),
                ));
            }
        }
    }
}
