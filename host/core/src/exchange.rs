//! What the transport and everything that works on a request tell each other while it is in flight.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::log::{Kind, Log};
use crate::metrics::Marks;
use crate::{Capabilities, Charge, Connection, Failure, Upgrade};

/// Interim responses to one request. Clients give up after a few.
const MAX_INTERIM: u8 = 8;

/// One request as its client experiences it, shared by the transport and everything that works on it.
#[derive(Default)]
pub struct Exchange {
    pub connection: Arc<Connection>,
    pub capabilities: Capabilities,
    id: OnceLock<String>,
    pub marks: Marks,
    progress: AtomicU64,
    client_behind: AtomicBool,
    abandoned: AtomicBool,
    departure: Notify,
    upload_failure: OnceLock<Failure>,
    /// The log and the name of the guest that writes the response body.
    writer: OnceLock<(Arc<Log>, Arc<str>)>,
    pub upgrade: Option<Box<Upgrade>>,
    /// How many interim responses have been sent, or the most, once the head is out.
    informed: AtomicU8,
    has_interim: AtomicBool,
    interim_waker: AtomicWaker,
    rare: OnceLock<Box<Mutex<Rare>>>,
}

/// What most requests never have.
#[derive(Default)]
struct Rare {
    interim: VecDeque<http::Response<()>>,
    /// A sequel shares it.
    expiry: Arc<Mutex<Option<SystemTime>>>,
    session: Option<Option<Charge>>,
    trace: Option<u128>,
}

impl Exchange {
    pub fn new(
        connection: Arc<Connection>,
        capabilities: Capabilities,
        upgrade: Option<Box<Upgrade>>,
    ) -> Self {
        let (id, progress, client_behind, abandoned, departure, upload_failure, writer) = Default::default();
        let (marks, informed, has_interim, interim_waker, rare) = Default::default();
        Self {
            connection,
            capabilities,
            id,
            marks,
            progress,
            client_behind,
            abandoned,
            departure,
            upload_failure,
            writer,
            upgrade,
            informed,
            has_interim,
            interim_waker,
            rare,
        }
    }

    /// One with the same connection and id that holds nothing of the request, for the events of a session.
    pub fn sequel(&self) -> Self {
        let rare = Rare { trace: self.trace(), expiry: self.rare().lock().expiry.clone(), ..Rare::default() };
        Self {
            id: self.id().to_owned().into(),
            rare: Box::new(Mutex::new(rare)).into(),
            ..Self::new(self.connection.clone(), self.capabilities, None)
        }
    }

    fn rare(&self) -> &Mutex<Rare> {
        self.rare.get_or_init(Box::default)
    }

    /// Queues a 1xx response, and says whether it will be sent.
    pub fn inform(&self, head: http::Response<()>) -> bool {
        let count = |sent| (sent < MAX_INTERIM).then_some(sent + 1);
        let is_sent = self.capabilities.early_hints
            && self.informed.fetch_update(Ordering::SeqCst, Ordering::SeqCst, count).is_ok();
        if is_sent {
            self.rare().lock().interim.push_back(head);
            self.has_interim.store(true, Ordering::SeqCst);
            self.interim_waker.wake();
        }
        is_sent
    }

    /// For the transport, while it waits for the head.
    pub fn poll_interim(&self, cx: &mut Context<'_>) -> Poll<http::Response<()>> {
        self.interim_waker.register(cx.waker());
        self.take_interim().map_or(Poll::Pending, Poll::Ready)
    }

    pub fn take_interim(&self) -> Option<http::Response<()>> {
        self.has_interim.load(Ordering::SeqCst).then(|| self.rare().lock().interim.pop_front())?
    }

    /// No more interim responses are taken.
    pub fn close_interim(&self) {
        self.informed.store(MAX_INTERIM, Ordering::Relaxed);
    }

    /// The caller's credentials end at this time, in seconds since 1970, and a stream or a socket ends with them.
    pub fn expire_at(&self, seconds: u64) {
        let at = UNIX_EPOCH + Duration::from_secs(seconds.min(1 << 40));
        let rare = self.rare().lock();
        let mut expiry = rare.expiry.lock();
        *expiry = Some(expiry.map_or(at, |earlier| earlier.min(at)));
    }

    /// A timer for [`Self::expire_at`], if that has been called.
    pub fn expiry(&self) -> Option<tokio::time::Sleep> {
        let at = (*self.rare.get()?.lock().expiry.lock())?;
        Some(tokio::time::sleep(at.duration_since(SystemTime::now()).unwrap_or_default()))
    }

    /// From its head on, this counts as a connection and not as a request in flight. `seat` is its place among its
    /// tenant's connections, where it does not have a connection to itself.
    pub fn become_session(&self, seat: Option<Charge>) {
        self.rare().lock().session = Some(seat);
    }

    pub fn is_session(&self) -> bool {
        self.rare.get().is_some_and(|rare| rare.lock().session.is_some())
    }

    pub fn id(&self) -> &str {
        self.id.get_or_init(|| hex::encode(fastrand::u64(..).to_be_bytes()))
    }

    /// Does nothing once the id has been read.
    pub fn offer_id(&self, id: &str) {
        self.id.get_or_init(|| id.into());
    }

    pub fn trace(&self) -> Option<u128> {
        self.rare.get()?.lock().trace
    }

    pub(crate) fn set_trace(&self, id: u128) {
        self.rare().lock().trace = Some(id);
    }

    /// A count that changes whenever body bytes move to or from the client.
    pub fn progress(&self) -> u64 {
        self.progress.load(Ordering::Relaxed)
    }

    pub fn advance(&self) {
        self.progress.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether the transport is waiting for the client to take more of the response. Its own timeout bounds that
    /// wait, so the time is not held against whoever writes the response.
    pub fn is_client_behind(&self) -> bool {
        self.client_behind.load(Ordering::Relaxed)
    }

    pub fn set_client_behind(&self, is_behind: bool) {
        self.client_behind.store(is_behind, Ordering::Relaxed);
    }

    /// Records that the client left before its response was complete.
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::SeqCst);
        self.departure.notify_waiters();
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::SeqCst)
    }

    /// Never finishes for a request that is answered in full.
    pub async fn abandoned(&self) {
        let departure = self.departure.notified();
        if !self.is_abandoned() {
            departure.await;
        }
    }

    /// Records that the client's body broke a rule. It outranks whatever the handler makes of the broken body.
    pub fn fail_upload(&self, failure: Failure) {
        self.upload_failure.get_or_init(|| failure);
    }

    pub fn upload_failure(&self) -> Option<&Failure> {
        self.upload_failure.get()
    }

    pub fn report_to(&self, log: &Arc<Log>, component: &Arc<str>) {
        self.writer.get_or_init(|| (log.clone(), component.clone()));
    }

    /// Logs why the response could not be delivered, in the log of whoever wrote it.
    pub fn report(&self, failure: &Failure) {
        let text = format!("the response was aborted: {}", self.upload_failure().unwrap_or(failure).detail);
        match (self.writer.get(), self.upload_failure()) {
            (Some((log, component)), None) => log.record(Kind::Fault, component, Some(self), &text),
            (Some((log, component)), Some(_)) => log.record(Kind::Note, component, Some(self), &text),
            (None, None) => tracing::error!(request = %self.id(), "{}", text.escape_debug()),
            (None, Some(_)) => {}
        }
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("connection", &self.connection).finish_non_exhaustive()
    }
}
