//! Makes and drops apps' databases. Neither can be done in a transaction, so each is listed before it is made, and belongs
//! to a folder only once it is whole.

use std::sync::Arc;

use crate::postgres::{Login, random};
use crate::{Error, Fleet, Result};

pub const ADOPT: &str = "UPDATE databases SET folder = $1, begun = NULL, bytes = greatest(pg_database_size(name) - empty_bytes, 0)
                         WHERE name = $2 AND NOT EXISTS (SELECT FROM databases WHERE folder = $1)";

pub async fn find(fleet: &Fleet, folder: i64) -> Result<Option<Arc<Login>>> {
    let found =
        fleet.keys.query("SELECT name, password FROM databases WHERE folder = $1", &[&folder]).await?;
    found.first().map(|row| Ok(Login { name: row.try_get(0)?, password: row.try_get(1)? }.into())).transpose()
}

pub async fn find_or_make(fleet: &Fleet, folder: i64, tenant: &str, most: u64) -> Result<Arc<Login>> {
    if let Some(login) = find(fleet, folder).await? {
        return Ok(login);
    }
    let own = fleet
        .keys
        .query("SELECT FROM databases JOIN folders ON folder = id WHERE tenant = $1", &[&tenant])
        .await?;
    if own.len() as u64 >= most {
        return Err(Error::Refused(format!(
            "{most} of the tenant's apps have a database, which is its `apps`; purge a removed one"
        )));
    }
    let made = make(fleet).await?;
    // If another node has been quicker, all use that one.
    let adopted = fleet.keys.query(ADOPT, &[&folder, &made.name]).await;
    let login = find(fleet, folder).await?;
    if login.as_ref() != Some(&made) {
        release(fleet, &made).await;
        _ = remove_orphans(fleet).await;
    }
    login.ok_or_else(|| adopted.err().unwrap_or_else(super::replaced))
}

/// One that no folder has yet.
pub async fn make(fleet: &Fleet) -> Result<Arc<Login>> {
    let login = Arc::new(Login { name: format!("hostler_{}", random(10)?), password: random(32)? });
    let Login { name, password } = &*login;
    fleet.keys.query("INSERT INTO databases (name, password) VALUES ($1, $2)", &[name, password]).await?;
    let build = async {
        // The node joins the role so that it may end its queries. The C locale sorts text as SQLite does.
        run(fleet, None, [
            format!("CREATE ROLE {name} LOGIN PASSWORD '{password}' ROLE CURRENT_USER"),
            format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C'"),
            format!("REVOKE ALL ON DATABASE {name} FROM PUBLIC; GRANT CONNECT, CREATE ON DATABASE {name} TO {name}"),
        ]).await?;
        run(fleet, Some(&login), ["CREATE SCHEMA AUTHORIZATION CURRENT_USER".into()]).await?;
        fleet
            .keys
            .query("UPDATE databases SET empty_bytes = pg_database_size(name) WHERE name = $1", &[name])
            .await
    };
    if let Err(error) = build.await {
        tracing::warn!("cannot make a database for an app: {error}");
        release(fleet, &login).await;
        _ = remove_orphans(fleet).await;
        return Err(error);
    }
    Ok(login)
}

/// Lets it be dropped now, unless a folder has it. Otherwise that takes a day.
pub async fn release(fleet: &Fleet, login: &Login) {
    _ = fleet.keys.query("UPDATE databases SET begun = NULL WHERE name = $1", &[&login.name]).await;
}

pub async fn remove_orphans(fleet: &Fleet) -> Result<()> {
    // From a restore that was cut short.
    fleet
        .keys
        .query("DELETE FROM folders WHERE app IS NULL AND made < now() - interval '1 day'", &[])
        .await?;
    let orphans =
        "SELECT name FROM databases WHERE folder IS NULL AND (begun < now() - interval '1 day') IS NOT FALSE";
    for row in fleet.keys.query(orphans, &[]).await? {
        let name: &str = row.try_get(0)?;
        run(
            fleet,
            None,
            [format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"), format!("DROP ROLE IF EXISTS {name}")],
        )
        .await?;
        fleet.keys.query("DELETE FROM databases WHERE name = $1", &[&name]).await?;
    }
    Ok(())
}

async fn run<const N: usize>(fleet: &Fleet, login: Option<&Arc<Login>>, scripts: [String; N]) -> Result<()> {
    let connection = fleet.sql.get(login).await?;
    for script in scripts {
        connection.script(&script).await?;
    }
    connection.keep();
    Ok(())
}
