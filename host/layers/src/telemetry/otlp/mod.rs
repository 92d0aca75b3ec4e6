//! Sends spans and metrics to an OpenTelemetry collector, by OTLP over HTTP. No request ever waits for it.

mod encode;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use hostler_core::metrics::Snapshot;
use hostler_core::trace::{Record, Tracer};
use hostler_core::{Failure, Handler, Period, within};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};

use crate::option::field;

/// Spans that may wait, of about 1 KiB each.
const QUEUE: usize = 32 * 1024;
const BATCH: usize = 2048;
/// How long a batch that is not full waits for more.
const LINGER: Duration = Duration::from_millis(100);
const TIMEOUT: Period = Period::seconds(10);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// `[telemetry]` in the operator's file.
#[derive(Clone, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Telemetry {
    /// The collector's base URL, such as `http://127.0.0.1:4318`. By default, nothing is sent.
    pub otlp: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub service: String,
    /// The part of new traces that is recorded.
    pub sample: f64,
    /// Between exports of metrics.
    pub interval: Period,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            otlp: None,
            headers: BTreeMap::new(),
            service: "hostler".into(),
            sample: 1.0,
            interval: Period::seconds(15),
        }
    }
}

/// Dropping it stops the exports.
pub struct Exporter {
    pub tracer: Tracer,
    pub failures: Arc<AtomicU64>,
    flushes: [mpsc::Sender<oneshot::Sender<()>>; 2],
}

struct Collector {
    client: Handler,
    headers: HeaderMap,
    service: Arc<str>,
    failures: Arc<AtomicU64>,
    uri: Uri,
    warned: Option<Instant>,
}

type Flushes = mpsc::Receiver<oneshot::Sender<()>>;

impl Telemetry {
    pub fn start(
        &self,
        client: Handler,
        read: impl Fn() -> Snapshot + Send + Sync + 'static,
    ) -> Result<Option<Exporter>, String> {
        let Some(base) = &self.otlp else { return Ok(None) };
        if !(0.0..=1.0).contains(&self.sample) {
            return Err("telemetry.sample is from 0.0 to 1.0".into());
        }
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"))]);
        for (name, value) in &self.headers {
            headers.insert(
                name.parse::<HeaderName>().map_err(|error| format!("{name:?}: {error}"))?,
                // It is usually a credential.
                field(value).map_err(|_| format!("the header {name:?} is not one line of ASCII text"))?,
            );
        }
        let failures = Arc::<AtomicU64>::default();
        let collector = |signal| {
            let uri = format!("{}/v1/{signal}", base.trim_end_matches('/')).parse::<Uri>().ok();
            let uri = uri.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
            let uri = uri.ok_or(r#"telemetry.otlp is the collector's URL for OTLP over HTTP, such as "http://127.0.0.1:4318""#)?;
            let (client, headers, failures) = (client.clone(), headers.clone(), failures.clone());
            Ok::<_, String>(Collector {
                client,
                headers,
                service: self.service.as_str().into(),
                failures,
                uri,
                warned: None,
            })
        };
        let ((queue, spans), (flush_spans, span_flushes), (flush_metrics, metric_flushes)) =
            (mpsc::channel(QUEUE), mpsc::channel(1), mpsc::channel(1));
        tokio::spawn(collector("traces")?.send_spans(spans, span_flushes));
        tokio::spawn(collector("metrics")?.send_metrics(Arc::new(read), self.interval, metric_flushes));
        Ok(Some(Exporter {
            tracer: Tracer { queue, sample: self.sample },
            failures,
            flushes: [flush_spans, flush_metrics],
        }))
    }
}

impl Exporter {
    /// Sends what is waiting, for up to two seconds.
    pub async fn flush(&self) {
        let flush = async |flushes: &mpsc::Sender<_>| {
            let (done, is_done) = oneshot::channel::<()>();
            flushes.send(done).await.ok()?;
            is_done.await.ok()
        };
        within(Period::seconds(2), futures_util::future::join_all(self.flushes.iter().map(flush))).await;
    }
}

impl Collector {
    async fn send_spans(mut self, mut spans: mpsc::Receiver<Record>, mut flushes: Flushes) {
        loop {
            let mut batch = Vec::new();
            // A flush is answered, by dropping it, only when no span is waiting.
            tokio::select! {
                biased;
                1.. = spans.recv_many(&mut batch, BATCH) => {}
                flush = flushes.recv() => if flush.is_some() { continue } else { return },
            }
            if let room @ 1.. = BATCH - batch.len() {
                tokio::time::sleep(LINGER).await;
                batch.extend(std::iter::from_fn(|| spans.try_recv().ok()).take(room));
            }
            let service = self.service.clone();
            self.post(move || vec![encode::spans(&service, batch)]).await;
        }
    }

    async fn send_metrics(
        mut self,
        read: Arc<dyn Fn() -> Snapshot + Send + Sync>,
        interval: Period,
        mut flushes: Flushes,
    ) {
        let start = SystemTime::now();
        loop {
            // Dropping it is the answer.
            let _flush = match within(interval, flushes.recv()).await {
                Some(None) => return,
                flush => flush,
            };
            let (service, read) = (self.service.clone(), read.clone());
            self.post(move || encode::metrics(&service, &read(), start)).await;
        }
    }

    /// What fails is not sent again: metrics are cumulative, and spans would only push newer ones out.
    async fn post(&mut self, encode: impl FnOnce() -> Vec<Vec<u8>> + Send + 'static) {
        for message in tokio::task::spawn_blocking(encode).await.unwrap_or_default() {
            let mut request = hostler_core::Request::new(message.into());
            (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, self.uri.clone());
            request.headers_mut().clone_from(&self.headers);
            let sending = async {
                let mut response = self.client.handle(request).await;
                let why =
                    Failure::behind(&response).map_or(response.status().to_string(), Failure::to_string);
                response.body_mut().fill(64 * 1024).await;
                (!response.status().is_success()).then_some(why)
            };
            if let Some(why) = within(TIMEOUT, sending).await.unwrap_or(Some("it did not answer".into())) {
                self.failures.fetch_add(1, Relaxed);
                if self.warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
                    self.warned = Some(Instant::now());
                    tracing::warn!("telemetry for {} was dropped: {why}", self.uri);
                }
                return;
            }
        }
    }
}
