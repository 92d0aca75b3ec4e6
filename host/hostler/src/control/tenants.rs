//! Making, changing and removing tenants.

use std::sync::Arc;

use http::StatusCode;
use toml::{Table, Value};

use super::{Control, TenantReport};
use crate::manifest::names;
use crate::tenants::{DEFAULT, Tenant};
use crate::{AppId, Problem};

impl Control {
    pub(super) async fn open_tenants(&self) -> Result<(), Problem> {
        self.in_turn(async || {
            let stored = self.store.tenants(None).await?;
            // Those that the host has made for itself, such as the operator's own.
            for name in self
                .host
                .table
                .load_full()
                .tenants
                .keys()
                .filter(|name| stored.iter().all(|it| it.name != **name))
            {
                self.store
                    .save_tenant(hostler_store::Tenant { name: name.clone(), terms: String::new() })
                    .await?;
            }
            for tenant in stored {
                self.take_tenant(tenant).await?;
            }
            Ok(())
        })
        .await
    }

    async fn take_tenant(&self, tenant: hostler_store::Tenant) -> Result<(), Problem> {
        let (mut draft, own): (_, Table) =
            (self.host.draft().await, tenant.terms.parse().map_err(Problem::of)?);
        if draft.table.tenants.get(&tenant.name).is_some_and(|held| *held.own == own) {
            return draft.publish_tenant(&tenant.name).map(drop);
        }
        draft.table.set_tenant(&self.host.stage, &tenant.name, own.into())?;
        draft.publish_tenant(&tenant.name).map(drop)
    }

    /// Puts the stored terms of one tenant, or of all, into force.
    pub(super) async fn take_tenants(&self, name: Option<&String>) -> Result<(), Problem> {
        for tenant in self.store.tenants(name.cloned()).await? {
            let name = tenant.name.clone();
            // It would keep this node from every later change too.
            if let Err(problem) = self.take_tenant(tenant).await {
                tracing::error!("tenant={name} keeps its old terms on this node\n{problem}");
            }
            self.follow_failed(AppId::all_of(&name));
        }
        Ok(())
    }

    /// Makes it if there is none.
    pub(crate) async fn tenant(&self, name: &str) -> Result<Tenant, Problem> {
        let known = self.host.table.load().tenants.get(name).cloned();
        match known {
            Some(tenant) => Ok(tenant),
            None => self.edit_tenant(name, |_| {}).await,
        }
    }

    /// Makes a tenant, or changes its [`Terms`](crate::Terms): each key is set, or with `None`, goes back to what all
    /// tenants have. The change applies at once, to running apps too.
    pub async fn set_tenant(
        self: &Arc<Self>,
        name: &str,
        changes: impl IntoIterator<Item = (String, Option<Value>)>,
    ) -> Result<TenantReport, Problem> {
        let name = names::given(name)?;
        let changes = Vec::from_iter(changes);
        let edit = |own: &mut Table| {
            for (key, value) in changes.iter().cloned() {
                own.remove(&key);
                own.extend(value.map(|value| (key, value)));
            }
        };
        self.edit_tenant(&name, edit).await?;
        // One may have lacked the grant that it has now.
        for held in self.apps_of(&name).into_iter().filter(|held| held.error.is_some()) {
            self.revive(&held.id()).await;
        }
        self.tenant_report(&name).await
    }

    async fn edit_tenant(&self, name: &str, edit: impl Fn(&mut Table)) -> Result<Tenant, Problem> {
        self.in_turn(async || {
            let mut draft = self.host.draft().await;
            let table = &mut draft.table;
            let mut own = table.tenants.get(name).map(|tenant| tenant.own.clone()).unwrap_or_default();
            edit(Arc::make_mut(&mut own));
            table.set_tenant(&self.host.stage, name, own.clone())?;
            let others = table.tenants.iter().map(|(name, tenant)| (name, &*tenant.terms));
            table.tenant(name)?.terms.check_hosts(name, &table.shell.domain, others)?;
            self.store
                .save_tenant(hostler_store::Tenant { name: name.into(), terms: own.to_string() })
                .await?;
            draft.publish_tenant(name)
        })
        .await
    }

    /// Deletes its apps, files, data, secrets, logs and tokens too. Requests in flight finish.
    pub async fn remove_tenant(&self, name: &str) -> Result<(), Problem> {
        let name = names::given(name)?;
        if name == DEFAULT {
            let problem = Problem::new(format!("{DEFAULT:?} is the operator's own tenant"))
                .status(StatusCode::CONFLICT);
            return Err(problem.remedy("remove its apps one by one"));
        }
        self.in_turn(async || {
            self.host.table.load().tenant(&name)?;
            self.store.remove_tenant(name.clone()).await?;
            self.catch_up().await
        })
        .await
    }

    pub(super) async fn drop_tenant(&self, name: &str) {
        let mut draft = self.host.draft().await;
        draft.table.tenants.remove(name);
        draft.table.apps.clone().range(AppId::all_of(name)).for_each(|(id, _)| draft.table.remove(id));
        draft.publish();
        self.apps.lock().retain(|id, _| id.tenant != name);
        self.behind.lock().retain(|id, _| id.tenant != name);
        self.pending.lock().retain(|_, id| id.tenant != name);
    }
}
