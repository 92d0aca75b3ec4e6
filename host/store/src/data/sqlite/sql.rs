//! The SQL database in a SQLite file. A call borrows a connection for one query, or from `BEGIN` to the transaction's end. Writers wait
//! their turn here and not in SQLite, where waiting would take a thread.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use hostler_core::data::{Query, Rows, Sql, Value};
use hostler_core::{Cause, Failure};
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Batch, Connection, params_from_iter};
use tokio::sync::{OwnedMutexGuard, SemaphorePermit};

use super::file::{self, File, IDLE};
use super::{costly, heap};
use crate::data::{AppData, Home, MAX_STATEMENT, writer_turn};
use crate::{Result, db, error};

pub const FILE: &str = "sql.db";
const LIMITS: [(Limit, i32); 4] = [
    (Limit::SQLITE_LIMIT_LENGTH, 16 << 20),
    (Limit::SQLITE_LIMIT_SQL_LENGTH, MAX_STATEMENT as i32),
    (Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1000),
    (Limit::SQLITE_LIMIT_ATTACHED, 0),
];
/// Any other could change how the file is kept, or last into the next call that gets the connection.
const PRAGMAS: &str = "user_version table_info table_xinfo table_list index_list index_info index_xinfo foreign_key_list \
                       foreign_key_check defer_foreign_keys integrity_check quick_check data_version page_size";

pub struct Database {
    pub file: File,
    idle: Mutex<Vec<(Guarded, SemaphorePermit<'static>)>>,
    writer: Arc<tokio::sync::Mutex<()>>,
    is_sweeping: AtomicBool,
}

/// A connection on which only a guest's statements are restricted.
struct Guarded {
    connection: Connection,
    is_guest: Arc<AtomicBool>,
}

fn authorise(AuthContext { action, database_name, .. }: AuthContext) -> bool {
    match action {
        AuthAction::Attach { .. } | AuthAction::Detach { .. } | AuthAction::Unknown { .. } => false,
        AuthAction::Pragma { pragma_name, .. } => {
            PRAGMAS.split(' ').any(|name| name.eq_ignore_ascii_case(pragma_name))
        }
        AuthAction::Function { function_name } => {
            !matches!(function_name, "load_extension" | "fts3_tokenizer")
        }
        AuthAction::CreateVtable { module_name, .. }
            if !["fts5", "rtree"].contains(&&*module_name.to_ascii_lowercase()) =>
        {
            false
        }
        // Temporary objects would be seen by whichever call gets the connection next.
        AuthAction::Insert { .. } => database_name != Some("temp"),
        _ => true,
    }
}

impl Database {
    pub fn new(file: File) -> Arc<Self> {
        Arc::new(Self { file, idle: Mutex::default(), writer: Arc::default(), is_sweeping: false.into() })
    }

    fn connect(&self) -> Result<Guarded> {
        if let Some((guarded, _)) = self.idle.lock().pop() {
            return Ok(guarded);
        }
        let (mut connection, is_guest) = (self.file.open()?, Arc::<AtomicBool>::default());
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        LIMITS.into_iter().try_for_each(|(limit, value)| connection.set_limit(limit, value).map(drop))?;
        costly::bound(&connection)?;
        let is_bound = is_guest.clone();
        connection.authorizer(Some(move |context: AuthContext| {
            if !is_bound.load(Relaxed) || authorise(context) {
                Authorization::Allow
            } else {
                Authorization::Deny
            }
        }))?;
        Ok(Guarded { connection, is_guest })
    }

    fn keep(self: &Arc<Self>, guarded: Guarded) {
        let Some(kept) = file::keep_open() else { return };
        self.idle.lock().push((guarded, kept));
        if !self.is_sweeping.swap(true, Relaxed) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }
}

async fn sweep(database: Weak<Database>) -> Option<()> {
    tokio::time::sleep(IDLE.get()).await;
    let database = database.upgrade()?;
    database.is_sweeping.store(false, Relaxed);
    let idle = std::mem::take(&mut *database.idle.lock());
    database.file.vault.run(|| drop(idle)).await.ok()
}

/// What a call holds. Dropping it closes the connection, which rolls back, and only then lets the next writer in.
struct Hold {
    guarded: Option<Guarded>,
    writer: Option<OwnedMutexGuard<()>>,
    database: Arc<Database>,
}

pub struct Session {
    data: Arc<AppData>,
    /// Between queries, only during a transaction.
    hold: Option<Hold>,
    is_over: Arc<AtomicBool>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
        if let Some((hold, runtime)) = self.hold.take().zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn_blocking(|| hold.abandon());
        }
    }
}

