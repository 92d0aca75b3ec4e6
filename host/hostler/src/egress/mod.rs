//! One version's ways out. Its clients are its own, so no connection is shared with another app.
//!
//! A request to an upstream meets, in this order: the upstream's layers, its `headers`, the balancer, the cookie jar, and
//! the client, whose guard checks the address that is really dialled.

mod guard;
mod proxy;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use hostler_client::{Balancer, Client, Origin};
use hostler_core::data::Secrets;
use hostler_core::{Cause, Failure, Handler, Reply, Request, trace};
use http::{HeaderName, HeaderValue, Method};

pub(crate) use self::guard::{Guard, Networks};
use crate::chain::{Cast, Chain};
use crate::manifest::outbound::{Destination, Field, Upstream};
use crate::manifest::{Component, Kind};
use crate::problem::{Place, list};
use crate::{Files, Problem, builtin};

pub(crate) struct Egress<'a> {
    guard: Guard,
    upstreams: &'a BTreeMap<String, Upstream>,
    /// An upstream's layers are guests, and guests call upstreams, so these are filled in once the guests exist.
    chains: BTreeMap<&'a str, Arc<OnceLock<Chain>>>,
    pub direct: Handler,
}

impl<'a> Egress<'a> {
    pub fn new(guard: Guard, upstreams: &'a BTreeMap<String, Upstream>) -> Self {
        let chains = upstreams.keys().map(|name| (name.as_str(), Arc::default())).collect();
        let direct = trace::outbound(Client::new(Default::default(), guard.clone()).handler());
        Self { direct, guard, upstreams, chains }
    }

    fn chain(&self, name: &str, place: &Place) -> Result<&Arc<OnceLock<Chain>>, Problem> {
        self.chains.get(&*name.to_ascii_lowercase()).ok_or_else(|| {
            place.problem(format!("no upstream is named {name:?}")).remedy(format!(
                "this app has {}; an origin begins with https://",
                list(self.upstreams.keys())
            ))
        })
    }

    /// What sends the requests that this component may make.
    pub fn of(&self, name: &str, component: &Component) -> Result<Option<Handler>, Problem> {
        let mut layers = self.upstreams.values().flat_map(|upstream| &upstream.layers);
        let is_layer = layers.any(|layer| layer.kind == Kind::Component && layer.name == name);
        let (mut upstreams, mut rules) = (Vec::new(), Vec::new());
        for (destination, place) in &component.outbound {
            match destination {
                Destination::Url(rule) => rules.push(rule.clone()),
                Destination::Upstream(_) if is_layer => {
                    let problem = place.problem(format!("{name:?} is an upstream's layer, so a call from it to an upstream could go round for ever"));
                    return Err(
                        problem.remedy("list the origin instead, or declare the component a second time")
                    );
                }
                Destination::Upstream(upstream) => {
                    upstreams.push((upstream.clone(), self.chain(upstream, place)?.clone()))
                }
            }
        }
        let direct = self.direct.clone();
        let send = move |request: Request| {
            if let Some(chain) =
                upstreams.iter().find(|(name, _)| is_for(&request, name)).and_then(|(_, chain)| chain.get())
            {
                return chain.handler.handle(request);
            }
            match Origin::of(request.uri()) {
                Ok(origin) if rules.iter().any(|rule| rule.allows(&origin)) => direct.handle(request),
                Ok(origin) => Cause::Prohibited
                    .because(format!("{origin} is not in the component's `outbound` list"))
                    .into(),
                Err(failure) => failure.into(),
            }
        };
        Ok((!component.outbound.is_empty()).then(|| Handler::from_fn(send)))
    }

    pub fn build(&self, cast: &Cast, files: &dyn Files, secrets: &Arc<Secrets>) -> Result<(), Problem> {
        for ((name, upstream), chain) in self.upstreams.iter().zip(self.chains.values()) {
            let mut options = upstream.options.clone();
            options.roots = upstream.roots(files)?;
            let is_jar = |layer: &Arc<crate::manifest::Layer>| layer.is_builtin(builtin::COOKIES);
            let (jars, layers): (Vec<_>, Vec<_>) = upstream.layers.iter().cloned().partition(is_jar);
            let client = Chain {
                handler: trace::outbound(Client::new(options, self.guard.clone()).handler()),
                slots: 0,
            };
            let balancer = Balancer::new(upstream.balance, cast.wrap(&jars, client)?.handler);
            balancer.set_endpoints(upstream.endpoints.iter().map(|(endpoint, _)| endpoint.clone()));

            let (name, headers, secrets, balanced) =
                (name.clone(), upstream.headers.clone(), secrets.clone(), balancer.handler());
            let handler = Handler::from_fn(move |mut request| {
                if !is_for(&request, &name) {
                    return Cause::Prohibited
                        .because(format!("a layer of the upstream {name:?} sent the request elsewhere"))
                        .into();
                }
                sign(&mut request, &headers, &secrets).map_or_else(Reply::from, |()| balanced.handle(request))
            });
            _ = chain.set(cast.wrap(&layers, Chain { handler, slots: 0 })?);
        }
        Ok(())
    }
}

fn is_for(request: &Request, upstream: &str) -> bool {
    request.uri().authority().is_some_and(|authority| authority.as_str().eq_ignore_ascii_case(upstream))
}

/// A plain field is a default, and a secret one overrules the request's own.
fn sign(request: &mut Request, headers: &[(HeaderName, Field)], secrets: &Secrets) -> Result<(), Failure> {
    for (header, field) in headers {
        let value = match field {
            Field::Text(_) if request.headers().contains_key(header) => continue,
            Field::Text(value) => value.clone(),
            Field::Secret { .. } if request.method() == Method::TRACE => {
                return Err(Cause::Denied.because("the answer to a TRACE would repeat a secret"));
            }
            Field::Secret { name, prefix } => {
                let value = secrets
                    .load()
                    .get(name)
                    .and_then(|secret| HeaderValue::try_from(format!("{prefix}{secret}")).ok());
                let mut value = value.ok_or_else(|| {
                    Cause::Crashed.because(format!("the secret {name:?} is not set, or is not one line"))
                })?;
                value.set_sensitive(true);
                value
            }
        };
        _ = request.headers_mut().try_insert(header, value);
    }
    Ok(())
}
