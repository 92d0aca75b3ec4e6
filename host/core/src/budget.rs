//! A resource that tenants share, and each tenant's part of it. Nothing takes a lock unless somebody is waiting.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, oneshot};

/// A tenant may hold this many times what it leaves free: three quarters alone, three sevenths beside another as
/// greedy, and so on. So there is room for a newcomer, and nobody has to divide the whole among thousands in advance.
const GREED: u64 = 3;

/// All that there is of something.
#[derive(Debug, Default)]
pub struct Commons {
    total: AtomicU64,
    used: AtomicU64,
    members: AtomicU32,
    waiting: AtomicU32,
    /// Only the head of each member's line is here, so members take turns however long their lines are.
    heads: parking_lot::Mutex<Vec<Head>>,
}

/// Who waits, for how much, and where that goes.
type Head = (Weak<Budget>, u64, oneshot::Sender<Charge>);

impl Commons {
    pub fn new(total: u64) -> Arc<Self> {
        Arc::new(Self { total: total.into(), ..Self::default() })
    }

    pub fn total(&self) -> u64 {
        self.total.load(SeqCst)
    }

    pub fn resize(&self, total: u64) {
        self.total.store(total, SeqCst);
    }

    pub fn used(&self) -> u64 {
        self.used.load(SeqCst)
    }

    /// Serves the waiters in order, passing over those that must wait on.
    fn hand_out(&self) {
        let mut granted = Vec::new();
        let mut heads = self.heads.lock();
        for (budget, amount, grant) in
            std::mem::take(&mut *heads).into_iter().filter(|head| !head.2.is_closed())
        {
            match budget.upgrade().and_then(|budget| budget.charge(amount)) {
                Some(charge) => granted.push((grant, charge)),
                None => heads.push((budget, amount, grant)),
            }
        }
        // A charge that nobody takes goes back, which comes here again.
        drop(heads);
        granted.into_iter().for_each(|(grant, charge)| drop(grant.send(charge)));
    }

    /// A new member's part, with no cap of its own yet.
    pub fn join(self: &Arc<Self>) -> Arc<Budget> {
        self.members.fetch_add(1, SeqCst);
        let (used, waiting, line) = Default::default();
        Arc::new(Budget { commons: self.clone(), cap: u64::MAX.into(), used, waiting, line })
    }
}

#[derive(Debug)]
pub struct Budget {
    commons: Arc<Commons>,
    cap: AtomicU64,
    used: AtomicU64,
    waiting: AtomicU32,
    /// First come, first served, so that small requests cannot starve a large one.
    line: Mutex<()>,
}

impl Budget {
    /// What is held stays held.
    pub fn set_cap(&self, cap: u64) {
        self.cap.store(cap, SeqCst);
    }

    pub fn used(&self) -> u64 {
        self.used.load(SeqCst)
    }

    /// Whether it is the member's own cap that refuses this much, and not the others' use.
    pub fn is_capped(&self, amount: u64) -> bool {
        self.used().saturating_add(amount) > self.cap.load(SeqCst)
    }

    /// Goes ahead of anyone who is waiting. Threads that race can pass the cap by one `amount` each, but never the total.
    pub fn try_take(&self, amount: u64) -> bool {
        let (commons, held) = (&*self.commons, self.used());
        let admit = |used: u64| {
            let free = commons.total().checked_sub(used.checked_add(amount)?)?;
            let is_fair =
                held == 0 || held + amount <= free.saturating_mul(GREED) || commons.members.load(SeqCst) == 1;
            is_fair.then_some(used + amount)
        };
        !self.is_capped(amount) && commons.used.fetch_update(SeqCst, SeqCst, admit).is_ok() && {
            self.used.fetch_add(amount, SeqCst);
            true
        }
    }

    /// Waits its turn, or is false at once if `queue` of this member's are waiting. It is safe to cancel.
    pub async fn take(self: &Arc<Self>, amount: u64, queue: u32) -> bool {
        let waiting = self.waiting.load(SeqCst);
        (waiting == 0 && self.try_take(amount)) || (waiting < queue && Box::pin(self.wait(amount)).await)
    }

