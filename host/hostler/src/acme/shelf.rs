//! What the fleet stores for one CA, and this node's copy of it.
//!
//! Under `acme/DIGEST/` are `account`, `names/NAME` and `pem/NAME`. A name's record is small and is read at every
//! change; its key and chain are read only when the record tells of new ones.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use hostler_store::Store;
use hostler_transport::Certificate;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::Acme;
use super::policy::{Life, Record, Records};
use crate::Problem;

/// It only has to cover the start of some orders. From then on their records keep other nodes off.
const LEASE: Duration = Duration::from_secs(20);
/// With more new certificates than this, one query reads them all.
const FEW: usize = 16;

#[derive(Deserialize, Serialize)]
pub struct Registration {
    pub credentials: instant_acme::AccountCredentials,
    /// So that a node can answer a challenge without asking the CA for anything.
    pub thumbprint: String,
}

pub struct Shelf {
    store: Store,
    prefix: String,
    acme: Arc<Acme>,
    /// `None` for one that is stored and cannot be used.
    loaded: Mutex<HashMap<String, (Life, Option<Certificate>)>>,
}

impl Shelf {
    pub fn new(store: Store, acme: Arc<Acme>) -> Self {
        let prefix =
            format!("acme/{}/", &hostler_core::disk::digest(acme.options.directory.as_bytes())[..16]);
        Self { store, prefix, acme, loaded: Mutex::default() }
    }

    /// The values whose keys begin with `start`, by the rest of the key.
    async fn under(&self, start: &str) -> Result<BTreeMap<String, String>, Problem> {
        let start = format!("{}{start}", self.prefix);
        let values = self.store.values(&start).await?.into_iter();
        Ok(values.filter_map(|(key, value)| Some((key.strip_prefix(&start)?.into(), value))).collect())
    }

    async fn get(&self, key: &str) -> Result<Option<String>, Problem> {
        Ok(self.under(key).await?.remove(""))
    }

    async fn set(&self, key: &str, value: Option<String>) -> Result<(), Problem> {
        Ok(self.store.set_value(format!("{}{key}", self.prefix), value).await?)
    }

    pub async fn lease(&self) -> Result<bool, Problem> {
        Ok(self.store.lease(format!("{}orders", self.prefix), LEASE).await?)
    }

    /// `None` too for one that cannot be read.
    pub async fn registration(&self) -> Result<Option<Registration>, Problem> {
        Ok(self.get("account").await?.and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// Returns the one that the fleet uses, which another node may have stored first.
    pub async fn register(&self, own: &Registration) -> Result<Registration, Problem> {
        let (key, own) =
            (format!("{}account", self.prefix), serde_json::to_string(own).map_err(Problem::of)?);
        let Ok(stored) = serde_json::from_str(&self.store.offer_value(key, own).await?) else {
            self.forget_registration().await?;
            return Err(Problem::new("the stored account was damaged, so the next order makes a new one"));
        };
        Ok(stored)
    }

    pub async fn forget_registration(&self) -> Result<(), Problem> {
        self.set("account", None).await
    }

    /// The record goes last, since it is what tells the nodes of the certificate.
    pub async fn save(&self, name: &str, record: &Record, pem: Option<&str>) -> Result<(), Problem> {
        if let Some(pem) = pem {
            self.set(&format!("pem/{name}"), Some(pem.into())).await?;
        }
        self.set(&format!("names/{name}"), Some(serde_json::to_string(record).map_err(Problem::of)?)).await
    }

    pub async fn forget(&self, name: &str) -> Result<(), Problem> {
        self.set(&format!("pem/{name}"), None).await?;
        self.set(&format!("names/{name}"), None).await
    }

    /// Makes this node serve the stored certificates and answer the stored challenges. After an error it still serves
    /// what it did.
    pub async fn load(&self) -> Result<Records, Problem> {
        let mut loaded = self.loaded.lock().await;
        let records = self.under("names/").await?.into_iter();
        let mut records: Records =
            records.map(|(name, json)| (name, serde_json::from_str(&json).unwrap_or_default())).collect();
        let lives = records.iter().filter_map(|(name, record)| Some((name, record.life?)));
        let news =
            Vec::from_iter(lives.filter(|(name, life)| loaded.get(*name).is_none_or(|(old, _)| old != life)));
        let mut all = if news.len() > FEW { self.under("pem/").await? } else { BTreeMap::new() };
        for (name, life) in news {
            let pem = match all.remove(name) {
                Some(pem) => pem,
                None => self.get(&format!("pem/{name}")).await?.unwrap_or_default(),
            };
            let certificate = Certificate::from_pem(&pem)
                .inspect_err(|error| tracing::warn!("the stored certificate for {name} is damaged: {error}"));
            loaded.insert(name.clone(), (life, certificate.ok()));
            // A start may have thousands of keys to parse.
            tokio::task::coop::consume_budget().await;
        }
        loaded.retain(|name, (_, certificate)| {
            let record = records.get_mut(name);
            let is_kept = record.is_some();
            // A damaged one is as good as expired.
            if let Some(record) = record.filter(|record| certificate.is_none() && record.tries == 0) {
                (record.life, record.rests_until) = (Some(Life::default()), 0);
            }
            is_kept
        });
        let usable = loaded.iter().filter_map(|(name, (_, it))| Some((name.clone(), it.clone()?)));
        self.acme.issued.set_certificates(usable);

        let proofs = records.iter().filter_map(|(name, record)| Some((name.clone(), record.proof?)));
        self.acme.issued.set_proofs(proofs).map_err(Problem::of)?;
        let thumbprint = self.registration().await?.map(|registration| registration.thumbprint);
        self.acme.answers.set(thumbprint, records.keys().cloned().collect());
        Ok(records)
    }
}
