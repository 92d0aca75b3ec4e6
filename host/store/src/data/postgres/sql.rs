//! An app's SQL on PostgreSQL. As on a single node, an app has one writer at a time, and a call borrows a connection for one
//! statement, or from `BEGIN` to the transaction's end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use hostler_core::data::{Query, Rows, Sql, Value};
use hostler_core::{Cause, Failure, within};
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit};
use tokio_postgres::types::{FromSql, Type};

use super::Folder;
use super::dialect::{Effect, Statement, translate};
use crate::data::{AppData, Home, MAX_STATEMENT, WAIT, writer_turn};
use crate::postgres::{Cell, Connection, Lease};
use crate::{Error, Result, db, error};

/// Each statement after the lock sees all that the last writer did, on whichever node.
const WRITE: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SELECT pg_catalog.pg_advisory_xact_lock(0)";
/// Each takes a lock when it is used, from a table that all databases share. The catalogue's own have lower numbers.
const TOO_MANY_OBJECTS: &str = "SELECT (SELECT count(*) FROM pg_catalog.pg_class WHERE oid >= 16384) > 2000
                                OR (SELECT count(*) FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid()) > 2000";
const RESET: &str = "RESET ALL; SELECT pg_catalog.pg_advisory_unlock_all()";

pub struct Session {
    data: Arc<AppData>,
    /// Between queries, only during a transaction.
    hold: Option<Hold>,
    /// The guest has begun a transaction and not ended it. Without `hold`, that has been lost.
    is_open: bool,
}

/// What a call holds. Dropping it ends its query and rolls back, and only then lets the next one in.
struct Hold {
    folder: Arc<Folder>,
    held: Option<Held>,
}

struct Held {
    connection: Lease,
    writer: Option<OwnedMutexGuard<()>>,
    _turn: OwnedSemaphorePermit,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Some((held, runtime)) = self.held.take().zip(tokio::runtime::Handle::try_current().ok()) else {
            return;
        };
        let folder = self.folder.clone();
        held.connection.task.abort();
        runtime.spawn(async move {
            // A busy server process would notice the closed socket only later.
            let end =
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1 AND usename = $2";
            let role = held.connection.login.as_ref().map(|login| &login.name);
            _ = folder.fleet.keys.query(end, &[&held.connection.process, &role]).await;
            folder.measure_soon();
            drop(held);
        });
    }
}

impl Hold {
    async fn begin(folder: Arc<Folder>, effect: Effect) -> std::result::Result<Self, Failure> {
        let login = folder.login().await?;
        let writer = if effect == Effect::Read { None } else { Some(writer_turn(&folder.writer).await?) };
        let turn = within(WAIT, folder.vault.sessions.clone().acquire_owned())
            .await
            .and_then(std::result::Result::ok);
        let turn = turn.ok_or_else(|| {
            Cause::Overloaded.because(format!("the tenant's connections were all in use for {WAIT}"))
        })?;
        let connection = folder.fleet.sql.get(Some(&login)).await?;
        match effect {
            Effect::Read => connection.script("BEGIN READ ONLY").await?,
            Effect::Vacuum => {}
            _ => connection.script(WRITE).await?,
        }
        Ok(Self { folder, held: Some(Held { connection, writer, _turn: turn }) })
    }

    fn connection(&self) -> Result<&Connection> {
        self.held.as_ref().map(|held| &*held.connection).ok_or_else(super::replaced)
    }

    /// `how` is `COMMIT` or `ROLLBACK`.
    async fn end(mut self, how: &str) -> Result<()> {
        self.connection()?.script(&format!("{how}; {RESET}")).await?;
        if let Some(Held { connection, writer, .. }) = self.held.take() {
            connection.keep();
            writer.inspect(|_| self.folder.measure_soon());
        }
        Ok(())
    }
}

impl Session {
    pub fn new(data: Arc<AppData>) -> Self {
        Self { data, hold: None, is_open: false }
    }

    async fn query(&mut self, query: Query, ran: &mut Duration) -> std::result::Result<Rows, Failure> {
        if query.text.len() > MAX_STATEMENT {
            return Err(Cause::BodyTooLarge.because(format!("a statement may have {MAX_STATEMENT} bytes")));
        }
        let started = Instant::now();
        let (statements, mut rows) = (translate(&query.text, query.parameters.as_deref())?, Rows::default());
        *ran += started.elapsed();
        for statement in statements {
            rows = self.step(&statement, &query, ran).await?;
        }
        Ok(if query.parameters.is_some() { rows } else { Rows::default() })
    }

