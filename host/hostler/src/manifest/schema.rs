//! `hostler.toml` as it is written.

use std::collections::BTreeMap;

use hostler_core::Period;
use hostler_sandbox::{Limits, Reuse};
use serde::Deserialize;
use toml::{Spanned, Table, Value};

pub type Word = Spanned<String>;
pub type Layers = Vec<Spanned<Table>>;
pub type Components = BTreeMap<String, Component>;
pub type Values = BTreeMap<String, Spanned<Value>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Root {
    pub name: Word,
    pub tenant: Option<Word>,
    #[serde(default)]
    pub hosts: Vec<Word>,
    pub mount: Option<Word>,
    #[serde(default)]
    pub private: bool,
    #[serde(default)]
    pub layers: Layers,
    #[serde(default)]
    pub files: Vec<Word>,
    #[serde(default)]
    pub sockets: hostler_realtime::Options,
    #[serde(default)]
    pub upstreams: BTreeMap<Word, Upstream>,
    #[serde(default)]
    pub api: hostler_layers::api::openapi::Info,
    pub not_found: Option<Word>,
    pub method_not_allowed: Option<Word>,
    #[serde(default)]
    pub config: Values,
    #[serde(default)]
    pub components: Components,
    #[serde(default)]
    pub routes: Vec<Route>,
    #[serde(default)]
    pub groups: Vec<Group>,
    #[serde(default)]
    pub include: Vec<Word>,
}

/// A `[[groups]]` table, or a whole included file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Group {
    pub prefix: Option<Word>,
    pub layers: Layers,
    pub scopes: Option<Spanned<Value>>,
    pub components: Components,
    pub routes: Vec<Route>,
    pub groups: Vec<Group>,
    pub include: Vec<Word>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Component {
    pub wasm: Word,
    pub build: Option<String>,
    pub reuse: Option<Spanned<Reuse>>,
    #[serde(default)]
    pub env: Values,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub outbound: Vec<Word>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    pub endpoints: Spanned<Vec<Word>>,
    #[serde(default)]
    pub layers: Layers,
    #[serde(default)]
    pub protocol: hostler_client::Version,
    #[serde(default)]
    pub balance: hostler_client::Balance,
    pub eject: Option<hostler_client::Trip>,
    #[serde(default)]
    pub headers: Values,
    pub ca: Option<Word>,
    pub connect_timeout: Option<Period>,
    pub read_timeout: Option<Period>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub path: Word,
    pub methods: Option<Spanned<Vec<Word>>>,
    pub handler: Option<Word>,
    pub service: Option<Word>,
    pub builtin: Option<Word>,
    pub proxy: Option<Word>,
    pub r#static: Option<Word>,
    pub describe: Option<Spanned<hostler_layers::api::Description>>,
    pub mcp: Option<Tools>,
    pub scopes: Option<Spanned<Value>>,
    #[serde(default)]
    pub with: Table,
    #[serde(default)]
    pub layers: Layers,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "write true, or a list of the names of the route's operations")]
pub enum Tools {
    All(bool),
    Named(Vec<String>),
}
