"""An OTLP sink that decodes with OpenTelemetry's own messages. It is also an upstream that echoes headers."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from harness.client import fold
from harness.server import LOOPBACK


def attributes(pairs: Iterable[KeyValue]) -> dict[str, object]:
    return {pair.key: pair.value.ListFields()[0][1] for pair in pairs}


@dataclass
class Collector:
    url: str = ""
    spans: list[Span] = field(default_factory=list)
    #: The latest of each name.
    metrics: dict[str, Metric] = field(default_factory=dict)
    #: Each export's path, Content-Type, Authorization and service.
    senders: set[tuple[object, ...]] = field(default_factory=set)

    def trace(self, trace_id: str) -> list[Span]:
        return [span for span in self.spans if span.trace_id.hex() == trace_id]

    def receive(self, path: str, headers: dict[str, str], body: bytes) -> None:
        def note(resource: Iterable[KeyValue]) -> None:
            service = attributes(resource).get("service.name")
            self.senders.add((path, headers.get("content-type"), headers.get("authorization"), service))

        if path == "/v1/traces":
            for spans in ExportTraceServiceRequest.FromString(body).resource_spans:
                note(spans.resource.attributes)
                self.spans += [span for scope in spans.scope_spans for span in scope.spans]
        else:
            for metrics in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                note(metrics.resource.attributes)
                self.metrics |= {one.name: one for scope in metrics.scope_metrics for one in scope.metrics}


@contextmanager
def collect() -> Iterator[Collector]:
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            collector.receive(self.path, fold(self.headers.items()), body)
            self.answer(b"")

        def do_GET(self) -> None:
            self.answer(json.dumps(fold(self.headers.items())).encode())

        def answer(self, body: bytes) -> None:
            self.send_response_only(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        collector.url = f"http://{LOOPBACK}:{server.server_port}"
        Thread(target=server.serve_forever).start()
        try:
            yield collector
        finally:
            server.shutdown()
