//! One call into a guest, whatever its contract.
//!
//! A call runs in its request's own task until the head of the response is out. If the guest is still running then,
//! the call moves to a task of its own, with its slot and its deadline.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, OptionFuture};
use hostler_core::log::Kind;
use hostler_core::trace::{self, Span};
use hostler_core::{
    Cause, Exchange, Facts, Failure, Period, Reply, Request, Response, Session, fields, within,
};
use http::Method;
use parking_lot::Mutex;

use crate::guest::Site;
use crate::meter::metered;
use crate::pool::Exports;
use crate::{Reuse, admission, value, wasi};

/// A body up to this size that is there at once travels with its head, in either direction.
pub const INLINE: usize = 64 * 1024;
/// Bounds how long a guest that writes many small chunks keeps its head waiting.
const GATHER_ROUNDS: usize = 8;
/// How long a guest that is streaming has to notice that its client has left, and to tidy up.
const GRACE: Period = Period::seconds(1);

/// A response that was returned whole, or `None` if its head was sent through [`Call::send_head`].
pub type Outcome = Result<Option<Response>, Failure>;

pub struct Call {
    pub site: Arc<Site>,
    pub exchange: Arc<Exchange>,
    /// For `wasi:http`, where a response and an outbound request come with no extensions.
    session: Option<Arc<Session>>,
    pub trace: Option<trace::Context>,
    is_head: bool,
    has_answered: AtomicBool,
    head: Mutex<Option<Box<Response>>>,
}

pub fn start(site: Arc<Site>, mut request: Request) -> Reply {
    let is_head = request.method() == Method::HEAD;
    let facts = Facts::of(request.extensions_mut());
    let mut span = Span::begin(facts, trace::Role::Internal);
    if let Some(span) = &mut span {
        span.extend_name(if site.next.is_some() { "middleware" } else { "handler" });
        span.extend_name(&site.guest.name);
    }
    let (exchange, session, trace) = (facts.exchange.clone(), facts.session.clone(), facts.trace.clone());
    let (has_answered, head) = Default::default();
    let call = Arc::new(Call { site, exchange, session, trace, is_head, has_answered, head });
    Box::pin(Inline { running: Some(Box::pin(run(call.clone(), request, span))), call })
}

impl Call {
    /// For an export that makes no response.
    pub fn aside(site: Arc<Site>, facts: &Facts) -> Arc<Self> {
        let (exchange, trace) = (facts.exchange.clone(), facts.trace.clone());
        let (session, is_head, head) = Default::default();
        Arc::new(Self { site, exchange, session, trace, is_head, has_answered: true.into(), head })
    }

    /// Releases the head while the guest goes on writing the body.
    pub fn send_head(&self, mut response: Response) -> Result<(), Failure> {
        self.check(&response)?;
        if let Some(wasi::message::SetSession(text)) = response.extensions_mut().remove() {
            Session::set(self.session.as_deref(), text)?;
        }
        self.exchange.report_to(&self.site.guest.app.log, &self.site.guest.name);
        *self.head.lock() = Some(Box::new(response));
        Ok(())
    }

    fn check(&self, response: &Response) -> Result<(), Failure> {
        fields::check_response(response, self.is_head)?;
        match self.has_answered.swap(true, Relaxed) {
            true => Err(Cause::Crashed.because("it answered twice")),
            false => Ok(()),
        }
    }

    pub fn log(&self, kind: Kind, text: &str) {
        self.site.guest.app.log.record(kind, &self.site.guest.name, Some(&self.exchange), text);
    }

    fn log_departure(&self) {
        self.log(Kind::Note, "the client left, so the guest was stopped");
    }

    /// For a failure that no response carries to the door.
    pub fn count(&self, failure: &Failure) {
        self.site.guest.app.usage.errors.fetch_add(failure.cause.status().is_server_error().into(), Relaxed);
    }

    pub fn report(&self, failure: &Failure) {
        if self.exchange.is_abandoned() {
            self.log_departure();
        } else if let Some(upload) = self.exchange.upload_failure() {
            self.log(Kind::Note, &upload.to_string());
        } else if !failure.detail.is_empty() {
            let is_fault = failure.cause.status().is_server_error();
            self.log(if is_fault { Kind::Fault } else { Kind::Note }, &failure.detail);
        }
    }
}

