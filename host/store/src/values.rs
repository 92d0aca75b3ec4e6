//! The server's own named values, such as keys and certificates, and leases on work that one node does for all.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::db::values;
use crate::{Kind, Result, Store};

impl Store {
    /// Those whose names begin with `prefix`.
    pub async fn values(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let (query, prefix) =
            ("SELECT name, value FROM shared WHERE substr(name, 1, length(?1)) = ?1", prefix.to_owned());
        self.read(move |db| db.all(query, values![prefix], |row| Ok((row.get(0)?, row.get(1)?)))).await
    }

    /// `None` deletes it.
    pub async fn set_value(&self, name: String, value: Option<String>) -> Result<()> {
        self.change((Kind::Values, "", ""), move |db| {
            db.execute("DELETE FROM shared WHERE name = ?1", values![name])?;
            value.map_or(Ok(()), |value| {
                db.execute("INSERT INTO shared VALUES (?1, ?2)", values![name, value]).map(drop)
            })
        })
        .await
    }

    /// Stores it unless there is one already, and returns whichever is stored.
    pub async fn offer_value(&self, name: String, value: String) -> Result<String> {
        let offer =
            "INSERT INTO shared VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET name = ?1 RETURNING value";
        self.change((Kind::Values, "", ""), move |db| db.one(offer, values![name, value])).await
    }

    /// Takes or extends this node's lease. False while another node has it.
    pub async fn lease(&self, name: String, time: Duration) -> Result<bool> {
        let take = "INSERT INTO leases VALUES (?1, ?2, ?3)
                    ON CONFLICT (name) DO UPDATE SET holder = ?2, until = ?3 WHERE leases.holder = ?2 OR leases.until < ?4";
        let node = self.node();
        self.write(move |db| {
            let now = db.now()?;
            Ok(db.execute(take, values![name, node, now + time.as_secs() as i64, now])? > 0)
        })
        .await
    }
}
