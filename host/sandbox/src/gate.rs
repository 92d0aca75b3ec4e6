//! Shares the CPU among tenants, whatever the number of their requests.
//!
//! Yielding alone is not fair: 64 spinning calls would each get a tick before anyone else ran again. So each tenant
//! has a clock, which its guests' running time advances, divided by its share. A tenant whose clock is ahead of the
//! rest queues its calls at its gate, and the scheduler opens the gate of whoever is furthest behind, once nobody
//! further behind has work. A tenant that is not ahead pays a few loads to find its gate open.
//!
//! No permit is held while a guest runs, so a call inside another cannot deadlock on it.

use std::cell::Cell;
use std::num::NonZeroU8;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hostler_core::{Cause, Counted, Failure, within};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::yield_now;

use crate::PoolOptions;
use crate::ticker::TICK;

/// A run shorter than this is like any other task's, and counts only where tenants compete.
pub const LONG_RUN: Duration = Duration::from_micros(100);
/// About what a request costs outside its guest.
const OVERHEAD: Duration = Duration::from_micros(5);
/// How far a clock may be ahead before its gate shuts, in nanoseconds.
const LEAD: u64 = TICK.as_nanos() as u64 / 2;
/// How far a clock may be behind, so that a tenant cannot save up time.
const LAG: u64 = 4 * LEAD;
/// The longest that others' work keeps every gate shut.
const PATIENCE: Duration = Duration::from_millis(10);
/// Each call that leaves a queue wakes this many more. One at a time, each would wait for all that the worker has to do.
const BECKONED: u32 = 8;
/// How long tenants count as competing after two have run on one worker.
const RIVALRY: Duration = Duration::from_secs(1);

thread_local! {
    /// The last tenant to run here, and when another one last did.
    static LAST: Cell<(usize, Option<Instant>)> = const { Cell::new((0, None)) };
    /// The earliest clock of the tenants that have run here since the scheduler looked.
    static EARLIEST: Cell<u64> = const { Cell::new(u64::MAX) };
}

#[derive(Default)]
pub struct Scheduler {
    /// The clock of the last tenant whose gate was opened.
    now: AtomicU64,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    waiting: Vec<(Arc<AtomicU64>, oneshot::Sender<()>)>,
    /// Tasks that open gates: up to one for each worker, while anyone waits.
    openers: usize,
}

impl Scheduler {
    async fn open_gates(self: Arc<Self>) {
        let mut opened = Instant::now();
        loop {
            EARLIEST.set(u64::MAX);
            // The worker polls its sockets, and runs whatever is ready. Twice, since a turn that only sends a busy tenant's
            // answers would make it look idle.
            yield_now().await;
            yield_now().await;
            let mut line = self.line.lock();
            let clocks = line.waiting.iter().map(|(clock, _)| clock.load(Relaxed));
            let Some((clock, at)) = clocks.zip(0..).min() else {
                line.openers -= 1;
                return;
            };
            if clock <= EARLIEST.get().saturating_add(LEAD) || opened.elapsed() >= PATIENCE {
                self.now.fetch_max(clock, Relaxed);
                _ = line.waiting.remove(at).1.send(());
                opened = Instant::now();
            }
        }
    }
}

pub struct Gate {
    scheduler: Arc<Scheduler>,
    pub workers: usize,
    clock: Arc<AtomicU64>,
    share: AtomicU8,
    /// Held while in the scheduler's line; one for each worker.
    turns: Semaphore,
    /// Interrupted calls queue here first, so that a new call waits for a few of them and not for all.
    places: Semaphore,
    interrupted: AtomicU32,
    beckon: Notify,
}

impl Gate {
    pub fn new(scheduler: Arc<Scheduler>) -> Self {
        let workers = tokio::runtime::Handle::current().metrics().num_workers();
        let (turns, places) = (Semaphore::new(workers), Semaphore::new(workers));
        Self {
            scheduler,
            workers,
            clock: Arc::default(),
            share: 1.into(),
            turns,
            places,
            interrupted: 0.into(),
            beckon: Notify::new(),
        }
    }

    pub fn set_share(&self, share: NonZeroU8) {
        self.share.store(share.get(), Relaxed);
    }

