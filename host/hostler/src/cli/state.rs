//! `hostler move` and `hostler precompile`, which work on a server's state without serving it.

use anyhow::Result;
use hostler::{Config, Control, Host, Natives, Problem};

pub async fn move_state(config: Config) -> Result<()> {
    if config.database.url.is_none() {
        Err(Problem::new("there is nowhere to move to")
            .remedy("name an empty PostgreSQL database with --database"))?;
    }
    let apps = Control::move_state(&config.state, &config.database).await?;
    say!("moved {apps} apps; from now on, start every node with this --database");
    Ok(())
}

pub async fn precompile(config: Config) -> Result<()> {
    let outcomes = Control::precompile(&Host::new(config, Natives::default()).await?).await?;
    let failed = Vec::from_iter(
        outcomes.iter().filter_map(|(app, problem)| Some(format!("\n{app}: {}", problem.as_ref()?))),
    );
    say!("{} of {} apps are compiled", outcomes.len() - failed.len(), outcomes.len());
    anyhow::ensure!(failed.is_empty(), "this Hostler cannot load all of them:{}", failed.concat());
    Ok(())
}
