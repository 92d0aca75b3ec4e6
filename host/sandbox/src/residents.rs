//! Unloads code that is idle, or that has to make way. Each loaded component takes memory, mappings and a descriptor,
//! and the system has too few of the last two for every app of a large server.

use std::collections::VecDeque;
use std::sync::{Arc, Once, Weak};

use hostler_core::{Budget, Charge, Commons, Period};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::{Guest, PoolOptions};

pub struct Residents {
    /// The guests that hold code which can be loaded again, the least recently looked at first.
    guests: Mutex<VecDeque<Weak<Guest>>>,
    /// Guests share code, so it is counted apart from them.
    components: Arc<Budget>,
    idle: Period,
    crowded: Arc<Notify>,
    sweeper: Once,
}

impl Residents {
    pub fn new(options: &PoolOptions) -> Arc<Self> {
        let components = Commons::new(u64::MAX).join();
        components.set_cap(options.components.into());
        let (guests, crowded) = Default::default();
        Arc::new(Self { guests, components, idle: options.idle, crowded, sweeper: Once::new() })
    }

    /// For code that has just been loaded. No request waits for room to be made.
    pub fn count(&self) -> Charge {
        let mut charge = self.components.taken(0);
        charge.resize(1);
        charge
    }

    pub fn add(self: &Arc<Self>, guest: &Arc<Guest>) {
        self.guests.lock().push_back(Arc::downgrade(guest));
        self.sweeper
            .call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self), self.crowded.clone(), self.idle))));
        if self.is_crowded() {
            self.crowded.notify_one();
        }
    }

    fn is_crowded(&self) -> bool {
        self.components.is_capped(0)
    }

    /// Goes round once, or until `is_done`, and unloads the guests that have not run since it last came by.
    fn visit(&self, is_done: impl Fn() -> bool) {
        let count = self.guests.lock().len();
        let next = || if is_done() { None } else { self.guests.lock().pop_front() };
        for guest in std::iter::from_fn(next).take(count).filter_map(|guest| guest.upgrade()) {
            if !guest.unload_unless_used() {
                self.guests.lock().push_back(Arc::downgrade(&guest));
            }
        }
    }
}

async fn sweep(residents: Weak<Residents>, crowded: Arc<Notify>, idle: Period) -> Option<()> {
    let mut due = Instant::now() + idle.get();
    loop {
        let is_due = tokio::select! { () = sleep_until(due) => true, () = crowded.notified() => false };
        let residents = residents.upgrade()?;
        // Unmapping is too slow for a worker. If all have run lately, the first round only clears their marks.
        let unload = move || match is_due {
            true => residents.visit(|| false),
            false => (0..2).for_each(|_| residents.visit(|| !residents.is_crowded())),
        };
        tokio::task::spawn_blocking(unload).await.ok()?;
        if is_due {
            due = Instant::now() + idle.get();
        }
    }
}
