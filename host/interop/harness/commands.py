"""The command-line clients."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.client import Answer, Client, Request, fold
from harness.server import LOOPBACK, PATIENCE_SECONDS


class Curl(Client):
    def exchange(self, request: Request) -> Answer:
        version = {"http/1.1": "--http1.1", "h2": "--http2" if self.tls else "--http2-prior-knowledge"}
        command = ["curl", "--disable", "--silent", "--noproxy", "*", version[self.protocol]]
        command += [
            "--cacert",
            str(self.server.ca),
            "--resolve",
            f"{self.authority(request.host)}:{LOOPBACK}",
        ]
        command += ["--write-out", "%{stderr}%{response_code} %{http_version} %{errormsg}\n%{header_json}"]
        command += ["--head", "--output", "/dev/null"] if request.method == "HEAD" else ["-X", request.method]
        command += ["--data-binary", "@-"] if request.body is not None else []
        done = _run(command, request.headers, self.url(request.host, request.target), request.body)

        summary, _, headers = done.stderr.decode().partition("\n")
        status, used, message = summary.split(" ", 2)
        return Answer(
            protocol={"1.1": "http/1.1", "2": "h2"}.get(used, used),
            status=int(status) or None,
            headers=fold((name, value) for name, values in json.loads(headers).items() for value in values),
            body=done.stdout,
            error=f"exit {done.returncode}: {message}" if done.returncode else None,
        )


class Nghttp(Client):
    """nghttp only warns of a certificate that it does not trust, so the other clients vouch for the chain."""

    def exchange(self, request: Request) -> Answer:
        # nghttp cannot be told an address, but takes the name for SNI from :authority.
        headers = {":method": request.method, ":authority": self.authority(request.host), **request.headers}
        with TemporaryDirectory() as folder:
            archive = Path(folder, "har.json")
            command = ["nghttp", "--no-verify-peer", f"--har={archive}"]
            command += ["--data=-"] if request.body is not None else []
            done = _run(command, headers, self.url(LOOPBACK, request.target), request.body)
            entries = json.loads(archive.read_bytes())["log"]["entries"] if archive.exists() else []

        # It exits with 0 even when a stream fails, and speaks nothing but HTTP/2.
        answer = Answer("h2", body=done.stdout, error=done.stderr.decode() or None)
        for entry in entries:
            answer.status = entry["response"]["status"]
            answer.headers = fold((field["name"], field["value"]) for field in entry["response"]["headers"])
        return answer


def _run(
    command: list[str], headers: Mapping[str, str], url: str, body: bytes | None
) -> subprocess.CompletedProcess[bytes]:
    flags = [word for name, value in headers.items() for word in ("-H", f"{name}: {value}")]
    return subprocess.run(
        [*command, *flags, url], input=body or b"", capture_output=True, timeout=PATIENCE_SECONDS
    )
