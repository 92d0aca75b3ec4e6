"""The Autobahn test suite, as a client of an echo server."""

import json
import subprocess
from pathlib import Path

from harness.server import LOOPBACK, ROOT

WSTEST = ROOT / "target/interop/autobahn/bin/wstest"


def judge(port: int, cases: list[str], folder: Path) -> dict[str, tuple[str, str]]:
    """Each case's verdicts on behaviour and on closing. The full report is left in `folder`."""
    assert WSTEST.exists(), "Autobahn is missing; host/interop/run installs it"
    servers = [{"agent": "hostler", "url": f"ws://{LOOPBACK}:{port}/echo"}]
    (folder / "spec.json").write_text(json.dumps({"outdir": ".", "servers": servers, "cases": cases}))
    command: list[str | Path] = [WSTEST, "--mode", "fuzzingclient", "--spec", "spec.json"]
    output = subprocess.check_output(command, cwd=folder, text=True)

    # It exits with 0 whatever happens, even when a refused connection cuts the run short.
    results = json.loads((folder / "index.json").read_bytes()).get("hostler", {})
    assert results, output
    assert f"will run {len(results)} test cases" in output, output
    return {case: (result["behavior"], result["behaviorClose"]) for case, result in results.items()}
