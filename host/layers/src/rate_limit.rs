//! A token bucket for each client. A bucket is one number, the time when it is full again, so a full one needs no entry.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures_util::FutureExt;
use hostler_core::{Around, Cause, Facts, Peer, Period, Request, at_once};
use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use crate::lapsing::Lapsing;
use crate::option::Parsed;
use crate::{Build, Setting};

const LIMIT: HeaderName = HeaderName::from_static("ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("ratelimit-reset");
const MAX_CLIENTS: u64 = 200_000;
/// With the slack of its hash table.
const ENTRY_BYTES: u32 = 64;
const SECOND: u64 = 1_000_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RateLimit {
    limit: NonZeroU32,
    /// Default 1 s.
    per: Option<Period>,
    /// Default `limit`.
    burst: Option<NonZeroU32>,
    key: Option<Parsed<Key>>,
}

#[derive(Clone)]
enum Key {
    Ip,
    Identity,
    Header(HeaderName),
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key = match &*text.to_ascii_lowercase() {
            "ip" => Some(Self::Ip),
            "identity" => Some(Self::Identity),
            other => {
                other.strip_prefix("header:").and_then(|name| name.trim().parse().ok()).map(Self::Header)
            }
        };
        key.ok_or("write ip, identity or header:NAME")
    }
}

impl Key {
    /// A request that lacks the key counts by its address.
    fn of(&self, request: &Request, hasher: &impl BuildHasher) -> u64 {
        let facts = request.extensions().get::<Facts>();
        let own = match (self, facts) {
            (Self::Header(name), _) => request.headers().get(name).map(|value| hasher.hash_one((1u8, value))),
            (Self::Identity, Some(Facts { identity: Some(identity), .. })) => {
                Some(hasher.hash_one((2u8, &identity.name)))
            }
            (Self::Identity, Some(Facts { session: Some(session), .. })) => {
                session.get().map(|text| hasher.hash_one((3u8, text)))
            }
            _ => None,
        };
        own.unwrap_or_else(|| match facts.map(|facts| facts.client().peer) {
            Some(Peer::Ip(address)) => hasher.hash_one(match address.ip() {
                // One subscriber has a whole /64.
                IpAddr::V6(ip) => (6u8, (ip.to_bits() >> 64) as u64),
                IpAddr::V4(ip) => (4, ip.to_bits().into()),
            }),
            _ => 0,
        })
    }
}

/// In nanoseconds.
#[derive(Clone, Copy)]
struct Bucket {
    /// For one token to come back.
    interval: u64,
    /// For all of them.
    depth: u64,
}

impl Bucket {
    /// One node's part of it. The burst is rounded up, so that a client whose requests are spread evenly gets it all.
    fn shared_by(self, nodes: u32) -> Self {
        if nodes < 2 {
            return self;
        }
        let interval = self.interval.saturating_mul(nodes.into()).min(1 << 61);
        Self { interval, depth: self.depth.div_ceil(interval) * interval }
    }

    /// When it is full after one more request, or else how long until it has a token.
    fn take(self, full_at: u64, now: u64) -> Result<u64, u64> {
        let then = full_at.max(now) + self.interval;
        if then - now <= self.depth { Ok(then) } else { Err(then - now - self.depth) }
    }

    /// Of several limits, the client is told of the one that it is nearest to.
    fn tell(self, limit: HeaderValue, owed: u64, headers: &mut HeaderMap) {
        let remaining = self.depth.saturating_sub(owed) / self.interval;
        let inner = headers.get(REMAINING).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        if inner.is_none_or(|inner| remaining < inner) {
            for (name, value) in
                [(LIMIT, limit), (REMAINING, remaining.into()), (RESET, owed.div_ceil(SECOND).into())]
            {
                _ = headers.try_insert(name, value);
            }
        }
    }
}

impl Build for RateLimit {
    fn build(self, setting: &Setting) -> Result<Around, String> {
        let per = self.per.unwrap_or(Period::seconds(1));
        let (limit, burst) = (self.limit.get(), self.burst.unwrap_or(self.limit).get());
        let interval = (per.get().as_nanos() as u64 / u64::from(limit)).max(1);
        let depth = interval.checked_mul(burst.into()).filter(|depth| *depth < 1 << 62);
        let bucket =
            Bucket { interval, depth: depth.ok_or("this `burst` would take over a century to refill")? };
        let (key, limit_field) = (self.key.map_or(Key::Ip, |key| key.0), HeaderValue::from(burst));
        let table = Lapsing::new(MAX_CLIENTS * u64::from(ENTRY_BYTES), &setting.memory);
        // Keyed, so that nobody can choose a key that shares another's bucket.
        let (hasher, start) = (std::hash::RandomState::new(), Instant::now());
        let nodes = setting.nodes.clone();
        Ok(Around::new(move |request, next| {
            let bucket = bucket.shared_by(nodes.load(Relaxed));
            let (key, now) = (key.of(&request, &hasher), start.elapsed().as_nanos() as u64);
            let mut shard = table.shard(&key);
            let taken = match shard.get(&key, now) {
                Some((full_at, ())) => bucket.take(*full_at, now).inspect(|then| *full_at = *then),
                None => bucket.take(now, now).inspect(|then| shard.put(key, (), ENTRY_BYTES, *then, now)),
            };
            drop(shard);
            let limit_field = if bucket.interval == interval {
                limit_field.clone()
            } else {
                (bucket.depth / bucket.interval).into()
            };
            match taken {
                Ok(full_at) => Box::pin(next.handle(request).map(move |mut response| {
                    bucket.tell(limit_field, full_at - now, response.headers_mut());
                    response
                })),
                Err(wait) => {
                    let mut response =
                        Cause::RateLimited.because(format!("the limit is {limit} in {per}")).into_response();
                    bucket.tell(limit_field, wait + bucket.depth - bucket.interval, response.headers_mut());
                    response.headers_mut().insert(RETRY_AFTER, wait.div_ceil(SECOND).into());
                    at_once(response)
                }
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_window_admits_more_than_the_burst_and_the_rate_and_the_wait_is_exact() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..200 {
            let (interval, burst) = (rng.u64(1..100), rng.u64(1..10));
            let (bucket, mut full_at, mut now, mut admitted) =
                (Bucket { interval, depth: interval * burst }, 0, 0, Vec::new());
            for _ in 0..100 {
                now += rng.u64(..interval);
                match bucket.take(full_at, now) {
                    Ok(then) => {
                        full_at = then;
                        admitted.push(now);
                    }
                    Err(wait) => assert!(
                        bucket.take(full_at, now + wait).is_ok()
                            && bucket.take(full_at, now + wait - 1).is_err()
                    ),
                }
            }
            assert!(admitted.len() as u64 >= burst);
            for (at, first) in admitted.iter().enumerate() {
                assert!((admitted.len() - at) as u64 <= burst + (now - first) / interval);
            }
        }
    }
}
