//! An app's secrets. No error here has a value in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_core::data::Data;
use rusqlite::{Transaction, params};

use crate::{AppData, Error, Result, blobs};

const MAX_SECRETS: usize = 256;
/// Each log entry is searched for each.
const MAX_LINES: usize = 1000;
const MAX_NAME: usize = 256;
const MAX_VALUE: usize = 8 * 1024;

impl AppData {
    /// Makes [`Data::secrets`] what is stored.
    pub async fn load_secrets(self: &Arc<Self>) -> Result<()> {
        self.change_secrets(|_, _| Ok(())).await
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
                "REPLACE INTO secrets VALUES (?, ?, ?, ?)",
                params![data.tenant, data.app, name, value],
            )?;
            blobs::check_budget(db, &data.tenant, budget)
        })
        .await
    }

    /// Leaves one that exists as it is.
    pub async fn offer_secret(self: &Arc<Self>, name: String, value: String) -> Result<()> {
        let insert = "INSERT OR IGNORE INTO secrets VALUES (?, ?, ?, ?)";
        self.change_secrets(move |db, data| {
            Ok(db.execute(insert, [&data.tenant, &data.app, &name, &value]).map(drop)?)
        })
        .await
    }

    /// False if there is none of that name.
    pub async fn remove_secret(self: &Arc<Self>, name: String) -> Result<bool> {
        let delete = "DELETE FROM secrets WHERE tenant = ? AND app = ? AND name = ?";
        self.change_secrets(move |db, data| Ok(db.execute(delete, [&data.tenant, &data.app, &name])? > 0))
            .await
    }

    async fn change_secrets<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Transaction, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // So that what guests see changes in the order of the commits.
        let (data, _turn) = (self.clone(), self.changing.lock().await);
        let stored = self.store.transact(move |db| {
            data.check_present()?;
            let value = change(db, &data)?;
            let mut query =
                db.prepare_cached("SELECT name, value FROM secrets WHERE tenant = ? AND app = ?")?;
            let secrets: BTreeMap<_, _> = query
                .query_map([&data.tenant, &data.app], |row| row.try_into())?
                .collect::<rusqlite::Result<_>>()?;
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
