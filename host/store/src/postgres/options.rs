//! Where a fleet's database is.

use serde::Deserialize;

#[derive(Clone, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DatabaseOptions {
    /// `postgres://…`. Without it, the server is a single node on SQLite.
    pub url: Option<String>,
    /// The most that this node opens. Default 24, so that four nodes fit PostgreSQL's own default.
    pub connections: u16,
}

impl Default for DatabaseOptions {
    fn default() -> Self {
        Self { url: None, connections: 24 }
    }
}
