"""WebTransport as Chromium sees it."""

from contextlib import closing

import pytest

from harness.browser import Chromium
from harness.examples import LIVE

PRELUDE = """
    const session = new WebTransport(new URL("/socket", location.href));
    await session.ready;
    const datagrams = session.datagrams.writable.getWriter();
    const send = (text) => datagrams.write(new TextEncoder().encode(text));
    const next = async (source) => (await source.getReader().read()).value;
    const text = (body) => new Response(body).text();
    const write = (stream, data) => new Blob([data]).stream().pipeTo(stream.writable);
"""


@pytest.fixture(scope="module")
def in_session(live):
    """Runs a script with a session of its own."""
    with closing(Chromium(live, "h3", [LIVE])) as browser:
        page = browser.visit(LIVE)
        yield lambda script: page.evaluate(f"async () => {{ {PRELUDE} {script} }}")


def test_a_datagram_is_echoed(in_session):
    assert in_session("send('ping'); return text(await next(session.datagrams.readable))") == "ping"


def test_a_bidirectional_stream_is_echoed(in_session):
    assert in_session("""
        const stream = await session.createBidirectionalStream();
        const sent = Array.from({ length: 500_000 }, (_, number) => number).join();
        const [received] = await Promise.all([text(stream.readable), write(stream, sent)]);
        return received === sent""")


def test_the_guest_opens_both_kinds_of_stream(in_session):
    assert in_session("""
        send("!stream one");
        send("!stream both");
        const both = await next(session.incomingBidirectionalStreams);
        await write(both, ", and back");
        return [await text(await next(session.incomingUnidirectionalStreams)), await text(both.readable)]
    """) == ["from the guest", "from the guest, and back"]


def test_reset_codes_pass_both_ways(in_session):
    script = """
        const stream = await session.createBidirectionalStream();
        const [writer, reader] = [stream.writable.getWriter(), stream.readable.getReader()];
        await writer.write(new Uint8Array(1));
        await reader.read();
        await writer.abort(new WebTransportError({ streamErrorCode: 41 }));
        return reader.read().catch((error) => error.streamErrorCode)"""
    assert in_session(script) == 42


def test_the_guest_closes_with_a_code(in_session):
    assert in_session("send('!close 4000'); return session.closed") == {
        "closeCode": 4000,
        "reason": "as asked",
    }


def test_the_page_closes_with_a_code(in_session, live):
    in_session("""
        send("ping");
        await next(session.datagrams.readable);
        session.close({ closeCode: 4001, reason: "done with Chromium" })""")
    live.await_log("live", 'closed with 4001 "done with Chromium"')
