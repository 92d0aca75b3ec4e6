//! Splits an app's traffic between two versions, and notices when the new one is worse.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use futures_util::FutureExt;
use hostler_core::{Body, Facts, Handler, Peer, Request, fields};
use http::HeaderName;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Problem;
use crate::chain::Chain;

/// Standard deviations on each side. A verdict is sought after every failure, so it has to be strict.
const CONFIDENCE: f64 = 3.0;
/// With enough traffic any difference is significant, so it must also be this large.
const MARGIN: f64 = 0.005;
const MIN_FAILURES: f64 = 5.0;
/// Counts are halved when the canary's reach this, so that a long good start cannot hide a later fault.
const WINDOW: f64 = 10_000.0;

/// What keeps one client on one version.
pub enum Sticky {
    Ip,
    Header(HeaderName),
    Cookie(String),
}

impl FromStr for Sticky {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let sticky = match text.split_once(':') {
            None if text == "ip" => Some(Self::Ip),
            Some(("header", name)) => name.parse().ok().map(Self::Header),
            Some(("cookie", name)) if !name.is_empty() => Some(Self::Cookie(name.into())),
            _ => None,
        };
        sticky.ok_or_else(|| {
            Problem::new(format!("{text:?} is not a sticky key"))
                .remedy("write ip, header:NAME or cookie:NAME")
        })
    }
}

impl Sticky {
    /// `None` for a request that lacks the key. Each canary has its own `seed`, so the same clients are not always first.
    fn hash(&self, request: &Request, seed: u32) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        seed.hash(&mut hasher);
        match self {
            Self::Ip => match request.extensions().get::<Facts>()?.client().peer {
                Peer::Ip(address) => address.ip().hash(&mut hasher),
                _ => return None,
            },
            Self::Header(name) => request.headers().get(name)?.hash(&mut hasher),
            Self::Cookie(name) => fields::cookies(request.headers(), name).next()?.hash(&mut hasher),
        }
        Some(hasher.finish())
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    requests: f64,
    failures: f64,
}

impl Tally {
    /// An end of the Wilson score interval for the failure rate: the lower for a negative `z`.
    fn bound(self, z: f64) -> f64 {
        // A sticky key can send every request to the canary. With none at all, the live version could be as bad as any.
        let requests = self.requests.max(1.0);
        let spread = (self.failures * (1.0 - self.failures / requests).max(0.0) + z * z / 4.0).sqrt();
        (self.failures + z * z / 2.0 + z * spread) / (requests + z * z)
    }
}

/// The live version's, then the canary's.
#[derive(Default)]
struct Score([Tally; 2]);

impl Score {
    /// Returns why the canary should go, if it should. A body that breaks is a failure and not another request.
    fn add(&mut self, is_canary: bool, requests: u8, failed: bool) -> Option<String> {
        let tally = &mut self.0[usize::from(is_canary)];
        tally.requests += f64::from(requests);
        tally.failures += f64::from(failed);
        if self.0[1].requests >= WINDOW {
            self.0 =
                self.0.map(|tally| Tally { requests: tally.requests / 2.0, failures: tally.failures / 2.0 });
        }
        let [live, canary] = self.0;
        (canary.failures >= MIN_FAILURES && canary.bound(-CONFIDENCE) > live.bound(CONFIDENCE) + MARGIN).then(
            || {
                let [live, canary] =
                    self.0.map(|tally| format!("{:.0} of {:.0}", tally.failures, tally.requests));
                format!("it failed {canary} requests, against {live} for the live version")
            },
        )
    }
}

/// Without the sender, the verdict has been given.
struct Trial(Mutex<(Score, Option<oneshot::Sender<String>>)>);

impl Trial {
    fn record(&self, is_canary: bool, requests: u8, failed: bool) {
        let (score, judge) = &mut *self.0.lock();
        if let Some(verdict) = score.add(is_canary, requests, failed)
            && let Some(judge) = judge.take()
        {
            _ = judge.send(verdict);
        }
    }
}

/// The verdict comes at most once. From then on the canary gets no traffic, whether or not that can be stored.
pub(crate) fn split(
    live: Chain,
    canary: Chain,
    percent: u8,
    sticky: Option<Sticky>,
    seed: u32,
) -> (Chain, oneshot::Receiver<String>) {
    let (judge, verdict) = oneshot::channel();
    let trial = Arc::new(Trial(Mutex::new((Score::default(), Some(judge)))));
    let slots = live.slots.max(canary.slots);
    let handler = Handler::from_fn(move |request| {
        let draw = sticky
            .as_ref()
            .and_then(|sticky| sticky.hash(&request, seed))
            .unwrap_or_else(|| fastrand::u64(..));
        let is_canary = draw % 100 < percent.into() && trial.0.lock().1.is_some();
        let trial = trial.clone();
        let exchange = request.extensions().get::<Facts>().map(|facts| facts.exchange.clone());
        exchange.iter().for_each(|exchange| exchange.marks.canary(is_canary));
        let counted =
            (if is_canary { &canary } else { &live }).handler.handle(request).map(move |response| {
                // What a handler makes of a broken upload is the client's doing.
                let is_ours =
                    move || exchange.as_ref().is_none_or(|exchange| exchange.upload_failure().is_none());
                let failed = response.status().is_server_error();
                trial.record(is_canary, 1, failed && is_ours());
                if failed || response.body().as_bytes().is_some() {
                    return response;
                }
                let mut once = Some(trial);
                response.map(|body| {
                    Body::new(body.map_err(move |failure| {
                        once.take().inspect(|trial| trial.record(is_canary, 0, is_ours()));
                        failure
                    }))
                })
            });
        counted.boxed()
    });
    (Chain { handler, slots }, verdict)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many requests the canary served before it was stopped.
    fn trial(seed: u64, share: f64, live_rate: f64, canary_rate: impl Fn(usize) -> f64) -> Option<usize> {
        let (mut rng, mut score, mut served) = (fastrand::Rng::with_seed(seed), Score::default(), 0);
        (0..50_000).find_map(|_| {
            let is_canary = rng.f64() < share;
            served += usize::from(is_canary);
            let failed = rng.f64() < if is_canary { canary_rate(served) } else { live_rate };
            score.add(is_canary, 1, failed).map(|_| served)
        })
    }

    #[test]
    fn a_clearly_worse_canary_goes_soon_and_an_equal_one_stays() {
        for seed in 0..10 {
            for share in [0.01, 0.1, 0.5, 0.9] {
                for rate in [0.0, 0.01, 0.3, 1.0] {
                    assert_eq!(trial(seed, share, rate, |_| rate), None, "{seed} {share} {rate}");
                }
            }
            assert!(trial(seed, 0.1, 0.0, |_| 1.0).unwrap() < 10);
            assert!(trial(seed, 1.0, 0.0, |_| 1.0).unwrap() < 100);
            assert!(trial(seed, 0.1, 0.01, |_| 0.2).unwrap() < 150);
            assert!(trial(seed, 0.9, 0.0, |served| f64::from(served > 40_000)).unwrap() < 40_300);
        }
    }
}
