//! Spreads requests over endpoints, and passes over those that keep failing.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use arc_swap::ArcSwap;
use hostler_core::{Cause, Failure, Handler, Period, Reply, Request};
use http::Uri;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::circuit::Pass;
use crate::layers::{Again, Trial, Watched};
use crate::{Origin, Trip};

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Balance {
    /// Of two at random, the one with fewer requests in flight.
    #[default]
    TwoChoices,
    RoundRobin,
}

#[derive(Clone, Copy, Debug)]
pub struct BalanceOptions {
    pub balance: Balance,
    /// A failure is no answer, or a 502, 503 or 504. By default 5 in a row eject an endpoint for 10 s.
    pub eject: Trip,
}

impl Default for BalanceOptions {
    fn default() -> Self {
        Self { balance: Balance::default(), eject: const { Trip::new(5, 5, Period::seconds(10)).unwrap() } }
    }
}

/// A base URL. A request's path goes after its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub origin: Origin,
    base: Uri,
}

impl FromStr for Endpoint {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let base = text.parse().ok().filter(|base: &Uri| base.query().is_none() && !text.contains('*'));
        let base = base.ok_or(Cause::Malformed.because("an endpoint is a URL with no query"))?;
        Ok(Self { origin: Origin::of(&base)?, base })
    }
}

impl Endpoint {
    fn aim(&self, uri: &mut Uri) -> Result<(), Failure> {
        let (mut parts, prefix) = (self.base.clone().into_parts(), self.base.path().trim_end_matches('/'));
        // So that no path climbs out of the base.
        if !prefix.is_empty() {
            hostler_core::path::normalise_uri(uri)?;
            hostler_core::path::replace(uri, &format!("{prefix}{}", uri.path()))?;
        }
        parts.path_and_query = uri.path_and_query().cloned().or(parts.path_and_query);
        *uri = Uri::from_parts(parts).map_err(|error| Cause::Malformed.because(error.to_string()))?;
        Ok(())
    }
}

/// Each call in flight holds a clone of `watched`, so its count of references is the endpoint's load.
struct Member {
    endpoint: Endpoint,
    watched: Arc<Watched>,
}

pub struct Balancer {
    options: BalanceOptions,
    members: ArcSwap<Vec<Arc<Member>>>,
    turn: AtomicUsize,
    inner: Handler,
}

impl Balancer {
    pub fn new(options: BalanceOptions, inner: Handler) -> Arc<Self> {
        Arc::new(Self { options, members: ArcSwap::default(), turn: 0.into(), inner })
    }

    /// It applies from the next request on. An endpoint that stays keeps its record.
    pub fn set_endpoints(&self, endpoints: impl IntoIterator<Item = Endpoint>) {
        let before = self.members.load();
        let member = |endpoint: Endpoint| {
            let watched = Arc::new(Watched { circuit: Mutex::default(), trip: self.options.eject });
            before
                .iter()
                .find(|member| member.endpoint == endpoint)
                .cloned()
                .unwrap_or_else(|| Member { endpoint, watched }.into())
        };
        self.members.store(Vec::from_iter(endpoints.into_iter().map(member)).into());
    }

    pub fn handler(self: &Arc<Self>) -> Handler {
        let balancer = self.clone();
        Handler::from_fn(move |request| balancer.send(request).unwrap_or_else(Reply::from))
    }

    fn send(&self, mut request: Request) -> Result<Reply, Failure> {
        let members = self.members.load();
        let chosen = self.choose(&members, request.extensions().get::<Again>().is_some());
        let (member, pass) = chosen.ok_or(Cause::Unreachable.because("the upstream has no endpoints"))?;
        let mut trial = Trial::new(member.watched.clone(), pass, &request);
        member.endpoint.aim(request.uri_mut())?;
        let reply = self.inner.handle(request);
        Ok(Box::pin(async move {
            let response = reply.await;
            trial.judge(&response, |status| matches!(status, 502..=504));
            let load = trial.watched.clone();
            response.map(|body| body.keep(load))
        }))
    }

