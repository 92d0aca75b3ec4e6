"""A bad HTTP/3 request gets the error that RFC 9114 gives it, and harms no other request."""

from contextlib import closing

import pytest
from aioquic.h3.connection import FrameType, encode_frame

from harness.client import Request
from harness.examples import BENCH, MIB
from harness.quic import CONTROL_STREAM, Connection, data_frame, headers_frame

GET = Request(BENCH)
ECHO = Request(BENCH, "/echo", "POST")

# RFC 9114 §7.2.8 reserves this type so that peers can check that unknown frames are skipped.
UNKNOWN_FRAME = 0x21
HUGE = 16 * MIB  # half of it is well above what the allocator adds at a time


@pytest.fixture
def connection(examples):
    with closing(Connection(examples, BENCH)) as connection:
        # The first request starts an instance, which must not count as growth.
        assert_serves(connection)
        yield connection


def assert_serves(connection):
    answer = connection.fetch(GET)
    assert (answer.status, answer.body, answer.error) == (200, b'{"ok":true}', None)


def send_alone(connection, *frames):
    """The answer to `frames`, once the connection has shown that it still serves."""
    answer = connection.answer(connection.send(*frames))
    assert_serves(connection)
    return answer


def test_a_huge_headers_frame_is_431_and_is_not_buffered(connection, examples):
    with examples.growing_less_than(HUGE // 2):
        answer = send_alone(connection, headers_frame([*connection.fields(GET), ("x-huge", "v" * HUGE)]))
    assert (answer.status, answer.error) == (431, None)


@pytest.mark.parametrize("position", [0, 2], ids=["before the headers", "inside the body"])
def test_a_huge_unknown_frame_is_skipped_and_is_not_buffered(connection, examples, position):
    frames = [headers_frame(connection.fields(ECHO)), data_frame(b"one"), data_frame(b"two")]
    frames.insert(position, encode_frame(UNKNOWN_FRAME, bytes(HUGE)))
    with examples.growing_less_than(HUGE // 2):
        answer = send_alone(connection, *frames)
    assert (answer.status, answer.body, answer.error) == (200, b"onetwo", None)


def test_an_empty_data_frame_does_not_end_the_body(connection):
    body = map(data_frame, [b"", b"one", b"", b"two", b""])
    answer = send_alone(connection, headers_frame(connection.fields(ECHO)), *body)
    assert (answer.status, answer.body, answer.error) == (200, b"onetwo", None)


@pytest.mark.parametrize("declared", [0, 3, 10])
def test_a_wrong_content_length_is_refused(connection, declared):
    head = headers_frame([*connection.fields(ECHO), ("content-length", str(declared))])
    answer = send_alone(connection, head, data_frame(b"12345"))
    assert (answer.status, answer.error) in [
        (400, None),
        (400, "H3_MESSAGE_ERROR"),
        (None, "H3_MESSAGE_ERROR"),
    ]


MALFORMED = {
    "transfer-encoding": lambda fields: [*fields, ("transfer-encoding", "chunked")],
    "upper-case name": lambda fields: [*fields, ("X-Upper", "v")],
    "missing path": lambda fields: [field for field in fields if field[0] != ":path"],
    "duplicate pseudo-header": lambda fields: [*fields, (":path", "/")],
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_malformed_fields_reset_the_stream(connection, fault):
    answer = send_alone(connection, headers_frame(MALFORMED[fault](connection.fields(GET))))
    assert (answer.status, answer.error) == (None, "H3_MESSAGE_ERROR")


def test_an_upload_cancelled_midway_leaves_the_connection_serving(connection):
    half_a_frame = data_frame(bytes(2000))[:1000]
    connection.cancel(connection.send(headers_frame(connection.fields(ECHO)), half_a_frame, end=False))
    assert_serves(connection)


def test_data_before_headers_closes_the_connection(connection):
    connection.send(data_frame(b"early"), headers_frame(connection.fields(ECHO)))
    assert connection.error() == "H3_FRAME_UNEXPECTED"


def test_a_second_settings_frame_closes_the_connection(connection):
    connection.send(encode_frame(FrameType.SETTINGS, b""), stream=CONTROL_STREAM, end=False)
    assert connection.error() == "H3_FRAME_UNEXPECTED"
