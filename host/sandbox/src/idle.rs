//! One guest's idle instances, on a shelf for each worker. So workers share no lock, and an instance stays in one core's cache.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::pool::Instance;

/// Beyond this, workers share shelves, since every guest pays for each.
const MAX_SHELVES: usize = 32;

pub struct Idle(Box<[Line]>);

/// No two are in one cache line.
#[derive(Default)]
#[repr(align(64))]
struct Line(Mutex<Shelf>);

/// The last used is the next used, so the rest stay cold and can go.
#[derive(Default)]
pub struct Shelf {
    pub instances: Vec<Instance>,
    /// The fewest there have been since the last sweep.
    pub unneeded: usize,
    /// Among the pool's keepers.
    pub is_listed: bool,
    pub has_run: bool,
}

impl Idle {
    pub fn new(workers: usize) -> Self {
        Self((0..workers.clamp(1, MAX_SHELVES)).map(|_| Line::default()).collect())
    }

    /// This thread's.
    pub fn own(&self) -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));
        if self.0.len() == 1 { 0 } else { NUMBER.with(|number| number % self.0.len()) }
    }

    pub fn shelf(&self, number: usize) -> &Mutex<Shelf> {
        &self.0[number].0
    }

    /// This thread's first.
    pub fn shelves(&self) -> impl Iterator<Item = &Mutex<Shelf>> {
        let (before, from) = self.0.split_at(self.own());
        from.iter().chain(before).map(|line| &line.0)
    }
}
