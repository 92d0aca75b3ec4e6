"""The contract app: a handler, a middleware and a socket listener at once."""

import asyncio
import itertools
import random
import secrets
import sys
from collections.abc import AsyncIterator
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route

import frameworks
import hostler
from hostler import context, kv, socket, sql

METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PURGE"]
counter = itertools.count(1)


async def hello(_: Request) -> Response:
    return PlainTextResponse("Hello from Hostler!\n")


async def inspect(request: Request) -> Response:
    target = request.scope["raw_path"].decode() + (f"?{request.url.query}" if request.url.query else "")
    probe = request.headers.get("x-probe", "")
    response = PlainTextResponse(f"method={request.method}\ntarget={target}\nprobe={probe}\n", 201)
    response.headers.append("set-cookie", "a=1")
    response.headers.append("set-cookie", "b=2")
    return response


async def echo(request: Request) -> Response:
    return Response(await request.body())


async def length(request: Request) -> Response:
    return PlainTextResponse(str(sum([len(chunk) async for chunk in request.stream()])))


async def broken(_: Request) -> Response:
    async def chunks() -> AsyncIterator[str]:
        yield "one\n"
        await asyncio.sleep(0.05)
        raise RuntimeError("broken on purpose")

    return StreamingResponse(chunks())


def count(_: Request) -> Response:
    return PlainTextResponse(str(next(counter)))


def found(value: str | bytes | None) -> Response:
    return Response(value, 404 if value is None else 200)


def config(request: Request) -> Response:
    return found(context.config(request.path_params["key"]))


async def stored(request: Request) -> Response:
    if request.method != "PUT":
        return found(kv.get(request.path_params["key"]))
    kv.set(request.path_params["key"], await request.body())
    return Response(status_code=204)


def add(_: Request) -> Response:
    return PlainTextResponse(str(sql.query("SELECT ? + 1", 41).rows[0][0]))


def fetch(request: Request) -> Response:
    try:
        with urlopen(request.url.query, b"ping") as answer:
            return Response(answer.read(), answer.status)
    except HTTPError as answer:
        return Response(answer.read(), answer.code)
    except URLError:
        return PlainTextResponse("failed", 502)


def log(_: Request) -> Response:
    print("to stdout")
    print("to stderr", file=sys.stderr)
    return Response()


def misbehave(_: Request) -> Response:
    raise RuntimeError("thrown on purpose")


def randomness(_: Request) -> Response:
    return PlainTextResponse(f"{random.random()} {secrets.token_hex(16)}")


def late_import(_: Request) -> Response:
    import csv

    return PlainTextResponse(" ".join(next(csv.reader(["a,b"]))).encode("cp437"))


def join(_: Request) -> hostler.Response:
    return socket.accept()


app = Starlette(
    routes=[
        Route("/", hello),
        Route("/inspect{rest:path}", inspect, methods=METHODS),
        Route("/echo", echo, methods=["POST"]),
        Route("/length", length, methods=["POST"]),
        Route("/stream", frameworks.stream),
        Route("/break", broken),
        Route("/count", count),
        Route("/config/{key}", config),
        Route("/kv/{key}", stored, methods=["GET", "PUT"]),
        Route("/sql", add),
        Route("/fetch", fetch, methods=METHODS),
        Route("/log", log),
        Route("/throw", misbehave),
        Route("/random", randomness),
        Route("/late-import", late_import),
        Route("/socket", join),
        Mount("/flask", hostler.from_wsgi(frameworks.flask_app)),
        Mount("/starlette", frameworks.starlette_app),
    ]
)


def middleware(request: hostler.Request, next: hostler.Next) -> hostler.Response:
    if "x-deny" in request.headers:
        return hostler.Response("denied", 403)
    name = context.setting("name") or ""
    request.headers["x-probe"] = name
    response = next(request)
    response.headers.append("x-trail", name)
    return response


def on_socket(event: socket.Event) -> None:
    match event:
        case socket.Text(text):
            number = int(socket.state() or 0) + 1
            socket.set_state(str(number))
            socket.send(f"{number}:{text}")
        case socket.Binary(data):
            socket.send(data)
