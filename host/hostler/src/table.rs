//! The apps that are being served. A change builds a whole new table, which can still be refused, and then swaps one
//! pointer. A request keeps the table, and so the version, that it began on.

use std::sync::Arc;

use hostler_core::Handler;

use crate::chain::Chain;
use crate::sites::Sites;
use crate::stage::{Shell, Stage};
use crate::{Problem, Version};

/// An app's versions as one chain.
#[derive(Clone)]
pub(crate) struct Release {
    pub live: Arc<Version>,
    pub chain: Chain,
}

impl From<Arc<Version>> for Release {
    fn from(live: Arc<Version>) -> Self {
        Self { chain: live.chain.clone(), live }
    }
}

#[derive(Clone)]
pub(crate) struct Table {
    shell: Arc<Shell>,
    /// In the order that they came, which decides who gets unclaimed hosts; each with the server's layers on.
    apps: Vec<(Release, Handler)>,
    pub sites: Arc<Sites>,
}

impl Table {
    pub fn new(shell: Shell) -> Self {
        Self { sites: Sites::new(shell.nobody.clone()).into(), shell: shell.into(), apps: Vec::new() }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.apps.iter().position(|(release, _)| release.live.manifest.name == name)
    }

    /// Adds the app, or puts it in the place of the one with its name.
    pub fn with(&self, stage: &Stage, release: Release) -> Result<Self, Problem> {
        let handler = self.shell.wrap(stage, &release.live.app, release.chain.clone())?;
        let mut next = self.clone();
        let Some(at) = self.position(&release.live.manifest.name) else {
            Arc::make_mut(&mut next.sites).add(&release.live.manifest, &handler)?;
            next.apps.push((release, handler));
            return Ok(next);
        };
        // Tried last first, so that a clash is reported in this app's manifest and not in a later app's.
        Arc::unwrap_or_clone(self.without(&release.live.manifest.name)?.sites)
            .add(&release.live.manifest, &handler)?;
        next.apps[at] = (release, handler);
        next.index()
    }

    pub fn without(&self, name: &str) -> Result<Self, Problem> {
        let mut next = self.clone();
        next.apps.retain(|(release, _)| release.live.manifest.name != name);
        next.index()
    }

    /// The same apps inside other server layers.
    pub fn rewrapped(&self, stage: &Stage, shell: Shell) -> Result<Self, Problem> {
        let mut next = Self { shell: shell.into(), ..self.clone() };
        for (release, handler) in &mut next.apps {
            *handler = next.shell.wrap(stage, &release.live.app, release.chain.clone())?;
        }
        next.index()
    }

    fn index(mut self) -> Result<Self, Problem> {
        let mut sites = Sites::new(self.shell.nobody.clone());
        self.apps.iter().try_for_each(|(release, handler)| sites.add(&release.live.manifest, handler))?;
        self.sites = sites.into();
        Ok(self)
    }
}
