//! One connection, whatever its kind: its queue goes out, and its events go to its guest, one at a time.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use hostler_core::realtime::{Ending, Event, Origin};
use hostler_core::{Failure, Period, within};
use tokio::time::{Sleep, sleep};

use crate::link::Link;
use crate::{Options, code};

/// While a guest takes longer than this over an event, the next is read, so that pings are answered and a client's
/// leaving is seen. Not sooner, since a close would then overtake the guest's answer to the message before it.
const READ_AHEAD: Period = Period::millis(500);
/// How long a client has to take what is queued when its connection ends, and then to take the close.
const FAREWELL: Period = Period::seconds(10);

/// One kind of connection. An error is how it has ended.
pub trait Wire {
    /// Takes outputs from the link's queue. It is ready when that is empty, and there is room for more.
    fn poll_fill(&mut self, cx: &mut Context<'_>, link: &Link) -> Poll<Result<(), Ending>>;
    /// Ready when all that it has taken is on its way.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Ending>>;
    /// It is not called while the client is behind, unless the wire says that it `READS_WHILE_BEHIND`.
    fn poll_event(&mut self, cx: &mut Context<'_>, link: &Link) -> Poll<Result<Event, Ending>>;
    /// The bytes that it holds.
    fn buffered(&self) -> usize;
    /// Tells the client, unless it was the client that ended it.
    fn close(&mut self, ending: &Ending) -> impl Future<Output = ()> + Send;

    const READS_WHILE_BEHIND: bool = true;
}

type Call = BoxFuture<'static, Result<(), Failure>>;

/// From a connection's acceptance on. Dropping it takes the connection out of its topics, whether or not it ever opened.
pub struct Session {
    link: Arc<Link>,
    origin: Origin,
    expiry: Option<Pin<Box<Sleep>>>,
    call: Option<Call>,
    /// Since the call began to wait.
    patience: Option<Pin<Box<Sleep>>>,
    next: Option<Event>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.link.leave();
    }
}

impl Session {
    pub fn new(link: Arc<Link>, mut origin: Origin) -> Self {
        // The request's own would keep its head, and with that the buffer that it was read into.
        origin.facts.exchange = origin.facts.exchange.sequel().into();
        Self { link, origin, expiry: None, call: None, patience: None, next: Some(Event::Open) }
    }

    /// Those of the version that accepted it, or that it has moved to.
    pub fn options<T>(&self, read: impl FnOnce(&Options) -> T) -> T {
        read(&self.link.seat().venue.options)
    }

    pub async fn run(mut self, wire: &mut (impl Wire + Send)) {
        self.expiry = self.origin.facts.exchange.expiry().map(Box::pin);
        let Err(ending) = poll_fn(|cx| self.poll(cx, wire)).await;
        Box::pin(self.finish(wire, ending)).await;
    }

    fn poll<W: Wire>(
        &mut self,
        cx: &mut Context<'_>,
        wire: &mut W,
    ) -> Poll<Result<std::convert::Infallible, Ending>> {
        loop {
            if self.expiry.as_mut().is_some_and(|expiry| expiry.poll_unpin(cx).is_ready()) {
                return Poll::Ready(Err(code::ending(code::POLICY, "its credentials have expired")));
            }
            self.link.wake_up()?;
            if self.call.is_none() {
                self.call = self.next.take().and_then(|event| self.hear(event));
            }
            if let Some(Poll::Ready(outcome)) = self.call.as_mut().map(|call| call.poll_unpin(cx)) {
                (self.call, self.patience) = (None, None);
                outcome.map_err(|failure| code::failed(&failure))?;
                // The guest may have closed it, and what it has sent is no news.
                self.link.wake_up()?;
            }
            let has_room = wire.poll_fill(cx, &self.link)?.is_ready() || W::READS_WHILE_BEHIND;
            if self.next.is_none()
                && has_room
                && self.may_read(cx)
                && let Poll::Ready(event) = wire.poll_event(cx, &self.link)?
            {
                self.next = Some(event);
            }
            if self.call.is_none() && self.next.is_some() {
                // Answers to the messages that came together leave together.
                ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
                continue;
            }
            _ = wire.poll_flush(cx)?;
            ready!(self.link.poll_news(cx, wire.buffered() + self.next.as_ref().map_or(0, size)));
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
        }
    }

    fn may_read(&mut self, cx: &mut Context<'_>) -> bool {
        self.call.is_none()
            || self
                .patience
                .get_or_insert_with(|| Box::pin(sleep(READ_AHEAD.get())))
                .poll_unpin(cx)
                .is_ready()
    }

    fn hear(&self, event: Event) -> Option<Call> {
        Some(self.link.listener()?.hear(&self.origin, self.link.clone(), event))
    }

    /// A guest that has not had `Open` is told nothing. Any other gets the event that was read ahead, and then `Close`.
    async fn finish(mut self, wire: &mut (impl Wire + Send), ending: Ending) {
        let ending = self.link.end(ending);
        self.link.leave();
        let (link, call, next) = (self.link.clone(), self.call.take(), self.next.take());
        let farewell = async {
            let deliver = |cx: &mut Context<'_>| {
                let filled = wire.poll_fill(cx, &link)?;
                ready!(wire.poll_flush(cx))?;
                filled.map(Ok::<_, Ending>)
            };
            let is_behind = ending.code != code::LOST && within(FAREWELL, poll_fn(deliver)).await.is_none();
            // WebTransport's close does not wait behind its messages, so it reaches even a client that takes none.
            let ending = if is_behind { &code::behind() } else { &ending };
            within(FAREWELL, wire.close(ending)).await;
        };
        let close = Event::Close(ending.clone());
        let telling = async move {
            OptionFuture::from(call).await;
            if next != Some(Event::Open) {
                for event in next.into_iter().chain([close]) {
                    let call = self.hear(event);
                    OptionFuture::from(call).await;
                }
            }
        };
        tokio::join!(farewell, telling);
    }
}

fn size(event: &Event) -> usize {
    match event {
        Event::Text(text) => text.len(),
        Event::Binary(data) | Event::StreamData { data, .. } => data.len(),
        _ => 0,
    }
}
