"""Requests and responses, for middleware and outbound calls."""

from collections.abc import Buffer, Iterable
from dataclasses import dataclass
from typing import Any

from wit_world.imports import types

from . import _headers, _host
from ._body import Body, Payload, whole
from ._headers import Fields, Headers

_METHODS: dict[str, types.Method] = {
    "GET": types.Method_Get(),
    "HEAD": types.Method_Head(),
    "POST": types.Method_Post(),
    "PUT": types.Method_Put(),
    "DELETE": types.Method_Delete(),
    "PATCH": types.Method_Patch(),
    "OPTIONS": types.Method_Options(),
}
_METHOD_NAMES = {type(case): name for name, case in _METHODS.items()}


def method_of(wire: types.Request) -> str:
    method = wire.method
    return method.value if type(method) is types.Method_Other else _METHOD_NAMES[type(method)]


def scheme_of(wire: types.Request, https: types.Scheme = types.Scheme.HTTPS) -> str:
    return "https" if wire.scheme is https else "http"


class _Message:
    headers: Headers
    body: Payload

    def chunks(self) -> Iterable[bytes]:
        """The body as it arrives, which uses it up."""
        body = self.body
        return [_host.data(body)] if isinstance(body, str | Buffer) else body

    def read(self) -> bytes:
        """The whole body, which can then still be passed on."""
        self.body = b"".join(self.chunks())
        return self.body

    def text(self) -> str:
        return self.read().decode()


@dataclass
class Request(_Message):
    method: str
    scheme: str
    authority: str
    # The path and the query.
    target: str
    headers: Headers
    body: Payload

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> str:
        return self.target.partition("?")[2]


class Response(_Message):
    """A body that is an iterable of bytes is streamed.

    A response is also a WSGI and an ASGI application, so a view of any framework may return one.
    """

    def __init__(self, body: Payload = b"", status: int = 200, headers: Fields = ()) -> None:
        self.body, self.status, self.headers = body, status, Headers(headers)
        if isinstance(body, str):
            self.headers.setdefault("content-type", "text/plain; charset=utf-8")

    def __call__(self, _: Any, start_or_receive: Any, send: Any = None) -> Any:
        if send is not None:
            return self._send(send)
        start_or_receive(f"{self.status} -", list(self.headers.fields))
        return self.chunks()

    async def _send(self, send: Any) -> None:
        fields = _headers.encode(self.headers.fields)
        await send({"type": "http.response.start", "status": self.status, "headers": fields})
        is_whole = isinstance(self.body, str | Buffer)
        for chunk in () if is_whole else self.chunks():
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body", "body": self.read() if is_whole else b""})


def lift_request(wire: types.Request) -> Request:
    headers = Headers(_headers.decode(wire.headers))
    return Request(method_of(wire), scheme_of(wire), wire.authority, wire.target, headers, Body(wire.body))


def lift_response(wire: types.Response) -> Response:
    return Response(Body(wire.body), wire.status, _headers.decode(wire.headers))


def lower_request(request: Request) -> types.Request:
    return types.Request(
        _METHODS.get(request.method) or types.Method_Other(_host.text(request.method)),
        types.Scheme[request.scheme.upper()],
        _host.text(request.authority),
        _host.text(request.target),
        _headers.pack(_headers.encode(request.headers.fields)),
        whole(request.body),
    )
