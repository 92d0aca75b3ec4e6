//! Admin tokens. Only their digests are stored; they are long and random, so a fast hash is enough.

use hostler_core::disk::digest;
use serde::{Deserialize, Serialize};

use crate::db::{Row, values};
use crate::{Result, Store, now};

#[derive(Debug, Serialize, Deserialize)]
pub struct Token {
    /// `None` for the operator's.
    pub tenant: Option<String>,
    pub name: String,
    /// Seconds since 1970.
    pub created: i64,
}

fn token(row: Row) -> Result<Token> {
    Ok(Token { tenant: row.get(0)?, name: row.get(1)?, created: row.get(2)? })
}

impl Store {
    /// False if the name is taken.
    pub async fn add_token(&self, tenant: Option<String>, name: String, secret: &str) -> Result<bool> {
        let (add, digest) =
            ("INSERT INTO tokens VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING", digest(secret.as_bytes()));
        self.write(move |db| Ok(db.execute(add, values![tenant, name, digest, now()])? > 0)).await
    }

    /// False if there is no such token.
    pub async fn revoke_token(&self, tenant: Option<String>, name: String) -> Result<bool> {
        let delete = "DELETE FROM tokens WHERE tenant IS NOT DISTINCT FROM ?1 AND name = ?2";
        self.write(move |db| Ok(db.execute(delete, values![tenant, name])? > 0)).await
    }

    pub async fn find_token(&self, secret: &str) -> Result<Option<Token>> {
        let (query, digest) =
            ("SELECT tenant, name, created FROM tokens WHERE digest = ?1", digest(secret.as_bytes()));
        self.read(move |db| Ok(db.all::<_, Vec<_>>(query, values![digest], token)?.pop())).await
    }

    /// One tenant's, or with `None`, everyone's.
    pub async fn tokens(&self, tenant: Option<String>) -> Result<Vec<Token>> {
        let query = "SELECT tenant, name, created FROM tokens WHERE CAST(?1 AS TEXT) IS NULL OR tenant = ?1
                     ORDER BY tenant NULLS FIRST, name";
        self.read(move |db| db.all(query, values![tenant], token)).await
    }
}
