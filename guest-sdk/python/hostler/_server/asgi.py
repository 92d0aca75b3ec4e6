"""An ASGI 3 server, for the `http` and `lifespan` scopes."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from wit_world.imports import context, types

from .. import _headers, _reply, errors
from .._body import Body
from .._messages import method_of, scheme_of
from . import address
from .loop import Loop

type Message = dict[str, Any]
type App = Callable[
    [Message, Callable[[], Awaitable[Message]], Callable[[Message], Awaitable[None]]], Awaitable[None]
]

# From 2.4 on, `send` raises when the client has left, so a framework needs no second task to listen for that.
_VERSION = {"version": "3.0", "spec_version": "2.4"}


class _Exchange:
    def __init__(self, body: Body) -> None:
        self._body: Body | None = body
        self._reply = _reply.current
        self._over = asyncio.Event()
        self.task: asyncio.Task[Any] | None = None
        self.is_abandoned = False

    async def receive(self) -> Message:
        if self._body is not None and not self._over.is_set():
            try:
                chunk = self._body.chunk()
                has_more = bool(chunk) and self._body.length != 0
            except errors.Closed:
                return {"type": "http.disconnect"}
            if not has_more:
                self._body = None
            return {"type": "http.request", "body": chunk, "more_body": has_more}
        await self._over.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if self._reply is not _reply.current:
            raise errors.Closed("this request is over")
        if message["type"] == "http.response.start":
            fields = [(name.lower(), value) for name, value in message.get("headers", ())]
            self._reply.start(message["status"], fields)
        elif message["type"] != "http.response.body":
            raise ValueError(f"a message of type {message['type']!r} cannot be sent")
        elif message.get("more_body"):
            try:
                self._reply.write(message.get("body", b""))
            except errors.Closed:
                self.is_abandoned = True
                raise
        else:
            self._reply.end(message.get("body", b""))
            self._over.set()

    def disconnect(self) -> None:
        self.is_abandoned = True
        self._over.set()
        if self.task is not None:
            self.task.cancel()
        # The app may wait while it cleans up, and a dead stream would end each wait at once.
        self._reply.is_complete = True


class Server:
    def __init__(self, app: App) -> None:
        self._app = app
        self._state: dict[str, Any] = {}
        self._lifespan: asyncio.Task[None] | None = None

    def serve(self, request: types.Request) -> None:
        exchange = _Exchange(Body(request.body))
        Loop.shared.on_disconnect = exchange.disconnect
        try:
            Loop.shared.complete(self._run(request, exchange))
        except BaseException:
            if exchange.is_abandoned:
                raise errors.Closed("the client has left") from None
            raise
        finally:
            Loop.shared.on_disconnect = exchange.task = None
        if not _reply.current.is_complete:
            raise RuntimeError("the app returned before its response was complete")

    async def _run(self, request: types.Request, exchange: _Exchange) -> None:
        exchange.task = asyncio.current_task()
        if self._lifespan is None:
            await self._start()
        await self._app(self._scope(request), exchange.receive, exchange.send)

    def _scope(self, request: types.Request) -> Message:
        mount, scheme, connection = context.mount(), scheme_of(request), context.current_connection()
        path, _, query = (mount + request.target).partition("?")
        server, client = address.split(request.authority, scheme), address.split(connection.peer)
        return {
            "type": "http",
            "asgi": _VERSION,
            "http_version": address.version(connection),
            "method": method_of(request),
            "scheme": scheme,
            "path": unquote(path),
            "raw_path": path.encode(),
            "query_string": query.encode(),
            "root_path": unquote(mount),
            "headers": [(b"host", request.authority.encode()), *_headers.unpack(request.headers)],
            "server": (server[0], int(server[1])),
            "client": (client[0], int(client[1])),
            "state": self._state.copy(),
        }

    async def _start(self) -> None:
        """In each instance, where it can reach the host. They end without notice, so no shutdown follows."""
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        inbox.put_nowait({"type": "lifespan.startup"})
        answer: asyncio.Future[Message] = Loop.shared.create_future()

        async def send(message: Message) -> None:
            if message["type"].startswith("lifespan.") and not answer.done():
                answer.set_result(message)

        async def run() -> None:
            # An app that does not know this scope raises or returns.
            with suppress(Exception):
                await self._app({"type": "lifespan", "asgi": _VERSION, "state": self._state}, inbox.get, send)
            await send({"type": "lifespan.startup.complete"})

        task = asyncio.Task(run(), loop=Loop.shared, eager_start=True)
        if (message := await answer)["type"] == "lifespan.startup.failed":
            raise RuntimeError(f"the app's startup failed: {message.get('message', '')}")
        self._lifespan = task
