//! A table whose entries lapse, bounded in bytes and paid for by a tenant. It reads no clock.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hostler_core::{Budget, Charge};
use parking_lot::{Mutex, MutexGuard};

/// So that workers seldom meet.
const SHARDS: usize = 16;
/// The budget is asked for this much at a time.
const STEP: u64 = 1024;

pub struct Lapsing<K, V> {
    shards: Box<[Mutex<Shard<K, V>>]>,
    chooser: RandomState,
}

pub struct Shard<K, V> {
    entries: HashMap<K, Entry<V>>,
    bytes: u64,
    most: u64,
    /// It looks for lapsed entries when it has doubled, so a table holds about what is live and not all that it may.
    next_sweep: u64,
    charge: Charge,
}

struct Entry<V> {
    until: u64,
    bytes: u32,
    value: V,
}

impl<K: Hash + Eq, V> Lapsing<K, V> {
    pub fn new(bytes: u64, memory: &Arc<Budget>) -> Self {
        let most = bytes.div_ceil(SHARDS as u64);
        let shard = |_| Shard {
            entries: HashMap::default(),
            bytes: 0,
            most,
            next_sweep: STEP,
            charge: memory.taken(0),
        };
        Self { shards: (0..SHARDS).map(shard).map(Mutex::new).collect(), chooser: RandomState::default() }
    }

    pub fn shard<Q: Hash + ?Sized>(&self, key: &Q) -> MutexGuard<'_, Shard<K, V>> {
        self.shards[self.chooser.hash_one(key) as usize % SHARDS].lock()
    }
}

impl<K: Hash + Eq, V> Shard<K, V> {
    /// The time when it lapses, which may be moved, and the value.
    pub fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q, now: u64) -> Option<(&mut u64, &V)>
    where
        K: Borrow<Q>,
    {
        self.entries
            .get_mut(key)
            .filter(|entry| entry.until > now)
            .map(|entry| (&mut entry.until, &entry.value))
    }

    /// When there is no room, the half that would lapse first goes now.
    pub fn put(&mut self, key: K, value: V, bytes: u32, until: u64, now: u64) {
        let old = self.entries.insert(key, Entry { until, bytes, value });
        self.bytes = self.bytes + u64::from(bytes) - old.map_or(0, |old| old.bytes.into());
        if self.bytes > self.next_sweep {
            self.keep_after(now);
        }
        if self.bytes > self.most || !self.charge.try_resize(self.bytes.next_multiple_of(STEP)) {
            let mut times = Vec::from_iter(self.entries.values().map(|entry| entry.until));
            if let Some(last) = times.len().checked_sub(1).filter(|last| *last > 0) {
                self.keep_after(*times.select_nth_unstable(last / 2).1);
            }
            self.charge.resize(self.bytes);
        }
    }

    fn keep_after(&mut self, time: u64) {
        self.entries.retain(|_, entry| entry.until > time);
        self.entries.shrink_to(2 * self.entries.len());
        self.bytes = self.entries.values().map(|entry| u64::from(entry.bytes)).sum();
        self.next_sweep = 2 * self.bytes + STEP;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_keys_stays_in_bounds_and_spares_the_latest_to_lapse() {
        for (bytes, budget) in [(64 * 1024, 1 << 30), (1 << 30, 64 * 1024)] {
            let (memory, mut rng) = (hostler_core::Commons::new(budget).join(), fastrand::Rng::with_seed(5));
            let table = Lapsing::new(bytes, &memory);
            table.shard(&0u64).put(0u64, (), 64, u64::MAX, 0);
            for now in 0..50_000 {
                let key = rng.u64(1..);
                table.shard(&key).put(key, (), 64, now + rng.u64(1..1_000_000), now);
                assert!(memory.used() <= 80 * 1024, "{}", memory.used());
            }
            assert!(table.shard(&0u64).get(&0, 50_000).is_some());
            drop(table);
            assert_eq!(memory.used(), 0);
        }
    }
}
