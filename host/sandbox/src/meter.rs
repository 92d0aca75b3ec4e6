//! Holds a call to its CPU and wall-clock limits, from outside the store, where a guest cannot delay the check.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use hostler_core::{Cause, Exchange, Failure};
use tokio::time::Sleep;

use crate::{Contract, Guest};

thread_local! {
    /// When the outermost guest on this thread began its current run.
    static RUN_BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
    /// Time in the current run that belongs to guests further along the chain.
    static NESTED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// Time that other threads have spent for the guest that is running.
    static ELSEWHERE: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Counts time on another thread, such as a query's, against the running guest's limit and its tenant's share.
pub fn charge(time: Duration) {
    ELSEWHERE.set(ELSEWHERE.get() + time);
}

/// How long guests have held this thread without a break.
pub fn held() -> Duration {
    RUN_BEGAN.get().map_or(Duration::MAX, |began| began.elapsed())
}

/// Marks a run in the thread's state. It is a guard so that a panic leaves that state right.
struct Run {
    began: Instant,
    outer: (Option<Instant>, Duration),
}

impl Run {
    fn begin() -> Self {
        let began = Instant::now();
        let outer = (RUN_BEGAN.get(), NESTED.replace(Duration::ZERO));
        if outer.0.is_none() {
            RUN_BEGAN.set(Some(began));
        }
        Self { began, outer }
    }

    /// The time now, and how much of the run was this guest's own.
    fn end(mut self) -> (Instant, Duration) {
        let now = Instant::now();
        let total = now - self.began;
        if self.outer.0.is_some() {
            self.outer.1 += total;
        }
        (now, total.saturating_sub(NESTED.get()))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        RUN_BEGAN.set(self.outer.0);
        NESTED.set(self.outer.1);
    }
}

/// Polls `work` until it ends or a limit does. Progress on `exchange` refills both budgets.
pub fn metered<'a, T>(
    guest: &'a Guest,
    exchange: &'a Exchange,
    mut work: Pin<&'a mut impl Future<Output = Result<T, Failure>>>,
) -> impl Future<Output = Result<T, Failure>> {
    let mut budget: Option<(u64, Duration, Instant)> = None;
    // Only a call that has to wait gets a timer.
    let mut timer: Option<Pin<Box<Sleep>>> = None;
    poll_fn(move |cx| {
        guest.sandbox.0.ticker.want();
        let (run, outer) = (Run::begin(), ELSEWHERE.take());
        let outcome = work.as_mut().poll(cx);
        let (now, ran) = run.end();
        guest.sandbox.0.ticker.observe(ran);
        let ran = ran + ELSEWHERE.replace(outer);
        guest.app.tenant.gate.charge(ran, now);
        guest.app.usage.cpu_nanos.fetch_add(ran.as_nanos() as u64, Relaxed);
        if outcome.is_ready() {
            return outcome;
        }

        let (limits, progress) = (guest.limits(), exchange.progress());
        budget.take_if(|(seen, ..)| *seen != progress);
        let (_, cpu, deadline) = budget.get_or_insert((progress, Duration::ZERO, now + limits.timeout.get()));
        *cpu += ran;
        if *cpu > limits.cpu.get() {
            return Poll::Ready(Err(
                Cause::Timeout.because(format!("it ran past its limits.cpu of {}", limits.cpu))
            ));
        }
        if now >= *deadline && exchange.is_client_behind() {
            *deadline = now + limits.timeout.get();
        }
        let deadline = (*deadline).into();
        let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        // The clock decides and the timer only wakes, since a guest can use up the task's budget and hide the timer.
        if now < deadline.into_std() {
            if timer.is_elapsed() {
                timer.as_mut().reset(deadline);
            }
            if timer.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
            return Poll::Pending;
        }
        let hint = match guest.code.shape.contract {
            Contract::Wasi2 => {
                "; a guest waits for ever if it writes a large body before it sets the response"
            }
            _ => "",
        };
        Poll::Ready(Err(
            Cause::Timeout.because(format!("it passed its limits.timeout of {}{hint}", limits.timeout))
        ))
    })
}
