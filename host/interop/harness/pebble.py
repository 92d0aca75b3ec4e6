"""Pebble, Let's Encrypt's CA for tests, with a DNS server that leads every name to loopback."""

import json
import os
import socket
import ssl
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

from cryptography import x509

from harness.ports import free_ports, is_open
from harness.server import LOOPBACK, PATIENCE_SECONDS, Server, eventually


@dataclass(frozen=True)
class Pebble:
    folder: Path
    port: int
    dns_admin_port: int
    #: Where it looks for HTTP-01 and TLS-ALPN-01 answers. One server has to listen there.
    http_port: int
    https_port: int

    @property
    def root(self) -> Path:
        """What it issues verifies against this."""
        return self.folder / "root.pem"

    def config(self, more: str = "") -> str:
        """The `[acme]` table, for the end of an operator's file."""
        directory, ca = f"https://{LOOPBACK}:{self.port}/dir", self.folder / "api.pem"
        return f'[acme]\nagree_to_terms = true\ndirectory = "{directory}"\nca = "{ca}"\n{more}\n'

    def trusted(self, server: Server) -> Server:
        """For a client that is to trust this CA alone."""
        return replace(server, root=self.root)

    def orders(self) -> int:
        """How many it has accepted."""
        return self._log().count("Added order")

    def issued(self) -> int:
        return self._log().count("Issued certificate serial")

    def break_dns(self, name: str) -> None:
        """Makes lookups of `name` fail."""
        connection = HTTPConnection(LOOPBACK, self.dns_admin_port, timeout=PATIENCE_SECONDS)
        _fetch(connection, "/set-servfail", json.dumps({"host": f"{name}."}))

    def certificate(self, server: Server, name: str) -> x509.Certificate | None:
        """What `server` presents for `name`, if that is valid and from this CA."""
        context = ssl.create_default_context(cafile=self.root)
        with (
            suppress(ssl.SSLCertVerificationError),
            socket.create_connection((LOOPBACK, server.https_port), PATIENCE_SECONDS) as tcp,
            context.wrap_socket(tcp, server_hostname=name) as tls,
        ):
            return x509.load_der_x509_certificate(tls.getpeercert(binary_form=True) or b"")
        return None

    def await_certificate(self, server: Server, name: str) -> x509.Certificate:
        eventually(lambda: self.certificate(server, name), lambda: f"{name} has none:\n{self._log()}")
        certificate = self.certificate(server, name)
        assert certificate is not None
        return certificate

    def _log(self) -> str:
        return (self.folder / "pebble.log").read_text()


@contextmanager
def pebble(folder: Path, validity: int = 3600) -> Iterator[Pebble]:
    """Its certificates last `validity` seconds. It validates every order anew."""
    folder = folder / "pebble"
    folder.mkdir()
    port, admin, dns, dns_admin, http, https = free_ports(6)
    cert, key = self_signed(folder, "api", f"IP:{LOOPBACK}")
    settings = {
        "listenAddress": f"{LOOPBACK}:{port}",
        "managementListenAddress": f"{LOOPBACK}:{admin}",
        "certificate": str(cert),
        "privateKey": str(key),
        "httpPort": http,
        "tlsPort": https,
        "certificateValidityPeriod": validity,
    }
    (folder / "pebble.json").write_text(json.dumps({"pebble": settings}))
    resolver = ["pebble-challtestsrv", f"-dns01={LOOPBACK}:{dns}", f"-management={LOOPBACK}:{dns_admin}"]
    resolver += [f"-defaultIPv4={LOOPBACK}", "-defaultIPv6=", "-http01=", "-https01=", "-tlsalpn01="]
    ca = ["pebble", f"-config={folder / 'pebble.json'}", f"-dnsserver={LOOPBACK}:{dns}"]
    # By default it dawdles, and refuses some good nonces, at random.
    steady = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0", "PEBBLE_AUTHZREUSE": "0"}
    with _running(folder, resolver, {}, dns, dns_admin), _running(folder, ca, steady, port, admin):
        context = ssl.create_default_context(cafile=cert)
        connection = HTTPSConnection(LOOPBACK, admin, timeout=PATIENCE_SECONDS, context=context)
        started = Pebble(folder, port, dns_admin, http, https)
        started.root.write_bytes(_fetch(connection, "/roots/0"))
        yield started


def self_signed(folder: Path, stem: str, names: str) -> tuple[Path, Path]:
    """A certificate and its key. `names` is as OpenSSL spells them: "DNS:a.test,IP:127.0.0.1"."""
    cert, key = folder / f"{stem}.pem", folder / f"{stem}.key"
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", f"/CN={stem}", "-addext", f"subjectAltName={names}"]
    command += ["-addext", "basicConstraints=critical,CA:FALSE", "-out", str(cert), "-keyout", str(key)]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key


@contextmanager
def _running(folder: Path, command: list[str], env: Mapping[str, str], *ports: int) -> Iterator[None]:
    log = folder / f"{command[0]}.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env={**os.environ, **env}) as process,
    ):
        try:
            eventually(lambda: all(map(is_open, ports)), log.read_text)
            yield
        finally:
            process.kill()


def _fetch(connection: HTTPConnection, target: str, body: str | None = None) -> bytes:
    try:
        connection.request("GET" if body is None else "POST", target, body)
        response = connection.getresponse()
        assert response.status == 200, f"{target} answered {response.status}"
        return response.read()
    finally:
        connection.close()