    pub fn charge(&self, ran: Duration, now: Instant) {
        let (own, (last, mut shared)) = (std::ptr::from_ref(self).addr(), LAST.get());
        if own != last {
            shared = Some(now).filter(|_| last != 0);
            LAST.set((own, shared));
        }
        if ran >= LONG_RUN || shared.is_some_and(|shared| now < shared + RIVALRY) {
            let cost = (ran + OVERHEAD).as_nanos() as u64 / u64::from(self.share.load(Relaxed));
            self.clock.fetch_max(self.scheduler.now.load(Relaxed).saturating_sub(LAG), Relaxed);
            EARLIEST.set(EARLIEST.get().min(self.clock.fetch_add(cost, Relaxed) + cost));
        }
    }

    fn is_ahead(&self) -> bool {
        self.clock.load(Relaxed) > self.scheduler.now.load(Relaxed) + LEAD
    }

    /// Just after the gate has opened, calls pass without taking turns. If new ones joined those that are still leaving its
    /// queue, that would never empty under steady load. The second half of each opening is for the queue alone.
    fn is_wide_open(&self) -> bool {
        self.clock.load(Relaxed) <= self.scheduler.now.load(Relaxed) + LEAD / 2
            && self.interrupted.load(Relaxed) == 0
    }

    pub fn is_open(&self) -> bool {
        self.is_wide_open() || (!self.is_ahead() && self.turns.available_permits() > 0)
    }

    /// At the start of a call that has not found it open.
    pub async fn enter(&self, options: &PoolOptions) -> Result<(), Failure> {
        let in_turn = async {
            let _turn = self.turns.acquire().await;
            if self.is_ahead() {
                self.wait().await;
            }
        };
        let beckoned = async {
            while !self.is_wide_open() {
                self.beckon.notified().await;
            }
        };
        let pass = async {
            tokio::select! { biased; () = in_turn => {}, () = beckoned => {} }
            if self.is_wide_open() {
                (0..BECKONED).for_each(|_| self.beckon.notify_one());
            }
        };
        if self.interrupted.load(Relaxed) < options.queue && within(options.wait, pass).await.is_some() {
            return Ok(());
        }
        Err(Cause::Overloaded
            .because("too many of the tenant's requests are waiting for its share of the CPU"))
    }

    /// When the epoch has interrupted a call.
    pub async fn resume(&self) {
        let _counted = Counted::new(&self.interrupted);
        let _place = self.places.acquire().await;
        let _turn = self.turns.acquire().await;
        self.wait().await;
    }

    async fn wait(&self) {
        let (open, opened) = oneshot::channel();
        {
            let mut line = self.scheduler.line.lock();
            line.waiting.retain(|(_, open)| !open.is_closed());
            line.waiting.push((self.clock.clone(), open));
            if line.openers < self.workers {
                line.openers += 1;
                tokio::spawn(self.scheduler.clone().open_gates());
            }
        }
        _ = opened.await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn after_one_long_run_thousands_of_busy_callers_pass_within_a_few_turns() {
        let gate = Arc::new(Gate::new(Arc::default()));
        gate.charge(TICK, Instant::now());
        let calls = Arc::new(Mutex::new([0u32; 2000]));
        for caller in 0..2000 {
            let (gate, calls) = (gate.clone(), calls.clone());
            tokio::spawn(async move {
                while gate.is_open() || gate.enter(&PoolOptions::default()).await.is_ok() {
                    calls.lock()[caller] += 1;
                    yield_now().await;
                }
            });
        }
        while calls.lock().iter().max() < Some(&100) {
            yield_now().await;
        }
        assert!(calls.lock().iter().all(|count| *count > 0));
    }

    /// It counts turns and charges each a tick, so it reads no clock.
    #[tokio::test]
    async fn turns_follow_shares_and_not_the_number_of_calls() {
        let (scheduler, turns) = (Arc::<Scheduler>::default(), Arc::new(Mutex::new([0u32; 3])));
        for (tenant, (share, calls)) in [(1, 64), (1, 1), (2, 3)].into_iter().enumerate() {
            let gate = Arc::new(Gate::new(scheduler.clone()));
            gate.set_share(NonZeroU8::new(share).unwrap());
            for _ in 0..calls {
                let (gate, turns) = (gate.clone(), turns.clone());
                tokio::spawn(async move {
                    loop {
                        gate.resume().await;
                        gate.charge(TICK, Instant::now());
                        turns.lock()[tenant] += 1;
                    }
                });
            }
        }
        while turns.lock().iter().sum::<u32>() < 2000 {
            yield_now().await;
        }
        let turns = *turns.lock();
        assert!(turns.iter().zip([500, 500, 1000]).all(|(got, fair)| got.abs_diff(fair) < 10), "{turns:?}");
    }
}
