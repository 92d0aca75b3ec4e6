//! An app's manifest: read with all that it includes, checked, and flattened to a list of routes.

mod names;
pub(crate) mod parts;
mod routes;
pub(crate) mod schema;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytesize::ByteSize;
use hostler_sandbox::Settings;

pub use self::parts::{Component, Layer, Target};
pub use self::routes::Route;
use crate::files::MANIFEST;
use crate::problem::{Place, Text};
use crate::{Files, Problem};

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
    pub config: Settings,
    pub layers: Vec<Arc<Layer>>,
    pub components: BTreeMap<String, Component>,
    pub routes: Vec<Route>,
    pub not_found: Option<Target>,
    pub method_not_allowed: Option<Target>,
    /// The paths of the manifest files, this one first.
    pub sources: Vec<String>,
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
        let routes::Flat { components, routes, sources } = routes::flatten(files, &text, group)?;
        if let Some(extra) = root.hosts.get(MAX_HOSTS) {
            return Err(text
                .at(extra.span())
                .problem(format!("an app may have {MAX_HOSTS} hosts"))
                .remedy("use a wildcard"));
        }
        let component = |name: schema::Word| Target::component(&text, name, Default::default());
        Ok(Self {
            place: text.at(root.name.span()),
            name: names::label(&text, &root.name)?,
            tenant: root.tenant.map_or(Ok("default".into()), |tenant| names::label(&text, &tenant))?,
            hosts: root.hosts.iter().map(|host| names::host(&text, host)).collect::<Result<_, _>>()?,
            mount: root
                .mount
                .map(|mount| names::mount(&text, &mount))
                .transpose()?
                .filter(|mount| !mount.is_empty()),
            config: parts::config(&text, root.config)?,
            layers: parts::layers(&text, root.layers)?,
            not_found: root.not_found.map(component),
            method_not_allowed: root.method_not_allowed.map(component),
            components,
            routes,
            sources,
        })
    }
}
