//! Brings the host up to the store's log of changes, and gives each change of this node's its turn.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hostler_store::{App, Change, Kind, Status};

use super::{Control, Held};
use crate::{AppId, Problem};

/// How long a change goes on trying while other nodes are quicker, or this one builds what they have deployed.
const PATIENCE: Duration = Duration::from_secs(120);
/// An app that could not be built is tried again after a second, and then less and less often.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

impl Control {
    /// Runs `change` while no other runs on this node, on all that is stored, and again if another node has come first.
    pub(super) async fn in_turn<T, F: Future<Output = Result<T, Problem>>>(
        &self,
        change: impl Fn() -> F,
    ) -> Result<T, Problem> {
        let started = Instant::now();
        loop {
            let turn = self.changing.lock().await;
            self.catch_up().await?;
            match change().await {
                Err(problem) if problem.is_stale() && started.elapsed() < PATIENCE => drop(turn),
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..50))).await;
        }
    }

    /// Takes in what other nodes have done.
    pub(crate) async fn refresh(&self) -> Result<(), Problem> {
        if self.store.fleet().is_some() { self.in_turn(async || Ok(())).await } else { Ok(()) }
    }

    /// The caller holds `changing`. Versions are built afterwards, so no change waits for a compiler.
    pub(super) async fn catch_up(&self) -> Result<(), Problem> {
        for change in self.store.changes().await? {
            let Change { kind, tenant, app, .. } = &change;
            match kind {
                Kind::Tenant => self.take_tenants(Some(tenant)).await?,
                Kind::TenantRemoved => self.drop_tenant(tenant).await,
                Kind::App => self
                    .store
                    .app(tenant.clone(), app.clone())
                    .await?
                    .into_iter()
                    .for_each(|app| self.take_app(app)),
                Kind::AppRemoved | Kind::Purged => self.drop_app(&AppId::new(tenant, app)).await,
                Kind::Secrets | Kind::Restored | Kind::Values => {}
                Kind::Unknown => self.take_all().await?,
            }
            self.store.take_in(&change).await?;
            self.changes.send_replace(());
        }
        Ok(())
    }

    async fn take_all(&self) -> Result<(), Problem> {
        self.take_tenants(None).await?;
        let tenants =
            BTreeSet::from_iter(self.store.tenants(None).await?.into_iter().map(|tenant| tenant.name));
        for gone in self
            .host
            .table
            .load_full()
            .tenants
            .keys()
            .filter(|name| !tenants.contains(*name) && *name != crate::tenants::DEFAULT)
        {
            self.drop_tenant(gone).await;
        }
        let (apps, mut gone) =
            (self.store.apps().await?, BTreeSet::from_iter(self.apps.lock().keys().cloned()));
        apps.iter().for_each(|app| _ = gone.remove(&AppId::new(&app.tenant, &app.name)));
        for id in gone {
            self.drop_app(&id).await;
        }
        apps.into_iter().for_each(|app| self.take_app(app));
        Ok(())
    }

    fn take_app(&self, record: App) {
        let (id, table) = (AppId::new(&record.tenant, &record.name), self.host.table.load());
        let Some(tenant) = table.tenants.get(&id.tenant) else { return };
        let held = match self.held(&id) {
            Ok(held) if held.record == record => return,
            Ok(mut held) => {
                let files = |record: &App, number| {
                    record
                        .versions
                        .iter()
                        .find(|version| version.number == number)
                        .map(|it| (it.rights, it.files.clone()))
                };
                held.built.retain(|number, _| files(&held.record, *number) == files(&record, *number));
                Held { record, ..held }
            }
            Err(_) => Held::new(&self.host, record, self.host.next_rank(), &tenant.account),
        };
        self.apps.lock().insert(id.clone(), held);
        self.overtake(&id);
        self.follow(id);
    }

    async fn drop_app(&self, id: &AppId) {
        let mut draft = self.host.draft().await;
        draft.table.remove(id);
        draft.publish();
        self.apps.lock().remove(id);
        self.behind.lock().remove(id);
        self.overtake(id);
    }

    /// Serves the app as it is held, as soon as that can be done. Its old version serves meanwhile.
    pub(super) fn follow(&self, id: AppId) {
        let Ok(held) = self.held(&id) else { return };
        self.behind.lock().entry(id).and_modify(|why| *why = None).or_default();
        let (own, mut pause) = (self.own.clone(), Duration::from_secs(1));
        tokio::spawn(self.leaving.clone().run_until_cancelled_owned(async move {
            while !own.upgrade()?.try_to_follow(held.clone(), pause.as_secs() > 1).await {
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
            Some(())
        }));
    }

    /// Tries again at once.
    pub(super) fn follow_failed(&self, apps: impl std::ops::RangeBounds<AppId>) {
        let failed = Vec::from_iter(
            self.behind.lock().range(apps).filter(|(_, why)| why.is_some()).map(|(id, _)| id.clone()),
        );
        failed.into_iter().for_each(|id| self.follow(id));
    }

    /// False if it has to be tried again.
    async fn try_to_follow(self: Arc<Self>, mut held: Held, has_failed: bool) -> bool {
        let (id, account, wanted) =
            (held.id(), held.ledger.account.clone(), (held.rank, held.record.clone()));
        let is_wanted = || {
            self.behind.lock().contains_key(&id)
                && self.held(&id).is_ok_and(|now| (now.rank, now.record) == wanted)
        };
        let _room = account.following.acquire().await;
        if !is_wanted() {
            return true;
        }
        let built = async {
            for status in [Status::Live, Status::Canary] {
                held.built.extend(self.version(&held, status).await?);
            }
            Ok(())
        };
        let built: Result<(), Problem> = built.await;
        let _turn = self.changing.lock().await;
        if !is_wanted() {
            return true;
        }
        let is_built = built.is_ok();
        let Err(problem) = async {
            built?;
            self.settle(held, None).await
        }
        .await
        else {
            return true;
        };
        // Two apps that have swapped their hosts are each in the other's way, when no build is left that could free one.
        if is_built && has_failed && self.behind.lock().values().all(Option::is_some) {
            let mut draft = self.host.draft().await;
            draft.table.remove(&id);
            draft.publish();
        }
        tracing::error!("app={id} cannot be served here as it is stored, and will be tried again\n{problem}");
        self.behind.lock().insert(id, Some(problem.told()));
        self.changes.send_replace(());
        false
    }
}
