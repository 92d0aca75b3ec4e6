//! Work on the stored state by a process that does not serve it.

use std::collections::BTreeSet;
use std::path::Path;

use hostler_store::{DatabaseOptions, Status, Store};

use super::{Control, claim, local_ca};
use crate::{AppId, Bundle, Caller, Host, Problem, chain};

impl Control {
    /// Copies a stopped server's state into an empty PostgreSQL database, whole or not at all. Returns how many apps it has.
    pub async fn move_state(folder: &Path, database: &DatabaseOptions) -> Result<usize, Problem> {
        if !folder.join("data/hostler.db").exists() {
            return Err(Problem::new(format!("{} has no single node's state", folder.display()))
                .remedy("name its folder with --state"));
        }
        let (_lock, data) = claim(folder)
            .map_err(|problem| problem.remedy("a move needs the server stopped, and its --state"))?;
        let target = Store::open(&data, database).await?;
        target
            .move_from(
                &data,
                local_ca::read_ca(folder).map(|ca| (local_ca::CA.into(), ca)).into_iter().collect(),
            )
            .await?;
        Ok(target.apps().await?.len())
    }

    /// Fills the host's cache with the code of every version that is served or that a rollback would return to. A server
    /// may be running on the same state meanwhile. Returns each app, with the reason if this build cannot load it.
    pub async fn precompile(host: &Host) -> Result<Vec<(AppId, Option<Problem>)>, Problem> {
        let (config, account) = (&host.config, &host.stage.ledger.account);
        let store = Store::inspect(&config.state.join("data"), &config.database).await.map_err(|error| {
            Problem::from(error).remedy("give it the --state, --config and --database of the server")
        })?;
        let (mut outcomes, mut done) = (Vec::new(), BTreeSet::new());
        for app in store.apps().await? {
            let compile = async {
                for version in [Status::Live, Status::Canary, Status::Retired]
                    .map(|status| app.find(status))
                    .into_iter()
                    .flatten()
                {
                    if !done.contains(&version.files) {
                        let bundle =
                            Bundle::fetch(&store, &version.files, &Caller::OPERATOR, account).await?;
                        chain::compile(
                            host.sandbox(),
                            &account.sandbox,
                            &bundle.manifest().await?.components,
                            &bundle,
                        )
                        .await?;
                        done.insert(version.files.clone());
                    }
                }
                Ok(())
            };
            outcomes.push((AppId::new(&app.tenant, &app.name), compile.await.err()));
        }
        Ok(outcomes)
    }
}
