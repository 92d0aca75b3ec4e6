//! Makes the host and the store match an app's record.

use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hostler_store::{App, Status};
use tokio::sync::oneshot;

use super::{Control, Held, canary};
use crate::table::Release;
use crate::tenants::DEFAULT;
use crate::{AppId, Bundle, Caller, Problem, Version};

impl Control {
    /// The caller holds `changing`. After an error, nothing has changed.
    pub(super) async fn settle(
        self: &Arc<Self>,
        mut held: Held,
        storage: Option<u64>,
    ) -> Result<(), Problem> {
        let id = held.id();
        let (live, canary) =
            (self.version(&held, Status::Live).await?, self.version(&held, Status::Canary).await?);
        let (number, live) = live.ok_or_else(|| Problem::new(format!("{id} has no live version")))?;
        held.built = [(number, live.clone())].into_iter().chain(canary.clone()).collect();
        held.built.iter().for_each(|(number, version)| _ = version.number.set(*number));
        let mut release = Release::new(live.clone(), held.rank);
        let mut news = format!("version {number} is live");
        if let Some(((number, canary), options)) = canary.zip(held.record.canary.as_ref()) {
            if !(1..100).contains(&options.percent) {
                return Err(Problem::new("a canary gets from 1 to 99 percent")
                    .remedy("for all traffic, deploy without --canary"));
            }
            let sticky = options.sticky.as_deref().map(str::parse).transpose()?;
            let (chain, verdict) =
                canary::split(live.chain.clone(), canary.chain.clone(), options.percent, sticky, number);
            (release.chain, release.canary) = (chain, Some(canary));
            news += &format!(", and version {number} gets {}% as a canary", options.percent);
            tokio::spawn(judge(Arc::downgrade(self), id.clone(), number, verdict));
        }

        let mut draft = self.host.draft().await;
        let before = draft.table.apps.get(&id).map(|app| app.release.live.clone());
        draft.table.set(&self.host.stage, release)?;
        // A restart changes no record, and so needs no room on the disk.
        if self.held(&id).ok().is_none_or(|stored| stored.record != held.record) {
            self.check_claims(&live, before.as_deref())?;
            self.store.save(held.record.clone(), storage).await?;
        }
        held.ledger.log.announce(&news);
        held.error = None;
        self.behind.lock().remove(&id);
        self.apps.lock().insert(id, held);
        draft.publish();
        self.changes.send_replace(());
        Ok(())
    }

    /// The table does not show where an app answers until it is built, so one that wants a new place waits for that.
    fn check_claims(&self, live: &Version, before: Option<&Version>) -> Result<(), Problem> {
        let place = |version: &Version| (version.manifest.hosts.clone(), version.manifest.mount.clone());
        let (id, behind) = (live.manifest.id(), self.behind.lock());
        let may_clash = |other: &AppId| {
            *other != id && (live.is_trusted || other.tenant == id.tenant || other.tenant == DEFAULT)
        };
        let is_new = place(live) != before.map(place).unwrap_or_default();
        match is_new && behind.iter().any(|(other, why)| why.is_none() && may_clash(other)) {
            true => Err(Problem::stale()),
            false => Ok(()),
        }
    }

    /// Builds the version from the store unless it is running.
    pub(super) async fn version(
        &self,
        held: &Held,
        status: Status,
    ) -> Result<Option<(u32, Arc<Version>)>, Problem> {
        let Some(stored) = held.record.find(status) else { return Ok(None) };
        if let Some(built) = held.built.get(&stored.number) {
            return Ok(Some((stored.number, built.clone())));
        }
        let bundle =
            Bundle::fetch(&self.store, &stored.files, &Caller::OPERATOR, &held.ledger.account).await?;
        let mut manifest = bundle.manifest().await?;
        manifest.tenant.clone_from(&held.record.tenant);
        let terms = self.host.table.load().tenant(&manifest.tenant)?.terms.clone();
        let (terms, files) = ((stored.rights, &*terms), bundle.kept_in(&self.store));
        Ok(Some((
            stored.number,
            Version::build(&self.host.stage, &held.ledger, terms, manifest, &files).await?,
        )))
    }
}

/// Boxed, because it and `settle` call each other.
fn judge(
    own: Weak<Control>,
    name: AppId,
    number: u32,
    verdict: oneshot::Receiver<String>,
) -> BoxFuture<'static, Option<()>> {
    async move {
        let why = verdict.await.ok()?;
        let control = own.upgrade()?;
        control.log(&name).ok()?.announce(&format!("the canary, version {number}, is stopped: {why}"));
        let edit = |app: &mut App| {
            app.find(Status::Canary).is_some_and(|canary| canary.number == number) && app.roll_back(&why)
        };
        drop(control);
        // The other nodes go on with the canary until this is stored.
        while let Err(problem) =
            own.upgrade()?.change(&name, edit, Problem::new("it has been replaced")).await
        {
            if !problem.is_away {
                tracing::warn!("app={name} the end of the canary was not stored\n{problem}");
                break;
            }
            tokio::time::sleep(hostler_store::Fleet::PULSE).await;
        }
        Some(())
    }
    .boxed()
}
