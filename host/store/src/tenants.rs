//! Tenants. Everything that one owns is deleted with it, so a name that is used again inherits nothing.

use crate::db::values;
use crate::{Kind, Result, Store, now};

#[derive(Debug)]
pub struct Tenant {
    pub name: String,
    /// What the operator has set for it, in TOML.
    pub terms: String,
}

impl Store {
    /// All of them, or only the one of this name.
    pub async fn tenants(&self, name: Option<String>) -> Result<Vec<Tenant>> {
        let query = "SELECT name, terms FROM tenants WHERE name = coalesce(?1, name)";
        self.read(move |db| {
            db.all(query, values![name], |row| Ok(Tenant { name: row.get(0)?, terms: row.get(1)? }))
        })
        .await
    }

    pub async fn save_tenant(&self, Tenant { name, terms }: Tenant) -> Result<()> {
        let save = "INSERT INTO tenants VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET terms = ?3";
        self.change((Kind::Tenant, &name.clone(), ""), move |db| {
            db.execute(save, values![name, now(), terms]).map(drop)
        })
        .await
    }

    pub async fn remove_tenant(&self, name: String) -> Result<()> {
        let gone = name.clone();
        self.change((Kind::TenantRemoved, &name, ""), move |db| {
            db.execute("DELETE FROM tenants WHERE name = ?1", values![gone])
        })
        .await?;
        self.vaults.disown(&name);
        self.remove_orphans().await
    }
}
