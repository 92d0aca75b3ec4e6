//! Moves a single node's state into PostgreSQL.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;

use crate::data::postgres::Arrival;
use crate::db::Db;
use crate::{Error, Kind, Result, Store, schema};

/// Each after those that it refers to.
const TABLES: [&str; 10] =
    ["tenants", "contents", "blobs", "apps", "versions", "files", "tokens", "folders", "secrets", "shared"];

fn check_empty(db: &Db) -> Result<()> {
    for table in ["apps", "folders", "secrets", "tokens", "tenants OFFSET 1"] {
        if db.find::<u8>(&format!("SELECT 1 FROM {table} LIMIT 1"), &[])?.is_some() {
            return Err(Error::Refused(
                "the database has a fleet's state already\n  = move into an empty one".into(),
            ));
        }
    }
    Ok(())
}

impl Store {
    /// Copies all of a single node's state, and `values`, to this empty fleet in one transaction, or else nothing. The
    /// node's `folder` stays as it is, and nobody may be using either.
    pub async fn move_from(&self, folder: &Path, values: BTreeMap<String, String>) -> Result<()> {
        let fleet =
            self.fleet().ok_or_else(|| Error::Refused("a move is from SQLite to PostgreSQL".into()))?;
        self.read(check_empty).await?;
        if let Some(node) = fleet.nodes().await?.first() {
            return Err(Error::Refused(format!(
                "the node {} is using the database\n  = stop it first",
                node.name
            )));
        }
        let (scratch, file) = (tempfile::tempdir_in(folder)?, folder.join("hostler.db"));
        let migrated = scratch.path().join("hostler.db");
        // A copy is migrated, so that the release which wrote the state can still open it.
        let open = move || {
            Connection::open(file)?.execute("VACUUM INTO ?", [migrated.to_str()])?;
            let mut source = Connection::open(migrated)?;
            schema::prepare(&mut source)?;
            source.execute("DELETE FROM folders WHERE app IS NULL", [])?;
            values.iter().try_for_each(|(name, value)| {
                source.execute("REPLACE INTO shared VALUES (?, ?)", [name, value]).map(drop)
            })?;
            let folders = "SELECT id, tenant || '/' || app FROM folders ORDER BY 2";
            let folders: Vec<(i64, String)> =
                Db::Sqlite(&source).all(folders, &[], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok::<_, Error>((source, folders))
        };
        let (source, folders) = tokio::task::spawn_blocking(open).await??;
        let (mut arrivals, mut reasons) = (Vec::new(), Vec::new());
        for (id, app) in folders {
            match Arrival::prepare(fleet, folder.join("apps").join(id.to_string())).await {
                Ok(arrival) => arrivals.push((id, arrival)),
                Err(error) => {
                    reasons.extend(error.to_string().lines().map(|line| format!("\n  {app}: {line}")))
                }
            }
        }
        let arrivals = Arc::new(arrivals);
        let moved = if reasons.is_empty() {
            let arrivals = arrivals.clone();
            self.change((Kind::Values, "", ""), move |db| copy(&Db::Sqlite(&source), db, &arrivals)).await
        } else {
            let remedy = "change or drop these, or purge the app";
            Err(Error::Refused(format!(
                "nothing was moved, since this cannot be:{}\n  = {remedy}",
                reasons.concat()
            )))
        };
        for (_, arrival) in arrivals.iter() {
            arrival.release(fleet).await;
        }
        self.remove_orphans().await.and(moved)
    }
}

fn copy(source: &Db, target: &Db, arrivals: &[(i64, Arrival)]) -> Result<()> {
    check_empty(target)?;
    // A node that has run on the empty database has left its own tenant and keys.
    target.script("DELETE FROM tenants; DELETE FROM contents; DELETE FROM shared")?;
    for table in TABLES {
        source.each(&format!("SELECT * FROM {table}"), &[], |row| {
            let values = row.values();
            let places = Vec::from_iter((1..=values.len()).map(|number| format!("?{number}"))).join(", ");

            target.execute(&format!("INSERT INTO {table} VALUES ({places})"), &values).map(drop)
        })?;
    }
    // A fleet serves only what is deployed.
    target.execute("UPDATE apps SET is_deployed = TRUE", &[])?;
    target.script("SELECT setval(pg_get_serial_sequence('apps', 'id'), max(id)) FROM apps")?;
    arrivals.iter().try_for_each(|(folder, arrival)| arrival.settle(target, *folder))
}
