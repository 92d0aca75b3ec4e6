"""The Model Context Protocol's conformance suite, as a client of a server."""

import json
import re
import subprocess
from pathlib import Path

from harness.server import ROOT

SUITE = ROOT / "host/interop/node_modules/@modelcontextprotocol/conformance/dist/index.js"


def judge(url: str, revision: str, folder: Path) -> dict[str, list[dict[str, object]]]:
    """Each scenario's checks, scored or not. It fails if a scored one does. Reports are left in `folder`."""
    assert SUITE.exists(), "the conformance suite is missing; host/interop/run installs it"
    subprocess.run(
        ["node", SUITE, "server", "--url", url, "--requirements", revision, "-o", folder], check=True
    )
    return {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", report.parent.name): json.loads(report.read_bytes())
        for report in folder.glob("*/checks.json")
    }
