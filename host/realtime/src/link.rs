//! What a connection shares with guests, topics and deploys: its queue, its state, and the version that it is on.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use hostler_core::realtime::{self, Ending, Kind, Listener, Message, Output};
use hostler_core::webtransport::Streams;
use hostler_core::{Cause, Charge, Failure};
use parking_lot::Mutex;

use crate::{Hub, Venue, code};

const MAX_STATE: usize = 64 * 1024;
const MAX_TOPICS: usize = 1000;
const MAX_TOPIC_NAME: usize = 256;
/// A guest's own send waits while so much is queued, and a publisher yields each time that so much more is.
const STEP: usize = 64 * 1024;
/// What an output, or a subscription, takes beyond its bytes.
const OUTPUT: usize = 96;
const TOPIC: usize = 512;
/// What a connection is charged at the least. More is charged in steps of this size.
pub const BASE: usize = 16 * 1024;

pub struct Link {
    pub number: u64,
    kind: Kind,
    hub: Arc<Hub>,
    streams: Option<Arc<dyn Streams>>,
    last_stream: AtomicU64,
    /// Taken before a topic's lock, which is taken before `shared`.
    topics: Mutex<BTreeSet<Arc<str>>>,
    shared: Mutex<Shared>,
}

struct Shared {
    seat: Seat,
    queue: VecDeque<Output>,
    queued: usize,
    state: Vec<u8>,
    topics: usize,
    /// What the session itself holds.
    buffered: usize,
    memory: Charge,
    /// Nothing is queued after this.
    ending: Option<Ending>,
    is_open: bool,
    /// Of the session while it sleeps. Awake, it looks at the queue before it sleeps again.
    waker: Option<Waker>,
    has_news: bool,
    room: Option<Waker>,
}

/// The version that a connection is on.
#[derive(Clone)]
pub struct Seat {
    pub venue: Arc<Venue>,
    pub listener: Option<Arc<dyn Listener>>,
}

fn size(output: &Output) -> usize {
    OUTPUT
        + match output {
            Output::Message(Message { data, label, .. }) => {
                data.len()
                    + label
                        .iter()
                        .flat_map(|label| [&label.name, &label.id])
                        .flatten()
                        .map(String::len)
                        .sum::<usize>()
            }
            Output::Write { data, .. } => data.len(),
            _ => 0,
        }
}

impl Shared {
    fn wake(&mut self) {
        self.has_news = true;
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
        self.room.take().into_iter().for_each(Waker::wake);
        self.wake();
    }

    fn check_open(&self) -> Result<(), Failure> {
        self.ending.as_ref().map_or(Ok(()), |_| Err(Cause::Closed.into()))
    }

    /// A message is never skipped: if it cannot be queued, it and all after it are lost with the connection.
    fn push(&mut self, output: Output) -> Result<(), Failure> {
        self.check_open()?;
        if self.queued as u64 > self.seat.venue.options.queue.as_u64().max(STEP as u64) {
            return self.give_up(code::behind());
        }
        self.queued += size(&output);
        self.queue.push_back(output);
        self.wake();
        // Once it is open, its session does this, when it has sent what it can.
        if self.is_open { Ok(()) } else { self.pay() }
    }

    fn pay(&mut self) -> Result<(), Failure> {
        let bytes =
            BASE + (self.queued + self.state.len() + self.topics * TOPIC + self.buffered) / BASE * BASE;
        if self.memory.try_resize(bytes as u64) {
            Ok(())
        } else {
            self.give_up(code::ending(code::TRY_LATER, "the server is short of memory"))
        }
    }

    fn give_up(&mut self, ending: Ending) -> Result<(), Failure> {
        (self.queue, self.queued) = Default::default();
        self.end(ending);
        Err(Cause::Closed.into())
    }
}

impl Link {
    pub fn new(
        number: u64,
        kind: Kind,
        seat: Seat,
        streams: Option<Arc<dyn Streams>>,
        memory: Charge,
    ) -> Self {
        let hub = seat.venue.hub.clone();
        let (queue, queued, state, topics, buffered, ending, is_open, waker, has_news, room) =
            Default::default();
        let shared = Shared {
            seat,
            queue,
            queued,
            state,
            topics,
            buffered,
            memory,
            ending,
            is_open,
            waker,
            has_news,
            room,
        };
        Self {
            number,
            kind,
            hub,
            streams,
            last_stream: 0.into(),
            topics: Mutex::default(),
            shared: shared.into(),
        }
    }

    pub fn seat(&self) -> Seat {
        self.shared.lock().seat.clone()
    }

    pub fn listener(&self) -> Option<Arc<dyn Listener>> {
        self.shared.lock().seat.listener.clone()
    }

