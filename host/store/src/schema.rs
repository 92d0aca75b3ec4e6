//! The stored format in SQLite. A released step is never edited: a change to the format is a new step.

use rusqlite::Connection;

use crate::{Error, Result};

/// Step `n` takes format `n` to format `n + 1`. The format is SQLite's `user_version`.
const STEPS: &[&str] = &["
    CREATE TABLE tenants (name TEXT PRIMARY KEY, created INTEGER NOT NULL, terms TEXT NOT NULL) STRICT;
    CREATE TABLE contents (digest TEXT PRIMARY KEY, content BLOB NOT NULL) STRICT;
    -- Who has uploaded which content. It is stored once, and counts in full for each of them.
    CREATE TABLE blobs (
        tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
        digest TEXT NOT NULL REFERENCES contents,
        size INTEGER NOT NULL,
        wanted INTEGER NOT NULL,
        PRIMARY KEY (tenant, digest)
    ) STRICT;
    CREATE INDEX blobs_by_digest ON blobs (digest);
    CREATE TABLE apps (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
        name TEXT NOT NULL,
        is_deployed INTEGER NOT NULL,
        canary_percent INTEGER,
        canary_sticky TEXT,
        UNIQUE (tenant, name)
    ) STRICT;
    CREATE TABLE versions (
        app INTEGER NOT NULL REFERENCES apps ON DELETE CASCADE,
        number INTEGER NOT NULL,
        created INTEGER NOT NULL,
        status TEXT NOT NULL,
        note TEXT,
        rights TEXT NOT NULL,
        PRIMARY KEY (app, number)
    ) STRICT;
    CREATE TABLE files (
        app INTEGER NOT NULL,
        version INTEGER NOT NULL,
        path TEXT NOT NULL,
        digest TEXT NOT NULL REFERENCES contents,
        PRIMARY KEY (app, version, path),
        FOREIGN KEY (app, version) REFERENCES versions ON DELETE CASCADE
    ) STRICT;
    CREATE INDEX files_by_digest ON files (digest);
    CREATE TABLE tokens (
        -- NULL for the operator's.
        tenant TEXT REFERENCES tenants ON DELETE CASCADE,
        name TEXT NOT NULL,
        digest TEXT NOT NULL UNIQUE,
        created INTEGER NOT NULL
    ) STRICT;
    CREATE UNIQUE INDEX tokens_by_name ON tokens (ifnull(tenant, ''), name);
    -- Neither of these refers to `apps`, since they outlive one. An app's data is in the folder named by its id.
    CREATE TABLE folders (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
        app TEXT,
        UNIQUE (tenant, app)
    ) STRICT;
    CREATE TABLE secrets (
        tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
        app TEXT NOT NULL,
        name TEXT NOT NULL,
        value TEXT NOT NULL,
        PRIMARY KEY (tenant, app, name)
    ) STRICT;
", "
    CREATE TABLE shared (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
    CREATE TABLE leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, until INTEGER NOT NULL) STRICT;
    CREATE TABLE changes (
        revision INTEGER PRIMARY KEY,
        kind INTEGER NOT NULL,
        tenant TEXT NOT NULL,
        app TEXT NOT NULL,
        node TEXT NOT NULL
    ) STRICT;
"];

pub const FORMAT: u32 = STEPS.len() as u32;

pub fn prepare(connection: &mut Connection) -> Result<()> {
    // Deleted secrets are overwritten, and not only forgotten.
    connection.execute_batch("PRAGMA secure_delete = FAST")?;
    make_durable(connection)?;
    migrate(connection, STEPS)
}

/// A commit is on disk before it returns.
pub fn make_durable(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
         PRAGMA journal_size_limit = 8388608;",
    )
}

pub fn migrate(connection: &mut Connection, steps: &[&str]) -> Result<()> {
    let transaction = connection.transaction()?;
    let format: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    for (step, format) in steps.get(format as usize..).ok_or(Error::TooNew(format))?.iter().zip(format + 1..)
    {
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", format)?;
    }
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_keeps_the_data_and_is_all_or_nothing() {
        crate::data::sqlite::heap::install();
        let mut connection = Connection::open_in_memory().unwrap();
        migrate(&mut connection, &STEPS[..1]).unwrap();
        connection.execute("INSERT INTO tokens VALUES (NULL, 'ci', 'abc', 1)", []).unwrap();
        prepare(&mut connection).unwrap();
        let later = [STEPS, &["ALTER TABLE tokens ADD COLUMN scope TEXT"]].concat();
        assert!(migrate(&mut connection, &[&later[..], &["not SQL"]].concat()).is_err());
        migrate(&mut connection, STEPS).unwrap();

        migrate(&mut connection, &later).unwrap();
        let kept: String = connection
            .query_row("SELECT name FROM tokens WHERE scope IS NULL", [], |row| row.get(0))
            .unwrap();
        assert_eq!(kept, "ci");
        assert!(matches!(prepare(&mut connection), Err(Error::TooNew(found)) if found == FORMAT + 1));
    }
}
