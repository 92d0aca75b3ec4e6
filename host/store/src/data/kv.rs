//! The key-value store's rules and its queue. One task for each app takes all the operations that are waiting and commits
//! them together, so a crowd of writers shares one wait for the disk.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use hostler_core::data::{Operation, Outcome};
use hostler_core::{Cause, Failure};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::Home;
use crate::{Error, Result};

const MAX_KEY: usize = 1024;
const MAX_VALUE: usize = 4 << 20;
/// No longer value is a number.
pub const MAX_NUMBER: usize = 64;
const MAX_PAGE: u32 = 1000;
pub const BATCH: usize = 256;
/// Of one app's values on their way to the disk, which outlive a call that is given up.
const QUEUE_BYTES: usize = 4 * MAX_VALUE;

/// A value, and when it expires, in milliseconds since 1970.
pub type Entry = Option<(Bytes, Option<i64>)>;
pub type Answer = std::result::Result<Outcome, Failure>;

pub struct Job {
    pub operation: Operation,
    to: oneshot::Sender<Answer>,
    /// Its part of [`QUEUE_BYTES`].
    _room: Option<OwnedSemaphorePermit>,
}

impl Job {
    pub fn answer(self, answer: Answer) {
        _ = self.to.send(answer);
    }
}

pub struct Queue {
    jobs: OnceLock<mpsc::Sender<Job>>,
    room: Arc<Semaphore>,
}

impl Queue {
    pub fn new() -> Self {
        Self { jobs: OnceLock::new(), room: Semaphore::new(QUEUE_BYTES).into() }
    }

    pub async fn apply(&self, home: &Home, operation: Operation) -> Answer {
        let (key, value) = parts(&operation);
        if key.len() > MAX_KEY || value.is_some_and(|value| value.len() > MAX_VALUE) {
            return Err(Cause::BodyTooLarge
                .because(format!("a key may have {MAX_KEY} bytes, and a value {MAX_VALUE}")));
        }
        if let Home::Postgres(folder) = home
            && !is_write(&operation)
        {
            return Ok(folder.read(operation).await?);
        }
        let jobs = self.jobs.get_or_init(|| {
            let (jobs, queue) = mpsc::channel(BATCH);
            match home {
                Home::Sqlite(keys, _) => tokio::spawn(keys.clone().serve(queue)),
                Home::Postgres(folder) => tokio::spawn(folder.clone().serve(queue)),
            };
            jobs
        });
        let old = if let Operation::Swap { old, .. } = &operation { old.as_ref() } else { None };
        let bytes = value.into_iter().chain(old).map(Bytes::len).sum::<usize>().min(QUEUE_BYTES);
        let ((to, outcome), room) =
            (oneshot::channel(), self.room.clone().acquire_many_owned(bytes as u32).await);
        _ = jobs.send(Job { operation, to, _room: room.ok() }).await;
        outcome.await.unwrap_or_else(|_| Err(Cause::Crashed.because("the key-value store failed")))
    }
}

/// The key, and the value that is to be stored.
pub fn parts(operation: &Operation) -> (&String, Option<&Bytes>) {
    match operation {
        Operation::Set { key, value, .. } => (key, Some(value)),
        Operation::Swap { key, new, .. } => (key, new.as_ref()),
        Operation::Get { key }
        | Operation::Delete { key }
        | Operation::Increment { key, .. }
        | Operation::List { prefix: key, .. } => (key, None),
    }
}

pub fn is_write(operation: &Operation) -> bool {
    !matches!(operation, Operation::Get { .. } | Operation::List { .. })
}

/// What a write makes of its key, if it changes it. `read` gives what the key holds, if that has not expired.
pub fn write(
    operation: &Operation,
    now: i64,
    read: impl Fn() -> Result<Entry>,
) -> Result<(Option<Entry>, Outcome)> {
    let until = |ttl: &Option<Duration>| {
        ttl.map(|ttl| now.saturating_add(ttl.as_millis().try_into().unwrap_or(i64::MAX)))
    };
    let (entry, outcome) = match operation {
        Operation::Get { .. } | Operation::List { .. } => return Ok((None, Outcome::Done(false))),
        Operation::Set { value, ttl, .. } => (Some((value.clone(), until(ttl))), Outcome::Done(true)),
        Operation::Delete { .. } => (None, Outcome::Done(read()?.is_some())),
        Operation::Swap { old, .. } if read()?.map(|(value, _)| value) != *old => {
            return Ok((None, Outcome::Done(false)));
        }
        Operation::Swap { new, ttl, .. } => {
            (new.clone().map(|value| (value, until(ttl))), Outcome::Done(true))
        }
        Operation::Increment { by, ttl, .. } => {
            let (value, expires) = read()?.unwrap_or_else(|| ("0".into(), until(ttl)));
            let sum = str::from_utf8(&value)
                .ok()
                .filter(|text| text.len() <= MAX_NUMBER)
                .and_then(|text| text.parse::<i64>().ok()?.checked_add(*by));
            let sum = sum.ok_or_else(|| {
                Error::Refused(
                    "the value is not a whole number in decimal, or the sum needs over 64 bits".into(),
                )
            })?;
            (Some((sum.to_string().into(), expires)), Outcome::Number(sum))
        }
    };
    Ok((Some(entry), outcome))
}

/// Where a listing starts, and how many keys to read for it.
pub fn span<'a>(prefix: &'a str, after: &'a Option<String>, skip: u64, limit: u32) -> (&'a str, i64, i64) {
    let (skip, count) = (i64::try_from(skip).unwrap_or(i64::MAX), limit.clamp(1, MAX_PAGE) + 1);
    (prefix.max(after.as_deref().unwrap_or_default()), skip, count.into())
}

/// From the keys of a [`span`].
pub fn page(mut keys: Vec<String>, prefix: &str, count: i64) -> Outcome {
    keys.retain(|key| key.starts_with(prefix));
    let has_more = keys.len() as i64 == count && keys.pop().is_some();
    Outcome::Keys { keys, has_more }
}
