//! What a tenant may use and do.

use std::collections::BTreeMap;
use std::num::NonZeroU8;
use std::sync::Arc;

use bytesize::ByteSize;
use hostler_core::Period;
use hostler_sandbox::{Limits, Shape};
use http::StatusCode;
use serde::Deserialize;
use toml::{Table, Value};

use super::{DEFAULT, hosts};
use crate::Problem;
use crate::manifest::{Kind, Layer, Manifest, names, parts, schema};
use crate::problem::{Place, Text, list};

const UNLIMITED: ByteSize = ByteSize::pib(1);

/// `[tenants]` in the operator's file sets these for every tenant but the operator's own, and `hostler tenants set`
/// for one. The budgets hold for all of a tenant's apps; the rest, for those that were deployed with its rights.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Terms {
    /// Its weight when tenants compete for the CPU. Default 1.
    pub share: NonZeroU8,
    /// Instances, and what the host holds for them. Default 4 GiB; then 503.
    pub memory: ByteSize,
    /// In flight. Default 2,000; then 503.
    pub requests: u32,
    /// Connections whose last request was to it. Default 20,000; then 503, and the connection is closed.
    pub connections: u32,
    /// Bytes a second. Default 256 KiB; the rest is dropped and counted.
    pub log: ByteSize,
    /// The files of all kept versions. Default 1 GiB; then uploads are refused.
    pub storage: ByteSize,
    /// Its apps' key-value stores and SQL databases. Default 1 GiB; then writes that need more room fail.
    pub data: ByteSize,
    /// Default 100; then a new one is refused.
    pub apps: u32,
    /// Ceilings on a component's `limits`. Defaults 512 MiB, 30 s and 5 min; a manifest that asks for more is refused.
    pub max_memory: ByteSize,
    pub max_cpu: Period,
    pub max_timeout: Period,
    /// Whether it may use WASI 0.3, for which wasmtime promises no security releases yet. Default false.
    pub wasi3: bool,
    /// Makes all its apps reachable only through the library. Default false.
    pub private: bool,
    /// The embedding program's services and layers that it may name. Default none.
    pub natives: Vec<String>,
    /// Private networks that its requests may reach. Default none.
    pub networks: Vec<ipnet::IpNet>,
    #[serde(rename = "hosts")]
    written_hosts: Vec<schema::Word>,
    #[serde(rename = "layers")]
    written_layers: schema::Layers,
    /// The host names that it may claim.
    #[serde(skip)]
    pub hosts: Vec<String>,
    /// Around each of its apps, inside the server's.
    #[serde(skip)]
    pub(crate) layers: Vec<Arc<Layer>>,
}

impl Default for Terms {
    fn default() -> Self {
        let (natives, networks, written_hosts, written_layers, hosts, layers) = Default::default();
        Self {
            share: NonZeroU8::MIN,
            memory: ByteSize::gib(4),
            requests: 2000,
            connections: 20_000,
            log: ByteSize::kib(256),
            storage: ByteSize::gib(1),
            data: ByteSize::gib(1),
            apps: 100,
            max_memory: ByteSize::mib(512),
            max_cpu: Period::seconds(30),
            max_timeout: Period::seconds(300),
            wasi3: false,
            private: false,
            natives,
            networks,
            written_hosts,
            written_layers,
            hosts,
            layers,
        }
    }
}

impl Terms {
    /// A tenant's `own` terms overrule the `common` ones, except that its layers go inside those.
    pub(crate) fn of(tenant: &str, common: &Table, own: &Table) -> Result<Self, Problem> {
        let mut merged = if tenant == DEFAULT { operators() } else { common.clone() };
        for (key, value) in own.clone() {
            match (merged.get_mut(&key), value) {
                (Some(Value::Array(outer)), Value::Array(inner)) if key == "layers" => outer.extend(inner),
                (_, value) => drop(merged.insert(key, value)),
            }
        }
        let lines = merged.iter().map(|(key, value)| format!("{} = {value}\n", Value::from(key.as_str())));
        let text = Text::new(format!("the terms of {tenant}"), lines.collect::<String>().into())?;
        let mut terms: Self = text.parse()?;
        terms.hosts =
            terms.written_hosts.iter().map(|host| names::host(&text, host)).collect::<Result<_, _>>()?;
        terms.layers = parts::layers(&text, std::mem::take(&mut terms.written_layers))?;
        Ok(terms)
    }

    pub(crate) fn ceilings(&self) -> Limits {
        let mut limits = Limits::default();
        (limits.memory, limits.cpu, limits.timeout) = (self.max_memory, self.max_cpu, self.max_timeout);
        limits
    }

    /// `None` spares the store from adding up what has no limit.
    pub(crate) fn storage_budget(&self) -> Option<u64> {
        (self.storage < UNLIMITED).then_some(self.storage.as_u64())
    }

