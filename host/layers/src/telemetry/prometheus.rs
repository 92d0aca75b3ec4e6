//! The Prometheus text format, version 0.0.4.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use hostler_core::metrics::{Snapshot, Value};
use hostler_core::{Budget, Cause, Charge, Failure, Response};
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

#[derive(Debug)]
struct Scrape(Snapshot);

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, family) in &self.0.0 {
            let (name, kind) = match family.points.first() {
                Some((_, Value::Counter(_))) => {
                    (name.strip_suffix("_total").unwrap_or(name), MetricType::Counter)
                }
                Some((_, Value::Histogram(_))) => (&**name, MetricType::Histogram),
                _ => (&**name, MetricType::Gauge),
            };
            let mut encoder = encoder.encode_descriptor(name, family.help, None, kind)?;
            for (labels, value) in &family.points {
                let labels = Vec::from_iter(labels.0.iter().map(|(key, value)| (&**key, &**value)));
                let mut point = encoder.encode_family(&labels)?;
                match value {
                    Value::Counter(whole) if *whole == *whole as u64 as f64 => {
                        point.encode_counter::<NoLabelSet, _, f64>(&(*whole as u64), None)?
                    }
                    Value::Counter(count) => point.encode_counter::<NoLabelSet, _, f64>(count, None)?,
                    Value::Gauge(level) => point.encode_gauge(level)?,
                    Value::Histogram(all) => {
                        let buckets =
                            Vec::from_iter(all.bounds.iter().copied().zip(all.counts.iter().copied()));
                        point.encode_histogram::<NoLabelSet>(all.sum, all.count(), &buckets, None)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// The text, which is paid for until it has been sent.
struct Paid(String, #[expect(dead_code, reason = "it is only held")] Charge);

impl AsRef<[u8]> for Paid {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// Off the workers, since a server may have a million series, and in turn with the tenant's other `chores`.
pub async fn scrape(
    read: impl FnOnce() -> Snapshot + Send + 'static,
    chores: Arc<Semaphore>,
    memory: Arc<Budget>,
) -> Response {
    let turn = chores.acquire_owned().await;
    let encode = move || {
        let _turn = turn;
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(Scrape(read())));
        prometheus_text::encode(&mut text, &registry).map(|()| text)
    };
    let Ok(Ok(text)) = tokio::task::spawn_blocking(encode).await else {
        return Failure::from(Cause::Crashed).into_response();
    };
    let Some(charge) = memory.charge(text.capacity() as u64) else {
        return Failure::from(Cause::Overloaded).into_response();
    };
    let mut response = Response::new(Bytes::from_owner(Paid(text, charge)).into());
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
