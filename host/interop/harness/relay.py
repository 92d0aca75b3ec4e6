"""Carries an HTTP/1.1 WebSocket's bytes unchanged over an extended CONNECT (RFC 8441, RFC 9220)."""

import base64
import hashlib
import socket
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from select import select
from threading import Thread

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import DataReceived, ResponseReceived, StreamEnded, StreamReset

from harness.client import Answer, Protocol, fold
from harness.quic import Connection
from harness.server import LOOPBACK, Server

# RFC 6455 §1.3.
KEY_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
CHUNK = 65536


@contextmanager
def relay(server: Server, protocol: Protocol, host: str) -> Iterator[int]:
    """Yields the port that it listens on."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            fields = _websocket_fields(fold(self.headers.items()))
            # The key belongs to HTTP/1.1's handshake alone, so it is answered here.
            digest = hashlib.sha1((fields.pop("sec-websocket-key") + KEY_SUFFIX).encode()).digest()
            tunnel = (_H2 if protocol == "h2" else _H3)(server, host, self.path, fields)
            with closing(tunnel), suppress(ConnectionError):
                assert tunnel.reply.status == 200, tunnel.reply
                self.send_response_only(101)
                own = {"upgrade": "websocket", "connection": "upgrade"}
                own["sec-websocket-accept"] = base64.b64encode(digest).decode()
                for name, value in (own | _websocket_fields(tunnel.reply.headers)).items():
                    self.send_header(name, value)
                self.end_headers()
                self.close_connection = True
                _pump(self.connection, tunnel)

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as listener:
        Thread(target=listener.serve_forever).start()
        try:
            yield listener.server_port
        finally:
            listener.shutdown()


def _websocket_fields(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.startswith("sec-websocket-")}


def _pump(client: socket.socket, tunnel: "_H2 | _H3") -> None:
    is_open = True
    while is_open:
        if select([client], [], [], 0)[0]:
            if not (data := client.recv(CHUNK)):
                return
            tunnel.write(data)
        is_open = tunnel.step(client)
        client.sendall(tunnel.reply.body)
        tunnel.reply.body = b""
    # Closing with unread bytes would reset the connection, and the client could lose the close frame.
    client.shutdown(socket.SHUT_WR)
    while client.recv(CHUNK):
        pass


class _H2:
    STREAM = 1

    def __init__(self, server: Server, host: str, target: str, fields: Mapping[str, str]) -> None:
        self.reply, self._unsent, self._is_open = Answer("h2"), bytearray(), True
        self._socket = socket.create_connection((LOOPBACK, server.http_port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._http = H2Connection(H2Configuration(header_encoding="utf-8"))
        self._http.initiate_connection()
        while self.step() and not self._http.remote_settings.enable_connect_protocol:
            pass
        head = {":method": "CONNECT", ":protocol": "websocket", ":scheme": "http", ":authority": host}
        self._http.send_headers(self.STREAM, [*head.items(), (":path", target), *fields.items()])
        while self.step() and self.reply.status is None:
            pass

    def write(self, data: bytes) -> None:
        self._unsent += data

    def step(self, *others: socket.socket) -> bool:
        """Waits for the server or for one of `others`, and says whether the stream is still open."""
        while self._unsent and (room := self._http.local_flow_control_window(self.STREAM)):
            size = min(room, self._http.max_outbound_frame_size)
            self._http.send_data(self.STREAM, bytes(self._unsent[:size]))
            del self._unsent[:size]
        self._socket.sendall(self._http.data_to_send())
        if self._socket in select([self._socket, *others], [], [])[0]:
            self._is_open = bool(data := self._socket.recv(CHUNK))
            for event in self._http.receive_data(data):
                if isinstance(event, ResponseReceived):
                    head = {str(name): str(value) for name, value in event.headers}
                    self.reply = Answer("h2", int(head.pop(":status")), head)
                elif isinstance(event, DataReceived):
                    self.reply.body += event.data
                    self._http.acknowledge_received_data(event.flow_controlled_length, self.STREAM)
                elif isinstance(event, StreamEnded | StreamReset):
                    self._is_open = False
        return self._is_open

    def close(self) -> None:
        self._socket.close()


class _H3(Connection):
    def __init__(self, server: Server, host: str, target: str, fields: Mapping[str, str]) -> None:
        super().__init__(server, host)
        self._stream, self.reply = self.connect("websocket", target, fields)

    def write(self, data: bytes) -> None:
        if self._quic.can_send_stream_data(self._stream):
            self._http.send_data(self._stream, data, end_stream=False)

    def step(self, *others: socket.socket) -> bool:
        self._step(*others)
        return self._stream not in self._ended and self._termination is None
