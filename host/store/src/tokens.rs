//! Admin tokens. Only their digests are stored; they are long and random, so a fast hash is enough.

use hostler_core::disk::digest;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::{Result, Store, now};

#[derive(Debug, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    /// Seconds since 1970.
    pub created: i64,
}

impl Store {
    /// False if the name is taken.
    pub async fn add_token(&self, name: String, secret: &str) -> Result<bool> {
        let digest = digest(secret.as_bytes());
        self.transact(move |db| {
            Ok(db.execute("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?)", params![name, digest, now()])? > 0)
        })
        .await
    }

    /// False if there is no such token.
    pub async fn revoke_token(&self, name: String) -> Result<bool> {
        self.transact(|db| Ok(db.execute("DELETE FROM tokens WHERE name = ?", [name])? > 0)).await
    }

    pub async fn is_token(&self, secret: &str) -> Result<bool> {
        let digest = digest(secret.as_bytes());
        self.transact(|db| Ok(db.prepare("SELECT 1 FROM tokens WHERE digest = ?")?.exists([digest])?)).await
    }

    pub async fn tokens(&self) -> Result<Vec<Token>> {
        self.transact(|db| {
            let mut query = db.prepare("SELECT name, created FROM tokens ORDER BY name")?;
            let tokens = query.query_map([], |row| Ok(Token { name: row.get(0)?, created: row.get(1)? }))?;
            Ok(tokens.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }
}
