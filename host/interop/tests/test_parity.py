"""Every client gets the same answers from the examples, on every protocol that it speaks."""

import random
import time
from contextlib import closing
from functools import partial

import pytest

from harness.browser import Chromium
from harness.client import Request
from harness.commands import Curl, Nghttp
from harness.examples import BENCH, HELLO, KIB, MIB
from harness.quic import Aioquic

browser = partial(Chromium, hosts=[HELLO, BENCH])

CLIENTS = {
    "curl-h1": partial(Curl, protocol="http/1.1", tls=False),
    "curl-h1-tls": partial(Curl, protocol="http/1.1"),
    "curl-h2c": partial(Curl, protocol="h2", tls=False),
    "curl-h2": partial(Curl, protocol="h2"),
    "nghttp-h2c": partial(Nghttp, protocol="h2", tls=False),
    "nghttp-h2": partial(Nghttp, protocol="h2"),
    "aioquic-h3": partial(Aioquic, protocol="h3"),
    "chromium-h1": partial(browser, protocol="http/1.1"),
    "chromium-h2": partial(browser, protocol="h2"),
    "chromium-h3": partial(browser, protocol="h3"),
}

# These describe one hop or one moment, and may differ between two answers that are the same.
INCIDENTAL = {"alt-svc", "connection", "date", "transfer-encoding", "x-request-id"}


@pytest.fixture(scope="module", params=CLIENTS)
def client(request, examples):
    with closing(CLIENTS[request.param](examples)) as client:
        yield client


@pytest.fixture
def agreed(client, examples):
    """Fetches an answer, which must be whole and the same as curl's over plain HTTP/1.1."""

    def essence(answer):
        assert answer.error is None
        return answer.status, {name: answer.headers[name] for name in answer.headers.keys() - INCIDENTAL}

    def fetch(request):
        answer, reference = client.fetch(request), CLIENTS["curl-h1"](examples).fetch(request)
        assert essence(answer) == essence(reference)
        assert answer.body == reference.body
        return answer

    return fetch


def test_hello_answers_through_its_middleware(agreed):
    answer = agreed(Request(HELLO))
    assert (answer.status, answer.body) == (200, b"Hello from Hostler!\n")
    assert answer.headers["x-greeted-by"] == "middleware"


def test_head_has_the_headers_and_no_body(agreed):
    answer = agreed(Request(HELLO, method="HEAD"))
    assert (answer.status, answer.body) == (200, b"")
    assert answer.headers["x-greeted-by"] == "middleware"


def test_an_unknown_path_is_404(agreed):
    assert agreed(Request(HELLO, "/missing")).status == 404


def test_a_wrong_method_is_405_with_allow(agreed):
    answer = agreed(Request(HELLO, method="POST", body=b"unwanted"))
    assert (answer.status, answer.headers["allow"]) == (405, "GET, HEAD")


def test_the_host_name_chooses_the_app(agreed):
    answer = agreed(Request(BENCH))
    assert (answer.status, answer.body) == (200, b'{"ok":true}')


@pytest.mark.parametrize("size", [0, 1, 100 * KIB, 3 * MIB])
def test_a_download_arrives_whole(agreed, size):
    answer = agreed(Request(BENCH, f"/bytes/{size}"))
    assert (answer.status, len(answer.body)) == (200, size)


# The largest size is past every client's and the server's first flow-control window.
@pytest.mark.parametrize("size", [0, 1, 100 * KIB, 3 * MIB])
def test_an_upload_is_echoed(client, size):
    body = random.Random(size).randbytes(size)
    answer = client.fetch(Request(BENCH, "/echo", "POST", body=body))
    assert (answer.status, answer.error, len(answer.body)) == (200, None, size)
    assert answer.body == body


def test_only_tls_answers_advertise_http3(client, examples):
    expected = f'h3=":{examples.https_port}"; ma=86400' if client.tls else None
    assert client.fetch(Request(HELLO)).headers.get("alt-svc") == expected


def test_chromium_follows_alt_svc_to_http3(examples):
    with closing(browser(examples, "h3", forced=False)) as client:
        # It keeps to HTTP/2 until the QUIC handshake, which runs in the background, is done.
        deadline = time.monotonic() + 10
        while client.exchange(Request(HELLO)).protocol != "h3":
            assert time.monotonic() < deadline, "Chromium stayed on TCP"
            time.sleep(0.1)


def test_a_body_over_the_limit_is_413(agreed):
    assert agreed(Request(BENCH, "/echo", "POST", body=bytes(16 * MIB + 1))).status == 413


@pytest.mark.parametrize(("size", "status"), [(15 * KIB, 200), (17 * KIB, 414)])
def test_the_uri_limit(agreed, size, status):
    assert agreed(Request(BENCH, "/?" + "q" * size)).status == status


@pytest.mark.parametrize(("count", "status"), [(70, 200), (101, 431)])
def test_the_limit_on_the_number_of_headers(client, count, status):
    answer = client.fetch(Request(BENCH, headers={f"x-{index}": "v" for index in range(count)}))
    assert (answer.status, answer.error) == (status, None)


def padded(kib):
    return Request(BENCH, headers={f"x-{index}": "v" * (4 * KIB) for index in range(kib // 4)})


def test_headers_under_the_size_limit_pass(agreed):
    assert agreed(padded(48)).status == 200


# libnghttp2, which is HTTP/2 for both curl and nghttp, refuses to send more than 64 KiB of headers.
@pytest.mark.parametrize("name", [name for name in CLIENTS if not name.startswith(("curl-h2", "nghttp"))])
def test_headers_over_the_size_limit_are_431(examples, name):
    with closing(CLIENTS[name](examples)) as client:
        answer = client.fetch(padded(68))
    assert (answer.status, answer.error) == (431, None)
