//! Flattens groups and included files into routes, each with its whole path and all of its layers.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_layers::api::{Description, Schemas};
use http::Method;
use toml::{Spanned, Table, Value};

use super::parts::{self, Component, Kind, Layer, MAX_LAYERS, Target};
use super::{MAX_MANIFEST, names, schema};
use crate::files::MANIFEST;
use crate::problem::{Place, Text};
use crate::router::Pattern;
use crate::{Files, Problem, builtin};

const MAX_DEPTH: usize = 32;
/// Groups and included files together. Each is a level of recursion here, and its `scopes` are one on the request path.
const MAX_NESTING: usize = 64;
/// Of an included file. Each of its groups and static routes has a copy.
const MAX_PATH: usize = 1024;
const MAX_INCLUDES: usize = 1000;
const MAX_ROUTES: usize = 50_000;
const MAX_SEGMENTS: usize = 250_000;

pub struct Route {
    pub path: Arc<str>,
    /// Empty for any.
    pub methods: Vec<Method>,
    pub target: Target,
    /// Its groups' and then its own, the outermost first.
    pub layers: Vec<Arc<Layer>>,
    pub(crate) about: Option<Description>,
    /// Which of its operations are MCP tools. Empty for all.
    pub(crate) tools: Option<Vec<String>>,
    /// The `/` of a group answers with and without its last slash.
    pub(crate) patterns: Vec<Pattern>,
    pub(crate) place: Place,
}

pub struct Flat {
    pub components: BTreeMap<String, Component>,
    pub routes: Vec<Route>,
    pub sources: Vec<String>,
    pub bytes: usize,
    pub schemas: Schemas,
}

#[derive(Clone)]
struct Scope {
    text: Arc<Text>,
    folder: String,
    prefix: String,
    layers: Vec<Arc<Layer>>,
    /// The checks of `scopes`.
    guards: Vec<Arc<Layer>>,
    /// The files that lead here.
    trail: Vec<String>,
    /// How many groups and included files are around it.
    nesting: usize,
}

struct Reader<'a> {
    files: &'a dyn Files,
    flat: Flat,
    includes: usize,
    segments: usize,
}

pub fn flatten(files: &dyn Files, text: &Arc<Text>, group: schema::Group) -> Result<Flat, Problem> {
    let flat = Flat {
        components: BTreeMap::new(),
        routes: Vec::new(),
        sources: vec![MANIFEST.into()],
        bytes: text.content.len(),
        schemas: Schemas::default(),
    };
    let mut reader = Reader { files, flat, includes: 0, segments: 0 };
    let (folder, prefix, layers, guards) = Default::default();
    reader.group(
        group,
        Scope {
            text: text.clone(),
            folder,
            prefix,
            layers,
            guards,
            trail: vec![MANIFEST.into()],
            nesting: 0,
        },
    )?;
    Ok(reader.flat)
}

impl Reader<'_> {
    fn group(&mut self, group: schema::Group, mut scope: Scope) -> Result<(), Problem> {
        if scope.nesting > MAX_NESTING {
            let place = scope.text.at(group.prefix.as_ref().map_or(0..0, Spanned::span));
            let problem = format!("groups and includes are nested over {MAX_NESTING} deep in this file");
            return Err(place.problem(problem).remedy("move the inner groups further out"));
        }
        scope.nesting += 1;
        if let Some(prefix) = &group.prefix {
            scope.prefix = scope.extend(prefix)?.0.trim_end_matches('/').into();
        }
        scope.layers = scope.wrap(group.layers)?;
        scope.guards.extend(scope.guard(group.scopes));
        parts::components(&scope.text, &scope.folder, group.components, &mut self.flat.components)?;
        for mut route in group.routes {
            let about = route.describe.take().map(|about| self.describe(about, &scope)).transpose()?;
            let route = Route { about, ..scope.route(route)? };
            self.segments += route.path.matches('/').count();
            if self.flat.routes.len() >= MAX_ROUTES || self.segments > MAX_SEGMENTS {
                return Err(route
                    .place
                    .problem(format!(
                        "an app may have {MAX_ROUTES} routes, of {MAX_SEGMENTS} segments in all"
                    ))
                    .remedy("split the app"));
            }
            self.flat.routes.push(route);
        }
        group.groups.into_iter().try_for_each(|inner| self.group(inner, scope.clone()))?;
        group.include.iter().try_for_each(|file| self.include(file, scope.clone()))
    }

    fn describe(&mut self, written: Spanned<Description>, scope: &Scope) -> Result<Description, Problem> {
        let (place, mut about, bytes) =
            (scope.text.at(written.span()), written.into_inner(), Cell::new(self.flat.bytes));
        let read = |path: &str| {
            let content = self
                .files
                .read(path, MAX_MANIFEST)
                .map_err(|error| format!("cannot read {}: {error}", self.files.name(path)))?;
            bytes.set(bytes.get() + content.len());
            (bytes.get() as u64 <= MAX_MANIFEST.as_u64())
                .then_some(content)
                .ok_or(format!("manifests and schemas may have {MAX_MANIFEST} in all"))
        };
        about.import(&mut self.flat.schemas, &scope.folder, &read).map_err(|why| place.problem(why))?;
        self.flat.bytes = bytes.get();
        Ok(about)
    }

    fn include(&mut self, file: &schema::Word, mut scope: Scope) -> Result<(), Problem> {
        let place = scope.text.at(file.span());
        let path = parts::join(&scope.folder, file.get_ref());
        if path.len() > MAX_PATH {
            return Err(place
                .problem(format!("an included file's path may have {MAX_PATH} bytes"))
                .remedy("shorten it"));
        }
        let name = self.files.name(&path);
        if scope.trail.contains(&path) || scope.trail.len() >= MAX_DEPTH {
            let problem = format!("{name} includes itself, or includes are nested over {MAX_DEPTH} deep");
            return Err(place.problem(problem).remedy("remove this include"));
        }
        let bytes = self.files.read(&path, MAX_MANIFEST).map_err(|error| {
            place.problem(format!("cannot read {name}: {error}")).remedy("the path is relative to this file")
        })?;
        self.includes += 1;
        self.flat.bytes += bytes.len();
        if self.includes > MAX_INCLUDES || self.flat.bytes as u64 > MAX_MANIFEST.as_u64() {
            return Err(place
                .problem(format!("a manifest may include {MAX_INCLUDES} files, of {MAX_MANIFEST} in all")));
        }
        scope.text = Text::new(name, bytes)?;
        scope.folder = path.rsplit_once('/').map_or("", |(folder, _)| folder).into();
        scope.trail.push(path.clone());
        // A file that is mounted twice declares its components once.
        let mut group: schema::Group = scope.text.parse()?;
        if self.flat.sources.contains(&path) {
            group.components.clear();
        } else {
            self.flat.sources.push(path);
        }
        self.group(group, scope)
    }
}

