"""Debian's docker-registry, and the commands that talk to it."""

import base64
import hashlib
import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from harness.server import BINARY, LOOPBACK, eventually

USER, PASSWORD = "ada", "correct horse"
# The registry takes only bcrypt. This is the password's, at the lowest cost.
HTPASSWD = f"{USER}:$2b$04$hostlerhostlerhostlere93OTjotgRHAA6rEvlGxE/sqDU5e/GFC\n"
TITLE = "org.opencontainers.image.title"


def digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@dataclass(frozen=True)
class Caller:
    """Someone with a Docker folder of their own, so that no test sees the machine's logins."""

    folder: Path

    @property
    def config(self) -> Path:
        return self.folder / "config.json"

    def log_in(self, host: str, password: str = PASSWORD, encoding: str = "utf-8") -> None:
        auth = base64.b64encode(f"{USER}:{password}".encode()).decode()
        self.config.write_text(
            json.dumps({"auths": {host: {"auth": auth}}}, indent=2), encoding, newline="\r\n"
        )

    def run(self, *words: str | Path, **env: str) -> subprocess.CompletedProcess[str]:
        path = f"{self.folder}{os.pathsep}{os.environ['PATH']}"
        env = {**os.environ, "DOCKER_CONFIG": str(self.folder), "PATH": path, **env}
        return subprocess.run(words, cwd=self.folder, env=env, capture_output=True, text=True)

    def hostler(self, *words: str | Path, **env: str) -> str:
        done = self.run(BINARY, *words, **env)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def refusal(self, *words: str | Path) -> str:
        """The error of a command that must fail, and say what to do."""
        done = self.run(BINARY, *words)
        assert done.returncode == 1, done
        assert " = " in done.stderr, f"no remedy in {done.stderr}"
        return done.stderr

    def oras(self, verb: str, reference: str, *words: str) -> None:
        done = self.run("oras", verb, "--plain-http", reference.removeprefix("oci://"), *words)
        assert done.returncode == 0, done.stderr


@dataclass(frozen=True)
class Registry:
    host: str
    storage: Path

    def reference(self, name: str) -> str:
        return f"oci://{self.host}/{name}"

    def file(self, digest: str) -> Path:
        """Where it keeps a blob or a manifest. It serves whatever is there, unchecked."""
        hashed = digest.removeprefix("sha256:")
        return self.storage / "docker/registry/v2/blobs/sha256" / hashed[:2] / hashed / "data"

    def document(self, reference: str) -> Any:
        """A manifest or a config, by its digest or a reference that ends in it."""
        return json.loads(self.file(reference.rpartition("@")[2]).read_bytes())

    def put_manifest(self, name: str, tag: str, manifest: Mapping[str, Any]) -> str:
        connection = HTTPConnection(self.host)
        headers = {"content-type": manifest["mediaType"]}
        connection.request("PUT", f"/v2/{name}/manifests/{tag}", json.dumps(manifest), headers)
        with connection.getresponse() as response:
            assert response.status == 201, response.read()
        connection.close()
        return self.reference(f"{name}:{tag}")


def certify(folder: Path) -> Path:
    """Writes a certificate for the loopback address and its key, and returns the CA's file."""
    new = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    leaf += ["-addext", "basicConstraints=CA:FALSE"]
    for name, flags in ("ca", []), ("leaf", leaf):
        files = ["-subj", f"/CN={name}", "-out", f"{name}.pem", "-keyout", f"{name}.key"]
        subprocess.run([*new, *files, *flags], cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"


@contextmanager
def run_registry(folder: Path, *, login: bool = False, tls: bool = False) -> Iterator[Registry]:
    """On a free port. With `tls`, it takes what `certify` has written in `folder`."""
    storage, log = folder / "storage", folder / "log"
    config: dict[str, Any] = {
        "version": "0.1",
        "log": {"accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(storage)}},
        "http": {"addr": f"{LOOPBACK}:0"},
        # It takes a layer with `urls` on trust, as some registries do.
        "validation": {"disabled": True},
    }
    if login:
        (folder / "htpasswd").write_text(HTPASSWD)
        config["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
    if tls:
        config["http"]["tls"] = {"certificate": str(folder / "leaf.pem"), "key": str(folder / "leaf.key")}
    (folder / "config.yml").write_text(json.dumps(config))
    command = ["docker-registry", "serve", str(folder / "config.yml")]
    listening = re.compile(r"listening on ([\d.]+:\d+)")
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            eventually(lambda: listening.search(log.read_text()), log.read_text)
            yield Registry(listening.findall(log.read_text())[0], storage)
        finally:
            process.kill()
