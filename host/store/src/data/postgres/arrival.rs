//! Brings a folder's two SQLite files into PostgreSQL, for a move or a restore. The tables are made by their own
//! statements, as a guest would make them, and every row is read back and compared.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hostler_core::data::Value;
use rusqlite::OpenFlags;
use tokio::runtime::Handle;

use super::dialect::translate;
use super::tokens::tokens;
use super::{databases, kv};
use crate::data::sqlite;
use crate::db::values;
use crate::db::{self, Db};
use crate::postgres::{Connection, Login};
use crate::{Error, Fleet, Result};

/// For one INSERT. A statement has at most 65,535 parameters, and a table 1,600 columns.
const BATCH_VALUES: usize = 4000;
const BATCH_BYTES: usize = 1 << 20;

pub struct Arrival {
    folder: PathBuf,
    /// Filled, and not yet any app's.
    database: Option<Arc<Login>>,
}

struct Object {
    kind: String,
    name: String,
    sql: String,
}

/// `None` if the app has never used it.
fn open(file: &Path) -> Result<Option<rusqlite::Connection>> {
    Ok(file
        .exists()
        .then(|| rusqlite::Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE))
        .transpose()?)
}

fn refuse(reasons: Vec<String>) -> Result<()> {
    if reasons.is_empty() { Ok(()) } else { Err(Error::Refused(reasons.join("\n"))) }
}

fn objects(source: &Db) -> Result<Vec<Object>> {
    let query = "SELECT type, name, sql FROM sqlite_schema WHERE name NOT LIKE 'sqlite\\_%' ESCAPE '\\'
                 AND name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow') ORDER BY rowid";
    let objects: Vec<_> = source
        .all(query, &[], |row| Ok(Object { kind: row.get(0)?, name: row.get(1)?, sql: row.get(2)? }))?;
    let mut reasons = Vec::from_iter(
        objects.iter().filter_map(|object| Some(object.blame(&translate(&object.sql, None).err()?))),
    );
    if source.one::<i64>("PRAGMA user_version", &[])? != 0 {
        reasons.push("it keeps a number in `PRAGMA user_version`, and PostgreSQL has no pragmas".into());
    }
    refuse(reasons).map(|()| objects)
}

impl Object {
    fn blame(&self, error: &Error) -> String {
        format!("the {} {:?}: {error}", self.kind, self.name)
    }
}

impl Arrival {
    /// Does all that can fail because of what the files hold. After [`Self::settle`] or in its place, call [`Self::release`].
    pub async fn prepare(fleet: &Arc<Fleet>, folder: PathBuf) -> Result<Self> {
        let (fleet, runtime) = (fleet.clone(), Handle::current());
        let prepare = move || {
            let Some(file) = open(&folder.join(sqlite::sql::FILE))? else {
                return Ok(Self { folder, database: None });
            };
            let objects = objects(&Db::Sqlite(&file))?;
            if objects.is_empty() {
                return Ok(Self { folder, database: None });
            }
            let login = runtime.block_on(databases::make(&fleet))?;
            let filled = runtime.block_on(fleet.sql.get(Some(&login))).and_then(|target| {
                Copy { source: Db::Sqlite(&file), target: &target, runtime: &runtime }.all(&objects)
            });
            if filled.is_err() {
                runtime.block_on(databases::release(&fleet, &login));
            }
            filled.map(|()| Self { folder, database: Some(login) })
        };
        tokio::task::spawn_blocking(prepare).await?
    }

    /// Makes it all the folder's, in the transaction of `db`.
    pub fn settle(&self, db: &Db, folder: i64) -> Result<()> {
        if let Some(file) = open(&self.folder.join(sqlite::kv::FILE))? {
            let source = |take: &mut dyn FnMut(db::Row) -> Result<()>| {
                Db::Sqlite(&file).each("SELECT ?1, key, value, expires FROM entries", values![folder], take)
            };
            in_batches(source, |places, values| {
                db.execute(
                    &format!("INSERT INTO entries VALUES {places}"),
                    &Vec::from_iter(values.iter().map(db::borrow)),
                )
                .map(drop)
            })?;
        }
        let count = format!(
            "UPDATE folders SET entry_bytes = (SELECT coalesce(sum({}), 0) FROM entries WHERE folder = ?1) WHERE id = ?1",
            kv::SIZE
        );
        db.execute(&count, values![folder])?;
        self.database
            .iter()
            .try_for_each(|login| db.execute(databases::ADOPT, values![folder, login.name]).map(drop))
    }

