//! The counters and histograms that a version's guests define.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Histogram, Labels, Snapshot, Value};
use crate::{Budget, Cause, Charge, Failure};

const MAX_SERIES: usize = 1000;
const MAX_LABELS: usize = 8;
const MAX_BOUNDS: usize = 32;
const MAX_NAME: usize = 64;
const MAX_VALUE: usize = 128;
/// The most that one series holds.
const SERIES_BYTES: u64 = 3 * 1024;
const DEFAULT_BOUNDS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const RESERVED_LABELS: [&str; 7] = ["tenant", "app", "version", "le", "quantile", "job", "instance"];
/// Exporters add these, so a name with one could pass for another app's metric of another kind.
const RESERVED_ENDINGS: [&str; 4] = ["_total", "_count", "_sum", "_bucket"];

pub struct Own {
    series: Mutex<HashMap<Key, (Value, Charge)>>,
    memory: Arc<Budget>,
}

/// A counter's name ends in `_total`.
type Key = (String, Vec<(String, String)>);

fn wrong(what: String) -> Failure {
    Cause::Crashed.because(what)
}

fn check_name(name: &str) -> Result<(), Failure> {
    let is_plain = name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    (is_plain && name.len() <= MAX_NAME && name.starts_with(|c: char| c.is_ascii_lowercase()))
        .then_some(())
        .ok_or_else(|| {
            wrong(format!(
                "{name:.80} is not a metric's or a label's name: write up to {MAX_NAME} of a-z, 0-9 and _"
            ))
        })
}

fn key(name: &str, ending: &str, mut labels: Vec<(String, String)>) -> Result<Key, Failure> {
    check_name(name)?;
    let name = format!("app_{name}");
    if let Some(ending) = RESERVED_ENDINGS.iter().find(|ending| name.ends_with(**ending)) {
        return Err(wrong(format!("a metric's name may not end in {ending}")));
    }
    if labels.len() > MAX_LABELS || labels.iter().any(|(_, value)| value.len() > MAX_VALUE) {
        return Err(wrong(format!(
            "a metric may have {MAX_LABELS} labels, with values of up to {MAX_VALUE} bytes"
        )));
    }
    labels.iter().try_for_each(|(key, _)| check_name(key))?;
    labels.sort();
    if labels.iter().any(|(key, _)| RESERVED_LABELS.contains(&&**key))
        || labels.windows(2).any(|pair| pair[0].0 == pair[1].0)
    {
        return Err(wrong(format!("a label is repeated, or is one of {}", RESERVED_LABELS.join(", "))));
    }
    // To Prometheus an empty label is no label.
    labels.retain(|(_, value)| !value.is_empty());
    Ok((name + ending, labels))
}

impl Own {
    pub(super) fn new(memory: &Arc<Budget>) -> Self {
        Self { series: Mutex::default(), memory: memory.clone() }
    }

    pub fn count(&self, name: &str, labels: Vec<(String, String)>, by: f64) -> Result<(), Failure> {
        if !(0.0..=f64::MAX).contains(&by) {
            return Err(wrong(format!("a counter cannot go up by {by}")));
        }
        self.update(key(name.strip_suffix("_total").unwrap_or(name), "_total", labels)?, by, || {
            Ok(Value::Counter(0.0))
        })
    }

    /// A series keeps the `bounds` that it was made with.
    pub fn observe(
        &self,
        name: &str,
        labels: Vec<(String, String)>,
        value: f64,
        bounds: &[f64],
    ) -> Result<(), Failure> {
        if !value.is_finite() {
            return Err(wrong(format!("{value} cannot be observed")));
        }
        self.update(key(name, "", labels)?, value, || {
            if bounds.len() > MAX_BOUNDS
                || !bounds.iter().all(|bound| bound.is_finite())
                || !bounds.is_sorted_by(|a, b| a < b)
            {
                return Err(wrong(format!("a histogram has up to {MAX_BOUNDS} bounds, finite and rising")));
            }
            Ok(Value::Histogram(Histogram::new(if bounds.is_empty() {
                DEFAULT_BOUNDS.into()
            } else {
                bounds.into()
            })))
        })
    }

    fn update(
        &self,
        key: Key,
        amount: f64,
        new: impl FnOnce() -> Result<Value, Failure>,
    ) -> Result<(), Failure> {
        let mut series = self.series.lock();
        if !series.contains_key(&key) {
            let charge = self.memory.charge(SERIES_BYTES).filter(|_| series.len() < MAX_SERIES);
            let full = || Cause::Full.because(format!("a version may have {MAX_SERIES} series of its own"));
            series.insert(key.clone(), (new()?, charge.ok_or_else(full)?));
        }
        match series.get_mut(&key) {
            Some((Value::Counter(sum), _)) => *sum += amount,
            Some((Value::Histogram(histogram), _)) => {
                histogram.counts[histogram.bounds.partition_point(|bound| *bound < amount)] += 1;
                histogram.sum += amount;
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn read(&self, labels: &Labels, snapshot: &mut Snapshot) {
        let series =
            Vec::from_iter(self.series.lock().iter().map(|(key, (value, _))| (key.clone(), value.clone())));
        for ((name, own), value) in series {
            let labels = own.iter().fold(labels.clone(), |labels, (key, value)| labels.with(key, value));
            snapshot.add(&name, "Defined by a guest", labels, value);
        }
    }
}
