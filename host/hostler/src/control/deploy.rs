//! The changes to one app: deploy, promote, roll back and remove.

use std::sync::Arc;

use bytes::Bytes;
use hostler_store::{self as store, Canary, Rights, Status};
use http::StatusCode;

use super::{Control, Held, Report};
use crate::egress::Guard;
use crate::tenants::{DEFAULT, Tenant};
use crate::{AppId, Bundle, Caller, Problem, Version};

/// Where a version comes from.
#[derive(Clone, PartialEq)]
pub enum Origin {
    Deploy(Option<Canary>),
    /// A folder beside the server. The app lasts only until a start that does not name it.
    Folder,
}

/// A deploy's place among those that are being built.
struct Ticket<'a>(&'a Control, u64);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.pending.lock().remove(&self.1);
    }
}

fn conflict(problem: String, remedy: &str) -> Problem {
    Problem::new(problem).remedy(remedy).status(StatusCode::CONFLICT)
}

impl Control {
    /// A tenant's deploy is its own, whatever tenant the manifest names. The operator's makes the tenant if
    /// there is none.
    pub async fn deploy(
        self: &Arc<Self>,
        caller: &Caller,
        bundle: &Bundle,
        origin: Origin,
    ) -> Result<Report, Problem> {
        if caller.rights == Rights::Tenant && self.host.config.compile.program.is_none() {
            let problem = Problem::new(
                "a tenant's component may be compiled only in a child process, which can be stopped",
            );
            return Err(
                problem.remedy("set `config.compile.program` to what `hostler::act_as_compiler()` returns")
            );
        }
        let mut manifest = bundle.manifest().await?;
        manifest.tenant = caller.name().map_or(manifest.tenant, Into::into);
        let (id, files, rights) = (manifest.id(), bundle.listing(), caller.rights);
        self.refresh().await?;
        let ticket = Ticket(self, self.host.next_rank());
        self.pending.lock().insert(ticket.1, id.clone());
        let tenant = match rights {
            Rights::Tenant => self.host.table.load().tenant(&id.tenant)?.clone(),
            _ => self.tenant(&id.tenant).await?,
        };
        if rights == Rights::Tenant {
            tenant.terms.admit(&manifest, &self.host.table.load().shell.domain)?;
        }
        Guard::new(&self.host.stage, &tenant.account, rights).check(&manifest)?;
        let held = || self.held(&id).or_else(|_| self.newcomer(&id, &tenant, ticket.1));
        let ledger = held()?.ledger;
        let version = Version::build(
            &self.host.stage,
            &ledger,
            (rights, &tenant.terms),
            manifest,
            &bundle.kept_in(&self.store),
        )
        .await?;

        // A tenant's upload is stored already, unless its compile took so long that it has been collected.
        let missing =
            self.store.missing(Some(id.tenant.clone()), bundle.listing().into_values().collect()).await?;
        for (_, content) in bundle.files.values().filter(|(digest, _)| missing.contains(digest)) {
            self.store.put(id.tenant.clone(), content.clone(), tenant.terms.storage_budget()).await?;
        }

        let is_fleet = self.store.fleet().is_some();
        self.in_turn(async || {
            let mut held = Held { ledger: ledger.clone(), ..held()? };
            let is_served =
                origin == Origin::Folder && held.record.is_live(&files) && held.record.canary.is_none();
            // The nodes of a fleet may all start with the same folder.
            if !self.pending.lock().contains_key(&ticket.1) && !is_served {
                return Err(conflict(
                    format!("a later change to {id} overtook this deploy"),
                    "deploy again if you still want it",
                ));
            }
            // Every node ranks the apps in the order that they were stored.
            if is_fleet && held.record.versions.is_empty() {
                held.rank = self.host.next_rank();
            }
            held.record.is_deployed |= is_fleet || origin != Origin::Folder;
            match &origin {
                Origin::Deploy(Some(_)) if held.record.versions.is_empty() => {
                    let problem = format!("{id} has no live version for a canary to stand beside");
                    return Err(conflict(problem, "deploy it without --canary first"));
                }

                Origin::Deploy(canary) => {
                    held.record.deploy(files.clone(), canary.clone(), rights, store::now())
                }
                Origin::Folder if is_served => {}
                Origin::Folder => held.record.deploy(files.clone(), None, rights, store::now()),
            }
            let newest = held.record.find(Status::Canary).or(held.record.find(Status::Live));
            held.built.extend(newest.map(|newest| (newest.number, version.clone())));
            self.settle(held, tenant.terms.storage_budget()).await?;
            self.pending.lock().retain(|other, app| *app != id || *other > ticket.1);
            self.report(&id)
        })
        .await
    }

