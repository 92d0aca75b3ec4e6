//! What outlives an app's versions, and the app itself: its data and its secrets.

use std::sync::Arc;

use hostler_store::AppData;

use super::Control;
use crate::manifest::names;
use crate::tenants::DEFAULT;
use crate::{AppId, Caller, Problem};

impl Control {
    /// The caller's own app of that name, deployed or not. Unlike [`Self::find`] it never guesses at another tenant's, which
    /// would get the operator's secrets or lose its data.
    pub fn find_or_name(&self, caller: &Caller, name: &str) -> Result<AppId, Problem> {
        Ok(AppId::new(caller.name().unwrap_or(DEFAULT), &names::given(name)?))
    }

    /// The same, if it is deployed or has left data or secrets.
    pub async fn find_keeper(&self, caller: &Caller, name: &str) -> Result<AppId, Problem> {
        let (id, keepers) = (self.find_or_name(caller, name)?, self.store.keepers().await?);
        if !keepers.iter().any(|(tenant, app)| AppId::new(tenant, app) == id) {
            self.find(&Caller::tenant(&id.tenant)?, name)?;
        }
        Ok(id)
    }

    /// For its secrets, backups and restores.
    pub fn data(&self, id: &AppId) -> Result<Arc<AppData>, Problem> {
        self.host.table.load().tenant(&id.tenant)?;
        Ok(self.store.data(&id.tenant, &id.name))
    }

    /// Running guests see it at once.
    pub async fn set_secret(&self, id: &AppId, name: String, value: String) -> Result<(), Problem> {
        let budget = self.host.table.load().tenant(&id.tenant)?.terms.storage_budget();
        Ok(self.data(id)?.set_secret(name, value, budget).await?)
    }

    /// Removes the app if it is there, and deletes its data and its secrets.
    pub async fn purge(&self, id: &AppId) -> Result<(), Problem> {
        self.in_turn(async || {
            if self.held(id).is_ok() {
                self.remove_now(id).await?;
            }
            self.data(id)?.purge().await?;
            self.catch_up().await
        })
        .await
    }
}
