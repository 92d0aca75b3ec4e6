//! A WebTransport session: its streams and datagrams as events, and its CONNECT stream for closing.

mod outgoing;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use hostler_core::realtime::{Ending, Event, Link as _, Output};
use hostler_core::webtransport::{Arrival, Receiver, Streams};
use hostler_core::{Period, Tunnel, within};
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use web_transport_proto::Capsule;

use self::outgoing::{Outgoing, Progress};
use crate::code;
use crate::link::Link;
use crate::session::{Session, Wire};

/// The queue is left alone while so many bytes, or so many ended streams, have yet to reach the client.
const MAX_UNSENT: usize = 1 << 20;
const MAX_ENDED: usize = 256;
/// Streams that the guest has not ended.
const MAX_STREAMS: usize = 1024;
const CLOSING: Period = Period::seconds(2);

pub async fn run(session: Session, tunnel: Tunnel, streams: Arc<dyn Streams>, has_whole_streams: bool) {
    let (reader, control) = tokio::io::split(tunnel);
    let most = session.options(|options| options.max_message.as_u64());
    let (outgoing, incoming, wholes, news) = Default::default();
    let closed = Some(read_close(reader).boxed());
    session
        .run(&mut Transport {
            streams,
            control,
            closed,
            outgoing,
            incoming,
            has_whole_streams,
            wholes,
            most,
            news,
        })
        .await;
}

/// An end with no capsule is a close with code 0.
async fn read_close(mut control: ReadHalf<Tunnel>) -> Ending {
    loop {
        match Capsule::read(&mut control).await {
            Ok(Some(Capsule::CloseWebTransportSession { code, reason })) => return Ending { code, reason },
            Ok(Some(_)) => tokio::task::coop::consume_budget().await,
            Ok(None) => return code::ending(0, ""),
            Err(_) => return code::lost(),
        }
    }
}

struct Transport {
    streams: Arc<dyn Streams>,
    control: WriteHalf<Tunnel>,
    /// `None` once the client has closed it.
    closed: Option<BoxFuture<'static, Ending>>,
    /// In the order of their ids, which is the order in which they open.
    outgoing: BTreeMap<u64, Outgoing>,
    incoming: SelectAll<BoxStream<'static, Event>>,
    has_whole_streams: bool,
    /// What has come of the streams that arrive whole.
    wholes: HashMap<u64, Vec<u8>>,
    most: u64,
    news: VecDeque<Event>,
}

/// Its chunks, and then an empty last one or its reset.
fn events(id: u64, receiver: Receiver) -> BoxStream<'static, Event> {
    let next = move |receiver: Option<Receiver>| async move {
        let mut receiver = receiver?;
        Some(match receiver.next().await {
            Some(Ok(data)) => (Event::StreamData { id, data: data.into(), is_last: false }, Some(receiver)),
            Some(Err(code)) => (Event::StreamReset { id, code }, None),
            None => (Event::StreamData { id, data: Vec::new(), is_last: true }, None),
        })
    };
    stream::unfold(Some(receiver), next).boxed()
}

impl Transport {
    fn take(&mut self, output: Output, link: &Link) {
        match output {
            Output::Message(message) => {
                let mut stream = Outgoing::opening(&*self.streams, false);
                stream.write(message.data, true);
                self.outgoing.insert(link.next_stream(), stream);
            }
            Output::OpenStream { id, is_bidirectional } => {
                drop(self.outgoing.insert(id, Outgoing::opening(&*self.streams, is_bidirectional)))
            }
            Output::Write { id, data, is_last } => {
                self.outgoing.get_mut(&id).into_iter().for_each(|stream| stream.write(data.clone(), is_last))
            }
            Output::Reset { id, code } => {
                self.outgoing.get_mut(&id).into_iter().for_each(|stream| stream.reset(code))
            }
        }
    }

    fn advance(&mut self, cx: &mut Context<'_>) {
        // For each kind of stream. The client may allow more at any moment, and a later one must not get ahead.
        let mut is_waiting = [false; 2];
        self.outgoing.retain(|&id, stream| {
            if stream.kind_to_open().is_some_and(|kind| is_waiting[kind]) {
                return true;
            }
            loop {
                match stream.poll(cx) {
                    Poll::Pending => {
                        stream.kind_to_open().into_iter().for_each(|kind| is_waiting[kind] = true);
                        break true;
                    }
                    Poll::Ready(Progress::Readable(receiver)) => self.incoming.push(events(id, receiver)),
                    Poll::Ready(Progress::Stopped(code)) if !stream.is_ended => {
                        self.news.push_back(Event::StreamReset { id, code });
                        break false;
                    }
                    Poll::Ready(_) => break false,
                }
            }
        });
    }

