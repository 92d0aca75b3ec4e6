//! Which nodes there are, and how far each has come.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Fleet;
use crate::{Error, Result};

/// What a node says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    pub version: String,
    /// A digest of the operator's settings that decide what apps may do and where they answer.
    pub settings: String,
    /// The last change that it has taken in.
    pub revision: i64,
    /// The apps that it does not serve as they are stored, with the reason if it has tried.
    pub behind: BTreeMap<String, Option<String>>,
}

impl Fleet {
    /// How often a node reports. One that has missed three reports is no longer listed.
    pub const PULSE: Duration = Duration::from_secs(2);

    pub async fn report(&self, node: &Node) -> Result<()> {
        let report = serde_json::to_string(node).map_err(|error| Error::Refused(error.to_string()))?;
        let save = "WITH gone AS (DELETE FROM nodes WHERE id IN (
                        SELECT id FROM nodes WHERE id <> $1 AND seen < now() - interval '1 day' FOR UPDATE SKIP LOCKED
                    ))
                    INSERT INTO nodes VALUES ($1, now(), $2) ON CONFLICT (id) DO UPDATE SET seen = now(), report = $2";
        self.state.query(save, &[&self.node, &report]).await.map(drop)
    }

    pub async fn leave(&self) -> Result<()> {
        self.state.query("DELETE FROM nodes WHERE id = $1", &[&self.node]).await.map(drop)
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let query = "SELECT report FROM nodes WHERE seen > now() - make_interval(secs => $1)";
        let rows = self.state.query(query, &[&(3.0 * Self::PULSE.as_secs_f64())]).await?;
        let read = |row: &tokio_postgres::Row| {
            serde_json::from_str(row.try_get(0)?).map_err(|error| Error::Damaged(error.to_string()))
        };
        let mut nodes: Vec<Node> = rows.iter().map(read).collect::<Result<_>>()?;
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }
}