    /// A retry is no probe, and avoids an endpoint whose last call failed. If all are ejected, all are used: that is no
    /// worse than failing, and it finds the first to return.
    fn choose<'a>(&self, members: &'a [Arc<Member>], is_retry: bool) -> Option<(&'a Member, Pass)> {
        let count = Some(members.len()).filter(|count| *count > 0)?;
        let draw = || match self.options.balance {
            Balance::RoundRobin => self.turn.fetch_add(1, Relaxed) % count,
            Balance::TwoChoices => {
                let first = fastrand::usize(..count);
                let second = (first + fastrand::usize(1..count.max(2))) % count;
                std::cmp::min_by_key(first, second, |at| Arc::strong_count(&members[*at].watched))
            }
        };
        let admit = |at: usize, is_picky: bool| {
            let mut circuit = members[at].watched.circuit.lock();
            let is_suspect = (is_picky && circuit.has_just_failed()) || (is_retry && !circuit.is_closed());
            (!is_suspect).then(|| circuit.admit(Instant::now)).flatten().map(|pass| (&*members[at], pass))
        };
        // Drawing again, and not taking the neighbour, spreads an ejected endpoint's share evenly.
        let all = |is_picky| (0..count).find_map(|at| admit(at, is_picky));
        (0..count.min(8))
            .find_map(|_| admit(draw(), is_retry))
            .or_else(|| all(is_retry))
            .or_else(|| all(false))
            .or_else(|| {
                let member = &*members[draw()];
                Some((member, member.watched.circuit.lock().force()))
            })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use hostler_core::{Body, Response};

    use super::*;

    /// The host `dead` fails, `slow` never answers, and any other says its URL.
    fn balancer(balance: Balance, hosts: &[&str]) -> Arc<Balancer> {
        let inner = Handler::from_fn(|request| match request.uri().host() {
            Some("dead") => Failure::from(Cause::Unreachable).into(),
            Some("slow") => Box::pin(std::future::pending()),
            _ => Box::pin(std::future::ready(Response::new(request.uri().to_string().into()))),
        });
        let balancer = Balancer::new(BalanceOptions { balance, ..BalanceOptions::default() }, inner);
        point(&balancer, hosts);
        balancer
    }

    fn point(balancer: &Balancer, hosts: &[&str]) {
        balancer.set_endpoints(hosts.iter().map(|host| format!("http://{host}").parse().unwrap()));
    }

    fn call(balancer: &Arc<Balancer>) -> Reply {
        balancer.handler().handle(http::Request::get("/../x?y").body(Body::empty()).unwrap())
    }

    fn count(balancer: &Arc<Balancer>, calls: usize, text: &str) -> usize {
        let bodies = (0..calls).map(|_| call(balancer).now_or_never().unwrap().into_body());
        bodies.filter(|body| body.as_bytes().unwrap().starts_with(text.as_bytes())).count()
    }

    #[test]
    fn turns_are_even_and_an_ejected_endpoint_stays_out_when_the_list_changes() {
        let balancer = balancer(Balance::RoundRobin, &["a/base/", "dead", "b"]);
        assert_eq!(count(&balancer, 60, "Bad Gateway"), 5);
        assert_eq!(count(&balancer, 60, "http://a/base/x?y"), 30);
        point(&balancer, &["dead", "c"]);
        assert_eq!(count(&balancer, 60, "http://c/"), 60);
    }

    #[test]
    fn two_choices_avoid_an_endpoint_that_is_slow() {
        let balancer = balancer(Balance::TwoChoices, &["a", "slow", "b"]);
        let mut waiting = Vec::new();
        for mut reply in std::iter::repeat_with(|| call(&balancer)).take(300) {
            waiting.extend((&mut reply).now_or_never().is_none().then_some(reply));
        }
        assert_eq!(waiting.len(), 1);
    }
}