    pub async fn release(&self, fleet: &Fleet) {
        if let Some(login) = &self.database {
            databases::release(fleet, login).await;
        }
    }
}

struct Copy<'a> {
    source: Db<'a>,
    target: &'a Connection,
    runtime: &'a Handle,
}

impl Copy<'_> {
    fn run(&self, sql: &str, values: &[Value]) -> Result<Vec<db::Row>> {
        let mut rows = Vec::new();
        self.runtime.block_on(async {
            let keep = |row| {
                rows.push(db::Row(row));
                Ok(())
            };
            self.target
                .each(&self.target.client.prepare(sql).await?, values.iter().map(db::borrow), keep)
                .await
        })?;
        Ok(rows)
    }

    fn all(&self, objects: &[Object]) -> Result<()> {
        // SQLite lets a table refer to one that is made later.
        let mut left = Vec::from_iter(objects);
        while !left.is_empty() {
            let make = |object: &Object| {
                translate(&object.sql, None)?
                    .iter()
                    .try_for_each(|statement| self.run(&statement.text, &[]).map(drop))
            };
            let failed =
                Vec::from_iter(left.iter().filter_map(|object| Some((*object, make(object).err()?))));
            if failed.len() == left.len() {
                return refuse(failed.iter().map(|(object, error)| object.blame(error)).collect());
            }
            left = failed.into_iter().map(|(object, _)| object).collect();
        }
        // Rows may refer to each other in any order too.
        let keys = "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
                           format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
                    FROM pg_constraint WHERE contype = 'f'";
        let keys = self.run(keys, &[])?;
        let alter = |column| keys.iter().try_for_each(|key| self.run(&key.text(column), &[]).map(drop));
        alter(0)?;
        let tables = objects.iter().filter(|object| object.kind == "table");
        refuse(tables.filter_map(|table| Some(table.blame(&self.table(table).err()?))).collect())?;
        alter(1)
    }

    fn table(&self, table: &Object) -> Result<()> {
        // As its statement spells it, since quotes decide its case.
        let name = tokens(&table.sql).get(2).map_or("", |token| token.text);
        let all = format!("SELECT * FROM \"{}\"", table.name.replace('"', "\"\""));
        in_batches(
            |take| self.source.each(&all, &[], take),
            |places, values| {
                let stored = self.run(&format!("INSERT INTO {name} VALUES {places} RETURNING *"), values)?;
                let columns = stored.iter().flat_map(|row| row.0.iter().zip(1..));
                match columns.zip(values).find(|((stored, _), sent)| stored != sent) {
                    Some(((_, column), _)) => Err(Error::Refused(format!(
                        "column {column} holds a value that its type would change"
                    ))),
                    None => Ok(()),
                }
            },
        )?;

        let counted = "SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = $1::text::regclass AND attidentity <> ''";
        for column in self.run(counted, &[Value::Text(name.into())])?.iter().map(|row| row.text(0)) {
            // With AUTOINCREMENT, the numbers of deleted rows are not used again.
            let last = self
                .source
                .find::<i64>("SELECT seq FROM sqlite_sequence WHERE name = ?1", values![table.name]);
            let last = last.ok().flatten().unwrap_or(0);
            for next in self.run(&format!("SELECT greatest(max({column}), {last}) + 1 FROM {name}"), &[])? {
                self.run(
                    &format!("ALTER TABLE {name} ALTER {column} RESTART WITH {}", next.get::<i64>(0)?),
                    &[],
                )?;
            }
        }
        Ok(())
    }
}

/// Hands the rows of `source` to `insert` many at a time: as what follows `VALUES`, and its parameters.
fn in_batches(
    source: impl FnOnce(&mut dyn FnMut(db::Row) -> Result<()>) -> Result<u64>,
    insert: impl Fn(&str, &[Value]) -> Result<()>,
) -> Result<()> {
    let (mut places, mut values, mut bytes) = (Vec::new(), Vec::new(), 0);
    source(&mut |db::Row(row)| {
        bytes += row.iter().map(|value| db::borrow(value).as_bytes().map_or(0, <[u8]>::len)).sum::<usize>();
        places.push(format!(
            "({})",
            Vec::from_iter((1..=row.len()).map(|column| format!("${}", values.len() + column))).join(",")
        ));
        values.extend(row);
        if bytes > BATCH_BYTES || values.len() > BATCH_VALUES {
            bytes = 0;
            insert(&std::mem::take(&mut places).join(","), &std::mem::take(&mut values))?;
        }
        Ok(())
    })?;
    if values.is_empty() { Ok(()) } else { insert(&places.join(","), &values) }
}