    /// Returns the old one, since dropping it may drop a version.
    pub fn reseat(&self, seat: Seat) -> Seat {
        std::mem::replace(&mut self.shared.lock().seat, seat)
    }

    /// What is queued is still sent. The first ending holds.
    pub fn end(&self, ending: Ending) -> Ending {
        let mut shared = self.shared.lock();
        shared.end(ending.clone());
        shared.ending.clone().unwrap_or(ending)
    }

    /// From a topic. Says whether another step's worth has piled up.
    pub fn deliver(&self, message: &Message) -> Result<bool, Failure> {
        let mut shared = self.shared.lock();
        let before = shared.queued / STEP;
        shared.push(Output::Message(message.clone()))?;
        Ok(shared.queued / STEP > before)
    }

    pub fn pop(&self) -> Option<Output> {
        let mut shared = self.shared.lock();
        let Some(output) = shared.queue.pop_front() else {
            shared.queue.shrink_to(4);
            return None;
        };
        shared.queued -= size(&output);
        if shared.queued < STEP {
            shared.room.take().into_iter().for_each(Waker::wake);
        }
        Some(output)
    }

    /// For the session, before it looks at the queue. The error is how the connection has ended.
    pub fn wake_up(&self) -> Result<(), Ending> {
        let mut shared = self.shared.lock();
        (shared.is_open, shared.waker, shared.has_news) = (true, None, false);
        shared.ending.clone().map_or(Ok(()), Err)
    }

    /// For the session, which holds `buffered` bytes and has nothing to do. It is ready if there has been news meanwhile.
    pub fn poll_news(&self, cx: &mut Context<'_>, buffered: usize) -> Poll<()> {
        let mut shared = self.shared.lock();
        shared.buffered = buffered;
        if shared.pay().is_err() || shared.has_news {
            return Poll::Ready(());
        }
        shared.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Ends it, and takes it out of its topics and its hub.
    pub fn leave(&self) {
        self.end(code::lost());
        std::mem::take(&mut *self.topics.lock()).iter().for_each(|topic| self.hub.topics.remove(topic, self));
        self.hub.remove(self);
    }
}

impl realtime::Link for Link {
    fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = self.shared.lock();
        if shared.queued < STEP || !shared.is_open || shared.ending.is_some() {
            return Poll::Ready(());
        }
        shared.room = Some(cx.waker().clone());
        Poll::Pending
    }

    fn send(&self, output: Output) -> Result<(), Failure> {
        if self.kind != Kind::WebTransport && !matches!(output, Output::Message(_)) {
            return Err(Cause::Malformed.because("only WebTransport has streams"));
        }
        self.shared.lock().push(output)
    }

    fn send_datagram(&self, data: Bytes) -> Result<(), Failure> {
        self.shared.lock().check_open()?;
        self.streams
            .as_ref()
            .ok_or(Cause::Malformed.because("only WebTransport has datagrams"))?
            .send_datagram(&data)
    }

    fn next_stream(&self) -> u64 {
        self.last_stream.fetch_add(1, Relaxed) + 1
    }

    fn subscribe(self: Arc<Self>, topic: &str) -> Result<(), Failure> {
        let mut topics = self.topics.lock();
        if topic.len() > MAX_TOPIC_NAME || (topics.len() >= MAX_TOPICS && !topics.contains(topic)) {
            return Err(Cause::BodyTooLarge.into());
        }
        let topic: Arc<str> = topic.into();
        {
            let mut shared = self.shared.lock();
            shared.check_open()?;
            topics.insert(topic.clone());
            shared.topics = topics.len();
            shared.pay()?;
        }
        self.hub.topics.add(topic, self.clone());
        Ok(())
    }

    fn unsubscribe(&self, topic: &str) {
        let mut topics = self.topics.lock();
        topics.remove(topic);
        self.hub.topics.remove(topic, self);
        self.shared.lock().topics = topics.len();
    }

    fn state(&self) -> Vec<u8> {
        self.shared.lock().state.clone()
    }

    fn set_state(&self, state: Vec<u8>) -> Result<(), Failure> {
        if state.len() > MAX_STATE {
            return Err(Cause::BodyTooLarge.into());
        }
        let mut shared = self.shared.lock();
        shared.state = state;
        shared.pay()
    }

    fn close(&self, mut ending: Ending) -> Result<(), Failure> {
        if self.kind == Kind::WebSocket && !code::may_be_sent(ending.code) {
            return Err(
                Cause::Malformed.because(format!("{} is not a close code that may be sent", ending.code))
            );
        }
        // What a WebSocket's control frame has room for, and what WebTransport allows.
        let most = if self.kind == Kind::WebSocket { 123 } else { 1024 };
        ending.reason = ending.reason[..ending.reason.floor_char_boundary(most)].into();
        self.end(ending);
        Ok(())
    }
}
