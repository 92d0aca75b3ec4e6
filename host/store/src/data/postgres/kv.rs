//! The key-value store as rows that all nodes share. Every read goes to the database, and expiry is by its clock.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use hostler_core::Failure;
use hostler_core::data::{Operation, Outcome};
use tokio::sync::mpsc;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::{Folder, replaced};
use crate::data::kv::{self, Answer, BATCH, Entry, Job, MAX_NUMBER};
use crate::postgres::{Connection, in_time};
use crate::{Error, Result, error};

/// An entry counts for its row and its place in the index too.
pub const SIZE: &str = "(octet_length(key) * 2 + octet_length(value) + 64)";
const NOW: &str = "(extract(epoch FROM now()) * 1000)::bigint";

/// What a key holds, as far as a batch needs to know it.
#[derive(Default)]
struct Slot {
    entry: Entry,
    size: i64,
    is_changed: bool,
}

async fn query(connection: &Connection, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
    Ok(connection.client.query(&connection.prepared(sql).await?, parameters).await?)
}

impl Folder {
    pub async fn read(&self, operation: Operation) -> Result<Outcome> {
        let _turn = self.vault.threads.acquire().await;
        let live = format!("folder = id AND (expires > {NOW}) IS NOT FALSE");
        // A folder that is there has one row at least.
        let fetch = async |entries: String, parameters: &[&(dyn ToSql + Sync)]| {
            let sql = format!(
                "SELECT found FROM folders LEFT JOIN LATERAL ({entries}) _ (found) ON TRUE WHERE id = $1 ORDER BY 1"
            );
            let rows = self.fleet.keys.query(&sql, parameters).await?;
            let found = rows.iter().filter_map(|row| row.try_get::<_, Option<Vec<u8>>>(0).transpose());
            if rows.is_empty() {
                Err(replaced())
            } else {
                Ok(found.collect::<std::result::Result<Vec<_>, _>>()?)
            }
        };
        let Operation::List { prefix, after, skip, limit } = &operation else {
            let get = format!("SELECT value FROM entries WHERE {live} AND key = $2");
            return Ok(Outcome::Value(
                fetch(get, &[&self.id, &kv::parts(&operation).0.as_bytes()]).await?.pop().map(Bytes::from),
            ));
        };
        let (from, skip, count) = kv::span(prefix, after, *skip, *limit);
        // No text has the byte FF.
        let (end, after) = ([prefix.as_bytes(), b"\xff"].concat(), after.as_deref().map(str::as_bytes));
        let list = format!(
            "SELECT key FROM entries WHERE {live} AND key >= $2 AND key < $3 AND key IS DISTINCT FROM $4 ORDER BY key LIMIT $5 OFFSET $6"
        );
        let keys = fetch(list, &[&self.id, &from.as_bytes(), &end, &after, &count, &skip]).await?;
        Ok(kv::page(keys.iter().map(|key| String::from_utf8_lossy(key).into()).collect(), prefix, count))
    }

    pub async fn serve(self: Arc<Self>, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while queue.recv_many(&mut jobs, BATCH).await > 0 {
            let _turn = self.vault.threads.acquire().await;
            // A batch that fails is never tried again, since its commit may have happened.
            let answers =
                in_time(self.commit(&jobs)).await.unwrap_or_else(|error| vec![Err(error.into()); jobs.len()]);
            jobs.drain(..).zip(answers).for_each(|(job, answer)| job.answer(answer));
        }
    }

