//! What an app's MCP clients keep from one request and one version to the next. All of it changes by a [`Signal`].

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use hostler_core::Budget;
use hostler_core::data::Relay;
use hostler_core::mcp::{Change, Level};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, oneshot};

use super::rpc::Raw;
use super::session::{LIFETIME, Session};
use crate::auth::now;
use crate::lapsing::Lapsing;

/// A listener that is further behind is told that everything has changed.
const BACKLOG: usize = 256;
const STATE_BYTES: u64 = 16 << 20;

/// An app that has no MCP client pays for none of this.
pub struct Board {
    memory: Arc<Budget>,
    relay: Option<Relay>,
    inner: OnceLock<Box<Inner>>,
}

type Delivery = oneshot::Sender<Option<Raw>>;

struct Inner {
    changes: broadcast::Sender<Change>,
    states: Lapsing<Session, State>,
    waiting: Mutex<HashMap<(Session, Slot), Delivery>>,
}

#[derive(Clone, Default)]
pub struct State {
    pub level: Option<Level>,
    pub watched: Arc<[String]>,
    pub is_ended: bool,
}

/// What one of a session's requests waits for.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Slot {
    /// The client's, to the request with this id.
    Answer(String),
    Cancel(String),
    /// The end of its one stream of notifications.
    Stream,
}

#[derive(Serialize, Deserialize)]
pub enum Signal {
    Changed(Change),
    Level(Session, Level),
    Watch(Session, String, bool),
    End(Session),
    Deliver(Session, Slot, Option<Raw>),
}

/// It leaves its slot when it is dropped.
pub struct Waiter {
    board: Arc<Board>,
    key: (Session, Slot),
    delivery: oneshot::Receiver<Option<Raw>>,
}

impl Waiter {
    /// An error means that another has taken the slot.
    pub async fn delivered(mut self) -> Result<Option<Raw>, oneshot::error::RecvError> {
        (&mut self.delivery).await
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.delivery.close();
        let mut waiting = self.board.inner().waiting.lock();
        if waiting.get(&self.key).is_some_and(oneshot::Sender::is_closed) {
            waiting.remove(&self.key);
        }
    }
}

impl Board {
    pub fn new(memory: &Arc<Budget>, relay: Option<Relay>) -> Self {
        Self { memory: memory.clone(), relay, inner: OnceLock::new() }
    }

    fn inner(&self) -> &Inner {
        self.inner.get_or_init(|| {
            let (changes, states) =
                (broadcast::Sender::new(BACKLOG), Lapsing::new(STATE_BYTES, &self.memory));
            Box::new(Inner { changes, states, waiting: Mutex::default() })
        })
    }

    pub fn announce(&self, change: Change) {
        self.send(Signal::Changed(change));
    }

    /// For a deploy, which every node hears of by itself.
    pub fn announce_lists(&self) {
        [Change::Tools, Change::Prompts, Change::Resources]
            .into_iter()
            .for_each(|change| self.apply(Signal::Changed(change)));
    }

    pub(super) fn send(&self, signal: Signal) {
        self.tell_others(&signal);
        self.apply(signal);
    }

    /// A session's requests may each reach another node.
    fn tell_others(&self, signal: &Signal) {
        if let Some(relay) = &self.relay {
            _ = relay(&serde_json::to_vec(signal).unwrap_or_default());
        }
    }

    /// For a note that another node's board has relayed.
    pub fn hear(&self, note: &[u8]) {
        _ = serde_json::from_slice(note).map(|signal| self.apply(signal));
    }

    fn apply(&self, signal: Signal) {
        match signal {
            Signal::Changed(change) => _ = self.inner.get().map(|inner| inner.changes.send(change)),
            Signal::Level(session, level) => self.edit(session, |state| state.level = Some(level)),
            Signal::Watch(session, uri, is_wanted) => self.edit(session, |state| {
                let others = state.watched.iter().filter(|other| **other != uri);
                state.watched = others.chain(is_wanted.then_some(&uri)).cloned().collect();
            }),
            Signal::End(session) => {
                self.edit(session, |state| *state = State { is_ended: true, ..State::default() });
                self.inner().waiting.lock().remove(&(session, Slot::Stream));
            }
            Signal::Deliver(session, slot, answer) => {
                _ = self.inner().waiting.lock().remove(&(session, slot)).map(|waiter| waiter.send(answer));
            }
        }
    }

    fn edit(&self, session: Session, edit: impl FnOnce(&mut State)) {
        let (mut shard, now) = (self.inner().states.shard(&session), now());
        let mut state = shard.get(&session, now).map(|(_, state)| state.clone()).unwrap_or_default();
        edit(&mut state);
        let bytes = 128 + state.watched.iter().map(|uri| uri.len() + 32).sum::<usize>();
        shard.put(session, state, bytes as u32, now + LIFETIME * 1000, now);
    }

    pub(super) fn state(&self, session: Session) -> State {
        self.inner()
            .states
            .shard(&session)
            .get(&session, now())
            .map(|(_, state)| state.clone())
            .unwrap_or_default()
    }

    pub(super) fn changes(&self) -> broadcast::Receiver<Change> {
        self.inner().changes.subscribe()
    }

    pub(super) fn wait(self: &Arc<Self>, session: Session, slot: Slot) -> Waiter {
        if slot == Slot::Stream {
            self.tell_others(&Signal::Deliver(session, Slot::Stream, None));
        }
        let (sender, delivery) = oneshot::channel();
        self.inner().waiting.lock().insert((session, slot.clone()), sender);
        Waiter { board: self.clone(), key: (session, slot), delivery }
    }
}
