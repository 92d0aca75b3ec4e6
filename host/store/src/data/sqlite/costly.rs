//! SQLite cannot be interrupted inside a function, and these take the product of two arguments' lengths in time. So each is
//! replaced by one that checks that product, and then asks SQLite's own.

use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::Value;
use rusqlite::{Connection, Error, Result, params_from_iter};

const MAX_PRODUCT: usize = 1 << 28;
const FUNCTIONS: [(&str, usize); 6] =
    [("instr", 2), ("replace", 3), ("trim", 2), ("ltrim", 2), ("rtrim", 2), ("unhex", 2)];

thread_local!(static PLAIN: Result<Connection> = Connection::open_in_memory());

pub fn bound(connection: &Connection) -> Result<()> {
    let flags =
        FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    FUNCTIONS.into_iter().try_for_each(|(name, count)| {
        let query = format!("SELECT {name}({})", vec!["?"; count].join(","));
        connection.create_scalar_function(name, count as i32, flags, move |call: &mut Context| {
            let refuse = |why: String| Error::UserFunctionError(format!("{name}: {why}").into());
            let length = |at| call.get_raw(at).as_bytes().map_or(0, <[u8]>::len);
            if length(0).saturating_mul(length(1)) > MAX_PRODUCT {
                return Err(refuse(format!(
                    "the lengths of its first two arguments may multiply to {MAX_PRODUCT}"
                )));
            }
            PLAIN.with(|plain| {
                let mut query =
                    plain.as_ref().map_err(|error| refuse(error.to_string()))?.prepare_cached(&query)?;
                query.query_row(params_from_iter((0..count).map(|at| call.get_raw(at))), |row| {
                    row.get::<_, Value>(0)
                })
            })
        })
    })
}
