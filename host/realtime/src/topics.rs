//! One app's topics. Every subscriber of a topic gets its messages in the same order.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use hostler_core::realtime::{Message, Published};
use parking_lot::{Mutex, RwLock};

use crate::link::Link;

/// A topic exists while it has subscribers.
#[derive(Default)]
pub struct Topics(RwLock<HashMap<Arc<str>, Mutex<Subscribers>>>);

/// The oldest connection first.
type Subscribers = BTreeMap<u64, Arc<Link>>;

impl Topics {
    pub fn add(&self, topic: Arc<str>, link: Arc<Link>) {
        self.0.write().entry(topic).or_default().get_mut().insert(link.number, link);
    }

    pub fn remove(&self, topic: &str, link: &Link) {
        let mut topics = self.0.write();
        let Some(subscribers) = topics.get_mut(topic).map(Mutex::get_mut) else { return };
        subscribers.remove(&link.number);
        if subscribers.is_empty() {
            topics.remove(topic);
        }
    }

    pub fn count(&self, topic: &str) -> u32 {
        self.0.read().get(topic).map_or(0, |subscribers| subscribers.lock().len() as u32)
    }

    pub fn publish(&self, topic: &str, message: &Message) -> Published {
        let (topics, mut published) = (self.0.read(), Published { subscribers: 0, should_yield: false });
        let Some(subscribers) = topics.get(topic) else { return published };
        for has_piled_up in subscribers.lock().values().filter_map(|link| link.deliver(message).ok()) {
            published.subscribers += 1;
            published.should_yield |= has_piled_up;
        }
        published
    }
}
