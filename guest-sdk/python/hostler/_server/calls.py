"""One call from the host, from its start to the release of its handles."""

import gc
import traceback
from collections.abc import Buffer, Callable
from typing import Any

from componentize_py_types import Err
from wit_world.imports import types

from .. import _headers, _host, _reply, errors, socket
from .._body import Body
from .._messages import Request, Response, lift_request
from .._send import Next
from . import snapshot

_IDLE = _reply.current
# The collector counts objects and not bytes, so a few cycles that hold large bodies could fill the memory.
_COLLECT_AFTER_BYTES = 8 << 20
# The host reads a result's bytes where they lie, after the export has returned (see mend.py).
_result: types.Response | None = None


def run[T](function: Callable[[T], None], argument: T) -> types.Response | None:
    global _result
    _result = None
    if _host.bytes_read > _COLLECT_AFTER_BYTES:
        _host.bytes_read = 0
        gc.collect()
    _result = _run(function, argument)
    return _result


def _run[T](function: Callable[[T], None], argument: T) -> types.Response | None:
    if not _host.is_running:
        snapshot.resume()
    reply = _reply.current = _reply.Reply()
    try:
        function(argument)
        return reply.record()
    except BaseException as error:
        if not isinstance(error, errors.Closed):
            traceback.print_exception(error)
        # A framework may send its own error page and then raise.
        if reply.is_complete and not isinstance(error, errors.Error):
            return reply.record()
        failure = _host.wire_error(error)
    finally:
        # A writer that is dropped here has not finished, which aborts its stream.
        while _host.owned:
            _host.drop(next(iter(_host.owned)))
        _reply.current = _IDLE
    raise Err(failure)


def middleware(function: Callable[[Request, Next], Response]) -> Callable[[types.Request], None]:
    def call(request: types.Request) -> None:
        response, reply = function(lift_request(request), Next()), _reply.current
        if not isinstance(response, Response):
            raise TypeError(f"`middleware` must return a hostler.Response, not {type(response).__name__}")
        reply.start(response.status, _headers.encode(response.headers.fields))
        if isinstance(response.body, Body | str | Buffer):
            reply.end(response.body)
        else:
            for chunk in response.body:
                reply.write(chunk)
            reply.end()

    return call


def listener(function: Callable[[socket.Event], object]) -> Callable[[Any], None]:
    # By name, since the bindings have these types only in a component that exports `events`.
    def call(wire: Any) -> None:
        event: socket.Event
        match type(wire).__name__:
            case "Event_Text":
                event = socket.Text(wire.value)
            case "Event_Binary":
                event = socket.Binary(wire.value)
            case "Event_Open":
                event = socket.Open()
            case "Event_Close":
                event = socket.Close(wire.value.code, wire.value.reason)
            case _:
                return
        if hasattr(result := function(event), "__await__"):
            from .loop import Loop

            Loop.shared.complete(result)

    return call
