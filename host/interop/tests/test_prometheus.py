"""promtool parses and lints the metrics."""

import subprocess

import pytest

from harness.client import Request
from harness.commands import Curl
from harness.server import serve, write_app

MANIFEST = """
name = "counted"
routes = [
  { path = "/metrics", builtin = "metrics" },
  { path = "/everything", builtin = "metrics", with = { server = true } },
  { path = '/odd"name', builtin = "health" },
  { path = "/{*rest}", handler = "probe" },
]

[components.probe]
wasm = "probe.wasm"
"""
HOST = "counted.localhost"


@pytest.fixture(scope="module")
def server(tmp_path_factory, probe_wasm):
    app = write_app(tmp_path_factory.mktemp("app"), MANIFEST, probe_wasm)
    with serve(tmp_path_factory.mktemp("prometheus"), app) as server:
        targets = ["/tally/orders?plain", "/tally/orders?plain", "/tally/orders?a\\b", '/odd"name', "/trap"]
        statuses = [Curl(server, "h2").fetch(Request(HOST, target)).status for target in targets]
        assert statuses == [200, 200, 200, 200, 500]
        yield server


@pytest.mark.parametrize("source", ["app", "server", "admin"])
def test_promtool_accepts_the_hosts_and_the_guests_metrics(server, source):
    if source == "admin":
        request = Request(
            "localhost", "/metrics", headers={"authorization": f"Bearer {server.token('scraper')}"}
        )
        answer = Curl(server.admin, "h2").fetch(request)
    else:
        answer = Curl(server, "h2").fetch(Request(HOST, "/metrics" if source == "app" else "/everything"))
    assert answer.headers["content-type"].startswith("text/plain; version=0.0.4")
    text = answer.body.decode()
    check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, ""), text

    # promtool also accepts an empty page, and a histogram with no last bucket.
    def values(name, *labels):
        lines = [line for line in text.splitlines() if line.startswith((f"{name}{{", f"{name} "))]
        return [float(line.split()[-1]) for line in lines if all(label in line for label in labels)]

    plain = 'kind="plain"'
    assert values("app_orders_total", plain) == [4]
    assert values("app_orders_total", r'kind="a\\b"') == [2]
    assert values("app_orders_bucket", plain) == [0, 2, 2]
    assert values("app_orders_bucket", plain, 'le="+Inf"') == values("app_orders_count", plain) == [2]
    assert values("app_orders_sum", plain) == [10]
    assert values("hostler_requests_total", r'route="/odd\"name"') == [1]
    assert values("hostler_requests_total", 'route="/{*rest}"', 'status="5xx"') == [1]
    assert values("hostler_request_duration_seconds_bucket", 'route="/{*rest}"', 'le="+Inf"') == [4]
    assert values("hostler_traps_total", 'app="counted"') == [1]
    assert len(values("hostler_pool_slots")) == (0 if source == "app" else 1)
