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
    /// Of the apps that want unclaimed hosts, the lowest gets them.
    rank: u64,
}

impl Release {
    pub fn new(live: Arc<Version>, rank: u64) -> Self {
        Self { chain: live.chain.clone(), live, rank }
    }
}

#[derive(Clone)]
pub(crate) struct Table {
    shell: Arc<Shell>,
    /// By rank, and then in the order that they came; each with the server's layers on.
    apps: Vec<(Release, Handler)>,
    pub sites: Arc<Sites>,
}

impl Table {
    pub fn new(shell: Shell) -> Self {
        Self { sites: Sites::new(shell.nobody.clone()).into(), shell: shell.into(), apps: Vec::new() }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.apps.iter().position(|(release, _)| release.live.manifest.name == name)
    }

    /// Adds the app, or puts it in the place of the one with its name.
    pub fn with(&self, stage: &Stage, release: Release) -> Result<Self, Problem> {
        let handler = self.shell.wrap(stage, &release.live.app, release.chain.clone())?;
        let manifest = &release.live.manifest;
        let known = self.position(&manifest.name);
        let mut next = if known.is_some() { self.without(&manifest.name)? } else { self.clone() };
        // Added last at first, so that a clash is reported in this app's manifest and not in another's.
        Arc::make_mut(&mut next.sites).add(manifest, &handler)?;
        let at = known.unwrap_or_else(|| next.apps.partition_point(|(other, _)| other.rank <= release.rank));
        next.apps.insert(at, (release, handler));
        if at + 1 == next.apps.len() { Ok(next) } else { next.index() }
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
