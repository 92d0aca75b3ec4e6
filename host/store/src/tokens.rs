//! Admin tokens. Only their digests are stored; they are long and random, so a fast hash is enough.

use hostler_core::disk::digest;
use rusqlite::{OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};

use crate::{Result, Store, now};

#[derive(Debug, Serialize, Deserialize)]
pub struct Token {
    /// `None` for the operator's.
    pub tenant: Option<String>,
    pub name: String,
    /// Seconds since 1970.
    pub created: i64,
}

fn token(row: &Row) -> rusqlite::Result<Token> {
    Ok(Token { tenant: row.get("tenant")?, name: row.get("name")?, created: row.get("created")? })
}

impl Store {
    /// False if the name is taken.
    pub async fn add_token(&self, tenant: Option<String>, name: String, secret: &str) -> Result<bool> {
        let (add, digest) = ("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?)", digest(secret.as_bytes()));
        self.transact(move |db| Ok(db.execute(add, params![tenant, name, digest, now()])? > 0)).await
    }

    /// False if there is no such token.
    pub async fn revoke_token(&self, tenant: Option<String>, name: String) -> Result<bool> {
        let delete = "DELETE FROM tokens WHERE tenant IS ? AND name = ?";
        self.transact(move |db| Ok(db.execute(delete, params![tenant, name])? > 0)).await
    }

    pub async fn find_token(&self, secret: &str) -> Result<Option<Token>> {
        let digest = digest(secret.as_bytes());
        self.transact(|db| {
            Ok(db.query_row("SELECT * FROM tokens WHERE digest = ?", [digest], token).optional()?)
        })
        .await
    }

    /// One tenant's, or with `None`, everyone's.
    pub async fn tokens(&self, tenant: Option<String>) -> Result<Vec<Token>> {
        self.transact(|db| {
            let mut query =
                db.prepare("SELECT * FROM tokens WHERE ?1 IS NULL OR tenant = ?1 ORDER BY tenant, name")?;
            Ok(query.query_map([tenant], token)?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }
}
