//! Components, layers and settings, which an app's manifest and the operator's file write in the same way.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use bytesize::ByteSize;
use hostler_sandbox::{GuestOptions, Settings};
use toml::{Spanned, Table, Value};

use super::outbound::{self, Destination};
use super::schema::{self, Word};
use crate::problem::{Place, Text};
use crate::{Files, Problem, builtin};

/// Python and JavaScript guests have about 20 MiB.
pub(crate) const MAX_COMPONENT: ByteSize = ByteSize::mib(256);
const MAX_COMPONENTS: usize = 256;
/// Around one route or one app. Each is a level of recursion on the request path.
pub(crate) const MAX_LAYERS: usize = 64;

pub struct Component {
    /// Relative to the app's root.
    pub wasm: String,
    pub build: Option<String>,
    /// Where `build` runs: the folder of the file that declares the component, relative to the app's root.
    pub folder: String,
    pub options: GuestOptions,
    pub(crate) outbound: Vec<(Destination, Place)>,
    pub(crate) place: Place,
    pub(crate) reuse_place: Place,
}

impl Component {
    pub fn may_call_out(&self) -> bool {
        !self.outbound.is_empty()
    }

    pub fn read(&self, files: &dyn Files) -> Result<bytes::Bytes, Problem> {
        files.read(&self.wasm, MAX_COMPONENT).map_err(|error| {
            let remedy = match self.build {
                Some(_) => "run `hostler build` on the app first; the path is relative to this file",
                None => "the path is relative to this file",
            };
            self.place.problem(format!("cannot read {}: {error}", files.name(&self.wasm))).remedy(remedy)
        })
    }
}

/// Adds the components of a file that is in `folder`.
pub(crate) fn components(
    text: &Arc<Text>,
    folder: &str,
    written: schema::Components,
    all: &mut BTreeMap<String, Component>,
) -> Result<(), Problem> {
    for (name, component) in written {
        let place = text.at(component.wasm.span());
        if let Some(first) = all.get(&name) {
            return Err(place
                .problem(format!("{name:?} is already a component, at {}", first.place))
                .remedy("rename one"));
        }
        if all.len() >= MAX_COMPONENTS {
            return Err(place
                .problem(format!("an app may have {MAX_COMPONENTS} components"))
                .remedy("split the app"));
        }
        if !(1..=128).contains(&name.len()) || name.chars().any(|c| c.is_control() || c.is_whitespace()) {
            return Err(place
                .problem(format!("{name:?} is not a component name"))
                .remedy("write up to 128 bytes, without spaces"));
        }
        let reuse_place = component.reuse.as_ref().map_or(place.clone(), |reuse| text.at(reuse.span()));
        let env = Arc::new(
            component.env.into_iter().map(|(name, value)| (name, plain(value.into_inner()))).collect(),
        );
        let options =
            GuestOptions { reuse: component.reuse.map(Spanned::into_inner), env, limits: component.limits };
        let outbound = outbound::destinations(text, &component.outbound)?;
        let wasm = join(folder, component.wasm.get_ref());
        all.insert(
            name,
            Component {
                wasm,
                build: component.build,
                folder: folder.into(),
                options,
                outbound,
                place,
                reuse_place,
            },
        );
    }
    Ok(())
}

/// `path` as seen from `folder`, with `/` between its parts.
pub(crate) fn join(folder: &str, path: &str) -> String {
    std::path::Path::new(folder)
        .join(path.replace('\\', "/"))
        .components()
        .collect::<std::path::PathBuf>()
        .display()
        .to_string()
}

/// A handler or a layer, by name.
pub struct Target {
    pub name: String,
    pub kind: Kind,
    /// As a guest reads them, and as they are written.
    pub settings: Settings,
    pub(crate) options: Table,
    pub(crate) place: Place,
    /// The built-in layer, once it has been made.
    pub(crate) made: OnceLock<hostler_core::Around>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Component,
    /// One of Hostler's own.
    Builtin,
    /// One of the embedding program's.
    Native,
    /// An upstream.
    Proxy,
    /// A folder.
    Static,
}

pub type Layer = Target;

