//! Chooses an app by host name and mount point. The maps are persistent, so a copy with one app changed costs about the
//! same however many apps there are.

use std::borrow::Cow;
use std::sync::Arc;

use hostler_core::{Facts, Handler, Reply, Request, path};
use http::uri::Authority;

use crate::AppId;

type Map<T> =
    imbl::GenericHashMap<Arc<str>, T, foldhash::fast::RandomState, imbl::shared_ptr::DefaultSharedPtr>;

/// Where an app answers.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Claim {
    /// `None` for every host that nobody claims.
    pub host: Option<Arc<str>>,
    pub mount: Option<Arc<str>>,
}

pub(crate) struct Site {
    pub id: AppId,
    pub is_trusted: bool,
    /// Of the apps that want all that is unclaimed, the lowest gets it.
    pub rank: u64,
    pub handler: Handler,
}

/// The apps on one host.
#[derive(Clone, Default)]
struct Home {
    root: Option<Arc<Site>>,
    mounts: Map<Arc<Site>>,
    /// No mount has more segments than this.
    depth: usize,
}

#[derive(Clone)]
pub(crate) struct Sites {
    /// By exact name, and by a wildcard's `.suffix`.
    hosts: Map<Home>,
    unclaimed: Home,
    heirs: imbl::OrdMap<u64, Arc<Site>>,
    nobody: Handler,
}

impl Sites {
    pub fn new(nobody: Handler) -> Self {
        Self { hosts: Map::default(), unclaimed: Home::default(), heirs: imbl::OrdMap::new(), nobody }
    }

    fn home(&mut self, claim: &Claim) -> &mut Home {
        match &claim.host {
            Some(host) => self.hosts.entry(host.trim_start_matches('*').into()).or_default(),
            None => &mut self.unclaimed,
        }
    }

    /// The error is the app that is in the way. Apps on one host share an origin, so only the operator mixes tenants there.
    pub fn add(&mut self, claim: &Claim, site: &Arc<Site>) -> Result<(), AppId> {
        if let Claim { host: None, mount: None } = claim {
            self.heirs.insert(site.rank, site.clone());
            self.inherit();
            return Ok(());
        }
        let home = self.home(claim);
        let holder = claim.mount.as_ref().map_or(home.root.as_ref(), |mount| home.mounts.get(mount));
        let is_stranger =
            |other: &&Arc<Site>| other.id.tenant != site.id.tenant && !(other.is_trusted && site.is_trusted);
        let stranger = || home.root.iter().chain(home.mounts.values()).find(is_stranger);
        // Only the operator's apps are on the unclaimed hosts, and there may be thousands.
        if let Some(other) = holder.or_else(|| claim.host.as_ref().and_then(|_| stranger())) {
            return Err(other.id.clone());
        }
        match &claim.mount {
            Some(mount) => {
                home.depth = home.depth.max(mount.matches('/').count());
                home.mounts.insert(mount.clone(), site.clone());
            }
            None => home.root = Some(site.clone()),
        }
        Ok(())
    }

    pub fn remove(&mut self, claim: &Claim, site: &Site) {
        if let Claim { host: None, mount: None } = claim {
            self.heirs.remove(&site.rank);
            return self.inherit();
        }
        let home = self.home(claim);
        claim.mount.as_ref().map_or_else(|| home.root.take(), |mount| home.mounts.remove(mount));
        if let Some(host) = claim.host.as_ref().filter(|_| home.root.is_none() && home.mounts.is_empty()) {
            self.hosts.remove(host.trim_start_matches('*'));
        }
    }

    fn inherit(&mut self) {
        self.unclaimed.root = self.heirs.get_min().map(|(_, site)| site.clone());
    }

    /// Whether the app gets every host that nobody claims.
    pub fn is_heir(&self, id: &AppId) -> bool {
        self.unclaimed.root.as_ref().is_some_and(|heir| heir.id == *id)
    }

    pub fn dispatch(&self, mut request: Request) -> Reply {
        let home = self.find(request.uri().authority().map_or("localhost", host_of));
        let Some((mount, site)) = home.mounted(request.uri().path()) else {
            return home.root.as_ref().map_or(&self.nobody, |site| &site.handler).handle(request);
        };
        let rest = format!("/{}", request.uri().path().get(mount.len() + 1..).unwrap_or_default());
        if let Err(failure) = path::replace(request.uri_mut(), &rest) {
            return failure.into();
        }
        Facts::of(request.extensions_mut()).mount = Some(mount.clone());
        site.handler.handle(request)
    }

    fn find(&self, host: &str) -> &Home {
        let host = host.strip_suffix('.').unwrap_or(host);
        let host = match host.bytes().any(|byte| byte.is_ascii_uppercase()) {
            true => Cow::Owned(host.to_ascii_lowercase()),
            false => host.into(),
        };
        let wildcard = || self.hosts.get(&host[host.bytes().position(|byte| byte == b'.')?..]);
        self.hosts.get(&*host).or_else(wildcard).unwrap_or(&self.unclaimed)
    }
}

impl Home {
    /// The longest mount that the path is under.
    fn mounted(&self, path: &str) -> Option<(&Arc<str>, &Arc<Site>)> {
        let ends = path.bytes().enumerate().skip(1).filter_map(|(at, byte)| (byte == b'/').then_some(at));
        ends.chain([path.len()])
            .take(self.depth)
            .filter_map(|end| self.mounts.get_key_value(&path[..end]))
            .last()
    }
}

/// `Authority::host` also looks for a user name, which the transport has refused, and takes longer than the lookup.
fn host_of(authority: &Authority) -> &str {
    let text = authority.as_str();
    let port = text.bytes().rev().take_while(u8::is_ascii_digit).count();
    text[..text.len() - port].strip_suffix(':').unwrap_or(text)
}
