//! Chooses an app by host name and mount point.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use hostler_core::{Facts, Handler, Reply, Request, path};

use http::uri::Authority;

use crate::Problem;
use crate::manifest::Manifest;

/// The key for every host that nobody claims.
const UNCLAIMED: &str = "*";

#[derive(Clone)]
pub(crate) struct Sites {
    /// By exact name, by `*.suffix`, or `UNCLAIMED`. The longest mount point comes first.
    hosts: HashMap<String, Vec<Site>>,
    has_wildcards: bool,
    nobody: Handler,
}

#[derive(Clone)]
struct Site {
    app: String,
    mount: Option<Arc<str>>,
    handler: Handler,
}

/// Where an app answers: a host, `None` for any that is unclaimed, and a mount point.
pub type Claim = (Option<String>, Option<String>);

impl Sites {
    pub fn new(nobody: Handler) -> Self {
        Self { hosts: HashMap::default(), has_wildcards: false, nobody }
    }

    /// After an error the table is half changed, so add to a copy.
    pub fn add(&mut self, manifest: &Manifest, handler: &Handler) -> Result<(), Problem> {
        let own = format!("{}.localhost", manifest.name);
        let mut claims = vec![(own.as_str(), None)];
        claims.extend(manifest.hosts.iter().map(|host| (host.as_str(), manifest.mount.as_deref())));
        claims.extend(manifest.hosts.is_empty().then_some((UNCLAIMED, manifest.mount.as_deref())));
        for (index, (host, mount)) in claims.into_iter().enumerate() {
            self.has_wildcards |= host.starts_with("*.");
            let sites = self.hosts.entry(host.into()).or_default();
            match sites.iter().find(|site| site.mount.as_deref() == mount) {
                None => sites.push(Site {
                    app: manifest.name.clone(),
                    mount: mount.map(Into::into),
                    handler: handler.clone(),
                }),
                // Only the first app with neither hosts nor a mount point gets what is unclaimed.
                Some(_) if (host, mount) == (UNCLAIMED, None) => {}
                Some(site) if site.app == manifest.name && index > 0 => {}
                Some(site) => {
                    let problem = format!(
                        "the app {:?} already answers at {host}{}",
                        site.app,
                        mount.unwrap_or_default()
                    );
                    return Err(manifest
                        .place
                        .problem(problem)
                        .remedy("give one of them another name, host or mount"));
                }
            }
            sites.sort_by_key(|site| std::cmp::Reverse(site.mount.as_deref().map(str::len)));
        }
        Ok(())
    }

    pub fn claims(&self, app: &str) -> Vec<Claim> {
        let sites = self.hosts.iter().flat_map(|(host, sites)| sites.iter().map(move |site| (host, site)));
        let claim = |(host, site): (&String, &Site)| {
            ((host != UNCLAIMED).then(|| host.clone()), site.mount.as_deref().map(Into::into))
        };
        let mut claims: Vec<Claim> = sites.filter(|(_, site)| site.app == app).map(claim).collect();
        claims.sort();
        claims
    }

    pub fn dispatch(&self, mut request: Request) -> Reply {
        let path = request.uri().path();
        let found =
            self.sites(request.uri().authority().map_or("localhost", host_of)).iter().find_map(|site| {
                let rest = site.mount.as_deref().map_or(Some(path), |mount| path.strip_prefix(mount))?;
                (rest.is_empty() || rest.starts_with('/')).then_some((site, rest))
            });
        let Some((site, rest)) = found else { return self.nobody.handle(request) };
        if site.mount.is_some() {
            let rest = if rest.is_empty() { "/" } else { rest }.to_owned();
            if let Err(failure) = path::replace(request.uri_mut(), &rest) {
                return failure.into();
            }
            Facts::of(request.extensions_mut()).mount.clone_from(&site.mount);
        }
        site.handler.handle(request)
    }

    fn sites(&self, host: &str) -> &[Site] {
        let host = host.strip_suffix('.').unwrap_or(host);
        let host = if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
            Cow::Owned(host.to_ascii_lowercase())
        } else {
            host.into()
        };
        let wildcard = || {
            self.has_wildcards
                .then(|| host.find('.'))
                .flatten()
                .and_then(|dot| self.hosts.get(&format!("*{}", &host[dot..])))
        };
        self.hosts
            .get(&*host)
            .or_else(wildcard)
            .or_else(|| self.hosts.get(UNCLAIMED))
            .map_or(&[], Vec::as_slice)
    }
}

/// `Authority::host` also looks for a user name, which the transport has refused, and takes longer than the lookup.
fn host_of(authority: &Authority) -> &str {
    let text = authority.as_str();
    let port = text.bytes().rev().take_while(u8::is_ascii_digit).count();
    text[..text.len() - port].strip_suffix(':').unwrap_or(text)
}