impl Target {
    pub(crate) fn component(text: &Arc<Text>, name: Word, with: Table) -> Self {
        let settings = Arc::new(with.clone().into_iter().map(|(key, value)| (key, plain(value))).collect());
        Self {
            place: text.at(name.span()),
            name: name.into_inner(),
            kind: Kind::Component,
            settings,
            options: with,
            made: OnceLock::new(),
        }
    }

    pub(crate) fn of(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// The options of one of Hostler's own.
    pub(crate) fn options<T: serde::de::DeserializeOwned>(&self) -> Result<T, Problem> {
        self.options
            .clone()
            .try_into()
            .map_err(|error| self.refuse(error.to_string().trim().replace('\n', " ")))
    }

    pub(crate) fn refuse(&self, why: impl fmt::Display) -> Problem {
        self.place.problem(format!("{}: {why}", self.name))
    }

    pub(crate) fn is_builtin(&self, name: &str) -> bool {
        self.kind == Kind::Builtin && self.name == name
    }

    pub(crate) fn checks_tokens(&self) -> bool {
        builtin::TOKEN_LAYERS.iter().any(|name| self.is_builtin(name))
    }

    /// Whom it asks about tokens, if it checks them.
    pub(crate) fn issuer(&self) -> Option<hostler_client::Origin> {
        let url = ["jwks", "issuer", "url"]
            .iter()
            .find_map(|key| self.options.get(*key).filter(|_| self.checks_tokens()))?;
        hostler_client::Origin::of(&url.as_str()?.parse().ok()?).ok()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            self.name,
            ["", " (built in)", " (native)", " (proxy)", " (static)"][self.kind as usize]
        )
    }
}

pub(crate) fn layers(text: &Arc<Text>, written: schema::Layers) -> Result<Vec<Arc<Layer>>, Problem> {
    layers_among(text, written, builtin::INBOUND_LAYERS)
}

/// `builtins` are the names that stand for Hostler's own layers in this list.
pub(crate) fn layers_among(
    text: &Arc<Text>,
    written: schema::Layers,
    builtins: &[&str],
) -> Result<Vec<Arc<Layer>>, Problem> {
    let mut layers = Vec::new();
    for layer in written {
        let span = layer.span();
        let refuse = |message: String| {
            text.at(span.clone())
                .problem(message)
                .remedy(r#"a layer is { component = "name", with = { … } } or { use = "name" }"#)
        };
        if layers.len() >= MAX_LAYERS {
            return Err(text.at(span).problem(format!("a list may have {MAX_LAYERS} layers")));
        }
        let mut table = layer.into_inner();
        let (name, kind, with) = match (table.remove("component"), table.remove("use")) {
            (Some(Value::String(name)), None) => match table.remove("with") {
                None => (name, Kind::Component, Table::new()),
                Some(Value::Table(with)) => (name, Kind::Component, with),
                Some(_) => return Err(refuse("`with` is not a table".into())),
            },
            (None, Some(Value::String(name))) => {
                let kind = if builtins.contains(&&*name) { Kind::Builtin } else { Kind::Native };
                (name, kind, std::mem::take(&mut table))
            }
            _ => return Err(refuse("a layer needs a name under one of `component` and `use`".into())),
        };
        if let Some(key) = table.keys().next() {
            return Err(refuse(format!("a component layer has no key `{key}`")));
        }
        layers.push(Arc::new(Target::component(text, Spanned::new(span, name), with).of(kind)));
    }
    Ok(layers)
}

pub(crate) fn config(text: &Arc<Text>, written: schema::Values) -> Result<Settings, Problem> {
    // In TOML a key belongs to the table above it, so a misplaced `layers` would silently guard nothing.
    let misplaced = ["layers", "hosts", "include"].into_iter().filter_map(|key| written.get_key_value(key));
    if let Some((key, value)) = misplaced.into_iter().find(|(_, value)| value.get_ref().is_array()) {
        let problem =
            text.at(value.span()).problem(format!("`{key}` is under [config], where it does nothing"));
        return Err(problem.remedy("move it above the first [table] of the file"));
    }
    Ok(Arc::new(written.into_iter().map(|(key, value)| (key, plain(value.into_inner()))).collect()))
}

/// Guests get text: a string as it is, a list or a table as JSON, and anything else as it is written.
fn plain(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Array(_) | Value::Table(_) => serde_json::to_string(&value).unwrap_or_default(),
        other => other.to_string(),
    }
}
