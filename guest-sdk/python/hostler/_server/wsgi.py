"""A WSGI server (PEP 3333)."""

import io
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote
from wsgiref.types import WSGIApplication

from wit_world.imports import context, types

from .. import _headers, _reply
from .._body import Body
from .._messages import method_of, scheme_of
from . import address

_CONSTANTS: dict[str, Any] = {
    "wsgi.version": (1, 0),
    "wsgi.errors": sys.stderr,
    "wsgi.multithread": False,
    "wsgi.multiprocess": True,
    "wsgi.run_once": False,
    "wsgi.input_terminated": True,
}
_KEYS = {b"content-type": "CONTENT_TYPE", b"content-length": "CONTENT_LENGTH"}
# Clients choose the names, so only this many are remembered.
_MOST_KEYS = 256


def _key(name: bytes) -> str | None:
    # `x_user` would pass for the `x-user` that a layer has set.
    if b"_" in name:
        return None
    key = "HTTP_" + name.decode().upper().replace("-", "_")
    if len(_KEYS) < _MOST_KEYS:
        _KEYS[name] = key
    return key


def _path(path: str) -> str:
    return path if path.isascii() and "%" not in path else unquote(path.encode(), "latin-1")


def environ_of(request: types.Request, mount: str) -> dict[str, Any]:
    environ = _CONSTANTS.copy()
    path, _, query = request.target.partition("?")
    scheme, connection = scheme_of(request), context.current_connection()
    environ["REQUEST_METHOD"] = method_of(request)
    environ["SCRIPT_NAME"] = _path(mount)
    environ["PATH_INFO"] = _path(path)
    environ["QUERY_STRING"] = query.encode().decode("latin-1")
    environ["REQUEST_URI"] = request.target
    environ["HTTP_HOST"] = request.authority
    environ["SERVER_NAME"], environ["SERVER_PORT"] = address.split(request.authority, scheme)
    environ["SERVER_PROTOCOL"] = "HTTP/" + address.version(connection)
    environ["REMOTE_ADDR"], environ["REMOTE_PORT"] = address.split(connection.peer)
    environ["wsgi.url_scheme"] = scheme
    for name, value in _headers.unpack(request.headers):
        if key := _KEYS.get(name) or _key(name):
            text = value.decode("latin-1")
            environ[key] = f"{environ[key]}, {text}" if key in environ else text
    body = request.body
    if type(body) is types.Body_Held:
        environ["wsgi.input"] = io.BufferedReader(Body(body))
    elif type(body) is types.Body_Bytes:
        environ["wsgi.input"] = io.BytesIO(body.value)
        environ["CONTENT_LENGTH"] = str(len(body.value))
    else:
        environ["wsgi.input"] = io.BytesIO()
    return environ


def _start_response(
    status: str, headers: list[tuple[str, str]], exc_info: Any = None
) -> Callable[[bytes], None]:
    reply = _reply.current
    if exc_info and (reply.writer is not None or reply.is_complete):
        raise exc_info[1]
    reply.start(int(status[:3]), _headers.encode(headers))
    return reply.write


class Server:
    def __init__(self, app: WSGIApplication) -> None:
        self._app = app

    def serve(self, request: types.Request) -> None:
        reply, environ = _reply.current, environ_of(request, context.mount())
        result = self._app(environ, _start_response)
        if type(result) is list:
            reply.end(b"".join(result))
            return
        try:
            if isinstance(result, Body):
                reply.end(result)
            else:
                for chunk in result:
                    reply.write(chunk)
                reply.end()
        finally:
            if hasattr(result, "close"):
                result.close()
