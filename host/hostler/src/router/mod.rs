//! Chooses a route by path and then by method.

mod pattern;
mod tree;

use std::sync::Arc;

use hostler_core::{Cause, Facts, Failure, Handler, Reply, Request, path};
use hostler_layers::preflight_method;
use http::header::ALLOW;
use http::{HeaderValue, Method};

pub use self::pattern::Pattern;
pub use self::tree::Tree;
use crate::Problem;
use crate::builtin::CORS;
use crate::manifest::{Layer, Route};
use crate::problem::Place;

const MAX_METHODS: usize = 64;

pub struct Router {
    tree: Tree<Vec<Endpoint>>,
    not_found: Handler,
    method_not_allowed: Handler,
}

struct Endpoint {
    /// Empty for any.
    methods: Vec<Method>,
    path: Arc<str>,
    pattern: Pattern,
    /// In the version's meter.
    series: u16,
    handler: Handler,
    layers: Vec<Arc<Layer>>,
    place: Place,
}

pub fn refusal(cause: Cause) -> Handler {
    Handler::from_fn(move |_| Failure::from(cause).into())
}

impl Router {
    pub fn new(not_found: Option<Handler>, method_not_allowed: Option<Handler>) -> Self {
        Self {
            tree: Tree::default(),
            not_found: not_found.unwrap_or_else(|| refusal(Cause::NotFound)),
            method_not_allowed: method_not_allowed.unwrap_or_else(|| refusal(Cause::WrongMethod)),
        }
    }

    pub fn add(&mut self, route: &Route, series: u16, handler: &Handler) -> Result<(), Problem> {
        for pattern in &route.patterns {
            let endpoints = self.tree.entry(pattern).get_or_insert_default();
            let clashes = |other: &&Endpoint| {
                other.methods == route.methods
                    || other.methods.iter().any(|method| route.methods.contains(method))
            };
            if let Some(other) = endpoints.iter().find(clashes) {
                let problem =
                    format!("this route takes the same requests as {} at {}", other.path, other.place);
                return Err(route
                    .place
                    .problem(problem)
                    .remedy("remove one, or give them different `methods`"));
            }
            if endpoints.iter().map(|other| other.methods.len()).sum::<usize>() + route.methods.len()
                > MAX_METHODS
            {
                return Err(route.place.problem(format!("a path may have {MAX_METHODS} methods")));
            }
            endpoints.push(Endpoint {
                methods: route.methods.clone(),
                path: route.path.clone(),
                pattern: pattern.clone(),
                series,
                handler: handler.clone(),
                layers: route.layers.clone(),
                place: route.place.clone(),
            });
        }
        Ok(())
    }

    /// A wrong method never falls through to a looser path, which may lack the layers that guard this one.
    pub fn route(&self, mut request: Request) -> Reply {
        let Some(endpoints) = self.tree.find(request.uri().path()) else {
            return self.not_found.handle(request);
        };
        let listing = |method: &Method| endpoints.iter().find(|endpoint| endpoint.methods.contains(method));
        // A preflight goes to the route that it asks about, if a `cors` layer there will answer it.
        let asked = preflight_method(&request).and_then(|method| listing(&method));
        let mut endpoint = asked
            .filter(|endpoint| endpoint.layers.iter().any(|layer| layer.is_builtin(CORS)))
            .or_else(|| listing(request.method()));
        if endpoint.is_none() && request.method() == Method::HEAD {
            // The handler sees the GET that it was written for, and the transport drops the body.
            endpoint = listing(&Method::GET).inspect(|_| *request.method_mut() = Method::GET);
        }
        let Some(endpoint) =
            endpoint.or_else(|| endpoints.iter().find(|endpoint| endpoint.methods.is_empty()))
        else {
            return self.refuse_method(endpoints, request);
        };
        if self.evades_a_layer(request.uri().path(), endpoint) {
            return Cause::Malformed.because("an escaped slash makes this path ambiguous").into();
        }
        let params = endpoint.pattern.params(request.uri().path());
        let facts = Facts::of(request.extensions_mut());
        (facts.route, facts.params) = (Some(endpoint.path.clone()), params);
        facts.exchange.marks.route(endpoint.series);
        endpoint.handler.handle(request)
    }

    /// Many frameworks decode a path whole, and would serve `/admin%2Fx` as `/admin/x` without that route's layers.
    fn evades_a_layer(&self, path: &str, chosen: &Endpoint) -> bool {
        if !path.contains('%') {
            return false;
        }
        let decoded = path.replace("%2F", "/").replace("%5C", "/");
        let others = path::normalise(&decoded)
            .ok()
            .filter(|decoded| decoded != path)
            .and_then(|decoded| self.tree.find(&decoded));
        let is_met = |layer: &Arc<Layer>| chosen.layers.iter().any(|own| Arc::ptr_eq(own, layer));
        others.is_some_and(|others| {
            !others.iter().any(|other| std::ptr::eq(other, chosen))
                && !others.iter().flat_map(|other| &other.layers).all(is_met)
        })
    }

    fn refuse_method(&self, endpoints: &[Endpoint], request: Request) -> Reply {
        let mut allowed: Vec<&str> =
            endpoints.iter().flat_map(|endpoint| &endpoint.methods).map(Method::as_str).collect();
        allowed.extend(allowed.contains(&"GET").then_some("HEAD"));
        allowed.sort_unstable();
        allowed.dedup();
        let allow = HeaderValue::try_from(allowed.join(", ")).ok();
        let reply = self.method_not_allowed.handle(request);
        Box::pin(async move {
            let mut response = reply.await;
            response.headers_mut().extend(allow.map(|allow| (ALLOW, allow)));
            response
        })
    }
}
