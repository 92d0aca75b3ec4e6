//! Metrics as they are at one moment, in the form that every exporter reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

/// By name. A counter's ends in `_total`.
#[derive(Debug, Default)]
pub struct Snapshot(pub BTreeMap<String, Family>);

#[derive(Debug)]
pub struct Family {
    pub help: &'static str,
    /// At least one, and all of one kind.
    pub points: Vec<(Labels, Value)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(pub Vec<(Arc<str>, Arc<str>)>);

#[derive(Clone, Debug)]
pub enum Value {
    Counter(f64),
    Gauge(f64),
    Histogram(Histogram),
}

#[derive(Clone, Debug, Serialize)]
pub struct Histogram {
    pub bounds: Arc<[f64]>,
    /// Not cumulative. The last is of what is over every bound.
    pub counts: Vec<u64>,
    pub sum: f64,
}

impl Snapshot {
    pub fn add(&mut self, name: &str, help: &'static str, labels: Labels, value: Value) {
        self.0.entry(name.into()).or_insert(Family { help, points: Vec::new() }).points.push((labels, value));
    }
}

impl Labels {
    pub fn with(&self, key: &str, value: &str) -> Self {
        Self(self.0.iter().cloned().chain([(key.into(), value.into())]).collect())
    }
}

impl Histogram {
    pub fn new(bounds: Arc<[f64]>) -> Self {
        Self { counts: vec![0; bounds.len() + 1], bounds, sum: 0.0 }
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}
