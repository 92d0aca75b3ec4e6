//! An app's secrets. No error here has a value in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_core::data::Data;

use crate::db::{Db, values};
use crate::{AppData, Error, Kind, Result, blobs};

const MAX_SECRETS: usize = 256;
/// Each log entry is searched for each.
const MAX_LINES: usize = 1000;
const MAX_NAME: usize = 256;
const MAX_VALUE: usize = 8 * 1024;

impl AppData {
    /// Makes [`Data::secrets`] what is stored.
    pub async fn load_secrets(self: &Arc<Self>) -> Result<()> {
        let (data, _turn) = (self.clone(), self.changing.lock().await);
        let secrets = self.store.read(move |db| data.stored_secrets(db)).await?;
        self.secrets().store(secrets.into());
        Ok(())
    }

    fn stored_secrets(&self, db: &Db) -> Result<BTreeMap<String, String>> {
        self.check_present()?;
        let query = "SELECT name, value FROM secrets WHERE tenant = ?1 AND app = ?2";
        db.all(query, values![self.tenant, self.app], |row| Ok((row.get(0)?, row.text(1))))
    }

    pub async fn set_secret(
        self: &Arc<Self>,
        name: String,
        value: String,
        budget: Option<u64>,
    ) -> Result<()> {
        if !(1..=MAX_NAME).contains(&name.len()) || name.contains(char::is_control) || value.len() > MAX_VALUE
        {
            return Err(Error::Refused(format!(
                "a secret has a name of up to {MAX_NAME} bytes of plain text, and a value of up to {MAX_VALUE}"
            )));
        }
        self.change_secrets(move |db, data| {
            db.execute(
                "INSERT INTO secrets VALUES (?1, ?2, ?3, ?4) ON CONFLICT (tenant, app, name) DO UPDATE SET value = ?4",
                values![data.tenant, data.app, name, value],
            )?;
            blobs::check_budget(db, &data.tenant, budget)
        })
        .await
    }

    /// Leaves one that exists as it is.
    pub async fn offer_secret(self: &Arc<Self>, name: String, value: String) -> Result<()> {
        let insert = "INSERT INTO secrets VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
        self.change_secrets(move |db, data| {
            db.execute(insert, values![data.tenant, data.app, name, value]).map(drop)
        })
        .await
    }

    /// False if there is none of that name.
    pub async fn remove_secret(self: &Arc<Self>, name: String) -> Result<bool> {
        let delete = "DELETE FROM secrets WHERE tenant = ?1 AND app = ?2 AND name = ?3";
        self.change_secrets(move |db, data| Ok(db.execute(delete, values![data.tenant, data.app, name])? > 0))
            .await
    }

    async fn change_secrets<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Db, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // So that what guests see changes in the order of the commits.
        let (data, _turn) = (self.clone(), self.changing.lock().await);
        let stored = self.store.change((Kind::Secrets, &self.tenant, &self.app), move |db| {
            let (value, secrets) = (change(db, &data)?, data.stored_secrets(db)?);
            if secrets.len() > MAX_SECRETS
                || secrets.values().flat_map(|value: &String| value.lines()).count() > MAX_LINES
            {
                return Err(Error::Refused(format!(
                    "an app may have {MAX_SECRETS} secrets, with {MAX_LINES} lines in all"
                )));
            }
            Ok((value, secrets))
        });
        let (value, secrets) = stored.await?;
        self.secrets().store(secrets.into());
        Ok(value)
    }
}
