//! The app's own counters and histograms, which are exported as `app_NAME`. In a native test they do nothing.
//!
//! A name has up to 64 of a-z, 0-9 and `_`. A version may have 1,000 series; then a new one is [`Error::Full`].

use crate::Error;
use crate::bindings::hostler::http::metrics;

const IS_HOSTED: bool = cfg!(target_arch = "wasm32");

fn owned(labels: &[(&str, &str)]) -> Vec<(String, String)> {
    labels.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

pub fn count(name: &str, labels: &[(&str, &str)], by: f64) -> Result<(), Error> {
    if IS_HOSTED { metrics::count(name, &owned(labels), by) } else { Ok(()) }
}

/// The first call for a series sets its buckets' upper `bounds`: up to 32, or none for the usual ones for seconds.
pub fn observe(name: &str, labels: &[(&str, &str)], value: f64, bounds: &[f64]) -> Result<(), Error> {
    if IS_HOSTED { metrics::observe(name, &owned(labels), value, bounds) } else { Ok(()) }
}
