"""WebTransport as aioquic sees it."""

import random
from contextlib import closing

import pytest

from harness.client import Request
from harness.examples import LIVE, MIB
from harness.server import serve
from harness.webtransport import SESSION_GONE, WebTransport, wire_code


@pytest.fixture
def connection(live):
    with closing(WebTransport(live, LIVE)) as connection:
        # This takes stream 0, where a session's id and its datagrams' label would be the same number.
        assert_serves(connection)
        yield connection


@pytest.fixture
def session(connection):
    session = connection.session()
    assert (session.answer.status, session.id) == (200, 4)
    return session


def assert_serves(connection):
    assert connection.fetch(Request(LIVE)).body == b"plain"


def assert_echoes(session):
    assert session.connection.read(session.open(b"echo")) == b"echo"


def join(session, topic):
    session.send_datagram(f"!join {topic}".encode())
    assert session.message() == b"joined"


def test_two_sessions_and_ordinary_requests_share_a_connection(connection, session):
    other = connection.session()
    for each in (session, other):
        each.send_datagram(b"for %d" % each.id)
    assert_serves(connection)
    assert [other.datagram(), session.datagram()] == [b"for 8", b"for 4"]

    other.send_datagram(b"!stream one")
    assert other.message() == b"from the guest"
    other.close(0, "")
    assert other.ending() is None
    assert_echoes(session)
    assert_serves(connection)
    assert not connection.opened[session.id]


# The largest size is past every flow-control window and every queue on the way.
@pytest.mark.parametrize("size", [0, 1, 6 * MIB])
def test_a_bidirectional_stream_is_echoed(connection, session, size):
    data = random.Random(size).randbytes(size)
    assert connection.read(session.open(data)) == data


def test_more_streams_than_may_be_open_at_once_are_all_echoed(connection, session):
    streams = [session.open(b"%d" % number) for number in range(600)]
    assert [int(connection.read(stream)) for stream in streams] == list(range(600))


def test_the_guest_opens_a_bidirectional_stream(connection, session):
    session.send_datagram(b"!stream both")
    stream = connection.send(b", and back", stream=session.accept())
    assert connection.read(stream) == b"from the guest, and back"


def test_unidirectional_streams_arrive_whole_if_the_guest_asks(connection):
    session = connection.session("/socket/whole")
    for data in (b"", random.Random(0).randbytes(300_000)):
        session.open(data, one_way=True)
        assert session.message() == data


def test_a_unidirectional_stream_is_otherwise_read_in_chunks(connection, session):
    # It can only be sent in full if the server reads it.
    stream = session.open(bytes(2 * MIB), one_way=True)
    connection.wait(lambda: connection.is_delivered(stream))
    assert_echoes(session)
    assert connection.streams[stream].stopped is None
    assert not connection.opened[session.id]


# The guest answers with the next code. HTTP/3 reserves the value between those for 29 and 30.
@pytest.mark.parametrize("code", [0, 29, 2**32 - 2])
def test_reset_codes_pass_both_ways(connection, session, code):
    stream = session.open(b"begun", end=False)
    connection.wait(lambda: connection.streams[stream].data)
    connection.reset(stream, code)
    assert connection.reset_code(stream) == wire_code(code + 1)
    assert_echoes(session)


def test_the_guest_hears_that_the_client_has_stopped_reading_when_it_next_writes(connection, session, live):
    stream = session.open(b"begun", end=False)
    connection.wait(lambda: connection.streams[stream].data)
    connection.stop(stream, 7)
    # A round trip, so that the server has the stop before the guest has anything to write.
    assert_echoes(session)
    connection.send(b"more", stream=stream, end=False)
    assert connection.reset_code(stream) == wire_code(7)
    live.await_log("live", "reset with 7")
    assert_echoes(session)


def test_the_guest_closes_with_a_code_after_what_it_has_sent(connection, session):
    session.send_datagram(b"!close 70000")
    assert session.ending() == (70000, "as asked")
    assert session.message() == b"last"
    assert_serves(connection)


def test_the_client_closes_with_a_code_and_its_streams_end(connection, session, live):
    stream = session.open(b"begun", end=False)
    connection.wait(lambda: connection.streams[stream].data)
    session.close(4321, "done with aioquic")
    assert session.ending() is None
    assert connection.reset_code(stream) == SESSION_GONE
    connection.wait(lambda: connection.streams[stream].stopped == SESSION_GONE)
    live.await_log("live", "closed with 4321")


def test_a_trap_closes_only_its_own_session(connection, session):
    doomed = connection.session()
    doomed.send_datagram(b"!trap")
    assert doomed.ending() == (1011, "")
    assert_echoes(session)


def test_a_topic_reaches_its_subscribers(connection, session):
    other = connection.session()
    for each in (session, other):
        join(each, "news")
    assert connection.fetch(Request(LIVE, "/publish/news", "POST", body=b"extra")).body == b"2"
    assert [session.message(), other.message()] == [b"extra"] * 2


def test_a_burst_from_a_topic_takes_streams_in_order(connection, session):
    join(session, "flood")
    connection.fetch(Request(LIVE, "/flood/1000"))
    # A lost packet can change the order in which they arrive, but not their ids.
    streams = sorted(session.accept() for _ in range(1000))
    assert [int(connection.read(stream)) for stream in streams] == list(range(1000))


def test_a_slow_subscriber_is_closed_and_never_skipped(connection, session):
    join(session, "flood")
    connection.withhold_streams()
    # More than the queue's 4 MiB.
    assert connection.fetch(Request(LIVE, "/flood/6000")).body == b"0"
    assert session.ending() == (1013, "it fell too far behind")
    numbers = [int(connection.read(stream)) for stream in sorted(connection.opened[session.id])]
    assert numbers == list(range(len(numbers)))


@pytest.mark.parametrize("one_way", [False, True])
def test_a_stream_for_an_unknown_session_is_refused(connection, session, one_way):
    stream = connection.open(400, b"astray", one_way, end=False)
    connection.wait(lambda: connection.streams[stream].stopped == SESSION_GONE)
    assert_echoes(session)
    assert_serves(connection)


def test_only_its_own_origin_may_connect(connection, live):
    assert connection.session(origin="https://elsewhere.example").answer.status == 403
    assert_echoes(connection.session(origin=f"https://{LIVE}:{live.https_port}"))


def test_removing_the_app_closes_its_sessions(tmp_path, live_app):
    with serve(tmp_path) as server:
        server.command("deploy", live_app)
        with closing(WebTransport(server, LIVE)) as connection:
            session = connection.session()
            assert_echoes(session)
            server.command("remove", "live")
            assert session.ending()[0] == 1001
