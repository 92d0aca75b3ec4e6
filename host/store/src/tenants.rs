//! Tenants. Everything that one owns is deleted with it, so a name that is used again inherits nothing.

use rusqlite::params;

use crate::{Result, Store, now};

#[derive(Debug)]
pub struct Tenant {
    pub name: String,
    /// What the operator has set for it, in TOML.
    pub terms: String,
}

impl Store {
    pub async fn tenants(&self) -> Result<Vec<Tenant>> {
        self.transact(|db| {
            let mut query = db.prepare("SELECT name, terms FROM tenants")?;
            let tenants = query.query_map([], |row| Ok(Tenant { name: row.get(0)?, terms: row.get(1)? }))?;
            Ok(tenants.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    pub async fn save_tenant(&self, Tenant { name, terms }: Tenant) -> Result<()> {
        let save = "INSERT INTO tenants VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET terms = ?3";
        self.transact(move |db| Ok(db.execute(save, params![name, now(), terms]).map(drop)?)).await
    }

    pub async fn remove_tenant(&self, name: String) -> Result<()> {
        let vaults = self.vaults.clone();
        self.transact(move |db| {
            db.execute("DELETE FROM tenants WHERE name = ?", [&name])?;
            vaults.disown(&name);
            Ok(())
        })
        .await?;
        self.remove_orphans().await
    }
}
