//! Server-sent events: streams that the host holds, and keep-alives for those that guests write.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use hostler_core::realtime::{Ending, Event, Message, Output};
use hostler_core::{Body, Failure, Period, Response};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http_body::{Body as HttpBody, Frame};
use http_body_util::StreamBody;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::PollSender;

use crate::code;
use crate::link::Link;
use crate::session::{Session, Wire};

pub const MEDIA_TYPE: &str = "text/event-stream";
/// Events that are queued together go out together, up to about this many bytes.
const BATCH: usize = 16 * 1024;

/// Every kind of line break starts a new `data` line, so no data can pass for a field or for another event.
fn encode(Message { data, is_text, label }: &Message, wire: &mut String) {
    let mut field = |name: &str, value: &str| wire.extend([name, ": ", value, "\n"]);
    if let Some(label) = label {
        label.name.iter().for_each(|name| field("event", name));
        label.id.iter().for_each(|id| field("id", id));
        label.retry_ms.iter().for_each(|millis| field("retry", &millis.to_string()));
    }
    if *is_text {
        let text = String::from_utf8_lossy(data);
        text.split("\r\n").flat_map(|part| part.split(['\r', '\n'])).for_each(|line| field("data", line));
    } else {
        field("event", "binary");
        field("data", &BASE64_STANDARD.encode(data));
    }
    wire.push('\n');
}

/// The session starts when the body is first read, so one that a layer drops never opens.
pub(crate) fn body(session: Session) -> Body {
    let start = async move {
        let (sender, mut chunks) = mpsc::channel(1);
        let watcher = sender.clone();
        let departure = async move { watcher.closed().await }.boxed();
        tokio::spawn(async move {
            session.run(&mut Stream { sender: PollSender::new(sender), departure, last: 0 }).await
        });
        futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx))
    };
    Body::new(StreamBody::new(start.flatten_stream().map(|chunk| Ok::<_, Failure>(Frame::data(chunk)))))
}

struct Stream {
    sender: PollSender<Bytes>,
    departure: BoxFuture<'static, ()>,
    /// The size of the chunk that the client has yet to take.
    last: usize,
}

impl Wire for Stream {
    fn poll_fill(&mut self, cx: &mut Context<'_>, link: &Link) -> Poll<Result<(), Ending>> {
        loop {
            ready!(self.sender.poll_reserve(cx)).map_err(|_| code::lost())?;
            let mut chunk = String::new();
            while chunk.len() < BATCH
                && let Some(Output::Message(message)) = link.pop()
            {
                encode(&message, &mut chunk);
            }
            self.last = chunk.len();
            if chunk.is_empty() {
                return Poll::Ready(Ok(()));
            }
            self.sender.send_item(chunk.into()).map_err(|_| code::lost())?;
        }
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Ending>> {
        Poll::Ready(Ok(()))
    }

    fn poll_event(&mut self, cx: &mut Context<'_>, _: &Link) -> Poll<Result<Event, Ending>> {
        self.departure.poll_unpin(cx).map(|()| Err(code::lost()))
    }

    fn buffered(&self) -> usize {
        self.last
    }

    /// An event stream has no close code. Its end tells the client to connect again.
    async fn close(&mut self, _: &Ending) {
        self.sender.abort_send();
        self.sender.close();
        self.departure = std::future::pending().boxed();
    }
}

/// Adds a comment to an event stream that has been silent for `period`, so that proxies keep it open and a client that
/// has vanished is noticed. Any other response is left as it is.
pub fn keep_alive(response: Response, period: Period) -> Response {
    let headers = response.headers();
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..MEDIA_TYPE.len()));
    let is_stream = kind.is_some_and(|kind| kind.eq_ignore_ascii_case(MEDIA_TYPE.as_bytes()));
    if !is_stream || headers.contains_key(CONTENT_LENGTH) || headers.contains_key(CONTENT_ENCODING) {
        return response;
    }
    response.map(|body| {
        Body::new(KeptAlive {
            body,
            period,
            timer: Box::pin(sleep(period.get())),
            has_spoken: false,
            is_in_line: false,
        })
    })
}

struct KeptAlive {
    body: Body,
    period: Period,
    timer: Pin<Box<Sleep>>,
    /// Since the timer was set, which is cheaper than setting it for each chunk.
    has_spoken: bool,
    /// A comment may stand between any two lines, but not inside one.
    is_in_line: bool,
}

impl HttpBody for KeptAlive {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) {
            if let Some(last) = frame.iter().flatten().find_map(|frame| frame.data_ref()?.last()) {
                (self.has_spoken, self.is_in_line) = (true, *last != b'\n');
            }
            return Poll::Ready(frame);
        }
        loop {
            ready!(self.timer.poll_unpin(cx));
            let next = Instant::now() + self.period.get();
            self.timer.as_mut().reset(next);
            if !std::mem::take(&mut self.has_spoken) && !self.is_in_line {
                return Poll::Ready(Some(Ok(Frame::data(":\n".into()))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_data_can_pass_for_a_field_or_an_event() {
        let mut rng = fastrand::Rng::with_seed(11);
        for _ in 0..2000 {
            let pieces = ["\n", "\r", "\r\n", "\n\n", "event: x", "id:1", " ", "a", ":"];
            let text: String = (0..rng.usize(..8)).filter_map(|_| rng.choice(pieces)).collect();
            let mut wire = String::new();
            encode(&Message { data: text.clone().into(), is_text: true, label: None }, &mut wire);
            let lines = wire
                .strip_suffix("\n\n")
                .unwrap()
                .split(['\r', '\n'])
                .map(|line| line.strip_prefix("data: ").unwrap());
            assert_eq!(Vec::from_iter(lines).join("\n"), text.replace("\r\n", "\n").replace('\r', "\n"));
        }
    }
}
