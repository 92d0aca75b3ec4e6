//! The app's key-value store. Each call is atomic, and a write is on disk when it returns. A key with a `ttl` is gone
//! after that time.

use std::time::Duration;

use crate::Error;
use crate::bindings::hostler::http::kv;
pub use crate::bindings::hostler::http::kv::{Page, delete, get, keys};

fn millis(ttl: Option<Duration>) -> Option<u64> {
    ttl.map(|ttl| ttl.as_millis().try_into().unwrap_or(u64::MAX))
}

pub fn set(key: &str, value: impl AsRef<[u8]>, ttl: Option<Duration>) -> Result<(), Error> {
    kv::set(key, value.as_ref(), millis(ttl))
}

/// Adds to a number in decimal text, from 0 if there is none, and returns the sum. `ttl` applies only if this makes the key.
pub fn increment(key: &str, by: i64, ttl: Option<Duration>) -> Result<i64, Error> {
    kv::increment(key, by, millis(ttl))
}

/// Stores `new` if the value is `old`, and says whether it was. `None` stands for no such key.
pub fn swap(key: &str, old: Option<&[u8]>, new: Option<&[u8]>, ttl: Option<Duration>) -> Result<bool, Error> {
    kv::swap(key, old, new, millis(ttl))
}
