//! The tenants and the apps that are being served. A change is made to a copy, which can still be refused, and then one
//! pointer is swapped. A request keeps the version that it began on.

use std::sync::Arc;

use hostler_core::{Cause, Handler};
use hostler_layers::mcp::Board;
use hostler_realtime::Hub;
use http::StatusCode;
use imbl::OrdMap;

use crate::chain::Chain;
use crate::sites::{Claim, Site, Sites};
use crate::stage::{Shell, Stage};
use crate::tenants::door::Door;
use crate::tenants::{Account, DEFAULT, Tenant};
use crate::{AppId, Problem, Terms, Version, builtin, router};

/// An app's versions as one chain.
#[derive(Clone)]
pub(crate) struct Release {
    pub live: Arc<Version>,
    pub canary: Option<Arc<Version>>,
    pub chain: Chain,
    /// Its place among the apps. No two have the same.
    pub rank: u64,
}

impl Release {
    pub fn new(live: Arc<Version>, rank: u64) -> Self {
        Self { chain: live.chain.clone(), live, canary: None, rank }
    }

    pub fn versions(&self) -> impl Iterator<Item = &Arc<Version>> {
        [&self.live].into_iter().chain(&self.canary)
    }
}

/// A release under its tenant's terms.
pub(crate) struct Placed {
    pub release: Release,
    site: Arc<Site>,
    claims: Vec<Claim>,
    /// Why it answers 403: a grant that it needs has been taken away.
    pub suspension: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Table {
    pub shell: Arc<Shell>,
    pub tenants: OrdMap<String, Tenant>,
    pub apps: OrdMap<AppId, Arc<Placed>>,
    pub sites: Sites,
    /// The apps whose connections have yet to hear of this copy's changes.
    changed: Vec<(AppId, Arc<Hub>)>,
}

impl Table {
    pub fn new(shell: Shell) -> Self {
        Self {
            sites: Sites::new(shell.nobody.clone()),
            shell: shell.into(),
            tenants: OrdMap::new(),
            apps: OrdMap::new(),
            changed: Vec::new(),
        }
    }

    pub fn tenant(&self, name: &str) -> Result<&Tenant, Problem> {
        self.tenants.get(name).ok_or_else(|| {
            Problem::new(format!("no tenant is named {name:?}"))
                .remedy("`hostler tenants list` shows them")
                .status(StatusCode::NOT_FOUND)
        })
    }

    /// Adds a tenant or changes its terms. The caller puts them into force once the table is published.
    pub fn set_tenant(&mut self, stage: &Stage, name: &str, own: Arc<toml::Table>) -> Result<(), Problem> {
        let account = match self.tenants.get(name) {
            Some(tenant) => tenant.account.clone(),
            None if name == DEFAULT => stage.ledger.account.clone(),
            None => Account::new(&stage.estate, &stage.sandbox),
        };
        let terms = Terms::of(name, &self.shell.terms, &own)?;
        self.shell.check(stage, &terms)?;
        self.tenants.insert(name.into(), Tenant { account, own, terms: terms.into() });
        self.clone()
            .apps
            .range(AppId::all_of(name))
            .try_for_each(|(_, app)| self.set(stage, app.release.clone()))
    }

    /// Adds the app, or puts it in the place of the one with its name.
    pub fn set(&mut self, stage: &Stage, release: Release) -> Result<(), Problem> {
        let live = &release.live.clone();
        let (manifest, id) = (&live.manifest, live.manifest.id());
        let terms = self.tenant(&id.tenant)?.terms.clone();
        let claims = self.claims_of(live, &terms);
        if release.canary.as_ref().is_some_and(|canary| self.claims_of(canary, &terms) != claims) {
            let problem =
                Problem::new("a canary must answer at the same hosts and mount as the live version");
            return Err(
                problem.remedy("change `hosts`, `mount`, `private` or --tenant in a deploy of its own")
            );
        }
        let suspension = release
            .versions()
            .filter(|version| !version.is_trusted)
            .find_map(|version| terms.permit(&version.manifest, &version.shapes).err());
        let chain = match suspension {
            Some(_) => Chain { handler: router::refusal(Cause::Denied), slots: 0 },
            None => release.chain.clone(),
        };
        let health = manifest.routes.iter().filter(|route| route.target.is_builtin(builtin::HEALTH));
        let health = health.take(builtin::MAX_HEALTH_ROUTES).map(|route| route.path.clone()).collect();
        let handler = Door {
            inner: self.shell.wrap(stage, &live.ledger, &terms.layers, chain)?,
            ledger: live.ledger.clone(),
            id: Some(id.clone()),
            health,
            venue: live.venue.clone(),
            meters: [live, release.canary.as_ref().unwrap_or(live)].map(|version| version.meter.clone()),
            tracer: stage.vitals.tracer(),
        }
        .into();
        let site =
            Arc::new(Site { id: id.clone(), is_trusted: live.is_trusted, rank: release.rank, handler });

        self.remove(&id);
        for claim in &claims {
            self.sites.add(claim, &site).map_err(|other| {
                let who = match live.is_trusted || other.tenant == id.tenant {
                    true => format!("the app {:?}", other.to_string()),
                    false => "another tenant".into(),
                };
                let (host, mount) =
                    (claim.host.as_deref().unwrap_or("*"), claim.mount.as_deref().unwrap_or_default());
                let problem = manifest.place.problem(format!("{who} already answers at {host}{mount}"));
                problem.remedy("give one of them another name, host or mount; with --tenant, each tenant has names of its own")
            })?;
        }
        let suspension = suspension.map(|problem| problem.to_string());
        self.changed.push((id.clone(), live.ledger.hub.clone()));
        self.apps.insert(id, Arc::new(Placed { release, site, claims, suspension }));
        Ok(())
    }

