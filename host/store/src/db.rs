//! Transactions on the state, in either database. Its statements are written once, in the SQL that the two share,
//! with `?1` for the first parameter.

use hostler_core::data::Value;
use rusqlite::types::{FromSql, ValueRef};
use tokio::runtime::Handle;

use crate::postgres::{self, in_time};
use crate::{Backend, Error, Result, Store};

/// Its methods block, so it is only ever used off the workers.
pub enum Db<'a> {
    Sqlite(&'a rusqlite::Connection),
    Postgres(&'a postgres::Connection, Handle),
}

/// What can be a parameter.
pub trait Bind {
    fn bind(&self) -> ValueRef<'_>;
}

macro_rules! bind {
    ($($kind:ty),* => |$it:ident| $value:expr) => {$(
        impl Bind for $kind {
            fn bind(&self) -> ValueRef<'_> {
                let $it = self;
                $value
            }
        }
    )*};
}
bind!(bool, u8, u32 => |number| ValueRef::Integer((*number).into()));
bind!(i64 => |number| ValueRef::Integer(*number));
bind!(str, String => |text| ValueRef::Text(text.as_bytes()));
bind!([u8] => |data| ValueRef::Blob(data));

impl<T: Bind> Bind for Option<T> {
    fn bind(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::bind)
    }
}

impl<T: Bind + ?Sized> Bind for &T {
    fn bind(&self) -> ValueRef<'_> {
        T::bind(self)
    }
}

macro_rules! values {
    ($($value:expr),*) => {
        &[$($crate::db::Bind::bind(&$value)),*]
    };
}
pub(crate) use values;

pub struct Row(pub Vec<Value>);

impl Row {
    pub fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        let value = self.0.get(column).map_or(ValueRef::Null, borrow);
        T::column_result(value).map_err(|error| Error::Damaged(error.to_string()))
    }

    pub fn values(&self) -> Vec<ValueRef<'_>> {
        self.0.iter().map(borrow).collect()
    }

    /// For text that may hold a NUL, which PostgreSQL keeps as bytes.
    pub fn text(&self, column: usize) -> String {
        let bytes = self.0.get(column).and_then(|value| borrow(value).as_bytes().ok());
        String::from_utf8_lossy(bytes.unwrap_or_default()).into()
    }
}

pub fn borrow(value: &Value) -> ValueRef<'_> {
    match value {
        Value::Null => ValueRef::Null,
        Value::Integer(number) => ValueRef::Integer(*number),
        Value::Real(number) => ValueRef::Real(*number),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Blob(data) => ValueRef::Blob(data),
    }
}

pub fn own(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
        ValueRef::Blob(data) => Value::Blob(data.into()),
    }
}

impl Db<'_> {
    /// Hands over one row at a time, and returns how many were changed.
    pub fn each(
        &self,
        sql: &str,
        parameters: &[ValueRef],
        mut take: impl FnMut(Row) -> Result<()>,
    ) -> Result<u64> {
        match self {
            Self::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(sql)?;
                let (width, mut rows) =
                    (statement.column_count(), statement.query(rusqlite::params_from_iter(parameters))?);
                while let Some(row) = rows.next()? {
                    take(Row((0..width)
                        .map(|at| row.get_ref(at).map(own))
                        .collect::<rusqlite::Result<_>>()?))?;
                }
                Ok(connection.changes())
            }
            Self::Postgres(connection, runtime) => runtime.block_on(async {
                let statement = in_time(connection.prepared(&sql.replace('?', "$"))).await?;
                connection.each(&statement, parameters.iter().copied(), |row| take(Row(row))).await
            }),
        }
    }

    pub fn execute(&self, sql: &str, parameters: &[ValueRef]) -> Result<u64> {
        self.each(sql, parameters, |_| Ok(()))
    }

    pub fn all<T, C: Default + Extend<T>>(
        &self,
        sql: &str,
        parameters: &[ValueRef],
        mut read: impl FnMut(Row) -> Result<T>,
    ) -> Result<C> {
        let mut all = C::default();
        self.each(sql, parameters, |row| read(row).map(|item| all.extend([item])))?;
        Ok(all)
    }

    /// The first column of the only row, if there is one.
    pub fn find<T: FromSql>(&self, sql: &str, parameters: &[ValueRef]) -> Result<Option<T>> {
        Ok(self.all::<_, Vec<_>>(sql, parameters, |row| row.get(0))?.pop())
    }

    pub fn one<T: FromSql>(&self, sql: &str, parameters: &[ValueRef]) -> Result<T> {
        self.find(sql, parameters)?.ok_or(rusqlite::Error::QueryReturnedNoRows.into())
    }

    pub fn script(&self, sql: &str) -> Result<()> {
        match self {
            Self::Sqlite(connection) => Ok(connection.execute_batch(sql)?),
            Self::Postgres(connection, runtime) => runtime.block_on(connection.script(sql)),
        }
    }

    /// Seconds since 1970, on the one clock that all nodes share.
    pub fn now(&self) -> Result<i64> {
        match self {
            Self::Sqlite(_) => Ok(crate::now()),
            Self::Postgres(..) => self.one("SELECT extract(epoch FROM clock_timestamp())::bigint", &[]),
        }
    }
}

impl Store {
    /// Sees the state as it was at one moment.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.transact("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", work).await
    }

    /// One at a time, over the whole fleet.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = match self.fleet() {
            Some(fleet) => Some(in_time(async { Ok::<_, Error>(fleet.writer.lock().await) }).await?),
            None => None,
        };
        self.transact(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(x'686f73746c6572'::bigint)",
            work,
        )
        .await
    }

    /// Off the workers, since a commit waits for the disk. `begin` is for PostgreSQL.
    pub(crate) async fn transact<T: Send + 'static>(
        &self,
        begin: &'static str,
        work: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // The connection is taken first, so that a crowd of callers waits without a thread for each.
        let task = match &self.backend {
            Backend::Sqlite(connection) => {
                let mut connection = connection.clone().lock_owned().await;
                tokio::task::spawn_blocking(move || {
                    let transaction = connection.transaction()?;
                    let value = work(&Db::Sqlite(&transaction))?;
                    transaction.commit()?;
                    Ok(value)
                })
            }
            Backend::Postgres(fleet) => {
                let (connection, runtime) = (fleet.state.get(None).await?, Handle::current());
                tokio::task::spawn_blocking(move || {
                    let db = Db::Postgres(&connection, runtime);
                    let value = db.script(begin).and_then(|()| work(&db))?;
                    db.script("COMMIT")?;
                    connection.keep();
                    Ok(value)
                })
            }
        };
        task.await?
    }
}
