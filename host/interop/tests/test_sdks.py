"""One contract for every language's SDK, from `hostler new` onward."""

import json
import random
import shutil
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from websockets.sync.client import connect

from harness.client import Request
from harness.commands import Curl
from harness.examples import MIB
from harness.quic import Aioquic
from harness.server import BINARY, LOOPBACK, ROOT, build_example, serve

pytestmark = pytest.mark.timeout(600, func_only=True)

HELLO = b"Hello from Hostler!\n"
LANGUAGES = ["rust", "js", "python", "go", "c"]
MANIFEST = """
name = "contract"
config.colour = "bay"
routes = [
  {{ path = "/{{*rest}}", handler = "app" }},
  {{ path = "/random", handler = "fresh" }},
  {{ path = "/inspect/layered", handler = "app", layers = {layers} }},
  {{ path = "/echo", methods = ["POST"], handler = "app" }},
  {{ path = "/echo", methods = ["PUT"], handler = "echo", layers = {layers} }},
]

[components]
app = {{ wasm = "target/app.wasm", build = "sh hostler-sdk/build.sh", outbound = ["{upstream}"] }}
fresh = {{ wasm = "target/app.wasm", reuse = "fresh" }}
echo = {{ wasm = "probe.wasm" }}
"""
LAYERS = '[{ component = "app", with.name = "outer" }, { component = "app", with.name = "inner" }]'


class Pong(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])) + b" pong"
        self.send_response(202)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def pong():
    with ThreadingHTTPServer((LOOPBACK, 0), Pong) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{LOOPBACK}:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def upstream():
    with pong() as url:
        yield url


@pytest.fixture(scope="module", params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture(scope="module", autouse=True)
def shared_rust_builds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CARGO_TARGET_DIR", str(ROOT / "target/guests"))
        yield


def new(folder, language, *flags):
    subprocess.run([BINARY, "new", folder, "--lang", language, *flags], check=True)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory, language, upstream, probe_wasm):
    folder = tmp_path_factory.mktemp(language)
    app = new(folder / "app", language)
    shutil.copytree(ROOT / "host/interop/guests" / language, app, dirs_exist_ok=True)
    shutil.copy(probe_wasm, app)
    (app / "hostler.toml").write_text(MANIFEST.format(upstream=upstream, layers=LAYERS))
    subprocess.run([BINARY, "build", app], check=True)
    with serve(folder, app) as server:
        yield server


@contextmanager
def asking(server):
    """Yields a function that sends a request on one kept-alive connection."""
    with closing(HTTPConnection(LOOPBACK, server.http_port, timeout=60)) as connection:

        def ask(target, method="GET", body=None, **fields):
            connection.request(
                method, target, body, {name.replace("_", "-"): value for name, value in fields.items()}
            )
            return connection.getresponse()

        yield ask


@pytest.fixture
def ask(server):
    with asking(server) as ask:
        yield ask


def outcome(response):
    return response.status, response.read()


def test_a_new_handler_runs_under_dev_and_follows_a_save(tmp_path, language):
    app = new(tmp_path / "My App", language)
    with serve(tmp_path, app, verb="dev") as server, asking(server) as ask:
        response = ask("/any/path")
        assert (response.headers.get_content_type(), response.read()) == ("text/plain", HELLO)
        [source] = [
            file
            for file in [*app.glob("*"), *app.glob("src/*")]
            if file.is_file() and HELLO[:-1] in file.read_bytes()
        ]
        source.write_text(source.read_text().replace("Hello from", "Goodbye from"))
        while (text := ask("/").read()) == HELLO:
            time.sleep(0.2)
        assert text == b"Goodbye from Hostler!\n"


def test_a_new_middleware_runs_under_dev(tmp_path, language):
    with (
        serve(tmp_path, new(tmp_path / "layer", language, "--middleware"), verb="dev") as server,
        asking(server) as ask,
    ):
        response = ask("/")
        assert (response.status, response.getheader("x-hello")) == (200, "from the middleware")


@pytest.mark.parametrize("protocol", ["http/1.1", "h2", "h3"])
def test_heads_and_bodies_cross_on_every_protocol(server, protocol):
    with closing((Aioquic if protocol == "h3" else Curl)(server, protocol)) as client:
        answer = client.fetch(Request("localhost", "/inspect/a%20b?q=%2F", "PATCH", {"x-probe": "seen"}))
        assert (answer.status, answer.headers["set-cookie"]) == (201, "a=1, b=2")
        assert answer.body == b"method=PATCH\ntarget=/inspect/a%20b?q=%2F\nprobe=seen\n"
        body = random.Random(1).randbytes(300_000)
        assert client.fetch(Request("localhost", "/echo", "POST", body=body)).body == body
        broken = client.fetch(Request("localhost", "/break"))
        assert broken.error, broken