    fn claims_of(&self, version: &Version, terms: &Terms) -> Vec<Claim> {
        let (manifest, is_trusted, domain) = (&version.manifest, version.is_trusted, &self.shell.domain);
        if manifest.private || (terms.private && !is_trusted) {
            return Vec::new();
        }
        let (name, tenant) = (&manifest.name, &manifest.tenant);
        let own = [
            is_trusted.then(|| format!("{name}.localhost")),
            (!is_trusted || tenant != DEFAULT).then(|| format!("{name}.{tenant}.{domain}")),
        ];
        let listed = manifest.hosts.iter().filter(|host| is_trusted || terms.may_claim(tenant, domain, host));
        let hosts = listed
            .map(|host| Some(host.as_str().into()))
            .chain((is_trusted && manifest.hosts.is_empty()).then_some(None));
        let mount: Option<Arc<str>> = manifest.mount.as_deref().map(Into::into);
        let own = own.into_iter().flatten().map(|host| Claim { host: Some(host.into()), mount: None });
        let mut claims: Vec<Claim> =
            hosts.map(|host| Claim { host, mount: mount.clone() }).chain(own).collect();
        claims.sort();
        claims.dedup();
        claims
    }

    pub fn remove(&mut self, id: &AppId) {
        let Some(app) = self.apps.remove(id) else { return };
        app.claims.iter().for_each(|claim| self.sites.remove(claim, &app.site));
        self.changed.push((id.clone(), app.release.live.ledger.hub.clone()));
    }

    /// Moves, drains or closes the connections of the apps that have changed. Call it when the copy is sure to be used.
    /// Returns the boards whose clients have to hear of it once it is.
    pub fn tell_connections(&mut self) -> Vec<Arc<Board>> {
        let apps = self.changed.iter().filter_map(|(id, _)| self.apps.get(id));
        let mut boards = Vec::from_iter(apps.map(|app| app.release.live.ledger.board.clone()));
        boards.dedup_by(|a, b| Arc::ptr_eq(a, b));
        for (id, hub) in std::mem::take(&mut self.changed) {
            match self
                .apps
                .get(&id)
                .filter(|app| app.suspension.is_none() && Arc::ptr_eq(&app.release.live.ledger.hub, &hub))
            {
                Some(app) => hub.serve(app.release.versions().map(|version| &version.venue)),
                None => hub.close("the app has been removed"),
            }
        }
        boards
    }

    /// The same tenants and apps under another operator's file.
    pub fn rewrapped(&self, stage: &Stage, shell: Shell) -> Result<Self, Problem> {
        let mut next = Self { tenants: self.tenants.clone(), ..Self::new(shell) };
        self.tenants
            .iter()
            .try_for_each(|(name, tenant)| next.set_tenant(stage, name, tenant.own.clone()))?;
        self.apps.values().try_for_each(|app| next.set(stage, app.release.clone()))?;
        Ok(next)
    }

    pub fn handler(&self, id: &AppId) -> &Handler {
        self.apps.get(id).map_or(&self.shell.nobody, |app| &app.site.handler)
    }

    /// Where the app really answers.
    pub fn claims(&self, id: &AppId) -> impl Iterator<Item = &Claim> {
        let claims = self.apps.get(id).into_iter().flat_map(|app| &app.claims);
        claims.filter(move |claim| claim.host.is_some() || claim.mount.is_some() || self.sites.is_heir(id))
    }
}
