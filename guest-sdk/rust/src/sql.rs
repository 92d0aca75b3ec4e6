//! The app's SQL database.
//!
//! ```no_run
//! use hostler_sdk::{Error, sql};
//!
//! fn pay(from: &str, cents: i64) -> Result<Option<i64>, Error> {
//!     sql::transaction(|| {
//!         sql::query("INSERT INTO payments VALUES (?, ?)", &[from.into(), cents.into()])?;
//!         let left = sql::query("UPDATE accounts SET cents = cents - ? WHERE name = ? RETURNING cents", &[cents.into(), from.into()])?;
//!         Ok(left.rows.first().and_then(|row| row[0].as_integer()))
//!     })
//! }
//! ```

use crate::Error;
pub use crate::bindings::hostler::http::sql::{Rows, Value, query, script};

/// Commits if `work` succeeds, and otherwise rolls back. Other writers wait meanwhile, so keep it short.
pub fn transaction<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    query("BEGIN IMMEDIATE", &[])?;
    let outcome = work().and_then(|value| Ok(query("COMMIT", &[]).map(|_| value)?));
    // Some errors have rolled it back already, and then this fails.
    outcome.inspect_err(|_| _ = query("ROLLBACK", &[]))
}

impl Value {
    pub fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(*number) } else { None }
    }

    pub fn as_bool(&self) -> Option<bool> {
        self.as_integer().map(|number| number != 0)
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

into_cases!(Value: i64 => Integer, i32 => Integer, u32 => Integer, bool => Integer, f64 => Real, String => Text, &str => Text, Vec<u8> => Blob, &[u8] => Blob);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