def test_one_instance_serves_2000_requests(ask):
    first, body = int(ask("/count").read()), bytes(100_000)
    for number in range(1, 2001):
        if number % 4 == 0:
            assert outcome(ask("/length", "POST", body)) == (200, b"100000")
        assert outcome(ask("/count")) == (200, str(first + number).encode())


def test_10_mib_come_back_and_pass_through_middleware(server):
    body = random.Random(2).randbytes(10 * MIB)
    for method, headers in [("POST", {}), ("POST", {"transfer-encoding": "chunked"}), ("PUT", {})] * 3:
        answer = Curl(server, "http/1.1").fetch(Request("localhost", "/echo", method, headers, body))
        assert (answer.status, answer.error, answer.body == body) == (200, None, True)


def test_a_middleware_wraps_and_refuses(ask):
    response = ask("/inspect/layered")
    assert [response.getheader(name) for name in ["x-trail", "set-cookie"]] == ["inner, outer", "a=1, b=2"]
    assert response.read().endswith(b"probe=inner\n")
    assert outcome(ask("/inspect/layered", x_deny="1")) == (403, b"denied")


def assert_streams(response):
    assert response.readline() == b"one\n"
    start = time.monotonic()
    assert response.read() == b"two\n"
    assert time.monotonic() - start > 0.1


def test_a_reply_streams(ask):
    assert_streams(ask("/stream"))


def test_config_data_and_calls_out(ask, upstream):
    assert outcome(ask("/config/colour")) == (200, b"bay")
    assert [outcome(ask(target))[0] for target in ["/config/none", "/kv/none"]] == [404, 404]
    assert outcome(ask("/kv/key", "PUT", b"\x00\xff")) == (204, b"")
    assert outcome(ask("/kv/key")) == (200, b"\x00\xff")
    assert outcome(ask("/sql")) == (200, b"42")
    assert outcome(ask(f"/fetch?{upstream}/path")) == (202, b"ping pong")
    with pong() as unlisted:
        assert outcome(ask(f"/fetch?{unlisted}/path")) == (502, b"failed")


def test_output_and_a_failure_reach_the_log(server, ask):
    assert outcome(ask("/log"))[0] == 200
    status, body = outcome(ask("/throw"))
    assert (status, b"on purpose" in body) == (500, False)
    for text in ["stdout: to stdout", "stderr: to stderr", "thrown on purpose", "misbehave"]:
        server.await_log("contract", text)
    assert outcome(ask("/")) == (200, HELLO)


def test_randomness_differs_between_instances(ask):
    words = [ask("/random").read().split() for _ in range(4)]
    assert [len(set(column)) for column in zip(*words, strict=True)] == [4, 4]


def test_a_websocket_keeps_its_state(server):
    with connect(f"ws://{LOOPBACK}:{server.http_port}/socket", proxy=None) as socket:
        for sent, wanted in [("é", "1:é"), (b"\x00\xff", b"\x00\xff"), ("two", "2:two")]:
            socket.send(sent)
            assert socket.recv(timeout=30) == wanted


def check_framework(ask, name):
    response = ask(f"/{name}/items/7")
    assert json.load(response) == {"id": "7"}
    sent = {"name": "é", "list": [1, 2]}
    assert json.load(ask(f"/{name}/json", "POST", json.dumps(sent), content_type="application/json")) == sent
    return response


@pytest.mark.parametrize("language", ["js"], indirect=True)
def test_hono_runs(ask):
    assert check_framework(ask, "hono").getheader("etag")


@pytest.mark.parametrize("language", ["python"], indirect=True)
def test_flask_and_starlette_run(ask):
    check_framework(ask, "flask")
    check_framework(ask, "starlette")
    assert_streams(ask("/starlette/stream"))
    assert outcome(ask("/late-import"))[0] == 200


def test_the_polyglot_example_chains_four_languages(tmp_path):
    with serve(tmp_path, build_example("polyglot")) as server, asking(server) as ask:
        response = ask("/")
        assert response.getheader("x-seen-by") == "go, c, rust"
        assert b"rust, c, go" in response.read()
