"""How a response ends when its guest traps, or when its server is told to stop."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.client import Request
from harness.commands import Curl
from harness.quic import Aioquic
from harness.server import PATIENCE_SECONDS, build_guest, serve

CLIENTS = {"http/1.1": Curl, "h2": Curl, "h3": Aioquic}


@pytest.fixture(scope="module")
def guest():
    return build_guest("wasi2")


@pytest.fixture
def server(tmp_path, guest):
    with serve(tmp_path, guest) as server:
        yield server


def get(server, protocol, target):
    return CLIENTS[protocol](server, protocol).fetch(Request("localhost", target))


@pytest.mark.parametrize("protocol", CLIENTS)
def test_a_trap_mid_body_aborts_the_response(server, protocol):
    answer = get(server, protocol, "/trap-after-head")
    assert (answer.status, answer.body) == (200, b"partial")
    assert answer.error, "the client saw a clean end"
    assert get(server, protocol, "/").body == b"hello"


def test_sigterm_lets_running_requests_finish(server):
    # One request on each protocol first keeps one-off costs out of the timing below.
    for protocol in CLIENTS:
        assert get(server, protocol, "/").status == 200

    with ThreadPoolExecutor(len(CLIENTS)) as pool:
        running = [pool.submit(get, server, protocol, "/sleep/1000") for protocol in CLIENTS]
        # No guest can have finished yet, and the clients have had most of that time to connect.
        time.sleep(0.7)
        assert not any(future.done() for future in running)
        server.process.terminate()

    for answer in (future.result() for future in running):
        assert (answer.status, answer.body, answer.error) == (200, b"slept", None), answer
    assert server.process.wait(PATIENCE_SECONDS) == 0
