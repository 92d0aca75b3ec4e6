"""WSGI inside ASGI. The usual bridges need a second thread."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import quote
from wsgiref.types import WSGIApplication

from . import _headers
from ._messages import Request, lower_request
from ._server import wsgi

type Message = MutableMapping[str, Any]
type Receive = Callable[[], Awaitable[Message]]
type Send = Callable[[Message], Awaitable[None]]


async def _request(scope: Message, receive: Receive) -> Request:
    chunks = []
    while True:
        message = await receive()
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            break
    headers = _headers.Headers(_headers.decode(_headers.pack(scope["headers"])))
    path = quote(scope["path"].removeprefix(scope["root_path"]))
    target = f"{path}?{scope['query_string'].decode()}"
    return Request(scope["method"], scope["scheme"], headers.pop("host", ""), target, headers, chunks)


def from_wsgi(app: WSGIApplication) -> Callable[[Message, Receive, Send], Awaitable[None]]:
    """Makes an ASGI application of a WSGI one, to mount it in another. The request's body is read first."""

    async def bridge(scope: Message, receive: Receive, send: Send) -> None:
        head: Message = {}
        waiting: list[bytes] = []

        def start_response(
            status: str, headers: list[tuple[str, str]], exc_info: Any = None
        ) -> Callable[[bytes], None]:
            if exc_info and not head:
                raise exc_info[1]
            head.update(type="http.response.start", status=int(status[:3]), headers=_headers.encode(headers))
            return waiting.append

        async def write(chunk: bytes, has_more: bool) -> None:
            if head:
                await send(dict(head))
                head.clear()
            body = b"".join([*waiting, chunk])
            waiting.clear()
            await send({"type": "http.response.body", "body": body, "more_body": has_more})

        request = lower_request(await _request(scope, receive))
        result = app(wsgi.environ_of(request, quote(scope["root_path"])), start_response)
        try:
            for chunk in result:
                await write(chunk, True)
            await write(b"", False)
        finally:
            if hasattr(result, "close"):
                result.close()

    return bridge
