"""What an OpenTelemetry collector receives."""

import json
import secrets
from contextlib import closing

import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from harness.client import Request
from harness.collector import attributes, collect
from harness.commands import Curl
from harness.quic import Aioquic
from harness.server import build_guest, eventually, serve, write_app

CONFIG = """
[telemetry]
otlp = "{url}"
headers = {{ authorization = "Bearer collector" }}
service = "edge"
interval = "200ms"
"""
MANIFEST = """
name = "traced"
routes = [
  {{ path = "/relay", handler = "errand", layers = [{{ component = "probe", with = {{ name = "a" }} }}] }},
  {{ path = "/{{*rest}}", handler = "probe" }},
]

[components]
probe = {{ wasm = "probe.wasm" }}
errand = {{ wasm = "errand.wasm", outbound = ["echo"] }}

[upstreams.echo]
endpoints = ["{url}"]
"""
HOST = "traced.localhost"
RELAY = "/relay?http://echo/headers?unrecorded"
CHAIN = [
    ("GET /relay", Span.SPAN_KIND_SERVER),
    ("middleware probe", Span.SPAN_KIND_INTERNAL),
    ("handler errand", Span.SPAN_KIND_INTERNAL),
    ("GET", Span.SPAN_KIND_CLIENT),
]
CALLER = "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def collector():
    with collect() as collector:
        yield collector


@pytest.fixture(scope="module")
def server(tmp_path_factory, collector, probe_wasm):
    manifest, config = (text.format(url=collector.url) for text in (MANIFEST, CONFIG))
    app = write_app(tmp_path_factory.mktemp("app"), manifest, probe_wasm, build_guest("errand"))
    with serve(tmp_path_factory.mktemp("otlp"), app, config=config) as server:
        yield server


def relay(client, **headers):
    """The headers that the upstream got."""
    with closing(client):
        return json.loads(client.fetch(Request(HOST, RELAY, headers=headers)).body)


def descend(collector, trace, parent, count):
    """A trace's spans from the top, each the only child of the one before."""
    eventually(lambda: len(collector.trace(trace)) >= count, lambda: f"too few: {collector.trace(trace)}")
    children, chain = {span.parent_span_id.hex(): span for span in collector.trace(trace)}, []
    while span := children.pop(parent, None):
        chain.append(span)
        parent = span.span_id.hex()
    assert len(chain) == len(collector.trace(trace)), collector.trace(trace)
    return chain


@pytest.mark.parametrize(
    ("client", "protocol", "version"), [(Curl, "http/1.1", "1.1"), (Curl, "h2", "2"), (Aioquic, "h3", "3")]
)
def test_a_callers_trace_runs_through_middleware_handler_and_upstream(
    server, collector, client, protocol, version
):
    trace = secrets.token_hex(16)
    upstream = relay(client(server, protocol), traceparent=f"00-{trace}-{CALLER}-01", tracestate="shop=1")
    chain = descend(collector, trace, CALLER, len(CHAIN))
    assert [(span.name, span.kind) for span in chain] == CHAIN
    assert upstream["traceparent"] == f"00-{trace}-{chain[-1].span_id.hex()}-01"
    assert upstream["tracestate"] == "shop=1"

    expected = {"http.route": "/relay", "http.response.status_code": 200, "network.protocol.version": version}
    assert attributes(chain[0].attributes).items() >= expected.items()
    starts = [span.start_time_unix_nano for span in chain]
    assert starts == sorted(starts)
    assert all(span.start_time_unix_nano < span.end_time_unix_nano for span in chain)
    assert "unrecorded" not in str(chain)


def test_a_request_with_no_context_begins_a_trace_and_an_unsampled_one_is_only_passed_on(server, collector):
    unsampled = secrets.token_hex(16)
    upstream = relay(Curl(server, "h2"), traceparent=f"00-{unsampled}-{CALLER}-00")
    assert upstream["traceparent"].split("-")[1::2] == [unsampled, "00"]

    trace = relay(Curl(server, "h2"))["traceparent"].split("-")[1]
    assert [(span.name, span.kind) for span in descend(collector, trace, "", len(CHAIN))] == CHAIN
    # Spans are sent in order, so the earlier request's would be here by now.
    assert collector.trace(unsampled) == []


def test_a_trap_fails_its_spans_and_the_log_names_the_trace(server, collector):
    trace = secrets.token_hex(16)
    Curl(server, "h2").fetch(Request(HOST, "/trap", headers={"traceparent": f"00-{trace}-{CALLER}-01"}))
    assert [span.status.code for span in descend(collector, trace, CALLER, 2)] == [
        Status.STATUS_CODE_ERROR
    ] * 2
    server.await_log("traced", f"trace={trace}")


def test_the_hosts_and_the_guests_metrics_arrive(server, collector):
    Curl(server, "h2").fetch(Request(HOST, "/tally/orders?plain"))
    wanted = {"app_orders_total", "app_orders", "hostler_requests_total", "hostler_pool_slots"}
    eventually(lambda: wanted <= collector.metrics.keys(), lambda: str(list(collector.metrics)))

    counter = collector.metrics["app_orders_total"].sum
    assert (counter.is_monotonic, counter.aggregation_temporality) == (
        True,
        AGGREGATION_TEMPORALITY_CUMULATIVE,
    )
    [point] = counter.data_points
    assert point.as_double == 2
    assert attributes(point.attributes).items() >= {"app": "traced", "kind": "plain"}.items()
    [point] = collector.metrics["app_orders"].histogram.data_points
    assert (point.explicit_bounds, point.bucket_counts, point.count, point.sum) == ([1, 10], [0, 1, 0], 1, 5)

    senders = {
        (path, "application/x-protobuf", "Bearer collector", "edge") for path in ("/v1/traces", "/v1/metrics")
    }
    eventually(lambda: collector.senders == senders, lambda: str(collector.senders))
