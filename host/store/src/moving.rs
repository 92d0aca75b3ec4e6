//! Moves a single node's state into PostgreSQL.

use std::sync::Arc;

use crate::data::postgres::Arrival;
use crate::db::Db;
use crate::{Backend, Error, Kind, Result, Store};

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
    /// Copies everything to an empty fleet in one transaction, or else nothing. This store stays as it is, and nobody may be
    /// using either.
    pub async fn move_to(&self, target: &Self) -> Result<()> {
        let (Backend::Sqlite(source), Some(fleet)) = (&self.backend, target.fleet()) else {
            return Err(Error::Refused("a move is from SQLite to PostgreSQL".into()));
        };
        target.read(check_empty).await?;
        if let Some(node) = fleet.nodes().await?.first() {
            return Err(Error::Refused(format!(
                "the node {} is using the database\n  = stop it first",
                node.name
            )));
        }
        let folders = "SELECT id, tenant || '/' || app FROM folders ORDER BY 2";
        let folders: Vec<(i64, String)> =
            self.read(|db| db.all(folders, &[], |row| Ok((row.get(0)?, row.get(1)?)))).await?;
        let (mut arrivals, mut reasons) = (Vec::new(), Vec::new());
        for (id, app) in folders {
            match Arrival::prepare(fleet, self.apps.join(id.to_string())).await {
                Ok(arrival) => arrivals.push((id, arrival)),
                Err(error) => {
                    reasons.extend(error.to_string().lines().map(|line| format!("\n  {app}: {line}")))
                }
            }
        }
        let (arrivals, source) = (Arc::new(arrivals), source.clone().lock_owned().await);
        let moved = if reasons.is_empty() {
            let arrivals = arrivals.clone();
            target.change((Kind::Values, "", ""), move |db| copy(&Db::Sqlite(&source), db, &arrivals)).await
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
        target.remove_orphans().await.and(moved)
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
