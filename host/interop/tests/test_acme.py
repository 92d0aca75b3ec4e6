"""Certificates from Pebble, for the names that apps claim."""

import signal
import subprocess
import time
from dataclasses import replace

import pytest

from harness.client import Request
from harness.commands import Curl
from harness.pebble import pebble, self_signed
from harness.quic import Aioquic
from harness.server import BINARY, LOOPBACK, ROOT, build_example, eventually, serve, write_app

CHALLENGE = "/.well-known/acme-challenge/"
TOKEN = "t" * 43
# Long enough for the server to have begun any order that it was going to.
QUIET_SECONDS = 2


@pytest.fixture(scope="module")
def wasm():
    built = ROOT / "examples/bench/bench.wasm"
    return built if built.exists() else build_example("bench") / built.name


@pytest.fixture
def app(tmp_path, wasm):
    def write(name, *hosts, layers="[]"):
        manifest = f'name = "{name}"\nhosts = {list(hosts)}\nlayers = {layers}\n'
        manifest += '[components.bench]\nwasm = "bench.wasm"\n[[routes]]\npath = "/"\nhandler = "bench"\n'
        return write_app(tmp_path / name, manifest, wasm)

    return write


def assert_served(server, name):
    for client in Curl(server, "http/1.1"), Curl(server, "h2"), Aioquic(server, "h3"):
        answer = client.fetch(Request(name))
        assert (answer.status, answer.error) == (200, None)


def test_a_deployed_name_is_issued_and_then_renewed_without_a_restart(tmp_path, app):
    with (
        pebble(tmp_path, validity=15) as ca,
        serve(tmp_path, config=ca.config(), http=ca.http_port) as server,
    ):
        server.command("deploy", app("shop", "shop.test", layers='[{ use = "https-redirect" }]'))
        first = ca.await_certificate(server, "shop.test")
        assert_served(ca.trusted(server), "shop.test")
        assert ca.orders() == 1

        def is_renewed():
            certificate = ca.certificate(server, "shop.test")
            assert certificate is not None, "there was a moment with no valid certificate"
            return certificate != first

        eventually(is_renewed, lambda: "it was not renewed")
        # From here on, only the new one verifies.
        time.sleep(max(0, first.not_valid_after_utc.timestamp() + 1 - time.time()))
        assert_served(ca.trusted(server), "shop.test")
        assert ca.orders() == 2


def test_a_failing_name_harms_no_other_and_neither_is_ordered_again(tmp_path, app, capfd):
    with pebble(tmp_path) as ca:
        ca.break_dns("bad.test")
        config = ca.config('email = "operator@shop.test"')
        with serve(tmp_path, config=config, http=ca.http_port) as server:
            server.command("deploy", app("bad", "bad.test"))
            server.command("deploy", app("good", "good.test"))
            first = ca.await_certificate(server, "good.test")
            server.await_log("bad", "cannot get a certificate for bad.test")
            assert "urn:ietf:params:acme:error" in server.command("logs", "bad")
            assert "cannot get" not in server.command("logs", "good")

            log = []
            server.process.send_signal(signal.SIGHUP)
            eventually(lambda: log.append(capfd.readouterr().err) or "reloaded" in "".join(log), log.__str__)
            assert "cannot get a certificate for bad.test" in "".join(log)
            assert ca.certificate(server, "good.test") == first

        with serve(tmp_path, config=config, http=ca.http_port) as server:
            assert ca.certificate(server, "good.test") == first
            server.await_log("bad", "cannot get a certificate for bad.test")
            time.sleep(QUIET_SECONDS)
            assert ca.orders() == 2

    (tmp_path / "other").mkdir()
    with pebble(tmp_path / "other") as ca, serve(tmp_path, config=ca.config(), http=ca.http_port) as server:
        # Another directory starts afresh, with no wait for the name that failed.
        ca.await_certificate(server, "good.test")
        ca.await_certificate(server, "bad.test")


def test_only_names_that_need_one_are_ordered_and_a_tenant_has_a_limit(tmp_path, app):
    cert, key = self_signed(tmp_path, "own", "DNS:own.test")
    files = f'domain = "apps.test"\n[tls]\ncertificates = [{{ cert = "{cert}", key = "{key}" }}]\n'
    with (
        pebble(tmp_path) as ca,
        serve(tmp_path, config=files + ca.config("new_names = 1"), http=ca.http_port) as server,
    ):
        server.command("deploy", app("mixed", "own.test", "*.wild.test", LOOPBACK, "shop.test"))
        for tenant, name in ("one", "first"), ("one", "second"), ("other", "third"):
            server.command("tenants", "set", tenant)
            server.command("deploy", app(name), "--tenant", tenant)
        for name in "shop.test", "first.one.apps.test", "third.other.apps.test":
            ca.await_certificate(server, name)
        server.await_log("second", "acme.new_names")
        assert ca.orders() == 3
        assert Curl(replace(server, root=cert), "h2").fetch(Request("own.test")).status == 200

        plain = Curl(server, "http/1.1", tls=False)
        assert plain.fetch(Request("shop.test", CHALLENGE + TOKEN)).body.startswith(f"{TOKEN}.".encode())
        for name, token in ("own.test", TOKEN), ("shop.test", "short"), ("shop.test", f"{TOKEN}.html"):
            assert plain.fetch(Request(name, CHALLENGE + token)).status == 404


def test_tls_alpn_needs_no_plain_listener_and_opens_no_way_past_mutual_tls(tmp_path, app):
    cert, key = self_signed(tmp_path, "client", "DNS:client.test")
    with (
        pebble(tmp_path) as ca,
        serve(
            tmp_path, config=f'[tls]\nclient_ca = "{cert}"\n{ca.config()}', http=None, https=ca.https_port
        ) as server,
    ):
        server.command("deploy", app("shop", "shop.test"))
        server.await_log("shop", "a certificate for shop.test has been issued")
        ca.await_certificate(server, "shop.test")
        assert Curl(ca.trusted(server), "h2").fetch(Request("shop.test")).status is None
        authority = f"shop.test:{server.https_port}"
        curl = ["curl", "--disable", "--fail", "--noproxy", "*", "--resolve", f"{authority}:{LOOPBACK}"]
        curl += ["--cacert", ca.root, "--cert", cert, "--key", key, f"https://{authority}/"]
        subprocess.run(curl, check=True)


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [("", "agree_to_terms"), ('agree_to_terms = true\nchallenge = "http-01"', "needs a plain listener")],
)
def test_a_table_that_cannot_work_stops_the_start(tmp_path, keys, complaint):
    file = tmp_path / "server.toml"
    file.write_text(f'[acme]\ndirectory = "https://ca.invalid/dir"\n{keys}')
    flags = ["--config", file, "--state", tmp_path / "state", "--http", "off", "--https", f"{LOOPBACK}:0"]
    done = subprocess.run([BINARY, "serve", *flags], capture_output=True, text=True, timeout=20)
    assert done.returncode != 0
    assert complaint in done.stderr