impl Scope {
    fn extend(&self, path: &schema::Word) -> Result<(String, Pattern), Problem> {
        let (place, own) = (self.text.at(path.span()), path.get_ref());
        if !own.starts_with('/') {
            return Err(place.problem("a path must start with a slash").remedy(format!("write \"/{own}\"")));
        }
        let whole = format!("{}{own}", self.prefix);
        let pattern = whole
            .parse()
            .map_err(|(problem, remedy): (String, &str)| place.problem(problem).remedy(remedy))?;
        Ok((whole, pattern))
    }

    fn wrap(&self, inner: schema::Layers) -> Result<Vec<Arc<Layer>>, Problem> {
        let layers = [self.layers.clone(), parts::layers(&self.text, inner)?].concat();
        match layers.get(MAX_LAYERS) {
            Some(extra) => {
                Err(extra.place.problem(format!("a route may have {MAX_LAYERS} layers, with its groups'")))
            }
            None => Ok(layers),
        }
    }

    fn guard(&self, scopes: Option<Spanned<Value>>) -> Option<Arc<Layer>> {
        let name = Spanned::new(scopes.as_ref()?.span(), builtin::SCOPES.into());
        let with = Table::from_iter([("all".into(), scopes?.into_inner())]);
        Some(Target::component(&self.text, name, with).of(Kind::Builtin).into())
    }

    fn route(&self, route: schema::Route) -> Result<Route, Problem> {
        let place = self.text.at(route.path.span());
        let (mut path, pattern) = self.extend(&route.path)?;
        let mut patterns = vec![pattern];
        if route.path.get_ref() == "/" && !self.prefix.is_empty() {
            path.clone_from(&self.prefix);
            patterns.extend(path.parse());
        }
        let mut methods = Vec::new();
        if let Some(written) = &route.methods {
            if written.get_ref().is_empty() {
                let problem = self.text.at(written.span()).problem("this route has no methods");
                return Err(problem.remedy("list some, or leave `methods` out to take any"));
            }
            methods = written
                .get_ref()
                .iter()
                .map(|method| names::method(&self.text, method))
                .collect::<Result<_, _>>()?;
            methods.sort_by(|a: &Method, b| a.as_str().cmp(b.as_str()));
            methods.dedup();
        }
        let (name, kind) = match (route.handler, route.service, route.builtin, route.proxy, route.r#static) {
            (Some(name), None, None, None, None) => (name, Kind::Component),
            (None, Some(name), None, None, None) => (name, Kind::Native),
            (None, None, Some(name), None, None) => (name, Kind::Builtin),
            (None, None, None, Some(name), None) => (name, Kind::Proxy),
            (None, None, None, None, Some(name)) => {
                methods.extend(methods.is_empty().then_some(Method::GET));
                let folder = parts::join(&self.folder, &names::folder(&self.text, &name)?);
                (Spanned::new(name.span(), folder), Kind::Static)
            }
            _ => {
                let problem = place
                    .problem("a route needs one of `handler`, `static`, `proxy`, `builtin` and `service`");
                return Err(problem.remedy(r#"handler = "name" names one of the [components]"#));
            }
        };
        let target = Target::component(&self.text, name, route.with).of(kind);
        // As soon as the caller is known, so that no guest runs for one who lacks a scope.
        let mut layers = self.wrap(route.layers)?;
        let known = layers.iter().rposition(|layer| layer.checks_tokens()).map_or(0, |at| at + 1);
        layers.splice(known..known, self.guards.iter().cloned().chain(self.guard(route.scopes)));
        let tools = match route.mcp {
            Some(schema::Tools::All(true)) => Some(Vec::new()),
            Some(schema::Tools::Named(names)) if !names.is_empty() => Some(names),
            _ => None,
        };
        Ok(Route { path: path.into(), methods, target, layers, about: None, tools, patterns, place })
    }
}
