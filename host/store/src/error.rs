//! What goes wrong in the store, and what a guest is told of it.

use hostler_core::{Cause, Failure};
use rusqlite::ErrorCode;
use tokio_postgres::error::{DbError, Severity};

use crate::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the state database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("PostgreSQL refused: {}", .0.message())]
    Postgres(Box<DbError>),
    /// A write that was under way may or may not have been committed.
    #[error("the database is out of reach: {0}")]
    Away(String),
    #[error("another node has changed the fleet meanwhile")]
    Stale,
    #[error("the tenant would store {0} bytes, which is over its `storage` budget")]
    OverBudget(u64),
    #[error("cannot use the state folder: {0}")]
    Disk(#[from] std::io::Error),
    #[error("{0}")]
    Refused(String),
    #[error("the state is in format {0}, and this Hostler reads up to {FORMAT}")]
    TooNew(u32),
    #[error("the state database holds something that Hostler did not write: {0}")]
    Damaged(String),
    #[error("the state database failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let source = std::error::Error::source(&error);
        let text = source.map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
        match error.as_db_error() {
            Some(error) if error.parsed_severity() == Some(Severity::Error) => {
                Self::Postgres(error.clone().into())
            }
            Some(error) => Self::Away(error.message().into()),
            None if error.is_closed() || source.is_some_and(|source| source.is::<std::io::Error>()) => {
                Self::Away(text)
            }
            None => Self::Refused(text),
        }
    }
}

pub(crate) fn full() -> Failure {
    Cause::Full.because("the tenant's `data` budget, or the disk, is full")
}

pub(crate) fn too_slow() -> Failure {
    Cause::Timeout.because("a query ran past its limits.cpu")
}

pub(crate) fn too_many_rows() -> Error {
    Error::Refused("a query's rows are over its limits.memory; add a LIMIT".into())
}

/// What a guest is told.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Database(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DiskFull) => full(),
                Some(ErrorCode::ConstraintViolation) => Cause::Conflict.because(error.to_string()),
                Some(ErrorCode::OperationInterrupted) => too_slow(),
                Some(ErrorCode::OutOfMemory) => {
                    Cause::Crashed.because("a query needed more than its limits.memory")
                }
                Some(ErrorCode::TooBig) => Cause::BodyTooLarge.because(error.to_string()),
                Some(ErrorCode::DatabaseBusy) => Cause::Overloaded.because(error.to_string()),
                _ => Cause::Crashed.because(error.to_string()),
            },
            // The classes of SQLSTATE, from appendix A of PostgreSQL's manual.
            Error::Postgres(error) => match error.code().code().as_bytes() {
                b"53100" => full(),
                [b'2', b'3', ..] => Cause::Conflict.because(error.message().to_owned()),
                [b'5', b'4', ..] => Cause::BodyTooLarge.because(error.message().to_owned()),
                b"55P03" | b"25006" | [b'4', b'0', ..] | [b'5', b'3', ..] => {
                    Cause::Overloaded.because(error.message().to_owned())
                }
                _ => Cause::Crashed.because(error.message().to_owned()),
            },
            // Where the database is, and why it refuses, is for the operator to know.
            Error::Away(_) => Cause::Overloaded.because("the database is out of reach"),
            error => Cause::Crashed.because(error.to_string()),
        }
    }
}
