"""Fits libraries, as each is first imported, to a guest with no threads, sockets or TLS of its own."""

import contextvars
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from . import clients

# What a library imports on its first request, and would otherwise compile again in every instance.
_LAZY = {
    "anyio": ["anyio._backends._asyncio", "anyio.to_thread"],
    "jinja2": ["jinja2.debug"],
    "traceback": ["ast", "tokenize", "unicodedata", "encodings.ascii", "encodings.latin_1"],
    "werkzeug": ["encodings.idna", "encodings.unicode_escape", "encodings.utf_8_sig"],
    "urllib.request": ["encodings.idna"],
}


@contextmanager
def _asyncio(module: Any) -> Iterator[None]:
    yield

    def new_event_loop() -> Any:
        from .loop import Loop

        return Loop()

    module.new_event_loop = module.events.new_event_loop = new_event_loop


@contextmanager
def _anyio(module: Any) -> Iterator[None]:
    yield
    from .loop import run_inline

    async def run_sync(func: Callable[..., Any], args: tuple[Any, ...], *_: Any, **__: Any) -> Any:
        await module.AsyncIOBackend.checkpoint()
        return run_inline(contextvars.copy_context().run, func, *args)

    module.AsyncIOBackend.run_sync_in_worker_thread = staticmethod(run_sync)


@contextmanager
def _tempfile(module: Any) -> Iterator[None]:
    """Frameworks move a large upload to a temporary file, which here stays in memory."""
    yield
    module.SpooledTemporaryFile.rollover = lambda _: None
    module.TemporaryFile = partial(module.SpooledTemporaryFile, 0)


@contextmanager
def _with_ssl(_: Any) -> Iterator[None]:
    """The stand-in is taken away again, since other libraries rightly conclude from its absence."""
    if "ssl" in sys.modules:
        yield
        return
    ssl = sys.modules["ssl"] = ModuleType("ssl")
    vars(ssl)["SSLContext"] = type("SSLContext", (), {})
    try:
        yield
    finally:
        del sys.modules["ssl"]


_PATCHES: dict[str, Callable[[Any], AbstractContextManager[None]]] = {
    "asyncio": _asyncio,
    "anyio._backends._asyncio": _anyio,
    "anyio._core._sockets": _with_ssl,
    "anyio.streams.tls": _with_ssl,
    "tempfile": _tempfile,
    "urllib.request": clients.urllib,
    "requests.adapters": clients.requests,
}


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        if name not in _PATCHES or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            with _PATCHES[name](module):
                execute(module)

        loader.exec_module = exec_module
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def warm_up() -> None:
    for library, names in _LAZY.items():
        for name in names if library in sys.modules else ():
            importlib.import_module(name)
