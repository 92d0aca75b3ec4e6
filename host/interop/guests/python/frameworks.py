"""A Flask app and a Starlette app that know nothing of Hostler."""

import asyncio
from collections.abc import AsyncIterator

import flask
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

flask_app = flask.Flask(__name__)


@flask_app.get("/items/<id>")
def flask_item(id: str) -> flask.Response:
    return flask.jsonify(id=id)


@flask_app.post("/json")
def flask_json() -> flask.Response:
    return flask.jsonify(flask.request.get_json())


# Not a coroutine, so Starlette hands it to its thread pool.
def item(request: Request) -> Response:
    return JSONResponse({"id": request.path_params["id"]})


async def repeat(request: Request) -> Response:
    return JSONResponse(await request.json())


async def stream(_: Request) -> Response:
    async def chunks() -> AsyncIterator[str]:
        yield "one\n"
        await asyncio.sleep(0.3)
        yield "two\n"

    return StreamingResponse(chunks(), media_type="text/plain")


starlette_app = Starlette(
    routes=[Route("/items/{id}", item), Route("/json", repeat, methods=["POST"]), Route("/stream", stream)]
)
