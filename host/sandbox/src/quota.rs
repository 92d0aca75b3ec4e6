//! A counted resource. Taking and giving back take no lock unless somebody is waiting, which tokio's semaphore does.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tokio::sync::{Mutex, Notify};

pub struct Quota {
    total: u32,
    used: AtomicU32,
    waiting: AtomicU32,
    /// First come, first served, so that small requests cannot starve a large one.
    line: Mutex<()>,
    returned: Notify,
}

impl Quota {
    pub fn new(total: u32) -> Self {
        Self { total, used: 0.into(), waiting: 0.into(), line: Mutex::new(()), returned: Notify::new() }
    }

    pub fn total(&self) -> u32 {
        self.total
    }

    pub fn used(&self) -> u32 {
        self.used.load(SeqCst)
    }

    /// Goes ahead of anyone who is waiting.
    pub fn try_take(&self, amount: u32) -> bool {
        self.used
            .fetch_update(SeqCst, SeqCst, |used| used.checked_add(amount).filter(|sum| *sum <= self.total))
            .is_ok()
    }

    /// Safe to cancel: nothing is taken until it returns.
    pub async fn take(&self, amount: u32) {
        if self.waiting.load(SeqCst) > 0 || !self.try_take(amount) {
            Box::pin(self.wait(amount)).await;
        }
    }

    async fn wait(&self, amount: u32) {
        struct Waiting<'a>(&'a AtomicU32);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.waiting.fetch_add(1, SeqCst);
        let _waiting = Waiting(&self.waiting);
        let _first = self.line.lock().await;
        while !self.try_take(amount) {
            self.returned.notified().await;
        }
    }

    pub fn give(&self, amount: u32) {
        self.used.fetch_sub(amount, SeqCst);
        if self.waiting.load(SeqCst) > 0 {
            self.returned.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_large_request_is_not_overtaken_and_a_cancelled_one_takes_nothing() {
        let quota = Quota::new(4);
        assert!(quota.try_take(3));
        let mut large = pin!(quota.take(4));
        assert!(large.as_mut().now_or_never().is_none());
        assert!(quota.take(1).now_or_never().is_none());
        quota.give(3);
        assert!(large.now_or_never().is_some());
        assert_eq!(quota.used(), 4);
    }
}