/// Logs a call that is dropped before its end.
struct Unfinished<'a>(&'a Call);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let why = match (self.0.exchange.is_abandoned(), self.0.has_answered.load(Relaxed)) {
            (true, _) => return self.0.log_departure(),
            (_, true) => "its stream outlived its credentials or its version's sockets.drain",
            (_, false) => "an outer layer gave up on the call",
        };
        self.0.log(Kind::Note, &format!("{why}, so the guest was stopped"));
    }
}

async fn run(call: Arc<Call>, mut request: Request, mut span: Option<Span>) -> Outcome {
    let unfinished = Unfinished(&call);
    let mut outcome = match admission::admit(&call.site, request.extensions_mut()).await {
        Ok(_seat) => metered(&call.site.guest, &call.exchange, pin!(invoke(&call, &mut request))).await,
        Err(failure) => Err(failure),
    };
    std::mem::forget(unfinished);
    if let Err(failure) = &mut outcome {
        call.report(failure);
        span.iter_mut().for_each(Span::fail);
        // What a guest says of its own error is for the log.
        failure.detail = "".into();
    } else if call.exchange.is_abandoned() {
        call.log_departure();
    }
    outcome
}

/// The request goes by reference because each async function that owns it makes the future that much larger.
async fn invoke(call: &Arc<Call>, request: &mut Request) -> Outcome {
    let guest = &call.site.guest;
    if guest.reuse == Reuse::Concurrent {
        return Box::pin(wasi::concurrent::call(call, request)).await;
    }
    let mut instance = guest.checkout().await?;
    let store = &mut instance.store;
    let returned = match &instance.exports {
        Exports::Value { handler, middleware, .. } => {
            let export = if call.site.next.is_some() { middleware } else { handler };
            value::call(store, export.as_ref().ok_or(Cause::Crashed)?, call, request).await
        }
        Exports::Wasi2(export) => Box::pin(wasi::p2::call(store, export, call, request)).await,
        Exports::Wasi3(export) => Box::pin(wasi::p3::call(store, export, call, request)).await,
    };
    let outcome = returned.map_err(|trap| store.data().blame(&trap))?;
    guest.give_back(instance);
    match &outcome {
        Ok(Some(response)) => call.check(response)?,
        Ok(None) if !call.has_answered.load(Relaxed) => {
            return Err(Cause::Crashed.because("it returned no response"));
        }
        _ => {}
    }
    outcome
}

struct Inline {
    call: Arc<Call>,
    running: Option<BoxFuture<'static, Outcome>>,
}

impl Future for Inline {
    type Output = Response;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Response> {
        let Some(mut running) = self.running.take() else { return Poll::Pending };
        let failure = match running.as_mut().poll(cx) {
            Poll::Ready(Ok(Some(response))) => return Poll::Ready(response),
            Poll::Ready(outcome) => Some(outcome.err().unwrap_or(Cause::Crashed.into())),
            Poll::Pending => None,
        };
        let Some(mut head) = self.call.head.lock().take() else {
            self.running = failure.is_none().then_some(running);
            return failure.map_or(Poll::Pending, |failure| Poll::Ready(failure.answer(&self.call.exchange)));
        };
        // Most guests that stream have only a little to say. Taking it here saves a task, and gives it a length.
        let mut is_over = failure.is_some();
        for _ in 0..GATHER_ROUNDS {
            if !head.body_mut().gather(cx, INLINE) || is_over {
                break;
            }
            is_over = running.as_mut().poll(cx).is_ready();
        }
        if !is_over {
            tokio::spawn(go_on(self.call.clone(), running));
        }
        Poll::Ready(*head)
    }
}

/// The rest of a call whose head is out.
async fn go_on(call: Arc<Call>, mut running: BoxFuture<'static, Outcome>) {
    let drained = call.site.guest.app.venue.as_ref().map(|venue| venue.drained());
    tokio::select! {
        biased;
        _ = &mut running => {}
        () = call.exchange.abandoned() => drop(within(GRACE, running).await),
        Some(()) = OptionFuture::from(drained) => {}
        Some(()) = OptionFuture::from(call.exchange.expiry()) => {}
    }
}