    fn newcomer(&self, id: &AppId, tenant: &Tenant, rank: u64) -> Result<Held, Problem> {
        let most = tenant.terms.apps as usize;
        let apps = self.apps.lock();
        if apps.len() >= most && apps.range(AppId::all_of(&id.tenant)).count() >= most {
            let problem = Problem::new(format!("the tenant {:?} may have {most} apps", id.tenant));
            return Err(problem
                .remedy("remove one, or ask the operator for more")
                .status(StatusCode::FORBIDDEN));
        }
        Ok(Held::new(&self.host, store::App::new(&id.tenant, &id.name), rank, &tenant.account))
    }

    /// Stores a file for a deploy to name, and returns its digest.
    pub(crate) async fn upload(&self, caller: &Caller, content: Bytes) -> Result<String, Problem> {
        let name = caller.name().unwrap_or(DEFAULT);
        let budget = self.host.table.load().tenant(name)?.terms.storage_budget();
        let stored = self.store.put(name.into(), content, budget).await;
        self.changes.send_replace(());
        Ok(stored?)
    }

    pub async fn promote(self: &Arc<Self>, id: &AppId) -> Result<Report, Problem> {
        let refusal =
            conflict(format!("{id} has no canary"), "start one with `hostler deploy --canary PERCENT`");
        self.change(id, store::App::promote, refusal).await.inspect(|_| self.overtake(id))
    }

    pub async fn roll_back(self: &Arc<Self>, id: &AppId) -> Result<Report, Problem> {
        let refusal = conflict(format!("{id} has no earlier version"), "deploy the version that you want");
        self.change(id, |app| app.roll_back("rolled back"), refusal).await.inspect(|_| self.overtake(id))
    }

    pub(super) async fn change(
        self: &Arc<Self>,
        id: &AppId,
        edit: impl Fn(&mut store::App) -> bool,
        refusal: Problem,
    ) -> Result<Report, Problem> {
        self.refresh().await?;
        loop {
            // An old version may need compiling, so it is built before the turn is taken.
            let mut held = self.held(id)?;
            let before = (held.rank, held.record.clone());
            if !edit(&mut held.record) {
                return Err(refusal);
            }
            held.record.is_deployed = true;
            held.built.extend(self.version(&held, Status::Live).await?);
            let settle = async || match self.held(id).map(|now| (now.rank, now.record))? == before {
                true => self.settle(held.clone(), None).await.map(|()| true),
                false => Ok(false),
            };
            if self.in_turn(settle).await? {
                return self.report(id);
            }
        }
    }

    /// Cancels the deploys of this app that are still being built.
    pub(super) fn overtake(&self, id: &AppId) {
        self.pending.lock().retain(|_, app| app != id);
    }

    /// Requests in flight finish. Its data and secrets stay, until [`Self::purge`].
    pub async fn remove(&self, id: &AppId) -> Result<(), Problem> {
        self.in_turn(|| self.remove_now(id)).await
    }

    /// The caller holds `changing`.
    pub(super) async fn remove_now(&self, id: &AppId) -> Result<(), Problem> {
        self.store.remove(self.held(id)?.record).await?;
        self.catch_up().await
    }
}