    /// Reads all the keys, works out the batch in memory, and writes what has changed: a few round trips for any number.
    async fn commit(&self, jobs: &[Job]) -> Result<Vec<Answer>> {
        let (connection, id) = (self.fleet.keys.get(None).await?, self.id);
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SELECT FROM folders WHERE id = {id} FOR NO KEY UPDATE"
        );
        connection.script(&begin).await?;
        let expire = format!(
            "WITH gone AS (
                 DELETE FROM entries WHERE folder = $1
                 AND key = ANY(ARRAY(SELECT key FROM entries WHERE folder = $1 AND expires <= {NOW} LIMIT 1000)) RETURNING {SIZE} AS size
             ) SELECT {NOW}, (SELECT coalesce(sum(size), 0) FROM gone), (SELECT sum(bytes)::bigint FROM usage WHERE tenant = folders.tenant)
             FROM folders WHERE id = $1"
        );
        let facts = query(&connection, &expire, &[&id]).await?.pop().ok_or_else(replaced)?;
        let (now, freed, used): (i64, i64, i64) = (facts.try_get(0)?, facts.try_get(1)?, facts.try_get(2)?);
        let mut slots = self.slots(&connection, jobs).await?;

        let (room, mut growth) = (i64::try_from(self.vault.budget()).unwrap_or(i64::MAX) - used, -freed);
        let apply = |Job { operation, .. }: &Job| {
            let key = kv::parts(operation).0;
            let slot = slots.entry(key.as_bytes().into()).or_default();
            let live =
                || Ok(slot.entry.clone().filter(|(_, expires)| expires.is_none_or(|expires| expires > now)));
            let (written, outcome) = kv::write(operation, now, live)?;
            if let Some(entry) = written {
                let size = entry.as_ref().map_or(0, |(value, _)| key.len() * 2 + value.len() + 64) as i64;
                if size > slot.size && growth + size - slot.size > room {
                    return Err(error::full());
                }
                growth += size - slot.size;
                *slot = Slot { entry, size, is_changed: true };
            }
            Ok::<_, Failure>(outcome)
        };
        let answers = jobs.iter().map(apply).collect();

        let changed = slots.iter().filter(|(_, slot)| slot.is_changed);
        let (keys, (values, expiries)): (Vec<_>, (Vec<_>, Vec<_>)) = changed
            .map(|(key, Slot { entry, .. })| {
                (key, (entry.as_ref().map(|(value, _)| &**value), entry.as_ref().and_then(|entry| entry.1)))
            })
            .unzip();
        let write = "WITH new AS (SELECT * FROM unnest($2::bytea[], $3::bytea[], $4::bigint[]) _ (key, value, expires)),
                     gone AS (DELETE FROM entries WHERE folder = $1 AND key = ANY(ARRAY(SELECT key FROM new WHERE value IS NULL))),
                     put AS (
                         INSERT INTO entries SELECT $1, * FROM new WHERE value IS NOT NULL
                         ON CONFLICT (folder, key) DO UPDATE SET value = excluded.value, expires = excluded.expires
                     ) UPDATE folders SET entry_bytes = entry_bytes + $5 WHERE id = $1 AND $5::bigint <> 0";
        query(&connection, write, &[&id, &keys, &values, &expiries, &growth]).await?;
        connection.script("COMMIT").await?;
        connection.keep();
        Ok(answers)
    }

    /// A value is fetched only if it is short enough to be a number, or what a swap expects.
    async fn slots(&self, connection: &Connection, jobs: &[Job]) -> Result<HashMap<Vec<u8>, Slot>> {
        let mut wanted = HashMap::<&[u8], i32>::new();
        for Job { operation, .. } in jobs {
            let old = if let Operation::Swap { old: Some(old), .. } = operation { old.len() } else { 0 };
            let most = wanted.entry(kv::parts(operation).0.as_bytes()).or_default();
            *most = (*most).max(old.max(MAX_NUMBER).try_into().unwrap_or(0));
        }
        let (keys, most): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
        let fetch = format!(
            "SELECT key, CASE WHEN octet_length(value) <= most THEN value END, most, expires, {SIZE}
             FROM unnest($2::bytea[], $3::int[]) _ (key, most) JOIN entries USING (key) WHERE folder = $1 AND key = ANY($2)"
        );
        let slot = |row: Row| {
            let (value, most): (Option<Vec<u8>>, i32) = (row.try_get(1)?, row.try_get(2)?);
            // What stands in for a longer one is too long as well.
            let entry = Some((value.unwrap_or_else(|| vec![0; most as usize + 1]).into(), row.try_get(3)?));
            Ok::<_, Error>((
                row.try_get(0)?,
                Slot { entry, size: row.try_get::<_, i32>(4)?.into(), is_changed: false },
            ))
        };
        query(connection, &fetch, &[&self.id, &keys, &most]).await?.into_iter().map(slot).collect()
    }
}