    async fn wait(self: &Arc<Self>, amount: u64) -> bool {
        let _waiting = [&self.waiting, &self.commons.waiting].map(Counted::new);
        let _first = self.line.lock().await;
        let (grant, granted) = oneshot::channel();
        self.commons.heads.lock().push((Arc::downgrade(self), amount, grant));
        self.commons.hand_out();
        // From here on it is the caller's to give back.
        granted.await.map(|mut charge| charge.amount = 0).is_ok()
    }

    pub fn give(&self, amount: u64) {
        self.used.fetch_sub(amount, SeqCst);
        self.commons.used.fetch_sub(amount, SeqCst);
        if amount > 0 && self.commons.waiting.load(SeqCst) > 0 {
            self.commons.hand_out();
        }
    }

    pub fn charge(self: &Arc<Self>, amount: u64) -> Option<Charge> {
        self.try_take(amount).then(|| self.taken(amount))
    }

    /// For an amount that has just been taken.
    pub fn taken(self: &Arc<Self>, amount: u64) -> Charge {
        Charge { budget: self.clone(), amount }
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.commons.members.fetch_sub(1, SeqCst);
    }
}

/// Adds one to a count for as long as it lives.
pub struct Counted<'a>(&'a AtomicU32);

impl<'a> Counted<'a> {
    pub fn new(count: &'a AtomicU32) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Part of a budget, which goes back when this is dropped.
#[derive(Debug)]
pub struct Charge {
    budget: Arc<Budget>,
    amount: u64,
}

impl Charge {
    /// False, and no change, if there is no room.
    pub fn try_resize(&mut self, amount: u64) -> bool {
        match amount.checked_sub(self.amount) {
            Some(0) => return true,
            Some(more) if !self.budget.try_take(more) => return false,
            Some(_) => {}
            None => self.budget.give(self.amount - amount),
        }
        self.amount = amount;
        true
    }

    /// For what exists already and cannot be refused, so it may pass any limit.
    pub fn resize(&mut self, amount: u64) {
        self.budget.used.fetch_add(amount, SeqCst);
        self.budget.commons.used.fetch_add(amount, SeqCst);
        self.budget.give(std::mem::replace(&mut self.amount, amount));
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.give(self.amount);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_large_request_is_not_overtaken_and_a_cancelled_one_takes_nothing() {
        let budget = Commons::new(4).join();
        assert!(budget.try_take(3));
        let mut large = pin!(budget.take(4, 2));
        assert_eq!(large.as_mut().now_or_never(), None);
        assert_eq!(budget.take(1, 2).now_or_never(), None);
        assert_eq!(budget.take(1, 1).now_or_never(), Some(false));
        budget.give(3);
        assert_eq!(large.now_or_never(), Some(true));
        assert_eq!(budget.used(), 4);
    }

    #[test]
    fn greedy_members_keep_to_their_caps_and_leave_room_for_a_newcomer() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..200 {
            let commons = Commons::new(rng.u64(1000..5000));
            let newcomer = commons.join();
            let caps: Vec<u64> = (0..rng.usize(1..4)).map(|_| rng.u64(..8000)).collect();
            let greedy: Vec<_> = caps.iter().map(|_| commons.join()).collect();
            greedy.iter().zip(&caps).for_each(|(budget, cap)| budget.set_cap(*cap));
            let mut held = Vec::new();
            for _ in 0..3000 {
                held.extend(greedy[rng.usize(..greedy.len())].charge(rng.u64(1..8)));
                if rng.u8(..4) == 0 && !held.is_empty() {
                    held.swap_remove(rng.usize(..held.len()));
                }
            }
            assert!(greedy.iter().zip(&caps).all(|(budget, cap)| budget.used() <= *cap));
            assert!(newcomer.charge(commons.total() / 20).is_some());
            drop(held);
            assert_eq!(commons.used(), 0);
        }
    }
}
