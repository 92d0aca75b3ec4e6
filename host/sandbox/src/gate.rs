//! Keeps one tenant's long-running guests from crowding out everyone else.
//!
//! Yielding alone is not fair: 64 spinning calls would each get a tick before anyone else ran again. So a tenant
//! that has held a worker owes the others a turn, and its calls queue here until it has rested. Quick calls owe
//! nothing, and pay two loads to find the gate open.
//!
//! No permit is held while a guest runs, so a call inside another cannot deadlock on it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::task::yield_now;

use crate::meter;
use crate::ticker::TICK;

/// A run shorter than this is like any other task's, and tokio's own scheduling is fair enough.
pub const LONG_RUN: Duration = Duration::from_micros(100);

pub struct Gate {
    owed_micros: AtomicU64,
    /// Held while resting; one for each worker.
    turns: Semaphore,
    /// Interrupted calls queue here first, so that a new call waits for a few of them and not for all.
    interrupted: Semaphore,
}

impl Gate {
    pub fn new(workers: usize) -> Self {
        Self { owed_micros: 0.into(), turns: Semaphore::new(workers), interrupted: Semaphore::new(workers) }
    }

    pub fn charge(&self, ran: Duration) {
        if ran >= LONG_RUN {
            self.owed_micros.fetch_add(ran.as_micros() as u64, Relaxed);
        }
    }

    fn is_in_debt(&self) -> bool {
        self.owed_micros.load(Relaxed) >= TICK.as_micros() as u64 / 2
    }

    /// At the start of a call.
    pub async fn enter(&self) {
        if self.is_in_debt() || self.turns.available_permits() == 0 {
            Box::pin(async {
                let _turn = self.turns.acquire().await;
                if self.is_in_debt() {
                    self.rest().await;
                }
            })
            .await;
        }
    }

    /// When the epoch has interrupted a call.
    pub async fn resume(&self) {
        let _place = self.interrupted.acquire().await;
        let _turn = self.turns.acquire().await;
        self.rest().await;
    }

    /// Lets the worker poll its sockets and run what is ready, and goes on doing so while other guests have work,
    /// for as long as this tenant ran.
    async fn rest(&self) {
        let start = Instant::now();
        let mut runs = meter::runs();
        yield_now().await;
        let owed = Duration::from_micros(self.owed_micros.swap(0, Relaxed)).min(4 * TICK);
        // One run in each round is the poll of this very call.
        while meter::runs().wrapping_sub(runs) > 1 && start.elapsed() < owed {
            runs = meter::runs();
            yield_now().await;
        }
    }
}