impl Session {
    pub fn new(data: Arc<AppData>) -> Self {
        Self { data, hold: None, is_over: Arc::default() }
    }

    async fn query(&mut self, mut query: Query, ran: &mut Duration) -> std::result::Result<Rows, Failure> {
        let mut hold = match self.hold.take() {
            Some(hold) => hold,
            None => match &self.data.folder().await?.home {
                Home::Sqlite(_, database) => Hold { guarded: None, writer: None, database: database.clone() },
                Home::Postgres(_) => return Err(Cause::Crashed.into()),
            },
        };
        loop {
            let (database, is_over) = (hold.database.clone(), self.is_over.clone());
            let outcome;
            let attempt = move || {
                let (started, outcome) = (Instant::now(), hold.run(&query, is_over));
                let is_open =
                    hold.guarded.as_ref().is_some_and(|guarded| !guarded.connection.is_autocommit());
                if !is_open {
                    hold.guarded.take().into_iter().for_each(|guarded| hold.database.keep(guarded));
                    hold.writer = None;
                }
                (hold, query, (outcome, is_open, started.elapsed()))
            };
            (hold, query, outcome) = database.file.vault.run(attempt).await?;
            let (outcome, is_open, time) = outcome;
            *ran += time;
            // A transaction has the turn from its start, so what it has read cannot change before it writes.
            if hold.writer.is_none() && (is_open || matches!(outcome, Ok(None))) {
                hold.writer = Some(writer_turn(&database.writer).await?);
            }
            if let Some(outcome) = outcome.transpose() {
                self.hold = is_open.then_some(hold);
                return Ok(outcome?);
            }
        }
    }
}

impl Sql for Session {
    fn run(&mut self, query: Query) -> BoxFuture<'_, (std::result::Result<Rows, Failure>, Duration)> {
        Box::pin(async move {
            let mut ran = Duration::ZERO;
            (self.query(query, &mut ran).await, ran)
        })
    }
}

impl Hold {
    /// Gives the budget back what an open transaction has taken.
    fn abandon(self) -> Option<()> {
        let connection = &self.guarded.as_ref()?.connection;
        connection.execute_batch("ROLLBACK").ok()?;
        self.database.file.measure(connection).ok()
    }

    /// `None`, with nothing done, if it has to wait for its turn to write.
    fn run(&mut self, query: &Query, is_over: Arc<AtomicBool>) -> Result<Option<Rows>> {
        let Guarded { connection, is_guest } = match &mut self.guarded {
            Some(guarded) => guarded,
            // Opening reads the schema, which is as large as the guest has made it.
            none => none.insert(heap::limited(query.memory, || self.database.connect())?),
        };
        let (file, deadline) = (&self.database.file, Instant::now() + query.time);
        if self.writer.is_some() {
            file.limit(connection)?;
        }
        connection
            .progress_handler(1000, Some(move || is_over.load(Relaxed) || Instant::now() >= deadline))?;
        is_guest.store(true, Relaxed);
        let outcome = heap::limited(query.memory, || execute(connection, query, self.writer.is_some()));
        is_guest.store(false, Relaxed);
        connection.progress_handler(0, None::<fn() -> bool>)?;
        if self.writer.is_some() {
            _ = file.measure(connection);
        }
        outcome
    }
}

fn execute(connection: &Connection, query: &Query, may_write: bool) -> Result<Option<Rows>> {
    let Some(parameters) = &query.parameters else {
        let mut statements = Batch::new(connection, &query.text);
        while may_write && let Some(mut statement) = statements.next()? {
            statement.raw_query().map(|_| Ok(())).count()?;
        }
        return Ok(may_write.then(Rows::default));
    };
    let mut statement = connection.prepare_cached(&query.text)?;
    if !may_write && !statement.readonly() {
        return Ok(None);
    }
    let (before, mut rows) = (connection.total_changes(), Vec::new());
    let mut cursor = statement.query(params_from_iter(parameters.iter().map(db::borrow)))?;
    while let Some(row) = cursor.next()? {
        rows.push((0..row.as_ref().column_count()).map(|at| copy(row.get_ref(at)?)).collect::<Result<_>>()?);
    }
    drop(cursor);
    let changed = if connection.total_changes() == before { 0 } else { connection.changes() };
    Ok(Some(Rows { columns: statement.column_names().map(Into::into).collect(), rows, changed }))
}

fn copy(value: ValueRef) -> Result<Value> {
    heap::take(64 + value.as_bytes().map_or(0, <[u8]>::len) as i64)
        .then(|| db::own(value))
        .ok_or_else(error::too_many_rows)
}