    async fn step(
        &mut self,
        statement: &Statement,
        query: &Query,
        ran: &mut Duration,
    ) -> std::result::Result<Rows, Failure> {
        let (effect, is_open) = (statement.effect, self.is_open);
        self.is_open &= !matches!(effect, Effect::Commit | Effect::Rollback);
        let hold = match (self.hold.take(), effect) {
            (Some(hold), Effect::Commit) => return Ok(hold.end("COMMIT").await.map(|()| Rows::default())?),
            (Some(hold), Effect::Rollback) => {
                return Ok(hold.end("ROLLBACK").await.map(|()| Rows::default())?);
            }
            (Some(hold), Effect::Begin | Effect::Vacuum) => {
                self.hold = Some(hold);
                return Err(Cause::Crashed.because("a transaction is open already"));
            }
            (None, Effect::Rollback) if is_open => return Ok(Rows::default()),
            // The rest of it must not be committed by itself.
            (None, _) if is_open => {
                return Err(Cause::Crashed.because("an earlier error has rolled the transaction back"));
            }
            (None, Effect::Commit | Effect::Rollback | Effect::Savepoint) => {
                return Err(Cause::Crashed.because("no transaction is open"));
            }
            (Some(hold), _) => hold,
            (None, _) => match &self.data.folder().await?.home {
                Home::Postgres(folder) => Hold::begin(folder.clone(), effect).await?,
                Home::Sqlite(..) => return Err(Cause::Crashed.into()),
            },
        };
        if effect == Effect::Begin {
            (self.hold, self.is_open) = (Some(hold), true);
            return Ok(Rows::default());
        }
        let is_full = matches!(effect, Effect::Write | Effect::Ensure) && !hold.folder.has_room().await?;
        let connection = hold.connection()?;
        // An error would otherwise doom the whole transaction, and its COMMIT would quietly roll back.
        let is_guarded = is_open && effect != Effect::Savepoint;
        if is_guarded {
            connection.script("SAVEPOINT hostler").await?;
        }
        let started = Instant::now();
        let holds = async |test: &str| {
            Ok::<bool, Error>(connection.client.query_typed_one(test, &[]).await?.try_get(0)?)
        };
        let running = async {
            if is_full && effect == Effect::Write {
                return Ok(Err(error::full()));
            }
            let rows = execute(connection, statement, query).await?;
            Ok(if is_full && holds("SELECT pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL").await? {
                Err(error::full())
            } else if statement.may_add_objects && holds(TOO_MANY_OBJECTS).await? {
                Err(Cause::BodyTooLarge.because("a database may have 2,000 tables, indexes and sequences, and a transaction that many locks"))
            } else {
                rows
            })
        };
        let outcome = tokio::time::timeout(query.time.saturating_sub(*ran), running).await;
        *ran += started.elapsed();
        let outcome = match outcome.map_err(|_| error::too_slow())? {
            Ok(rows) => rows,
            Err(error @ Error::Postgres(_)) if is_guarded || !is_open => Err(error.into()),
            // The server may still be at work.
            Err(error) => return Err(error.into()),
        };
        if is_open {
            if is_guarded {
                connection
                    .script(if outcome.is_ok() {
                        "RELEASE hostler"
                    } else {
                        "ROLLBACK TO hostler; RELEASE hostler"
                    })
                    .await?;
            }
            self.hold = Some(hold);
        } else {
            hold.end(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
        }
        outcome
    }
}

/// After an inner error, the server has nothing more to send.
async fn execute(
    connection: &Connection,
    statement: &Statement,
    query: &Query,
) -> Result<std::result::Result<Rows, Failure>> {
    let parameters = query.parameters.as_deref().unwrap_or_default();
    // As the same value would be typed if it were written out.
    let types = Vec::from_iter(parameters.iter().map(|value| match value {
        Value::Integer(number) if i32::try_from(*number).is_ok() => Type::INT4,
        Value::Integer(_) => Type::INT8,
        Value::Real(_) => Type::FLOAT8,
        Value::Text(_) | Value::Null => Type::TEXT,
        Value::Blob(_) => Type::BYTEA,
    }));
    connection.allowance.store(query.memory as i64, Relaxed);
    let prepared = connection.client.prepare_typed(&statement.text, &types).await?;
    if let Some(column) = prepared.columns().iter().find(|column| !Cell::accepts(column.type_())) {
        return Ok(Err(Cause::Crashed.because(format!(
            "the column {:?} is a {}; cast it to text",
            column.name(),
            column.type_()
        ))));
    }
    let (mut room, mut rows) = (query.memory as i64, Vec::new());
    let keep = |row: Vec<Value>| {
        room -= row
            .iter()
            .map(|value| 64 + db::borrow(value).as_bytes().map_or(0, <[u8]>::len) as i64)
            .sum::<i64>()
            + 32;
        rows.push(row);
        if room < 0 { Err(error::too_many_rows()) } else { Ok(()) }
    };
    let count = connection.each(&prepared, parameters.iter().map(db::borrow), keep).await;
    if connection.allowance.load(Relaxed) < 0 {
        return Err(error::too_many_rows());
    }
    let (columns, count) = (prepared.columns().iter().map(|column| column.name().into()).collect(), count?);
    Ok(Ok(Rows { columns, rows, changed: if statement.effect == Effect::Read { 0 } else { count } }))
}

impl Sql for Session {
    fn run(&mut self, query: Query) -> BoxFuture<'_, (std::result::Result<Rows, Failure>, Duration)> {
        Box::pin(async move {
            let mut ran = Duration::ZERO;
            (self.query(query, &mut ran).await, ran)
        })
    }
}
