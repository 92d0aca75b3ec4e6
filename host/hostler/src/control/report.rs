//! What each caller may see of apps and tenants.

use std::sync::Arc;

use hostler_core::Usage;
use hostler_core::log::Log;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::{Control, Held, Reach};
use crate::problem::list;
use crate::tenants::DEFAULT;
use crate::{AppId, Caller, Problem};

/// An app as the admin API reports it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub app: hostler_store::App,
    pub urls: Vec<String>,
    pub usage: Arc<Usage>,
    pub error: Option<String>,
    /// After a deploy, a promotion or a rollback in a fleet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Reach>,
}

impl Report {
    pub fn id(&self) -> AppId {
        AppId::new(&self.app.tenant, &self.app.name)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TenantReport {
    pub name: String,
    pub apps: Portion,
    pub memory: Portion,
    pub requests: Portion,
    pub connections: Portion,
    pub storage: Portion,
    pub data: Portion,
    pub hosts: Vec<String>,
    /// What the operator has set for this tenant alone. Layers may have secrets, so a tenant is not shown it.
    pub terms: toml::Table,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Portion {
    pub used: u64,
    pub budget: u64,
}

pub(super) fn unknown(name: &str) -> Problem {
    Problem::new(format!("no app is named {name:?}")).status(StatusCode::NOT_FOUND)
}

impl Control {
    /// The app that a caller means by a name. For the operator that is its own, or else the only one of any tenant's.
    pub fn find(&self, caller: &Caller, name: &str) -> Result<AppId, Problem> {
        let (apps, own) = (self.apps.lock(), AppId::new(caller.name().unwrap_or(DEFAULT), name));
        if apps.contains_key(&own) {
            return Ok(own);
        }
        let visible = || apps.keys().filter(|id| caller.name().is_none_or(|tenant| id.tenant == tenant));
        match &Vec::from_iter(visible().filter(|id| id.name == own.name))[..] {
            [] => Err(unknown(name).remedy(format!("the apps are {}", list(visible().map(|id| &id.name))))),
            [only] => Ok(AppId::clone(only)),
            several => {
                let problem =
                    format!("{} each have an app named {name:?}", list(several.iter().map(|id| &id.tenant)));
                Err(Problem::new(problem).remedy("choose one with --tenant").status(StatusCode::CONFLICT))
            }
        }
    }

    pub fn reports(&self, caller: &Caller) -> Vec<Report> {
        let apps = match caller.name() {
            Some(tenant) => self.apps_of(tenant),
            None => self.apps.lock().values().cloned().collect(),
        };
        apps.into_iter().map(|held| self.describe(held)).collect()
    }

    pub(crate) fn usages(&self, caller: &Caller) -> Vec<(AppId, Arc<Usage>)> {
        let apps = self.apps.lock();
        let visible = apps.iter().filter(|(id, _)| caller.name().is_none_or(|tenant| id.tenant == tenant));
        visible.map(|(id, held)| (id.clone(), held.ledger.usage.clone())).collect()
    }

    pub fn report(&self, id: &AppId) -> Result<Report, Problem> {
        Ok(self.describe(self.held(id)?))
    }

    fn describe(&self, held: Held) -> Report {
        let id = held.id();
        let error = held
            .error
            .or_else(|| self.behind.lock().get(&id)?.clone())
            .or_else(|| self.host.table.load().apps.get(&id)?.suspension.clone());
        Report {
            urls: self.host.urls(&id),
            app: held.record,
            usage: held.ledger.usage,
            error,
            nodes: Vec::new(),
        }
    }

    pub fn log(&self, id: &AppId) -> Result<Arc<Log>, Problem> {
        Ok(self.held(id)?.ledger.log)
    }

    pub async fn tenant_reports(&self, caller: &Caller) -> Result<Vec<TenantReport>, Problem> {
        if let Some(name) = caller.name() {
            return Ok(vec![TenantReport { terms: toml::Table::new(), ..self.tenant_report(name).await? }]);
        }
        let mut reports = Vec::new();
        for name in Vec::from_iter(self.host.table.load_full().tenants.keys().cloned()) {
            match self.tenant_report(&name).await {
                Err(removed) if removed.status == StatusCode::NOT_FOUND => {}
                report => reports.push(report?),
            }
        }
        Ok(reports)
    }

    pub(super) async fn tenant_report(&self, name: &str) -> Result<TenantReport, Problem> {
        self.host.table.load().tenant(name)?;
        let (stored, data) =
            (self.store.stored_bytes(name.into()).await?, self.store.data_bytes(name).await?);
        let table = self.host.table.load();
        let tenant = table.tenant(name)?;
        let (account, terms) = (&tenant.account, &tenant.terms);
        let apps = self.apps.lock().range(AppId::all_of(name)).count() as u64;
        Ok(TenantReport {
            name: name.into(),
            apps: Portion { used: apps, budget: terms.apps.into() },
            memory: Portion { used: account.sandbox.memory.used(), budget: terms.memory.as_u64() },
            requests: Portion { used: account.requests.used(), budget: terms.requests.into() },
            connections: Portion { used: account.connections.used(), budget: terms.connections.into() },
            storage: Portion { used: stored, budget: terms.storage.as_u64() },
            data: Portion { used: data, budget: terms.data.as_u64() },
            hosts: terms.hosts.clone(),
            terms: toml::Table::clone(&tenant.own),
        })
    }
}