    /// The bytes that the client has yet to take, and the streams that have ended and that it has yet to take.
    fn unsent(&self) -> (usize, usize) {
        self.outgoing.values().fold((0, 0), |(bytes, ended), stream| {
            (bytes + stream.bytes, ended + usize::from(stream.is_ended))
        })
    }

    fn arrive(&mut self, arrival: Arrival, link: &Link) -> Option<Event> {
        let (receiver, sender) = match arrival {
            Arrival::Datagram(data) => return Some(Event::Datagram(data.into())),
            Arrival::Stream(receiver, sender) => (receiver, sender),
        };
        let (id, is_bidirectional) = (link.next_stream(), sender.is_some());
        self.incoming.push(events(id, receiver));
        self.outgoing.extend(sender.map(|sender| (id, Outgoing::open(sender))));
        if self.has_whole_streams && !is_bidirectional {
            self.wholes.insert(id, Vec::new());
            return None;
        }
        Some(Event::StreamOpened { id, is_bidirectional })
    }

    fn gather(&mut self, event: Event) -> Result<Option<Event>, Ending> {
        let (Event::StreamData { id, .. } | Event::StreamReset { id, .. }) = event else {
            return Ok(Some(event));
        };
        let Some(mut whole) = self.wholes.remove(&id) else { return Ok(Some(event)) };
        let Event::StreamData { data, is_last, .. } = event else { return Ok(None) };
        whole.extend(data);
        if whole.len() as u64 > self.most {
            return Err(code::ending(code::TOO_LARGE, "the message is too large"));
        }
        if is_last {
            return Ok(Some(Event::Binary(whole)));
        }
        self.wholes.insert(id, whole);
        Ok(None)
    }
}

impl Wire for Transport {
    fn poll_fill(&mut self, cx: &mut Context<'_>, link: &Link) -> Poll<Result<(), Ending>> {
        while self.closed.is_some() {
            self.advance(cx);
            let (bytes, ended) = self.unsent();
            if self.outgoing.len() - ended > MAX_STREAMS {
                return Poll::Ready(Err(code::ending(code::POLICY, "too many streams are open")));
            }
            if bytes >= MAX_UNSENT || ended >= MAX_ENDED {
                return Poll::Pending;
            }
            let Some(output) = link.pop() else { break };
            self.take(output, link);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Ending>> {
        if self.closed.is_none() || self.unsent() == (0, 0) { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn poll_event(&mut self, cx: &mut Context<'_>, link: &Link) -> Poll<Result<Event, Ending>> {
        loop {
            if let Some(event) = self.news.pop_front() {
                return Poll::Ready(Ok(event));
            }
            // One of each in turn, so that neither a flood of datagrams nor a long stream starves the other.
            let arrival = self.streams.poll_arrival(cx).map(|arrival| self.arrive(arrival, link));
            let chunk = match self.incoming.poll_next_unpin(cx) {
                Poll::Ready(Some(event)) => Some(self.gather(event)?),
                _ => None,
            };
            match (arrival, chunk) {
                (Poll::Pending, None) => break,
                (Poll::Pending, chunk) => self.news.extend(chunk.flatten()),
                (Poll::Ready(arrival), chunk) => self.news.extend(arrival.into_iter().chain(chunk.flatten())),
            }
        }
        // Last, so that what came before a close is heard before it.
        let ending =
            ready!(self.closed.as_mut().map_or(Poll::Ready(code::lost()), |closed| closed.poll_unpin(cx)));
        self.closed = None;
        Poll::Ready(Err(ending))
    }

    fn buffered(&self) -> usize {
        self.unsent().0
            + self.wholes.values().map(Vec::len).sum::<usize>()
            + 1024 * (self.outgoing.len() + self.incoming.len())
    }

    async fn close(&mut self, Ending { code, reason }: &Ending) {
        let closed = self.closed.take();
        if closed.is_some() {
            _ = Capsule::CloseWebTransportSession { code: *code, reason: reason.clone() }
                .write(&mut self.control)
                .await;
        }
        _ = self.control.shutdown().await;
        // A client that is asked to stop sending before it has read the capsule takes the close for an error.
        within(CLOSING, futures_util::future::OptionFuture::from(closed)).await;
    }
}
