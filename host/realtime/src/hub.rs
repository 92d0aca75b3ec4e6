//! One app's connections, across its versions: what a deploy, a removal or a shutdown does to each.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use hostler_core::data::Relay;
use hostler_core::realtime::{Ending, Message, Published};
use hostler_core::{Budget, Charge, Failure};
use parking_lot::Mutex;

use crate::link::{Link, Seat};
use crate::topics::Topics;
use crate::{OnDeploy, Venue, code, relay};

/// Takes bytes from a tenant's memory budget, if there is room.
pub(crate) type Memory = Box<dyn Fn(u64) -> Option<Charge> + Send + Sync>;

pub struct Hub {
    pub(crate) topics: Topics,
    pub(crate) connections: Arc<Budget>,
    pub(crate) memory: Memory,
    pub(crate) is_closed: tokio::sync::watch::Sender<bool>,
    relay: Option<Relay>,
    last_link: AtomicU64,
    roster: Mutex<Roster>,
}

#[derive(Default)]
struct Roster {
    links: HashMap<u64, Arc<Link>>,
    /// The versions that take new requests, the live one first.
    serving: Vec<Weak<Venue>>,
    /// Why the app takes no connection.
    closure: Option<Ending>,
}

impl Roster {
    /// Returns the seat that the connection has left, if it has moved.
    fn review(&self, link: &Link) -> Option<Seat> {
        let Seat { venue, listener } = link.seat();
        if self.serving.iter().any(|serving| serving.as_ptr() == Arc::as_ptr(&venue)) {
            return None;
        }
        let drained =
            || venue.is_drained().then(|| code::ending(code::RESTART, "its version has been retired"));
        if let Some(ending) = self.closure.clone().or_else(drained) {
            link.end(ending);
            return None;
        }
        let venue =
            self.serving.first()?.upgrade().filter(|live| live.options.on_deploy == OnDeploy::Move)?;
        let listener = match listener {
            Some(listener) => Some(venue.listener(listener.name())?),
            None => None,
        };
        Some(link.reseat(Seat { venue, listener }))
    }
}

impl Hub {
    pub fn new(
        connections: Arc<Budget>,
        memory: impl Fn(u64) -> Option<Charge> + Send + Sync + 'static,
        relay: Option<Relay>,
    ) -> Arc<Self> {
        let (topics, is_closed, last_link, roster) = Default::default();
        Arc::new(Self { topics, connections, memory: Box::new(memory), is_closed, relay, last_link, roster })
    }

    /// In a fleet even this node's subscribers get it by the relay, so that all have one order.
    pub(crate) fn publish(&self, topic: &str, message: &Message) -> Result<Published, Failure> {
        let Some(relay) = &self.relay else { return Ok(self.topics.publish(topic, message)) };
        relay(&relay::pack(topic, message))?;
        Ok(Published { subscribers: self.topics.count(topic), should_yield: true })
    }

    /// For a note that any node's hub has relayed.
    pub fn hear(&self, note: Vec<u8>) {
        if let Some((topic, message)) = relay::unpack(note) {
            self.topics.publish(&topic, &message);
        }
    }

    /// These versions now take the app's requests, the live one first. Any other begins to drain.
    pub fn serve<'a>(self: &Arc<Self>, venues: impl IntoIterator<Item = &'a Arc<Venue>>) {
        self.change(venues.into_iter().map(Arc::downgrade).collect(), None);
    }

    /// Closes every connection, and any that is accepted before the app is served again.
    pub fn close(self: &Arc<Self>, why: &str) {
        self.change(Vec::new(), Some(code::ending(code::GOING_AWAY, why)));
    }

    fn change(self: &Arc<Self>, serving: Vec<Weak<Venue>>, closure: Option<Ending>) {
        let mut roster = self.roster.lock();
        let before = std::mem::replace(&mut roster.serving, serving);
        self.is_closed.send_replace(closure.is_some());
        roster.closure = closure;
        let retired = before.iter().filter(|old| !roster.serving.iter().any(|new| new.ptr_eq(old)));
        let retired: Vec<_> = retired.filter_map(Weak::upgrade).collect();
        drop(roster);
        retired.iter().for_each(Venue::retire);
        self.review();
    }

    pub(crate) fn review(&self) {
        let roster = self.roster.lock();
        let left: Vec<Seat> = roster.links.values().filter_map(|link| roster.review(link)).collect();
        drop(roster);
        drop(left);
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.last_link.fetch_add(1, Relaxed)
    }

    /// Its version may have been retired while its handshake was in flight.
    pub(crate) fn add(&self, link: &Arc<Link>) {
        let mut roster = self.roster.lock();
        roster.links.insert(link.number, link.clone());
        let _left = roster.review(link);
        drop(roster);
    }

    pub(crate) fn remove(&self, link: &Link) {
        self.roster.lock().links.remove(&link.number);
    }
}
