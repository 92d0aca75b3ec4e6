"""The MCP conformance suite against a wasm guest."""

import pytest

from harness.conformance import judge
from harness.server import build_guest, serve, write_app

MANIFEST = """
name = "tools"
components.tools.wasm = "tools.wasm"
routes = [{ path = "/mcp", builtin = "mcp" }]
"""


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    with serve(folder, write_app(folder / "app", MANIFEST, build_guest("tools"))) as server:
        yield server


def is_offered(scenario):
    """The host has no tasks extension, and does not resume a stream. The suite scores neither."""
    return not scenario.startswith("tasks-") and scenario != "server-sse-polling"


@pytest.mark.parametrize(("revision", "count"), [("2026-07-28", 40), ("2025-11-25", 32)])
def test_every_scenario_passes_with_no_warning_and_no_skip(tools, tmp_path, revision, count):
    results = judge(tools.url("/mcp"), revision, tmp_path)
    offered = {scenario: checks for scenario, checks in results.items() if is_offered(scenario)}
    assert len(offered) == count
    for scenario, checks in offered.items():
        assert {check["status"] for check in checks} - {"INFO"} == {"SUCCESS"}, f"{scenario}: {checks}"
