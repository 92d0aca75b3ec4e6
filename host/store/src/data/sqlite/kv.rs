//! The key-value store in a SQLite file. Recent values are read from memory.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use hostler_core::data::{Operation, Outcome};
use hostler_core::{Failure, within};
use quick_cache::sync::Cache;
use quick_cache::{Equivalent, Weighter};
use rusqlite::{Connection, OptionalExtension, params};
use tokio::sync::mpsc;

use super::file::{self, File, IDLE};
use crate::data::kv::{self, BATCH, Entry, Job};
use crate::{Result, schema};

pub const FILE: &str = "kv.db";
/// As the state database's steps.
pub const STEPS: &[&str] = &["
    CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires INTEGER) STRICT;
    CREATE INDEX entries_by_expiry ON entries (expires) WHERE expires NOT NULL;
"];

/// For all apps together, and the largest value that goes into it.
const CACHE_BYTES: u64 = 64 << 20;
const MAX_CACHED: usize = 128 * 1024;

static CACHE: LazyLock<Cache<(u64, String), Entry, BySize>> =
    LazyLock::new(|| Cache::with_weighter(100_000, CACHE_BYTES, BySize));

#[derive(Clone)]
struct BySize;

impl Weighter<(u64, String), Entry> for BySize {
    fn weight(&self, (_, key): &(u64, String), entry: &Entry) -> u64 {
        (128 + key.len() + entry.as_ref().map_or(0, |(value, _)| value.len())) as u64
    }
}

#[derive(Hash)]
struct Key<'a>(u64, &'a str);

impl Equivalent<(u64, String)> for Key<'_> {
    fn equivalent(&self, (store, key): &(u64, String)) -> bool {
        (self.0, self.1) == (*store, key)
    }
}

fn millis() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

#[derive(Clone)]
pub struct Keys {
    /// Its part of the cache. No two ever have the same.
    number: u64,
    pub file: File,
}

impl Keys {
    pub fn new(file: File) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { number: NEXT.fetch_add(1, Relaxed), file }
    }

    pub fn peek(&self, key: &str) -> Option<Option<Bytes>> {
        let entry = CACHE.get(&Key(self.number, key))?;
        Some(
            entry
                .filter(|(_, expires)| expires.is_none_or(|expires| expires > millis()))
                .map(|(value, _)| value),
        )
    }

    pub async fn serve(self, mut queue: mpsc::Receiver<Job>) {
        let Self { number, file } = self;
        let mut connection: Option<Connection> = None;
        loop {
            let (mut jobs, kept) = (Vec::new(), connection.as_ref().and_then(|_| file::keep_open()));
            let receive = queue.recv_many(&mut jobs, BATCH);
            let count = if connection.is_none() {
                Some(receive.await)
            } else {
                within(if kept.is_some() { IDLE } else { hostler_core::Period::millis(1) }, receive).await
            };
            drop(kept);
            // With no jobs it is only closed, which waits for the disk too.
            let (own, open) = (file.clone(), connection.take());
            connection = file
                .vault
                .run(move || (!jobs.is_empty()).then(|| work(number, &own, open, jobs)).flatten())
                .await
                .ok()
                .flatten();
            if count == Some(0) {
                return;
            }
        }
    }
}

pub fn open(file: &File) -> Result<Connection> {
    let mut connection = file.open()?;
    schema::migrate(&mut connection, STEPS)?;
    Ok(connection)
}

fn work(number: u64, file: &File, connection: Option<Connection>, jobs: Vec<Job>) -> Option<Connection> {
    let mut connection = match connection.map_or_else(|| open(file), Ok) {
        Ok(connection) => connection,
        Err(error) => {
            let failure = Failure::from(error);
            jobs.into_iter().for_each(|job| job.answer(Err(failure.clone())));
            return None;
        }
    };
    let mut commit = |jobs: &[Job]| commit(number, file, &mut connection, jobs).map_err(Failure::from);
    // A failure undoes the whole transaction, so then each goes alone, and only the one at fault fails.
    let outcomes: Vec<_> = match commit(&jobs) {
        Ok(outcomes) => outcomes.into_iter().map(Ok).collect(),
        Err(failure) if jobs.len() == 1 => vec![Err(failure)],
        Err(_) => jobs.chunks(1).map(|job| commit(job).map(|mut outcomes| outcomes.remove(0))).collect(),
    };
    jobs.into_iter().zip(outcomes).for_each(|(job, outcome)| job.answer(outcome));
    Some(connection)
}

fn commit(number: u64, file: &File, connection: &mut Connection, jobs: &[Job]) -> Result<Vec<Outcome>> {
    let is_write = jobs.iter().any(|job| kv::is_write(&job.operation));
    let (transaction, mut seen, now) = (connection.transaction()?, Vec::new(), millis());
    if is_write {
        file.limit(&transaction)?;
        let expired =
            "DELETE FROM entries WHERE key IN (SELECT key FROM entries WHERE expires <= ? LIMIT 1000)";
        transaction.prepare_cached(expired)?.execute([now])?;
    }
    let outcomes =
        jobs.iter().map(|job| apply(&transaction, &job.operation, now, &mut seen)).collect::<Result<_>>()?;
    transaction.commit()?;
    // Only now, so that no reader sees what a crash could still undo, and before any writer is answered.
    for (key, entry) in seen {
        match entry.as_ref().is_none_or(|(value, _)| value.len() <= MAX_CACHED) {
            true => CACHE.insert((number, key.into()), entry),
            false => drop(CACHE.remove(&Key(number, key))),
        }
    }
    if is_write {
        _ = file.measure(connection);
    }
    Ok(outcomes)
}

