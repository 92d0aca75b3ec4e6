//! A node's work for its fleet: hearing the others, reporting to them, and waiting for them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hostler_core::disk;
use hostler_store::{Channel, Fleet, Node, Note};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::Control;
use crate::{AppId, Problem};

/// How long a change waits for the other nodes. They go on after that.
const SPREAD: Duration = Duration::from_secs(60);

/// Whether one node serves an app as it is stored.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reach {
    pub node: String,
    pub is_serving: bool,
    /// Why not, if it has tried.
    pub error: Option<String>,
}

impl Control {
    /// Once this node serves what is stored.
    pub(super) async fn join(&self) -> Result<(), Problem> {
        let Some(fleet) = self.store.fleet().cloned() else { return Ok(()) };
        let (bus, table, own) = (fleet.clone(), self.host.table.clone(), self.own.clone());
        let hear = move |Note { channel, tenant, app, content, is_own }| {
            let table = table.load();
            let Some(ledger) = table.apps.get(&AppId::new(&tenant, &app)).map(|app| &app.release.live.ledger)
            else {
                return;
            };
            match channel {
                Channel::Topics => ledger.hub.hear(content),
                Channel::Mcp if is_own => {}
                Channel::Mcp => ledger.board.hear(&content),
            }
        };
        // The bus lasts through a drain, since the requests that are left may publish.
        let mut gone = self.changes.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                () = bus.listen(hear) => {}
                _ = gone.wait_for(|()| false) => {}
            }
        });
        self.refresh().await?;
        let node = self.pulse(&fleet).await?;
        for other in fleet.nodes().await?.iter().filter(|other| other.settings != node.settings) {
            tracing::warn!(
                "the node {} has another `domain`, `networks` or `[tenants]`; give all nodes the same file",
                other.name
            );
        }
        // Apart, so that a node which is slow to catch up is still waited for.
        let work = futures_util::future::join(keep_up(own.clone(), fleet.clone()), report(own, fleet));
        tokio::spawn(self.leaving.clone().run_until_cancelled_owned(work));
        Ok(())
    }

    /// Tells the fleet not to wait for this node any more. Call it before a drain.
    pub async fn leave(&self) {
        self.leaving.cancel();
        if let Some(fleet) = self.store.fleet() {
            _ = tokio::time::timeout(Fleet::PULSE, fleet.leave()).await;
        }
    }

    async fn pulse(&self, fleet: &Fleet) -> Result<Node, Problem> {
        let (table, config) = (self.host.table.load_full(), &self.host.config);
        let address =
            self.host.listening.get().and_then(|all| all.first()).map(|first| format!(" {}", first.address));
        let settings = format!("{} {} {:?}", table.shell.domain, table.shell.terms, config.networks);
        let node = Node {
            name: sysinfo::System::host_name().unwrap_or_default() + &address.unwrap_or_default(),
            version: env!("CARGO_PKG_VERSION").into(),
            settings: disk::digest(settings.as_bytes())[..8].into(),
            // Read first, since an app is behind before its change counts as seen.
            revision: self.store.revision(),
            behind: self.behind.lock().iter().map(|(id, why)| (id.to_string(), why.clone())).collect(),
        };
        fleet.report(&node).await?;
        self.host.stage.vitals.nodes.store(fleet.nodes().await?.len() as u32, Relaxed);
        Ok(node)
    }

    /// Empty on a single node.
    pub async fn nodes(&self) -> Result<Vec<Node>, Problem> {
        match self.store.fleet() {
            Some(fleet) => Ok(fleet.nodes().await?),
            None => Ok(Vec::new()),
        }
    }

    /// Waits, for up to a minute, until every node has taken in what is stored now and has tried to serve `app`.
    /// Empty on a single node.
    pub async fn spread(&self, app: Option<&AppId>) -> Result<Vec<Reach>, Problem> {
        let (started, app, mut pause) = (Instant::now(), app.map(AppId::to_string), Duration::from_millis(5));
        let unconfirmed = |_| {
            let problem = Problem::new(
                "the change is stored, but the database went away before the nodes could confirm it",
            );
            problem.remedy("they take it in when that is back").status(StatusCode::SERVICE_UNAVAILABLE)
        };
        self.refresh().await.map_err(unconfirmed)?;
        let revision = self.store.revision();
        loop {
            let reach = |mut node: Node| {
                let behind = app.as_ref().and_then(|app| node.behind.remove(app));
                let is_current = node.revision >= revision;
                Reach {
                    node: node.name,
                    is_serving: is_current && behind.is_none(),
                    error: behind.flatten().filter(|_| is_current),
                }
            };
            let all = Vec::from_iter(self.nodes().await.map_err(unconfirmed)?.into_iter().map(reach));
            if all.iter().all(|node| node.is_serving || node.error.is_some()) || started.elapsed() > SPREAD {
                return Ok(all);
            }
            tokio::time::sleep(pause).await;
            pause = Duration::from_millis(250).min(pause * 3 / 2);
        }
    }
}

/// A notification only makes it sooner, so one that is lost costs no more than a pulse.
async fn keep_up(control: Weak<Control>, fleet: Arc<Fleet>) -> Option<()> {
    let mut is_away = false;
    loop {
        _ = tokio::time::timeout(Fleet::PULSE, fleet.changed()).await;
        let control = control.upgrade()?;
        let outcome = control.refresh().await;
        match (&outcome, std::mem::replace(&mut is_away, outcome.is_err())) {
            (Err(problem), false) => {
                tracing::error!("this node serves what it has until it can catch up\n{problem}")
            }
            (Ok(()), true) => {
                tracing::info!("the database is back, and this node has caught up");
                control.follow_failed(..);
            }
            _ => {}
        }
    }
}

async fn report(control: Weak<Control>, fleet: Arc<Fleet>) -> Option<()> {
    let mut changes = control.upgrade()?.changes.subscribe();
    loop {
        _ = control.upgrade()?.pulse(&fleet).await;
        _ = tokio::time::timeout(Fleet::PULSE, changes.changed()).await;
    }
}
