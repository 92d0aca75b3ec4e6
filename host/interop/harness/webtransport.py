"""WebTransport sessions on an aioquic connection (draft-ietf-webtrans-http3)."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from aioquic.buffer import Buffer
from aioquic.h3.connection import encode_frame
from aioquic.h3.events import DatagramReceived, H3Event, WebTransportStreamDataReceived
from aioquic.quic.connection import Limit
from aioquic.quic.events import QuicEvent, StopSendingReceived, StreamReset

from harness.client import Answer
from harness.quic import Connection
from harness.server import Server

CLOSE_CAPSULE = 0x2843
SESSION_GONE = 0x170D7B68


def wire_code(code: int) -> int:
    """An application's error code as HTTP/3 carries it, which skips the reserved values."""
    return 0x52E4A40FA8DB + code + code // 0x1E


@dataclass
class Stream:
    data: bytearray = field(default_factory=bytearray, repr=False)
    is_finished: bool = False
    #: The codes with which the server reset it, and stopped reading it.
    reset: int | None = None
    stopped: int | None = None


class _FixedLimit(Limit):
    def __setattr__(self, name: str, value: object) -> None:
        if name != "value" or name not in vars(self):
            super().__setattr__(name, value)


class WebTransport(Connection):
    def __init__(self, server: Server, host: str) -> None:
        self.streams: defaultdict[int, Stream] = defaultdict(Stream)
        #: By session: what the server has sent or opened, and a test has yet to take.
        self.datagrams: defaultdict[int, list[bytes]] = defaultdict(list)
        self.opened: defaultdict[int, list[int]] = defaultdict(list)
        super().__init__(server, host)

    def session(self, target: str = "/socket", **headers: str) -> "Session":
        return Session(self, *self.connect("webtransport", target, headers))

    def wait(self, done: Callable[[], object]) -> None:
        self._run_until(lambda: bool(done()))

    def open(self, session: int, data: bytes, one_way: bool = False, end: bool = True) -> int:
        return self.send(data, stream=self._http.create_webtransport_stream(session, one_way), end=end)

    def read(self, stream: int) -> bytes:
        """Waits for all of it, which must end cleanly."""
        state = self.streams[stream]
        self.wait(lambda: state.is_finished or state.reset is not None)
        assert state.is_finished, state
        return bytes(state.data)

    def reset(self, stream: int, code: int) -> None:
        self._quic.reset_stream(stream, wire_code(code))

    def stop(self, stream: int, code: int) -> None:
        self._quic.stop_stream(stream, wire_code(code))

    def reset_code(self, stream: int) -> int | None:
        self.wait(lambda: self.streams[stream].reset is not None)
        return self.streams[stream].reset

    def withhold_streams(self) -> None:
        """Stops raising the limit on the server's unidirectional streams, as a reader that is stuck does."""
        limit = self._quic._local_max_streams_uni
        self._quic._local_max_streams_uni = _FixedLimit(limit.frame_type, limit.name, limit.value)

    def is_delivered(self, stream: int) -> bool:
        """Whether the server has acknowledged the whole of a unidirectional stream."""
        return stream not in self._quic._streams

    def _record(self, event: QuicEvent) -> None:
        if isinstance(event, StreamReset):
            self.streams[event.stream_id].reset = event.error_code
        elif isinstance(event, StopSendingReceived):
            self.streams[event.stream_id].stopped = event.error_code
        super()._record(event)

    def _record_part(self, part: H3Event) -> None:
        if isinstance(part, DatagramReceived):
            self.datagrams[part.stream_id].append(part.data)
        elif isinstance(part, WebTransportStreamDataReceived):
            # The server's streams have odd ids.
            if part.stream_id % 2 and part.stream_id not in self.streams:
                self.opened[part.session_id].append(part.stream_id)
            self.streams[part.stream_id].data += part.data
            self.streams[part.stream_id].is_finished |= part.stream_ended
        super()._record_part(part)


@dataclass
class Session:
    connection: WebTransport
    id: int
    answer: Answer

    def send_datagram(self, data: bytes) -> None:
        self.connection._http.send_datagram(self.id, data)

    def datagram(self) -> bytes:
        self.connection.wait(lambda: self.connection.datagrams[self.id])
        return self.connection.datagrams[self.id].pop(0)

    def open(self, data: bytes, one_way: bool = False, end: bool = True) -> int:
        return self.connection.open(self.id, data, one_way, end)

    def accept(self) -> int:
        """The next stream that the server opens."""
        self.connection.wait(lambda: self.connection.opened[self.id])
        return self.connection.opened[self.id].pop(0)

    def message(self) -> bytes:
        return self.connection.read(self.accept())

    def close(self, code: int, reason: str) -> None:
        capsule = encode_frame(CLOSE_CAPSULE, code.to_bytes(4) + reason.encode())
        self.connection._http.send_data(self.id, capsule, end_stream=True)

    def ending(self) -> tuple[int, str] | None:
        """Waits for the clean end of the CONNECT stream, and returns what its capsule says, if it has one."""
        answer = self.connection.answer(self.id)
        assert answer.error is None
        if not answer.body:
            return None
        capsule = Buffer(data=answer.body)
        assert capsule.pull_uint_var() == CLOSE_CAPSULE
        payload = capsule.pull_bytes(capsule.pull_uint_var())
        return int.from_bytes(payload[:4]), payload[4:].decode()
