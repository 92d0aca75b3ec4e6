//! The server's own named values, such as keys and certificates, and leases on work that one node does for all.

use std::collections::BTreeMap;
use std::time::Duration;

use rusqlite::params;

use crate::{Result, Store, now};

impl Store {
    /// Those whose names begin with `prefix`.
    pub async fn values(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let prefix = prefix.to_owned();
        self.transact(move |db| {
            let mut query =
                db.prepare("SELECT name, value FROM shared WHERE substr(name, 1, length(?1)) = ?1")?;
            Ok(query.query_map([prefix], |row| row.try_into())?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// `None` deletes it.
    pub async fn set_value(&self, name: String, value: Option<String>) -> Result<()> {
        self.transact(move |db| {
            match value {
                Some(value) => db.execute("REPLACE INTO shared VALUES (?, ?)", [name, value])?,
                None => db.execute("DELETE FROM shared WHERE name = ?", [name])?,
            };
            Ok(())
        })
        .await
    }

    /// Stores it unless there is one already, and returns whichever is stored.
    pub async fn offer_value(&self, name: String, value: String) -> Result<String> {
        let offer =
            "INSERT INTO shared VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value RETURNING value";
        self.transact(move |db| Ok(db.query_row(offer, [name, value], |row| row.get(0))?)).await
    }

    /// Takes or extends this node's lease. False while another node has it.
    pub async fn lease(&self, name: String, time: Duration) -> Result<bool> {
        let take = "REPLACE INTO leases VALUES (?, '', ?)";
        self.transact(move |db| Ok(db.execute(take, params![name, now() + time.as_secs() as i64])? > 0)).await
    }
}
