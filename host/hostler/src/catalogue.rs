//! An app's operations: what its manifest and its components say of its routes, as one list.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use hostler_core::Request;
use hostler_layers::api::{Description, Guards, Operation, Schemas, parameter_name};
use hostler_layers::auth::Sessions;
use hostler_sandbox::Profile;
use http::Method;
use serde::Deserialize;
use serde_json::Value;

use crate::Problem;
use crate::builtin::{RATE_LIMIT, SCOPES, SESSION, VALIDATE};
use crate::manifest::{Kind, MAX_MANIFEST, Manifest, Route};
use crate::problem::Place;
use crate::router::{Pattern, Tree};

const MAX_OPERATIONS: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;
/// What a route with no `methods` is listed with.
const USUAL: [Method; 5] = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

#[derive(Default)]
pub struct Catalogue {
    pub operations: Vec<Operation>,
    /// For each operation.
    pub entries: Vec<Entry>,
    pub schemas: Schemas,
    pub index: Index,
    /// Of the operations' parameters, which each has a copy of.
    bytes: usize,
}

/// Finds a request's operation as the router finds its route. It has every route, so that none is taken for a looser one.
#[derive(Default)]
pub struct Index(Tree<Vec<(Option<Method>, Option<usize>)>>);

impl Index {
    fn add(&mut self, patterns: &[Pattern], method: Option<&Method>, operation: Option<usize>) {
        patterns.iter().for_each(|pattern| {
            self.0.entry(pattern).get_or_insert_default().push((method.cloned(), operation))
        });
    }

    pub fn find(&self, request: &Request) -> Option<usize> {
        let all = self.0.find(request.uri().path())?;
        let of = |method: Option<&Method>| all.iter().find(|(own, _)| own.as_ref() == method);
        let get = || of(Some(&Method::GET)).filter(|_| request.method() == Method::HEAD);
        of(Some(request.method())).or_else(get).or_else(|| of(None))?.1
    }
}

pub struct Entry {
    pub is_tool: bool,
    pub place: Place,
}

/// A component's description.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Said {
    operations: Vec<serde_json::Map<String, Value>>,
    #[serde(default)]
    schemas: BTreeMap<String, Value>,
}

/// An operation whose route is known.
struct Found {
    method: Method,
    path: String,
    patterns: Vec<Pattern>,
    about: Description,
}

impl Catalogue {
    pub fn new(manifest: &Manifest, profiles: &BTreeMap<String, Profile>) -> Result<Self, Problem> {
        let mut catalogue = Self { schemas: manifest.schemas.clone(), ..Self::default() };
        let (mut found, mut tree) = (BTreeMap::<usize, Vec<Found>>::new(), Tree::<Vec<usize>>::default());
        for (index, route) in manifest.routes.iter().enumerate() {
            route.patterns.iter().for_each(|pattern| tree.entry(pattern).get_or_insert_default().push(index));
        }
        for ((name, profile), component) in profiles.iter().zip(manifest.components.values()) {
            let Some(json) = &profile.description else { continue };
            let refuse =
                |why| component.place.problem(format!("{name}: its description is not valid: {why}"));
            for operation in read(json, &mut catalogue.schemas).map_err(refuse)? {
                // No literal segment is spelled so.
                let sample = Vec::from_iter(
                    operation.path.split('/').map(|it| parameter_name(it).map_or(it, |_| "{}")),
                )
                .join("/");
                let routes = || {
                    tree.find(&sample).into_iter().flatten().map(|index| (*index, &manifest.routes[*index]))
                };
                let route = routes()
                    .find(|(_, route)| route.methods.contains(&operation.method))
                    .or(routes().find(|(_, route)| route.methods.is_empty()));
                if let Some((index, _)) = route
                    .filter(|(_, route)| route.target.kind == Kind::Component && route.target.name == *name)
                {
                    found.entry(index).or_default().push(operation);
                }
            }
        }
        let mut names = HashSet::new();
        for (index, route) in manifest.routes.iter().enumerate() {
            let siblings =
                route.patterns.first().and_then(|pattern| tree.entry(pattern).as_ref()).into_iter().flatten();
            let taken = Vec::from_iter(siblings.flat_map(|index| &manifest.routes[*index].methods));
            let usual = Vec::from_iter(USUAL.into_iter().filter(|method| !taken.contains(&method)));
            let methods = if route.methods.is_empty() { &usual } else { &route.methods };
            catalogue.add(
                manifest,
                (route, methods),
                found.remove(&index).unwrap_or_default(),
                &mut names,
            )?;
        }
        Ok(catalogue)
    }

