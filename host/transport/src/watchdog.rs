//! Ends connections that are idle, slow or stalled, and all of them in a drain.
//!
//! A request only bumps counters. One timer for each connection samples them a few times in each timeout, so a
//! timeout fires at most half as late again.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hostler_core::Protocol;
use tokio::time::{Instant, Sleep, sleep};

use crate::Timeouts;
use crate::session::Session;

#[derive(Default)]
pub(crate) struct Activity {
    begun: AtomicU32,
    ended: AtomicU32,
    writes: AtomicU32,
    blocked: AtomicBool,
    /// Bytes have arrived since the last request ended.
    heard: AtomicBool,
    reset: AtomicBool,
}

impl Activity {
    pub fn begin(&self) {
        self.begun.fetch_add(1, Relaxed);
    }

    pub fn end(&self) {
        self.await_head();
        self.ended.fetch_add(1, Relaxed);
    }

    pub fn has_served(&self) -> bool {
        self.ended.load(Relaxed) > 0
    }

    /// The next byte begins a request.
    pub fn await_head(&self) {
        self.heard.store(false, Relaxed);
    }

    pub fn read(&self) {
        self.heard.store(true, Relaxed);
    }

    pub fn wrote(&self, accepted: bool) {
        self.blocked.store(!accepted, Relaxed);
        // Only the connection's own task writes.
        self.writes.store(self.writes.load(Relaxed).wrapping_add(accepted.into()), Relaxed);
    }

    /// Makes the socket close with a reset, so that the client cannot take the close for a clean end.
    pub fn reset(&self) {
        self.reset.store(true, Relaxed);
    }

    pub fn wants_reset(&self) -> bool {
        self.reset.load(Relaxed)
    }

    fn sample(&self, protocol: Protocol) -> State {
        let ended = self.ended.load(Relaxed);
        if self.blocked.load(Relaxed) {
            State::Blocked { writes: self.writes.load(Relaxed) }
        } else if self.begun.load(Relaxed) != ended {
            State::Serving
        } else if protocol == Protocol::Http1 && self.heard.load(Relaxed) {
            State::ReadingHead { ended }
        } else {
            State::Idle { ended }
        }
    }
}

/// Two equal samples mean that nothing happened between them.
#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Serving,
    Blocked { writes: u32 },
    ReadingHead { ended: u32 },
    Idle { ended: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    /// Take no more requests, and close after those in flight.
    Close,
    Abort,
}

fn verdict(state: State, lasted: Duration, closing: bool, timeouts: &Timeouts) -> Option<Order> {
    let (limit, order) = match state {
        State::Serving => return None,
        State::Blocked { .. } => (timeouts.stall, Order::Abort),
        State::ReadingHead { .. } => (timeouts.headers, Order::Abort),
        State::Idle { .. } if closing => (timeouts.stall, Order::Abort),
        State::Idle { .. } => (timeouts.idle, Order::Close),
    };
    (lasted >= limit.get()).then_some(order)
}

pub(crate) struct Watchdog<'a> {
    session: &'a Session,
    timer: Pin<Box<Sleep>>,
    drain: BoxFuture<'a, ()>,
    is_registered: bool,
    last: (State, Instant),
    closing: bool,
    drain_deadline: Option<Instant>,
}

impl<'a> Watchdog<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self {
            session,
            timer: Box::pin(sleep(period(&session.rules.timeouts))),
            drain: session.shared.draining().boxed(),
            is_registered: false,
            last: (State::Serving, Instant::now()),
            closing: false,
            drain_deadline: None,
        }
    }

    /// Always call it from the same task: the waker is registered once, so that the usual poll takes no lock.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Order> {
        let shared = &self.session.shared;
        if !self.closing && self.session.connection.is_dismissed() {
            self.closing = true;
            return Poll::Ready(Order::Close);
        }
        let is_news = self.timer.is_elapsed() || (self.drain_deadline.is_none() && shared.is_draining());
        if std::mem::replace(&mut self.is_registered, true) && !is_news {
            return Poll::Pending;
        }
        let order = self.look(cx);
        self.is_registered = order.is_none();
        self.closing |= order.is_some();
        if order == Some(Order::Abort) {
            self.session.activity.reset();
        }
        order.map_or(Poll::Pending, Poll::Ready)
    }

    fn look(&mut self, cx: &mut Context<'_>) -> Option<Order> {
        let timeouts = &self.session.rules.timeouts;
        if self.drain_deadline.is_none() && self.drain.poll_unpin(cx).is_ready() {
            self.drain_deadline = Some(Instant::now() + timeouts.drain.get());
            return Some(Order::Close);
        }
        // Out of budget, tokio would return `Pending` without registering the waker with the timer.
        while tokio::task::coop::unconstrained(self.timer.as_mut()).poll_unpin(cx).is_ready() {
            let now = Instant::now();
            self.timer.as_mut().reset(now + period(timeouts));
            if self.drain_deadline.is_some_and(|deadline| now >= deadline) {
                return Some(Order::Abort);
            }
            let state = self.session.activity.sample(self.session.connection.protocol);
            if state != self.last.0 {
                self.last = (state, now);
            } else if let Some(order) = verdict(state, now - self.last.1, self.closing, timeouts) {
                self.last.1 = now;
                return Some(order);
            }
        }
        None
    }
}

fn period(timeouts: &Timeouts) -> Duration {
    (timeouts.headers.min(timeouts.idle).min(timeouts.stall).get() / 4).max(Duration::from_millis(1))
}
