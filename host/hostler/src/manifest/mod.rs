//! An app's manifest: read with all that it includes, checked, and flattened to a list of routes.

#[cfg(test)]
pub(crate) mod fuzz;
pub(crate) mod names;
pub(crate) mod outbound;
pub(crate) mod parts;
mod routes;
pub(crate) mod schema;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytesize::ByteSize;
use hostler_layers::api::Schemas;
use hostler_layers::api::openapi::Info;
use hostler_sandbox::Settings;

pub use self::parts::{Component, Kind, Layer, Target};
pub use self::routes::Route;
use crate::files::MANIFEST;
use crate::problem::{Place, Text};
use crate::{AppId, Files, Problem, tenants};

/// Room for tens of thousands of routes.
pub(crate) const MAX_MANIFEST: ByteSize = ByteSize::mib(4);
const MAX_HOSTS: usize = 1000;

pub struct Manifest {
    pub name: String,
    pub tenant: String,
    /// In lower case; one may begin with `*.`.
    pub hosts: Vec<String>,
    /// With no slash at its end.
    pub mount: Option<String>,
    /// Reachable only through the library.
    pub private: bool,
    pub config: Settings,
    pub layers: Vec<Arc<Layer>>,
    pub sockets: hostler_realtime::Options,
    /// The folders whose files a guest may reply with.
    pub(crate) files: BTreeMap<String, Place>,
    pub(crate) upstreams: BTreeMap<String, outbound::Upstream>,
    pub components: BTreeMap<String, Component>,
    pub routes: Vec<Route>,
    pub(crate) info: Info,
    /// Those of the routes' `describe`.
    pub(crate) schemas: Schemas,
    pub not_found: Option<Target>,
    pub method_not_allowed: Option<Target>,
    /// The paths of the manifest files, this one first, and of their schemas.
    pub sources: Vec<String>,
    /// Of all those files.
    bytes: usize,
    pub(crate) place: Place,
}

impl Manifest {
    pub fn load(files: &dyn Files) -> Result<Self, Problem> {
        let name = files.name(MANIFEST);
        let bytes = files
            .read(MANIFEST, MAX_MANIFEST)
            .map_err(|error| Problem::new(format!("cannot read {name}: {error}")))?;
        let text = Text::new(name, bytes)?;
        let root: schema::Root = text.parse()?;

        let schema::Root { components, routes, groups, include, .. } = root;
        let group = schema::Group { components, routes, groups, include, ..Default::default() };
        let routes::Flat { components, routes, mut sources, bytes, schemas } =
            routes::flatten(files, &text, group)?;
        if root.private && (!root.hosts.is_empty() || root.mount.is_some()) {
            let problem = text.at(root.name.span()).problem("a private app answers at no host");
            return Err(problem.remedy("remove `private`, or `hosts` and `mount`"));
        }
        if let Some(extra) = root.hosts.get(MAX_HOSTS) {
            return Err(text
                .at(extra.span())
                .problem(format!("an app may have {MAX_HOSTS} hosts"))
                .remedy("use a wildcard"));
        }
        sources.extend(schemas.files.keys().cloned());
        let component = |name: schema::Word| Target::component(&text, name, Default::default());
        Ok(Self {
            place: text.at(root.name.span()),
            name: names::label(&text, &root.name)?,
            tenant: root.tenant.map_or(Ok(tenants::DEFAULT.into()), |tenant| names::label(&text, &tenant))?,
            hosts: root.hosts.iter().map(|host| names::host(&text, host)).collect::<Result<_, _>>()?,
            mount: root
                .mount
                .map(|mount| names::mount(&text, &mount))
                .transpose()?
                .filter(|mount| !mount.is_empty()),
            private: root.private,
            sockets: root.sockets,
            upstreams: outbound::upstreams(&text, root.upstreams)?,
            files: root
                .files
                .iter()
                .map(|folder| Ok((names::folder(&text, folder)?, text.at(folder.span()))))
                .collect::<Result<_, Problem>>()?,
            config: parts::config(&text, root.config)?,
            layers: parts::layers(&text, root.layers)?,
            not_found: root.not_found.map(component),
            method_not_allowed: root.method_not_allowed.map(component),
            components,
            routes,
            info: root.api,
            schemas,
            sources,
            bytes,
        })
    }

    pub fn id(&self) -> AppId {
        AppId::new(&self.tenant, &self.name)
    }

    /// The folders that routes serve.
    pub(crate) fn folders(&self) -> BTreeMap<&String, &Place> {
        let targets = self.routes.iter().map(|route| &route.target);
        targets
            .filter(|target| target.kind == Kind::Static)
            .map(|target| (&target.name, &target.place))
            .collect()
    }

    /// The path and the content of each file in its `files` and its `static` folders.
    pub fn read_files(&self, source: &dyn Files) -> Result<BTreeMap<String, bytes::Bytes>, Problem> {
        let (mut files, mut bytes) = (BTreeMap::new(), 0);
        for (folder, place) in self.files.iter().chain(self.folders()) {
            let failed = |path: &str, error: &dyn std::fmt::Display| {
                place
                    .problem(format!("cannot read {}: {error}", source.name(path)))
                    .remedy("the path is relative to this file")
            };
            let paths = source.list(folder).map_err(|error| failed(folder, &error))?;
            if paths.is_empty() {
                return Err(failed(folder, &"it has no files"));
            }
            for path in paths {
                if files.contains_key(&path) {
                    continue;
                }
                let content =
                    source.read(&path, parts::MAX_COMPONENT).map_err(|error| failed(&path, &error))?;
                bytes += content.len() as u64;
                files.insert(path, content);
                crate::bundle::check_size(files.len(), bytes)?;
            }
        }
        Ok(files)
    }

    /// Every origin that it names for requests to go to.
    pub(crate) fn origins(&self) -> impl Iterator<Item = (hostler_client::Origin, &Place)> {
        let listed = self.components.values().flat_map(|component| &component.outbound).filter_map(
            |(destination, place)| match destination {
                outbound::Destination::Url(rule) => Some((rule.origin().clone(), place)),
                outbound::Destination::Upstream(_) => None,
            },
        );
        let issuers = self.targets().filter_map(|target| Some((target.issuer()?, &target.place)));
        listed.chain(issuers).chain(
            self.upstreams
                .values()
                .flat_map(|upstream| &upstream.endpoints)
                .map(|(endpoint, place)| (endpoint.origin.clone(), place)),
        )
    }

    /// Every use of a handler or a layer.
    pub(crate) fn targets(&self) -> impl Iterator<Item = &Target> {
        let layers = self
            .layers
            .iter()
            .chain(self.routes.iter().flat_map(|route| &route.layers))
            .chain(self.upstreams.values().flat_map(|upstream| &upstream.layers))
            .map(|layer| &**layer);
        layers
            .chain(self.routes.iter().map(|route| &route.target))
            .chain(&self.not_found)
            .chain(&self.method_not_allowed)
    }

    /// About how much memory its text, its router and its chains take.
    pub(crate) fn footprint(&self) -> u64 {
        let segments: usize = self.routes.iter().map(|route| route.path.matches('/').count()).sum();
        let tables = self.targets().filter(|target| target.kind == Kind::Builtin).count();
        (8 * self.bytes
            + 2048 * tables
            + 512 * (self.targets().count() + segments)
            + 4096 * self.components.len()) as u64
    }
}
