//! What one version of an app counts. Its series go when it does.

mod own;
mod snapshot;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::StatusCode;

pub use self::own::Own;
pub use self::snapshot::{Family, Histogram, Labels, Snapshot, Value};
use crate::{Budget, Protocol};

/// A version's routes beyond these share one label.
const MAX_ROUTES: usize = 1000;
/// Upper bounds, in microseconds.
const LATENCY: [u64; 16] = [
    100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000, 10_000_000,
];

/// Which series a request belongs to, as that becomes known.
#[derive(Default)]
pub struct Marks(AtomicU16, AtomicBool);

impl Marks {
    /// The first route that takes a request counts it.
    pub fn route(&self, number: u16) {
        if self.0.load(Relaxed) == 0 {
            self.0.store(number, Relaxed);
        }
    }

    pub fn canary(&self, is_canary: bool) {
        self.1.store(is_canary, Relaxed);
    }

    pub fn replace(&self, (route, is_canary): (u16, bool)) -> (u16, bool) {
        let old = (self.0.load(Relaxed), self.1.load(Relaxed));
        self.0.store(route, Relaxed);
        self.canary(is_canary);
        old
    }
}

pub struct Meter {
    /// The first is for requests that no route took.
    routes: Vec<Route>,
    numbers: HashMap<Arc<str>, u16>,
    pub own: Own,
}

struct Route {
    label: Arc<str>,
    by_protocol: OnceLock<Box<[Series; 3]>>,
}

#[derive(Default)]
struct Series {
    /// From 2xx to 5xx.
    classes: [AtomicU64; 4],
    buckets: [AtomicU64; LATENCY.len() + 1],
    nanos: AtomicU64,
}

impl Meter {
    pub fn new(paths: impl IntoIterator<Item = Arc<str>>, memory: &Arc<Budget>) -> Self {
        let (mut labels, mut numbers) = (vec!["none".into(), "other".into()], HashMap::new());
        for path in paths {
            if numbers.len() < MAX_ROUTES && !numbers.contains_key(&path) {
                numbers.insert(path.clone(), labels.len() as u16);
                labels.push(path);
            }
        }
        let routes = labels.into_iter().map(|label| Route { label, by_protocol: OnceLock::new() }).collect();
        Self { routes, numbers, own: Own::new(memory) }
    }

    /// For [`Marks::route`].
    pub fn number(&self, path: &str) -> u16 {
        self.numbers.get(path).copied().unwrap_or(1)
    }

    pub fn path(&self, number: u16) -> Option<&str> {
        self.routes.get(usize::from(number)).filter(|_| number > 1).map(|route| &*route.label)
    }

    pub fn record(&self, route: u16, protocol: Protocol, status: StatusCode, time: Duration) {
        let Some(route) = self.routes.get(usize::from(route)) else { return };
        let (series, nanos) =
            (&route.by_protocol.get_or_init(Box::default)[protocol as usize], time.as_nanos() as u64);
        series.classes[usize::from(status.as_u16() / 100).clamp(2, 5) - 2].fetch_add(1, Relaxed);
        series.buckets[LATENCY.iter().take_while(|bound| **bound * 1000 < nanos).count()]
            .fetch_add(1, Relaxed);
        series.nanos.fetch_add(nanos, Relaxed);
    }

    fn series(&self) -> impl Iterator<Item = (&str, Protocol, &Series)> {
        let routes = self.routes.iter().filter_map(|route| Some((&*route.label, route.by_protocol.get()?)));
        routes
            .flat_map(|(label, all)| Protocol::ALL.map(|protocol| (label, protocol, &all[protocol as usize])))
    }

    /// Over all routes and protocols.
    pub fn latency(&self) -> Histogram {
        latency(self.series().map(|(.., series)| series))
    }

    pub fn read(&self, labels: &Labels, snapshot: &mut Snapshot) {
        for (route, protocol, series) in self.series() {
            let labels = labels.with("route", route).with("protocol", protocol.version());
            for (class, count) in ["2xx", "3xx", "4xx", "5xx"].into_iter().zip(&series.classes) {
                if let count @ 1.. = count.load(Relaxed) {
                    let labels = labels.with("status", class);
                    snapshot.add(
                        "hostler_requests_total",
                        "Requests answered",
                        labels,
                        Value::Counter(count as f64),
                    );
                }
            }
            let latency = latency([series].into_iter());
            if latency.count() > 0 {
                let help = "Time until the head of the response";
                snapshot.add("hostler_request_duration_seconds", help, labels, Value::Histogram(latency));
            }
        }
        self.own.read(labels, snapshot);
    }
}

fn latency<'a>(all: impl Iterator<Item = &'a Series>) -> Histogram {
    let mut histogram = Histogram::new(LATENCY.iter().map(|bound| *bound as f64 / 1e6).collect());
    for series in all {
        histogram.counts.iter_mut().zip(&series.buckets).for_each(|(sum, count)| *sum += count.load(Relaxed));
        histogram.sum += series.nanos.load(Relaxed) as f64 / 1e9;
    }
    histogram
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_bounded_and_no_request_is_lost() {
        let paths = Vec::from_iter((0..3 * MAX_ROUTES).map(|n| Arc::from(format!("/{}", n / 2))));
        let (meter, mut rng) =
            (Meter::new(paths.clone(), &crate::Commons::new(0).join()), fastrand::Rng::with_seed(3));
        for path in &paths {
            meter.record(
                meter.number(path),
                Protocol::Http2,
                StatusCode::OK,
                Duration::from_micros(rng.u64(..20_000_000)),
            );
        }
        let mut snapshot = Snapshot::default();
        meter.read(&Labels::default(), &mut snapshot);
        assert_eq!(snapshot.0["hostler_requests_total"].points.len(), MAX_ROUTES + 1);
        assert_eq!(meter.latency().count(), paths.len() as u64);
    }
}
