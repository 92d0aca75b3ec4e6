//! OTLP's protobuf messages. An export request has the same encoding as the data that it carries.

use std::time::{SystemTime, UNIX_EPOCH};

use hostler_core::metrics::{Family, Labels, Snapshot, Value};
use hostler_core::trace::{Attribute, Record, Role};
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{self as metrics, metric::Data, number_data_point};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{self as trace, span::SpanKind, status::StatusCode};
use prost::Message;

/// In one message, which keeps it under the 4 MiB that collectors take.
const MAX_POINTS: usize = 2000;

fn nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

fn attribute(key: &str, value: Attribute) -> KeyValue {
    let value = match value {
        Attribute::Text(text) => any_value::Value::StringValue(text),
        Attribute::Number(number) => any_value::Value::IntValue(number),
    };
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

fn origin(service: &str) -> (Option<Resource>, Option<InstrumentationScope>) {
    // So that the series of two nodes, or of two runs, are not taken for one.
    static INSTANCE: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| format!("{:032x}", fastrand::u128(..)));
    let attributes = [("service.name", service), ("service.instance.id", &INSTANCE)];
    let attributes = attributes.map(|(key, text)| attribute(key, Attribute::Text(text.into()))).into();
    let scope = InstrumentationScope {
        name: "hostler".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    (Some(Resource { attributes, ..Default::default() }), Some(scope))
}

pub fn spans(service: &str, records: Vec<Record>) -> Vec<u8> {
    let span = |record: Record| trace::Span {
        trace_id: record.trace.to_be_bytes().into(),
        span_id: record.id.to_be_bytes().into(),
        parent_span_id: if record.parent == 0 { Vec::new() } else { record.parent.to_be_bytes().into() },
        name: record.name,
        kind: match record.role {
            Role::Server => SpanKind::Server,
            Role::Internal => SpanKind::Internal,
            Role::Client => SpanKind::Client,
        } as i32,
        start_time_unix_nano: nanos(record.start),
        end_time_unix_nano: nanos(record.end),
        attributes: record.attributes.into_iter().map(|(key, value)| attribute(key, value)).collect(),
        status: record
            .has_failed
            .then(|| trace::Status { code: StatusCode::Error as i32, ..Default::default() }),
        ..Default::default()
    };
    let (resource, scope) = origin(service);
    let scope_spans = vec![trace::ScopeSpans {
        scope,
        spans: records.into_iter().map(span).collect(),
        ..Default::default()
    }];
    trace::TracesData {
        resource_spans: vec![trace::ResourceSpans { resource, scope_spans, ..Default::default() }],
    }
    .encode_to_vec()
}

pub fn metrics(service: &str, snapshot: &Snapshot, start: SystemTime) -> Vec<Vec<u8>> {
    let (mut batches, mut room, times) = (Vec::<Vec<_>>::new(), 0, (nanos(start), nanos(SystemTime::now())));
    for (name, family) in &snapshot.0 {
        for points in family.points.chunks(MAX_POINTS) {
            if points.len() > room {
                batches.push(Vec::new());
                room = MAX_POINTS;
            }
            room -= points.len();
            if let Some(batch) = batches.last_mut() {
                batch.push(metric(name, family, points, times));
            }
        }
    }
    let message = |metrics| {
        let (resource, scope) = origin(service);
        let scope_metrics = vec![metrics::ScopeMetrics { scope, metrics, ..Default::default() }];
        let resource_metrics =
            vec![metrics::ResourceMetrics { resource, scope_metrics, ..Default::default() }];
        metrics::MetricsData { resource_metrics }.encode_to_vec()
    };
    batches.into_iter().map(message).collect()
}

fn metric(name: &str, family: &Family, points: &[(Labels, Value)], times: (u64, u64)) -> metrics::Metric {
    let ((start_time_unix_nano, time_unix_nano), mut numbers, mut histograms) =
        (times, Vec::new(), Vec::new());
    for (labels, value) in points {
        let attributes =
            labels.0.iter().map(|(key, text)| attribute(key, Attribute::Text(text.to_string()))).collect();
        match value {
            Value::Counter(number) | Value::Gauge(number) => numbers.push(metrics::NumberDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                value: Some(number_data_point::Value::AsDouble(*number)),
                ..Default::default()
            }),
            Value::Histogram(histogram) => histograms.push(metrics::HistogramDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                count: histogram.count(),
                sum: Some(histogram.sum),
                bucket_counts: histogram.counts.clone(),
                explicit_bounds: histogram.bounds.to_vec(),
                ..Default::default()
            }),
        }
    }
    let aggregation_temporality = metrics::AggregationTemporality::Cumulative as i32;
    let data = match points.first() {
        Some((_, Value::Counter(_))) => {
            Data::Sum(metrics::Sum { data_points: numbers, aggregation_temporality, is_monotonic: true })
        }
        Some((_, Value::Histogram(_))) => {
            Data::Histogram(metrics::Histogram { data_points: histograms, aggregation_temporality })
        }
        _ => Data::Gauge(metrics::Gauge { data_points: numbers }),
    };
    metrics::Metric {
        name: name.into(),
        description: family.help.into(),
        data: Some(data),
        ..Default::default()
    }
}
