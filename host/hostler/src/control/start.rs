//! What a server serves when it starts: the deployed apps, and those on its command line.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Control, Held, Origin};
use crate::{AppId, Bundle, Caller, Problem};

impl Control {
    /// Serves every deployed app, and then each of `named` that has never been deployed. A deployed app that cannot be
    /// served is reported, and does not stop the rest.
    pub async fn start(self: &Arc<Self>, named: &[Bundle]) -> Result<(), Problem> {
        let (mut names, mut folders) = (BTreeSet::new(), Vec::new());
        for bundle in named {
            let manifest = bundle.manifest().await?;
            let name = manifest.id();
            if !names.insert(name.clone()) {
                return Err(manifest
                    .place
                    .problem(format!("two apps are named {:?}", name.name))
                    .remedy("rename one"));
            }
            match self.held(&name).ok().filter(|held| held.record.is_deployed) {
                None => folders.push((name, bundle)),
                Some(held) if held.record.is_live(&bundle.listing()) => {}
                Some(_) => tracing::warn!(
                    "app={name} is served as it was last deployed, and not from the command line; to serve that folder, \
                     `hostler deploy` it"
                ),
            }
        }

        let stored: Vec<Held> = self.apps.lock().values().cloned().collect();
        let mut ranks = BTreeSet::new();
        for held in stored {
            match (held.record.is_deployed, names.contains(&held.id())) {
                (true, _) => self.revive(&held.id()).await,
                (false, true) => _ = ranks.insert(held.rank),
                (false, false) => self.remove(&held.id()).await?,
            }
        }
        // The named apps keep their places among the deployed ones, so a restart does not change who gets unclaimed
        // hosts. Among themselves they are in the order of the command line.
        for (name, bundle) in folders {
            let (rank, tenant) = (
                ranks.pop_first().unwrap_or_else(|| self.host.next_rank()),
                self.tenant(&name.tenant).await?,
            );
            let blank = || {
                Held::new(
                    &self.host,
                    hostler_store::App::new(&name.tenant, &name.name),
                    rank,
                    &tenant.account,
                )
            };
            self.apps.lock().entry(name.clone()).or_insert_with(blank).rank = rank;
            self.deploy(&Caller::OPERATOR, bundle, Origin::Folder).await?;
        }
        self.join().await?;
        self.keep_certificates().await
    }

    pub(super) async fn revive(self: &Arc<Self>, name: &AppId) {
        let _turn = self.changing.lock().await;
        let Ok(mut held) = self.held(name) else { return };
        let mut outcome = self.settle(held.clone(), None).await;
        // What fails on one node of a fleet may work on the others, or on this one later.
        if outcome.is_err() && self.store.fleet().is_some() {
            return self.follow(name.clone());
        }
        if outcome.is_err()
            && held.record.canary.is_some()
            && held.record.roll_back("it could not be started again")
        {
            outcome = self.settle(held, None).await;
        }
        if let Err(problem) = outcome {
            tracing::error!(
                "app={name} is stored and cannot be served; deploy it again or remove it\n{problem}"
            );
            self.apps.lock().entry(name.clone()).and_modify(|held| held.error = Some(problem.to_string()));
        }
    }
}