    fn add(
        &mut self,
        manifest: &Manifest,
        (route, methods): (&Route, &[Method]),
        mut found: Vec<Found>,
        names: &mut HashSet<String>,
    ) -> Result<(), Problem> {
        let is_described = route.about.is_some() || !found.is_empty();
        let is_whole = found.is_empty();
        if is_whole && (is_described || !matches!(route.target.kind, Kind::Builtin | Kind::Static)) {
            let own = |method: &Method| Found {
                method: method.clone(),
                path: route.path.to_string(),
                patterns: route.patterns.clone(),
                about: Description::default(),
            };
            found.extend(methods.iter().map(own));
        }
        let (guards, is_alone, first) = (guards(manifest, route)?, found.len() == 1, self.operations.len());
        for Found { method, path, patterns, about } in found {
            let mut written = route.about.clone().unwrap_or_default();
            if !is_alone {
                written.name =
                    written.name.map(|name| format!("{}_{name}", method.as_str().to_ascii_lowercase()));
            }
            if matches!(method, Method::GET | Method::HEAD) || (method == Method::DELETE && !is_alone) {
                (written.body, written.accepts) = (None, None);
            }
            let about = written.over(about);
            let name = name(&about, &method, &path, names).map_err(|why| route.place.problem(why))?;
            let is_tool =
                route.tools.as_ref().is_some_and(|listed| listed.is_empty() || listed.contains(&name));
            self.index.add(&patterns, Some(&method), Some(self.operations.len()));
            self.entries.push(Entry { is_tool, place: route.place.clone() });
            let operation = Operation { method, path, name, about, guards: guards.clone() };
            self.bytes += operation.bytes(&self.schemas);
            self.operations.push(operation);
            if self.operations.len() > MAX_OPERATIONS || self.bytes > MAX_BYTES {
                return Err(route.place.problem(format!(
                    "an app that describes its routes may have {MAX_OPERATIONS} operations, of 16 MiB in all"
                )));
            }
        }
        let own = &self.operations[first..];
        // A handler that takes any method may treat an unusual one as a POST, so it is checked as one.
        let like_post = own.iter().position(|operation| operation.method != Method::GET).filter(|_| is_whole);
        if route.methods.is_empty() {
            self.index.add(&route.patterns, None, like_post.map(|at| first + at));
        }
        route.methods.iter().for_each(|method| self.index.add(&route.patterns, Some(method), None));
        if let Some(missing) =
            route.tools.iter().flatten().find(|name| !own.iter().any(|operation| operation.name == **name))
        {
            let known = crate::problem::list(own.iter().map(|operation| &operation.name));
            return Err(route
                .place
                .problem(format!("no operation is named {missing:?}"))
                .remedy(format!("this route has {known}")));
        }
        if route.tools.is_some() && !is_described {
            return Err(route
                .place
                .problem("a tool needs a description")
                .remedy(r#"add describe = { summary = "…" } to the route"#));
        }
        Ok(())
    }
}

fn read(json: &str, schemas: &mut Schemas) -> Result<Vec<Found>, String> {
    if json.len() as u64 > MAX_MANIFEST.as_u64() {
        return Err(format!("it is over {MAX_MANIFEST}"));
    }
    let said: Said = serde_json::from_str(json).map_err(|error| error.to_string())?;
    said.schemas.into_iter().try_for_each(|(name, schema)| schemas.adopt(&name, schema))?;
    let found = |mut fields: serde_json::Map<String, Value>| {
        let mut take = |key| {
            fields
                .remove(key)
                .and_then(|text| text.as_str().map(String::from))
                .ok_or(format!("an operation has no `{key}`"))
        };
        let (method, path) = (take("method")?.to_ascii_uppercase(), take("path")?);
        let refuse = |why: &dyn std::fmt::Display| format!("{method:.32} {path:.200}: {why}");
        let pattern: Pattern = path.parse().map_err(|(why, _)| refuse(&why))?;
        let mut about: Description = serde_json::from_value(fields.into()).map_err(|error| refuse(&error))?;
        about.import(schemas, "", &Schemas::no_files).map_err(|why| refuse(&why))?;
        path.starts_with('/').then_some(()).ok_or_else(|| refuse(&"a path starts with a slash"))?;
        Ok(Found {
            method: method.parse().map_err(|error| refuse(&error))?,
            patterns: vec![pattern],
            about,
            path,
        })
    };
    said.operations.into_iter().map(found).collect()
}

/// Its own, or one made from its method and path.
fn name(
    about: &Description,
    method: &Method,
    path: &str,
    taken: &mut HashSet<String>,
) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let words =
        [method.as_str()].into_iter().chain(path.split(|c| !is_plain(c))).filter(|word| !word.is_empty());
    let made = || format!("{:.56}", Vec::from_iter(words).join("_").to_ascii_lowercase());
    let mut name = about.name.clone().unwrap_or_else(made);
    if !(1..=64).contains(&name.len()) || !name.chars().all(is_plain) {
        return Err(format!("{name:?} is not an operation's name: write up to 64 letters, digits, - and _"));
    }
    while !taken.insert(name.clone()) {
        name = format!("{name}_{}", taken.len());
    }
    Ok(name)
}

pub fn guards(manifest: &Manifest, route: &Route) -> Result<Guards, Problem> {
    let mut guards = Guards::default();
    for layer in manifest
        .layers
        .iter()
        .chain(&route.layers)
        .map(Arc::as_ref)
        .filter(|layer| layer.kind == Kind::Builtin)
    {
        match &*layer.name {
            VALIDATE => guards.validates = true,
            RATE_LIMIT => guards.limits_rate = true,
            SCOPES => guards.scopes.extend(layer.options::<hostler_layers::auth::Scopes>()?.list()),
            SESSION => {
                let sessions = layer.options::<Sessions>()?;
                guards.cookie =
                    sessions.is_required().then(|| sessions.cookie_name(&manifest.name)).or(guards.cookie);
            }
            _ if layer.checks_tokens() => {
                guards.token =
                    Some(guards.token != Some(false) && layer.options.get("optional") == Some(&true.into()));
            }
            _ => {}
        }
    }
    Ok(guards)
}
