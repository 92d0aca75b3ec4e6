"""Facts about the current request, which no client can forge."""

import json
from typing import Any

from wit_world.imports import context
from wit_world.imports.context import Connection

from ._host import call, integer, text


def config(key: str) -> str | None:
    """From the app's `[config]`."""
    return call(context.config, text(key))


def secret(name: str) -> str | None:
    """From `hostler secrets`."""
    return call(context.secret, text(name))


def setting(key: str) -> str | None:
    """From `with = { … }` where the manifest uses this component."""
    return call(context.setting, text(key))


def params() -> dict[str, str]:
    """The parameters of the manifest's route, percent-decoded."""
    return dict(call(context.params))


def route() -> str:
    return call(context.route)


def mount() -> str:
    """The prefix that the host took off the path."""
    return call(context.mount)


def request_id() -> str:
    return call(context.request_id)


def connection() -> Connection:
    return call(context.current_connection)


def get(key: str) -> str | None:
    """A value that an earlier layer has attached."""
    return call(context.get, text(key))


def set(key: str, value: str) -> None:
    """Attaches a value for the rest of the chain."""
    call(context.set, text(key), text(value))


def claims() -> dict[str, Any] | None:
    """Of the token that a `bearer` or `introspect` layer has verified."""
    found = call(context.claims)
    return None if found is None else dict(json.loads(found))


def expire_at(timestamp: float) -> None:
    """Closes the request's stream or socket at this time, in seconds since 1970."""
    call(context.expire_at, integer(int(timestamp), 8))


def session() -> str | None:
    """The text in the client's cookie, if a `session` layer has found its signature good."""
    return call(context.session)


def set_session(value: str) -> None:
    """The client can read it and cannot change it. Empty text ends the session."""
    call(context.set_session, text(value))