    pub(crate) fn may_claim(&self, tenant: &str, domain: &str, host: &str) -> bool {
        self.hosts.iter().chain([&format!("*.{tenant}.{domain}")]).any(|grant| hosts::covers(grant, host))
    }

    /// Refuses a new deploy that asks for what the tenant would not get. One that is running when the terms change
    /// simply loses it.
    pub(crate) fn admit(&self, manifest: &Manifest, domain: &str) -> Result<(), Problem> {
        let tenant = &manifest.tenant;
        let own = format!("{}.{tenant}.{domain}", manifest.name);
        if let Some(host) = manifest.hosts.iter().find(|host| !self.may_claim(tenant, domain, host)) {
            let problem = format!(
                "the tenant {tenant:?} may not answer at {host}; it is granted {}",
                list(&self.hosts)
            );
            return Err(denied(
                &manifest.place,
                problem,
                &format!("remove it, and use {own}"),
                tenant,
                "hosts=…",
            ));
        }
        if manifest.mount.is_some() && manifest.hosts.is_empty() {
            let problem =
                manifest.place.problem("only the operator mounts an app on hosts that nobody claims");
            return Err(problem
                .remedy(format!("add `hosts`, or remove `mount` and use {own}"))
                .status(StatusCode::FORBIDDEN));
        }
        for (name, component) in &manifest.components {
            // A default that is over a ceiling is lowered without a word, since the manifest did not ask for it.
            let (asked, usual) = (component.options.limits, Limits::default());
            let over = [
                (
                    asked.memory != usual.memory && asked.memory > self.max_memory,
                    "memory",
                    self.max_memory.to_string(),
                ),
                (asked.cpu != usual.cpu && asked.cpu > self.max_cpu, "cpu", self.max_cpu.to_string()),
                (
                    asked.timeout != usual.timeout && asked.timeout > self.max_timeout,
                    "timeout",
                    self.max_timeout.to_string(),
                ),
            ];
            if let Some((_, key, ceiling)) = over.into_iter().find(|(is_over, ..)| *is_over) {
                let problem = format!("{name}: limits.{key} is over the tenant's ceiling of {ceiling}");
                return Err(denied(&component.place, problem, "lower it", tenant, &format!("max_{key}=…")));
            }
        }
        Ok(())
    }

    /// Refuses a version that cannot run without a grant.
    pub(crate) fn permit(
        &self,
        manifest: &Manifest,
        shapes: &BTreeMap<String, Shape>,
    ) -> Result<(), Problem> {
        let tenant = &manifest.tenant;
        if let Some((name, _)) = shapes.iter().find(|(_, shape)| shape.needs_concurrency() && !self.wasi3) {
            let problem = format!(
                "{name} uses WASI 0.3, which wasmtime calls experimental, so a tenant needs a grant for it"
            );
            let instead = "build it for hostler:http or wasi:http 0.2";
            return Err(denied(&manifest.components[name].place, problem, instead, tenant, "wasi3=true"));
        }
        match manifest
            .targets()
            .find(|target| target.kind == Kind::Native && !self.natives.contains(&target.name))
        {
            Some(target) => {
                let problem = format!(
                    "the tenant {tenant:?} may not use {:?}; it is granted {}",
                    target.name,
                    list(&self.natives)
                );
                Err(denied(&target.place, problem, "remove it", tenant, "natives=…"))
            }
            None => Ok(()),
        }
    }

    /// Refuses a grant by which one tenant could get another's traffic.
    pub(crate) fn check_hosts<'a>(
        &self,
        tenant: &str,
        domain: &str,
        others: impl Iterator<Item = (&'a String, &'a Self)> + Clone,
    ) -> Result<(), Problem> {
        for host in &self.hosts {
            let granted = others.clone().find(|(other, terms)| {
                *other != tenant && terms.hosts.iter().any(|theirs| hosts::overlap(host, theirs))
            });
            let owner = granted.map(|(other, _)| other.as_str()).or(hosts::tenant_under(domain, host));
            if let Some(owner) = owner.filter(|owner| *owner != tenant) {
                let problem = Problem::new(format!("{host} overlaps the hosts of the tenant {owner:?}"));
                return Err(problem.remedy("grant each name to one tenant").status(StatusCode::CONFLICT));
            }
        }
        Ok(())
    }
}

/// Only the server's own limits bound the operator's tenant, and it has to leave room for others like any tenant.
fn operators() -> Table {
    let (bytes, count) = (UNLIMITED.as_u64() as i64, u32::MAX);
    toml::toml! { memory = bytes storage = bytes data = bytes requests = count connections = count apps = count log = "4MiB" }
}

fn denied(place: &Place, problem: String, instead: &str, tenant: &str, grant: &str) -> Problem {
    let remedy = format!("{instead}, or ask the operator to run `hostler tenants set {tenant} {grant}`");
    place.problem(problem).remedy(remedy).status(StatusCode::FORBIDDEN)
}