/// Notes in `seen` what the key holds afterwards.
fn apply<'a>(
    db: &Connection,
    operation: &'a Operation,
    now: i64,
    seen: &mut Vec<(&'a str, Entry)>,
) -> Result<Outcome> {
    let (key, _) = kv::parts(operation);
    let read = || -> Result<Entry> {
        let mut query = db.prepare_cached(
            "SELECT value, expires FROM entries WHERE key = ? AND (expires > ?) IS NOT FALSE",
        )?;
        Ok(query
            .query_row(params![key, now], |row| Ok((row.get::<_, Vec<u8>>(0)?.into(), row.get(1)?)))
            .optional()?)
    };
    let (written, outcome) = match operation {
        Operation::Get { .. } => {
            let entry = read()?;
            seen.push((key, entry.clone()));
            return Ok(Outcome::Value(entry.map(|(value, _)| value)));
        }
        Operation::List { prefix, after, skip, limit } => {
            let (from, skip, count) = kv::span(prefix, after, *skip, *limit);
            let mut query = db.prepare_cached(
                "SELECT key FROM entries WHERE key >= ? AND key IS NOT ? AND (expires > ?) IS NOT FALSE ORDER BY key LIMIT ? OFFSET ?",
            )?;
            let keys =
                query.query_map(params![from, after, now, count, skip], |row| row.get::<_, String>(0))?;
            let keys = keys.take_while(|key| key.as_ref().map_or(true, |key| key.starts_with(prefix)));
            return Ok(kv::page(keys.collect::<rusqlite::Result<_>>()?, prefix, count));
        }
        _ => kv::write(operation, now, read)?,
    };
    let Some(entry) = written else { return Ok(outcome) };
    match &entry {
        Some((value, expires)) => db
            .prepare_cached("REPLACE INTO entries VALUES (?, ?, ?)")?
            .execute(params![key, &**value, expires])?,
        None => db.prepare_cached("DELETE FROM entries WHERE key = ?")?.execute([key])?,
    };
    seen.push((key, entry));
    Ok(outcome)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use super::*;

    #[test]
    fn any_operations_agree_with_a_map() {
        crate::data::sqlite::heap::install();
        let (mut db, mut rng) = (Connection::open_in_memory().unwrap(), fastrand::Rng::with_seed(14));
        schema::migrate(&mut db, STEPS).unwrap();
        let mut model = BTreeMap::<String, (i64, Option<i64>)>::new();
        for now in 0..20_000 {
            model.retain(|_, (_, expires)| expires.is_none_or(|expires| expires > now));
            let mut word =
                || String::from_iter((0..rng.usize(..3)).filter_map(|_| rng.choice(['a', '%', 'é', '\0'])));
            let (key, other, number) = (word(), word(), rng.i64(0..3));
            let (life, text) =
                (rng.bool().then(|| rng.i64(1..60)), |number: i64| Bytes::from(number.to_string()));
            let (ttl, fresh, held) = (
                life.map(|life| Duration::from_millis(life as u64)),
                life.map(|life| now + life),
                model.get(&key).copied(),
            );
            let (operation, outcome) = match rng.u8(..6) {
                0 => (Operation::Get { key }, Outcome::Value(held.map(|(value, _)| text(value)))),
                1 => (Operation::Delete { key: key.clone() }, Outcome::Done(model.remove(&key).is_some())),
                2 => {
                    model.insert(key.clone(), (number, fresh));
                    (Operation::Set { key, value: text(number), ttl }, Outcome::Done(true))
                }
                3 => {
                    let (value, _) = model.entry(key.clone()).or_insert((0, fresh));
                    *value += number;
                    (Operation::Increment { key, by: number, ttl }, Outcome::Number(*value))
                }
                4 => {
                    let old = Some(number).filter(|number| *number > 0);
                    let is_same = held.map(|(value, _)| value) == old;
                    model.extend(is_same.then(|| (key.clone(), (9, fresh))));
                    (
                        Operation::Swap { key, old: old.map(text), new: Some(text(9)), ttl },
                        Outcome::Done(is_same),
                    )
                }
                _ => {
                    let after = rng.bool().then_some(other);
                    let all =
                        model.keys().filter(|it| it.starts_with(&key) && Some(*it) > after.as_ref()).cloned();
                    let (keys, has_more) = (all.clone().take(2).collect(), all.count() > 2);
                    (
                        Operation::List { prefix: key, after, skip: 0, limit: 2 },
                        Outcome::Keys { keys, has_more },
                    )
                }
            };
            assert_eq!(apply(&db, &operation, now, &mut Vec::new()).unwrap(), outcome, "{operation:?}");
        }
    }
}
