"""The component's exports. This module runs once, during the build."""

# ruff: noqa: E402
import os
import sys

# Bytecode is kept from one build to the next, in the first folder that build.sh names.
sys.pycache_prefix = "/0"
os.chdir(os.path.dirname(__file__))

import importlib
import inspect
from collections.abc import Callable
from typing import Any

from wit_world.imports import types

from hostler._server import calls, files, patches, snapshot, wsgi

patches.install()
user = importlib.import_module("app")


def _function(name: str) -> Any:
    def missing(*_: object) -> None:
        raise TypeError(f"`{name}` in app.py is missing, or cannot be called")

    function = getattr(user, name, None)
    return function if callable(function) else missing


def _server(app: Any) -> Callable[[types.Request], None]:
    # An ASGI app that is a plain function or a decorator's wrapper shows only in its three parameters.
    parameters = inspect.signature(app).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(required) == 3 or inspect.iscoroutinefunction(app) or inspect.iscoroutinefunction(app.__call__):
        from hostler._server import asgi

        return asgi.Server(app).serve
    return wsgi.Server(app).serve


_serve = _server(_function("app"))
_middleware = calls.middleware(_function("middleware"))
_listener = calls.listener(_function("on_socket"))


class Handler:
    def handle(self, request: types.Request) -> types.Response | None:
        return calls.run(_serve, request)


class Middleware:
    def call(self, request: types.Request) -> types.Response | None:
        return calls.run(_middleware, request)


class Events:
    def on(self, event: object) -> None:
        calls.run(_listener, event)


patches.warm_up()
files.pack(os.path.dirname(__file__))
snapshot.prepare()
