"""WebSockets and event streams that the host holds, and the topics that they subscribe to.

A handler returns `accept()`, and `on_socket` in app.py gets what happens on the connection. Any instance may
get any event, so what a connection must remember goes in `set_state`, never in a global. Except for
`publish`, these functions act on the connection that the call has accepted, or whose event it is handling.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from wit_world.imports import realtime

from . import _headers, _reply
from ._body import Body
from ._host import call, data, integer, millis, text
from ._messages import Response


@dataclass
class Open:
    pass


@dataclass
class Text:
    text: str


@dataclass
class Binary:
    data: bytes


@dataclass
class Close:
    # 1006 if the connection was lost.
    code: int
    reason: str


type Event = Open | Text | Binary | Close


@dataclass
class ServerEvent:
    data: str
    name: str | None = None
    id: str | None = None
    # In seconds.
    retry: float | None = None


type Message = str | bytes | ServerEvent


def is_requested() -> bool:
    """Whether the request asks for a WebSocket."""
    return call(realtime.upgrade) is realtime.Kind.WEBSOCKET


def accept(subprotocols: Iterable[str] = ()) -> Response:
    """The WebSocket opens when this response reaches the client. Any other request is `Invalid`."""
    return _accept(realtime.Kind.WEBSOCKET, subprotocols)


def event_stream() -> Response:
    """Answers with the server-sent events that are sent or published from now on. It holds no instance."""
    return _accept(realtime.Kind.EVENT_STREAM, ())


def send(message: Message) -> None:
    """Waits while the client is behind."""
    call(realtime.send, _lower(message))


def publish(topic: str, message: Message) -> int:
    """Any handler may publish. Returns how many connections the message is queued for."""
    return call(realtime.publish, text(topic), _lower(message))


def subscribe(topic: str) -> None:
    call(realtime.subscribe, text(topic))


def unsubscribe(topic: str) -> None:
    call(realtime.unsubscribe, text(topic))


def state() -> bytes:
    """All that lasts from one event to the next: up to 64 KiB, and empty at first."""
    return call(realtime.state)


def set_state(value: bytes | str) -> None:
    call(realtime.set_state, data(value))


def close(code: int = 1000, reason: str = "") -> None:
    call(realtime.close, integer(code, 4), text(reason))


def _accept(kind: realtime.Kind, subprotocols: Iterable[str]) -> Response:
    wire = call(realtime.accept, kind, realtime.Acceptance([text(name) for name in subprotocols], False))
    _reply.current.accepted = wire.status, Body(wire.body)
    return Response(b"", wire.status, _headers.decode(wire.headers))


def _lower(message: Message) -> realtime.Message:
    match message:
        case str():
            return realtime.Message_Text(text(message))
        case ServerEvent(content, name, id, retry):
            name, id = (None if value is None else text(value) for value in (name, id))
            return realtime.Message_Event(realtime.ServerEvent(name, id, millis(retry), text(content)))
        case _:
            return realtime.Message_Binary(data(message))
