//! Notes from one node to all, by NOTIFY. Every node gets them in the same order, its own too, and none is stored.
//!
//! A note is a line of text. All that are waiting go in one transaction, cut into pieces that fit a notification.
//! PostgreSQL delivers a transaction's pieces together, so a receiver only has to join them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use hostler_core::{Cause, Failure};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio_postgres::Notification;

use super::{Fleet, in_time};
use crate::{Error, Result};

/// A notification has under 8,000 bytes.
const PIECE: usize = 7900;
const RETRY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channel {
    Topics,
    Mcp,
}

#[derive(Debug, PartialEq)]
pub struct Note {
    pub channel: Channel,
    pub tenant: String,
    pub app: String,
    pub content: Vec<u8>,
    pub is_own: bool,
}

#[derive(Default)]
pub struct Bus {
    is_open: AtomicBool,
    /// With each note's part of its tenant's room.
    waiting: Mutex<(String, Vec<OwnedSemaphorePermit>)>,
    has_notes: Notify,
    changed: Arc<Notify>,
}

impl Fleet {
    pub(crate) fn send(
        &self,
        (channel, tenant, app): (Channel, &str, &str),
        content: &[u8],
        room: &Arc<Semaphore>,
    ) -> std::result::Result<(), Failure> {
        if !self.bus.is_open.load(Relaxed) {
            return Err(Error::Away(String::new()).into());
        }
        let room = u32::try_from(content.len() + 256)
            .ok()
            .and_then(|bytes| room.clone().try_acquire_many_owned(bytes).ok());
        let room = room.ok_or(
            Cause::Overloaded.because("too many of the tenant's messages are on their way to other nodes"),
        )?;
        let line = format!("{} {tenant} {app} {}\n", channel as u8, BASE64.encode(content));
        let mut waiting = self.bus.waiting.lock();
        waiting.0 += &line;
        waiting.1.push(room);
        self.bus.has_notes.notify_one();
        Ok(())
    }

    /// Finishes when there may be new changes, as long as [`Self::listen`] runs.
    pub async fn changed(&self) {
        self.bus.changed.notified().await;
    }

    /// Sends and receives notes until it is dropped, and connects again whenever it has to.
    pub async fn listen(&self, hear: impl Fn(Note) + Send + Sync + 'static) {
        let hear = Arc::new(hear);
        loop {
            _ = self.converse(hear.clone()).await;
            self.bus.is_open.store(false, Relaxed);
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn converse(&self, hear: Arc<impl Fn(Note) + Send + Sync + 'static>) -> Result<()> {
        let (changed, process, text) =
            (self.bus.changed.clone(), Arc::new(AtomicI32::new(0)), Mutex::new(String::new()));
        let own = process.clone();
        let listener = move |notification: Notification| match notification.payload().split_once(' ') {
            None => changed.notify_one(),
            Some((_, piece)) => {
                join(&mut text.lock(), piece, notification.process_id() == own.load(Relaxed), &*hear)
            }
        };
        let mut connection = self.dialler.connect(None, Some(Arc::new(listener))).await?;
        process.store(connection.process, Relaxed);
        connection
            .script("SET synchronous_commit = off; LISTEN hostler_changes; LISTEN hostler_notes")
            .await?;
        let notify = in_time(
            connection
                .prepared("SELECT count(pg_notify('hostler_notes', piece)) FROM unnest($1::text[]) piece"),
        )
        .await?;
        self.bus.is_open.store(true, Relaxed);
        self.bus.changed.notify_one();
        loop {
            tokio::select! {
                () = self.bus.has_notes.notified() => {}
                _ = &mut connection.task => return Ok(()),
            }
            let (lines, _room) = std::mem::take(&mut *self.bus.waiting.lock());
            in_time(connection.client.execute(&notify, &[&cut(&lines)]))
                .await
                .inspect_err(|_| connection.task.abort())?;
        }
    }
}

/// They are numbered, since PostgreSQL drops a piece that is the same as another.
fn cut(lines: &str) -> Vec<String> {
    lines
        .as_bytes()
        .chunks(PIECE)
        .enumerate()
        .map(|(at, piece)| format!("{at} {}", String::from_utf8_lossy(piece)))
        .collect()
}

fn join(text: &mut String, piece: &str, is_own: bool, hear: &impl Fn(Note)) {
    let Some((whole, begun)) = piece.rsplit_once('\n') else { return text.push_str(piece) };
    let lines = std::mem::replace(text, begun.into()) + whole;
    let read = |line: &str| {
        let [channel, tenant, app, content] = Vec::from_iter(line.split(' ')).try_into().ok()?;
        let channel = *[Channel::Topics, Channel::Mcp].get(channel.parse::<usize>().ok()?)?;
        Some(Note {
            channel,
            tenant: tenant.into(),
            app: app.into(),
            content: BASE64.decode(content).ok()?,
            is_own,
        })
    };
    lines.split('\n').filter_map(read).for_each(hear);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_of_any_size_come_out_as_they_went_in() {
        let mut rng = fastrand::Rng::with_seed(21);
        for _ in 0..50 {
            let sent = Vec::from_iter(
                (0..rng.usize(1..9)).map(|_| vec![rng.u8(..); rng.usize(..1 << 15) >> rng.usize(..16)]),
            );
            let lines =
                String::from_iter(sent.iter().map(|content| format!("0 a b {}\n", BASE64.encode(content))));
            let (mut text, heard) = (String::new(), Mutex::new(Vec::new()));
            for piece in cut(&lines) {
                assert!(piece.len() < 8000);
                join(&mut text, piece.split_once(' ').unwrap().1, false, &|note| {
                    heard.lock().push(note.content)
                });
            }
            assert_eq!((heard.into_inner(), &*text), (sent, ""));
        }
    }
}
