"""aioquic over a blocking socket: a well-behaved client, and raw frames for what it would refuse to send."""

import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from select import select

from aioquic.h3.connection import H3_ALPN, ErrorCode, FrameType, H3Connection, H3Stream, encode_frame
from aioquic.h3.events import DataReceived, H3Event, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import ConnectionTerminated, QuicEvent, StreamReset

from harness.client import Answer, Client, Request, fold
from harness.server import LOOPBACK, PATIENCE_SECONDS, Server

Fields = list[tuple[str, str]]

# aioquic opens its control stream before any other unidirectional one.
CONTROL_STREAM = 2


class Aioquic(Client):
    def exchange(self, request: Request) -> Answer:
        with closing(Connection(self.server, request.host)) as connection:
            return connection.fetch(request)


class Connection:
    """An error is reported by its name in RFC 9114, such as "H3_MESSAGE_ERROR"."""

    def __init__(self, server: Server, host: str) -> None:
        self._address = (LOOPBACK, server.https_port)
        self._host = host
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.connect(self._address)
        configuration = QuicConfiguration(alpn_protocols=H3_ALPN, server_name=host, cafile=str(server.ca))
        configuration.max_datagram_frame_size = 65536
        self._quic = QuicConnection(configuration=configuration)
        self._quic.connect(self._address, time.monotonic())
        self._http = _Http(self._quic)
        self._answers: defaultdict[int, Answer] = defaultdict(lambda: Answer("h3"))
        self._ended: set[int] = set()
        self._termination: ConnectionTerminated | None = None
        self._run_until(lambda: self._http.received_settings is not None)

    def fields(self, request: Request) -> Fields:
        return [
            (":method", request.method),
            (":scheme", "https"),
            (":authority", f"{request.host}:{self._address[1]}"),
            (":path", request.target),
            *request.headers.items(),
            *([] if request.body is None else [("content-length", str(len(request.body)))]),
        ]

    def fetch(self, request: Request) -> Answer:
        stream = self._quic.get_next_available_stream_id()
        if request.method == "HEAD":
            self._http.bodiless.add(stream)
        self._http.send_headers(stream, _encode(self.fields(request)), end_stream=request.body is None)
        if request.body is not None:
            self._http.send_data(stream, request.body, end_stream=True)
        return self.answer(stream)

    def connect(self, protocol: str, target: str, headers: Mapping[str, str]) -> tuple[int, Answer]:
        """Sends an extended CONNECT, and waits for the head. The answer's body grows as more arrives."""
        stream = self._quic.get_next_available_stream_id()
        request = Request(self._host, target, "CONNECT", {":protocol": protocol, **headers})
        self._http.send_headers(stream, _encode(self.fields(request)))
        self._run_until(lambda: self._answers[stream].status is not None or stream in self._ended)
        return stream, self._answers[stream]

    def send(self, *frames: bytes, stream: int | None = None, end: bool = True) -> int:
        """Sends `frames` unchecked, by default as the whole of a new request stream."""
        if stream is None:
            stream = self._quic.get_next_available_stream_id()
        self._quic.send_stream_data(stream, b"".join(frames), end)
        return stream

    def cancel(self, stream: int) -> None:
        """Cancels a request as a browser does, after a pause in which the server can start on it."""
        resume = time.monotonic() + 0.3
        self._run_until(lambda: time.monotonic() > resume)
        self._quic.reset_stream(stream, ErrorCode.H3_REQUEST_CANCELLED)
        self._quic.stop_stream(stream, ErrorCode.H3_REQUEST_CANCELLED)

    def answer(self, stream: int) -> Answer:
        """Waits until the stream ends or is reset. The connection must outlast it."""
        self._run_until(lambda: stream in self._ended)
        return self._answers[stream]

    def error(self) -> str:
        """Waits until the connection is closed."""
        self._run_until(lambda: self._termination is not None)
        assert self._termination is not None
        return _name(self._termination.error_code)

    def close(self) -> None:
        self._quic.close(ErrorCode.H3_NO_ERROR)
        self._transmit()
        self._socket.close()

    def _run_until(self, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not done():
            assert self._termination is None, f"{self.error()} closed the connection: {self._termination}"
            assert time.monotonic() < deadline, f"still waiting after {PATIENCE_SECONDS} s: {self._answers}"
            self._step()

    def _step(self, *others: socket.socket) -> None:
        """Sends what is due, and waits briefly for a packet, or until one of `others` is readable."""
        self._transmit()
        timeout = min(max(self._seconds_to_timer(), 0.001), 0.05)
        if self._socket in select([self._socket, *others], [], [], timeout)[0]:
            # A server that has exited refuses our acknowledgements while its last packets are still queued.
            with suppress(ConnectionRefusedError):
                self._quic.receive_datagram(self._socket.recv(65536), self._address, time.monotonic())
        if self._seconds_to_timer() <= 0:
            self._quic.handle_timer(time.monotonic())
        while event := self._quic.next_event():
            self._record(event)

    def _transmit(self) -> None:
        for datagram, _ in self._quic.datagrams_to_send(time.monotonic()):
            with suppress(ConnectionRefusedError):
                self._socket.send(datagram)

    def _seconds_to_timer(self) -> float:
        return (self._quic.get_timer() or float("inf")) - time.monotonic()

    def _record(self, event: QuicEvent) -> None:
        if isinstance(event, ConnectionTerminated):
            self._termination = event
        elif isinstance(event, StreamReset) and event.stream_id not in self._ended:
            self._answers[event.stream_id].error = _name(event.error_code)
            self._ended.add(event.stream_id)
        for part in self._http.handle_event(event):
            self._record_part(part)

    def _record_part(self, part: H3Event) -> None:
        if not isinstance(part, HeadersReceived | DataReceived):
            return
        answer = self._answers[part.stream_id]
        if isinstance(part, DataReceived):
            answer.body += part.data
        elif not part.is_trailers:
            answer.status = int(dict(part.headers)[b":status"])
            answer.headers = fold((name.decode(), value.decode()) for name, value in part.headers)
        if part.stream_ended:
            self._ended.add(part.stream_id)


class _Http(H3Connection):
    """aioquic holds even the answer to a HEAD to its content-length, against RFC 9114 §4.1.2."""

    def __init__(self, quic: QuicConnection) -> None:
        super().__init__(quic, enable_webtransport=True)
        self.bodiless: set[int] = set()

    def _check_content_length(self, stream: H3Stream) -> None:
        if stream.stream_id not in self.bodiless:
            super()._check_content_length(stream)


def data_frame(data: bytes) -> bytes:
    return encode_frame(FrameType.DATA, data)


def headers_frame(fields: Iterable[tuple[str, str]]) -> bytes:
    """Encodes every field as a literal (RFC 9204 §4.5.6), whatever its name, size or order."""
    lines = (_literal(0x20, 3, name) + _literal(0x00, 7, value) for name, value in fields)
    return encode_frame(FrameType.HEADERS, b"\0\0" + b"".join(lines))


def _encode(fields: Fields) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in fields]


def _literal(flags: int, prefix_bits: int, text: str) -> bytes:
    data, full = text.encode(), (1 << prefix_bits) - 1
    length = [flags | min(len(data), full)]
    if (rest := len(data) - full) >= 0:
        while rest >= 0x80:
            length.append(0x80 | rest & 0x7F)
            rest >>= 7
        length.append(rest)
    return bytes(length) + data


def _name(code: int) -> str:
    return next((known.name for known in ErrorCode if known == code), hex(code))
